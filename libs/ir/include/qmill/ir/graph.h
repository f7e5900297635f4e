#ifndef QMILL_IR_GRAPH_H_
#define QMILL_IR_GRAPH_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/op_def.h"

namespace qmill {

class Graph;
class Registry;
struct PassHistory;

// All that defines a node.
struct NodeSpec {
  std::string op;
  std::vector<const Node*> operands;
  Attributes attributes;
  // The scales of the result, where inference cannot know them.
  Quantization quantization;
  // The type of a placeholder.
  std::optional<Type> type;
  std::vector<std::shared_ptr<const Graph>> graphs;
  // A wish: the builder makes it unique. Empty gives a generated name.
  std::string name;
  // The names in the source model that the node came from.
  std::vector<std::string> sources;
  std::string backend;
  Attributes annotations;
};

enum class NodeStatus : uint8_t { kFloat, kCalibrated, kQuantized };

QMILL_API absl::string_view NameOf(NodeStatus status);

// One call of an operator. A GraphBuilder makes it, and a Graph owns it.
class QMILL_API Node {
 public:
  const NodeSpec& spec() const { return spec_; }
  const std::string& name() const { return spec_.name; }
  const OpDef& op() const { return *op_; }
  bool Is(absl::string_view op) const { return spec_.op == op; }
  bool Is(Structure structure) const { return op_->structure() == structure; }
  // The position in the graph, for side tables.
  int64_t index() const { return index_; }

  const std::vector<const Node*>& operands() const { return spec_.operands; }
  const Node& operand(int64_t i) const { return *spec_.operands[i]; }
  const Graph& graph(int64_t i = 0) const { return *spec_.graphs[i]; }

  const Type& type() const { return type_; }
  // The result, or the first element of a tuple.
  const TensorType& tensor() const { return type_.elements().front(); }
  const Shape& shape() const { return tensor().shape; }
  ScalarType scalar() const { return tensor().scalar; }

  // Whether the attribute is given. The getters fall back on its default, and
  // on an empty value if the operator has no such attribute of that kind.
  bool Has(absl::string_view attribute) const;
  int64_t Int(absl::string_view attribute) const;
  double Float(absl::string_view attribute) const;
  const std::string& String(absl::string_view attribute) const;
  const Ints& IntList(absl::string_view attribute) const;
  const Floats& FloatList(absl::string_view attribute) const;
  const Tensor& TensorAttr(absl::string_view attribute) const;
  // The value of a `constant`; null for any other node.
  const Tensor* constant() const;

  // Null if it is absent or of another kind.
  template <typename Kind>
  const Kind* Annotation(absl::string_view key) const {
    const auto it = spec_.annotations.find(key);
    return it == spec_.annotations.end() ? nullptr
                                         : std::get_if<Kind>(&it->second);
  }
  const std::vector<std::string>& sources() const { return spec_.sources; }
  // Empty until the node is placed.
  const std::string& backend() const { return spec_.backend; }
  // Quantized if it takes or gives a scaled integer or bfloat16.
  NodeStatus status() const;
  // For messages: "conv2d 'NAME'", by its first source name if it has one.
  std::string Describe() const;

 private:
  friend class Graph;
  friend class GraphBuilder;
  friend class StandIn;

  Node() = default;
  template <typename Kind>
  const Kind& Get(absl::string_view attribute) const;

  NodeSpec spec_;
  const OpDef* op_ = nullptr;
  Type type_;
  int64_t index_ = 0;
};

// Nodes in execution order. Its inputs are its placeholders, and its outputs
// are the elements of its result. Threads may share one that none of them
// changes. Pointers to its nodes last until a pass changes it.
class QMILL_API Graph {
 public:
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  // Shares constants and nested graphs with the original.
  Graph Clone() const;
  // Shares the nodes too, and so takes next to no memory. It goes on computing
  // the same, but may see the names, notes and backends that the original's
  // nodes are later given.
  Graph Snapshot() const;
  // A copy whose operators are those of the same names in another registry.
  absl::StatusOr<Graph> CloneFor(const Registry& registry) const;

  const Registry& registry() const { return *registry_; }
  const std::vector<const Node*>& nodes() const { return nodes_; }
  const std::vector<const Node*>& inputs() const { return inputs_; }
  const Node& result() const { return *result_; }
  const std::vector<TensorType>& output_types() const {
    return result_->type().elements();
  }
  // One for each output, or none.
  const std::vector<std::string>& output_names() const { return output_names_; }
  // The output's name, or else "out0", "out1"...
  std::string OutputName(size_t index) const;
  bool Owns(const Node* node) const;

  void Annotate(const Node& node, std::string key, Attribute value);
  void SetBackend(const Node& node, std::string backend);
  // Removes what the result does not depend on, except placeholders. Returns
  // whether there was any.
  bool RemoveDeadNodes();

  // Null unless RunPass has left one.
  const std::shared_ptr<const PassHistory>& history() const { return history_; }
  void set_history(std::shared_ptr<const PassHistory> history) {
    history_ = std::move(history);
  }

 private:
  friend class GraphBuilder;

  Graph(const Graph&) = default;
  explicit Graph(const Registry& registry) : registry_(&registry) {}
  const Node* Append(std::shared_ptr<Node> node);

  const Registry* registry_;
  std::vector<std::shared_ptr<Node>> storage_;
  std::vector<const Node*> nodes_;
  std::vector<const Node*> inputs_;
  const Node* result_ = nullptr;
  std::vector<std::string> output_names_;
  std::shared_ptr<const PassHistory> history_;
};

// The annotations that say what a node stands for.
QMILL_API Attributes MeaningOf(const Node& node);

// Visits each node, and after it the nodes of its nested graphs.
QMILL_API void WalkNodes(const Graph& graph,
                         const std::function<void(const Node&)>& visit);

// By node index: how often it is an operand or the result.
QMILL_API std::vector<int> CountUses(const Graph& graph);

// Checks order, names, schemas and types, through nested graphs.
QMILL_API absl::Status Verify(const Graph& graph);

}  // namespace qmill

#endif  // QMILL_IR_GRAPH_H_
