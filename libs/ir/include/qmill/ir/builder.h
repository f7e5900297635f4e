#ifndef QMILL_IR_BUILDER_H_
#define QMILL_IR_BUILDER_H_

#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "qmill/ir/arithmetic.h"
#include "qmill/ir/graph.h"

namespace qmill {

struct Requantization;

// A node, or why it could not be built. Builder functions pass an operand's
// error on, so calls can nest and be checked once.
using NodeOr = absl::StatusOr<const Node*>;

struct QuantizeOptions {
  int bits = 0;  // 0 uses all the bits of the type.
  Ties ties = Ties::kToEven;
  std::string backend = "ev";
};

// Builds a graph. Each call checks its node and gives it its full type and a
// unique name. A call that fails adds nothing, and operands must be nodes of
// this builder. The registry must outlive the graph.
class QMILL_API GraphBuilder {
 public:
  explicit GraphBuilder(const Registry& registry);
  ~GraphBuilder();

  NodeOr Add(NodeSpec spec);
  // For readers of files: takes the scales, or a placeholder's type, from
  // `type`, and checks that the node has it.
  NodeOr AddTyped(NodeSpec spec, const Type& type);
  NodeOr Op(std::string op, std::initializer_list<NodeOr> operands,
            Attributes attributes = {}, Quantization quantization = {});
  // A node like `node`, which may be of another graph, on other operands.
  NodeOr Copy(const Node& node, std::vector<const Node*> operands);

  NodeOr Placeholder(std::string name, Type type);
  NodeOr Constant(Tensor value);
  NodeOr Tuple(std::vector<const Node*> elements);
  NodeOr TupleGetItem(const NodeOr& tuple, int64_t index);
  // One tuple_get_item for each element.
  absl::StatusOr<std::vector<const Node*>> TupleItems(const NodeOr& tuple);
  NodeOr Region(Graph body, std::vector<const Node*> operands,
                std::string backend);
  // Float to int8 or int16, per tensor or per channel.
  NodeOr Quantize(const NodeOr& x, ScalarType to, Quantization quantization,
                  const QuantizeOptions& options = {});
  // To a float type, by the scales in the type of `x`.
  NodeOr Dequantize(const NodeOr& x, ScalarType to = ScalarType::kFloat32,
                    std::string backend = "ev");
  // A `requantize` of a wide `x`, or a `rescale` of a narrow one.
  NodeOr Requantize(const NodeOr& x, const Requantization& requantization);
  // Changes the scalar type only. Integers keep their scales.
  NodeOr Cast(const NodeOr& x, ScalarType to);
  NodeOr Reshape(const NodeOr& x, Shape shape);
  NodeOr Transpose(const NodeOr& x, Ints permutation);

  // The source names of the nodes that follow, other than constants, if they
  // give none of their own.
  void SetSources(std::vector<std::string> sources);
  // Keeps generated names off `name`; only a node that asks for it gets it.
  void ReserveName(const std::string& name);
  // Renames a node, as uniquely as Add would, and sets its annotations.
  // Those on its meaning stay.
  void Label(const Node& node, const std::string& name, Attributes annotations);
  // Gives `node` the name and annotations of `replaced`, which it stands for.
  // Each keeps those on its own meaning.
  void TakeOver(const Node& node, const Node& replaced);

  const Registry& registry() const { return graph_.registry(); }
  int64_t size() const { return std::ssize(graph_.nodes()); }
  const std::vector<const Node*>& nodes() const { return graph_.nodes(); }
  // Of the constants added so far.
  int64_t constant_bytes() const { return constant_bytes_; }

  // Hands over the graph, and leaves the builder empty.
  absl::StatusOr<Graph> Finish(const NodeOr& result,
                               std::vector<std::string> output_names = {});

 private:
  friend class Rewriter;
  class Names;

  // What a borrowed node was called and noted with before.
  struct OldLabel {
    Node* node;
    std::string name;
    Attributes annotations;
  };

  // Until anything is added, the nodes of a lender can serve in order as they
  // are. They get their labels back, unless the graph is finished.
  bool Borrow(const Node& node);
  void StopBorrowing();
  void DropAttributes(const Node& node);
  NodeSpec& SpecToLabel(const Node& node);

  const Graph* lender_ = nullptr;
  int64_t borrowed_ = 0;
  std::vector<OldLabel> old_labels_;
  Graph graph_;
  std::vector<std::string> sources_;
  std::unique_ptr<Names> names_;
  int64_t constant_bytes_ = 0;
};

}  // namespace qmill

#endif  // QMILL_IR_BUILDER_H_
