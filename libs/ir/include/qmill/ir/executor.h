#ifndef QMILL_IR_EXECUTOR_H_
#define QMILL_IR_EXECUTOR_H_

#include <functional>
#include <memory>
#include <vector>

#include "qmill/ir/graph.h"

namespace qmill {

// Sees a tensor as soon as a node has computed it. It is valid during the call.
using Observer = std::function<void(const Node&, const Tensor&)>;

// Runs one graph, again and again, on one thread at a time.
class QMILL_API Executor {
 public:
  virtual ~Executor() = default;

  // Takes a tensor for each input, of its scalar type and shape. `observer`
  // sees the inputs and each computed tensor, inside regions too.
  virtual absl::Status Run(absl::Span<const Tensor> inputs,
                           const Observer& observer) = 0;
  absl::Status Run(absl::Span<const Tensor> inputs) { return Run(inputs, {}); }
  // Valid until the next run; Clone() what you keep longer.
  virtual absl::Span<const Tensor> outputs() const = 0;
  // Whether a run may read the kTensorSlack bytes after that input.
  virtual bool ReadsSlack(int64_t /*input*/) const { return true; }
};

using ExecutorFactory =
    std::function<absl::StatusOr<std::unique_ptr<Executor>>(const Graph&)>;

// The plain executor that every faster one must equal.
QMILL_API std::unique_ptr<Executor> MakeReferenceExecutor(const Graph& graph);

// The same, for one run.
QMILL_API absl::StatusOr<std::vector<Tensor>> EvaluateGraph(
    const Graph& graph, absl::Span<const Tensor> inputs,
    const Observer& observer = {});

// Whether it has an Evaluate facet, or a Decompose one to stand in for it.
QMILL_API bool CanEvaluate(const OpDef& op);

// Runs the node's Evaluate facet, or else its pieces, into allocated `outputs`.
// 16-bit floats are computed in float32, and rounded once.
QMILL_API absl::Status EvaluateNode(const Node& node,
                                    absl::Span<const Tensor> inputs,
                                    absl::Span<Tensor> outputs);

// Whether the node computes in float32 on 16-bit floats, as described above.
QMILL_API bool WidensHalfFloats(const Node& node);

// Checks tensors against the inputs of a graph.
QMILL_API absl::Status CheckInputs(const Graph& graph,
                                   absl::Span<const Tensor> inputs);

}  // namespace qmill

#endif  // QMILL_IR_EXECUTOR_H_
