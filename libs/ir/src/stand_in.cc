#include "stand_in.h"

#include "qmill/ir/executor.h"

namespace qmill {

// A copy of a node, unchecked, in a graph of its own. Its operands are
// placeholders, or constants where the original's are.
class StandIn {
 public:
  explicit StandIn(const Node& node)
      : node_(node), builder_(node.op().registry()) {
    node_.spec_.operands.clear();
    ++depth_;
  }
  ~StandIn() { --depth_; }

  absl::Status AddOperand(const Type& type, const Tensor* constant) {
    QMILL_ASSIGN_OR_RETURN(node_.spec_.operands.emplace_back(),
                           constant != nullptr
                               ? builder_.Constant(*constant)
                               : builder_.Placeholder("", type));
    return absl::OkStatus();
  }

  absl::StatusOr<Graph> Pieces(Type type) {
    QMILL_REQUIRE(depth_ <= kMaxDecompositionDepth,
                  "operators decompose into one another without end");
    node_.type_ = std::move(type);
    for (const Decompose* facet : node_.op().FindAll<Decompose>()) {
      QMILL_ASSIGN_OR_RETURN(const Node* result, facet->build(node_, builder_));
      if (result != nullptr) return builder_.Finish(result);
    }
    return Invalid("it does not decompose with these operands");
  }

 private:
  static inline thread_local int depth_ = 0;

  Node node_;
  GraphBuilder builder_;
};

absl::StatusOr<Type> InferFromPieces(const Node& node) {
  StandIn stand_in(node);
  for (const Node* x : node.operands()) {
    QMILL_RETURN_IF_ERROR(stand_in.AddOperand(x->type(), x->constant()));
  }
  QMILL_ASSIGN_OR_RETURN(const Graph pieces, stand_in.Pieces({}));
  const Node& result = pieces.result();
  if (node.spec().quantization.empty() || result.type().is_tuple())
    return result.type();
  // Pieces may copy the node's own scales, which must not then count as
  // inferred.
  return TensorType{result.scalar(), result.shape()};
}

absl::Status EvaluatePieces(const Node& node, Inputs inputs, Outputs outputs) {
  QMILL_REQUIRE(inputs.size() == node.operands().size(),
                "an operator that takes tuples needs an Evaluate facet");
  // The tensors may be wider or longer than the node's own types.
  StandIn stand_in(node);
  std::vector<Tensor> fed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_constant = node.operand(i).constant() != nullptr;
    QMILL_RETURN_IF_ERROR(stand_in.AddOperand(
        inputs[i].type(), is_constant ? &inputs[i] : nullptr));
    if (!is_constant) fed.push_back(inputs[i]);
  }
  QMILL_ASSIGN_OR_RETURN(
      const Graph pieces,
      stand_in.Pieces(node.type().is_tuple() ? node.type()
                                             : Type(outputs[0].type())));
  QMILL_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                         EvaluateGraph(pieces, fed));
  QMILL_REQUIRE(
      std::ranges::equal(results, outputs, {}, &Tensor::shape, &Tensor::shape),
      "its pieces give ", ToString(pieces.result().type()), ", not ",
      ToString(node.type()));
  for (size_t i = 0; i < results.size(); ++i) outputs[i].Assign(results[i]);
  return absl::OkStatus();
}

}  // namespace qmill
