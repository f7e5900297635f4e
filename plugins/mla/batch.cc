#include "batch.h"

#include <algorithm>

#include "qmill/ir/builder.h"
#include "qmill/ir/facets.h"

namespace qmill::mla {
namespace {

// The node for a batch. Its type proves that samples stay apart: axis 0 goes
// from 1 to `size`, and no other changes.
NodeOr Batched(const Node& node, NodeSpec spec, int64_t size,
               GraphBuilder& builder) {
  std::vector<TensorType> expected = node.type().elements();
  for (TensorType& type : expected) {
    QMILL_REQUIRE(type.rank() > 0 && type.shape[0] == 1, "its shape ",
                  ToString(type.shape), " does not start with a batch of 1");
    type.shape[0] = size;
  }
  QMILL_REQUIRE(PassesAxis(node, 0), "it works along the batch axis");
  if (node.Is(Structure::kPlaceholder)) spec.type = expected[0];
  ResizeAxis(node.op(), spec, 0, size);
  QMILL_ASSIGN_OR_RETURN(const Node* batched, builder.Add(std::move(spec)));
  QMILL_REQUIRE(batched->type().elements() == expected,
                "it moves the batch axis");
  return batched;
}

}  // namespace

absl::Status SetBatchSize(Graph& graph, int64_t size) {
  if (std::ranges::all_of(graph.inputs(), [&](const Node* input) {
        return !input->shape().empty() && input->shape()[0] == size;
      })) {
    return absl::OkStatus();
  }
  GraphBuilder builder(graph.registry());
  std::vector<const Node*> copies;
  for (const Node* node : graph.nodes()) {
    NodeSpec spec = node->spec();
    bool has_batch = node->Is(Structure::kPlaceholder);
    for (const Node*& operand : spec.operands) {
      has_batch |= copies[operand->index()]->type() != operand->type();
      operand = copies[operand->index()];
    }
    const NodeOr copy = has_batch
                            ? Batched(*node, std::move(spec), size, builder)
                            : builder.Add(std::move(spec));
    QMILL_RETURN_IF_ERROR(InContext(copy.status(), "batch_size ", size,
                                    " does not suit ", node->Describe()));
    copies.push_back(*copy);
  }
  QMILL_ASSIGN_OR_RETURN(graph, builder.Finish(copies[graph.result().index()],
                                               graph.output_names()));
  return absl::OkStatus();
}

}  // namespace qmill::mla
