#ifndef QMILL_SERIALIZERS_ONNX_GRAPH_WALKER_H_
#define QMILL_SERIALIZERS_ONNX_GRAPH_WALKER_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "source_model.h"
#include "source_node.h"

namespace qmill::onnx_import {

// Null stands for an optional input or output that is not there.
using NamedValues = std::map<std::string, const Node*>;

// Hands the nodes of a model to their converters, and inlines its functions.
class GraphWalker {
 public:
  GraphWalker(const SourceModel& model, const ReadOptions& options,
              Converters converters)
      : model_(model), options_(options), converters_(std::move(converters)) {}

  // One error for all the operators that `outputs` need and that have no
  // converter.
  absl::Status CheckSupported(const GraphRecord& graph,
                              const std::vector<std::string>& outputs) const;
  // Imports what `outputs` need of the main graph.
  absl::StatusOr<Values> Import(GraphBuilder& builder, NamedValues inputs,
                                const std::vector<std::string>& outputs);

 private:
  // One visit to a graph, or to the body of a function.
  struct Scope {
    const GraphRecord& graph;
    GraphBuilder& builder;
    int64_t opset;
    NamedValues values;
    Attributes call;  // The attributes of the function that it lies in.
    // The source names of the outermost node that it lies in.
    std::vector<std::string> owner;
    int depth = 0;
  };
  struct Survey {
    bool enters_branches;
    std::map<std::string, std::vector<const NodeRecord*>> missing;
  };

  const FunctionRecord* FunctionFor(const NodeRecord& node) const;
  void FindMissing(const GraphRecord& graph,
                   const std::vector<std::string>& outputs,
                   Survey& survey) const;
  static NodeOr Find(Scope& scope, const std::string& name);
  static absl::StatusOr<Values> FindAll(Scope& scope,
                                        const std::vector<std::string>& names);
  absl::Status CountNested(const Scope& scope);
  absl::StatusOr<Values> Walk(Scope scope,
                              const std::vector<std::string>& outputs);
  absl::Status Convert(Scope& scope, const NodeRecord& record);
  absl::StatusOr<Values> Call(const Scope& scope, const NodeRecord& record,
                              const Values& inputs, Attributes attributes);
  absl::StatusOr<Values> RunConverter(Scope& scope, const NodeRecord& record,
                                      Values inputs, Attributes attributes);
  absl::Status CheckAttributes(const NodeRecord& record,
                               const SourceNode& node);
  Subgraph Wrap(const Scope& scope, const NodeRecord& record,
                const GraphRecord& graph);

  const SourceModel& model_;
  const ReadOptions& options_;
  Converters converters_;
  int64_t nested_nodes_ = 0;
  std::set<std::pair<std::string, std::string>> reported_attributes_;
};

}  // namespace qmill::onnx_import

#endif  // QMILL_SERIALIZERS_ONNX_GRAPH_WALKER_H_
