// Operators that compare two values, or pick one of them.

#include <functional>

#include "ops/common.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferExtreme(const Node& node) {
  return JoinAlike(node.operand(0).tensor(), node.operand(1).tensor());
}

template <typename Pick>
absl::Status EvaluateExtreme(const Node&, Inputs in, Outputs out) {
  VisitNumbers(in[0], [&]<typename T>(const std::vector<T>& a) {
    std::vector<T> values(out[0].size());
    MapBroadcast(in, out[0].shape(), a.data(), Load<T>(in[1]).data(),
                 values.data(), Pick());
    Store(values, out[0]);
  });
  return absl::OkStatus();
}

absl::StatusOr<Type> InferComparison(const Node& node) {
  QMILL_ASSIGN_OR_RETURN(const Type joint, InferExtreme(node));
  return TensorType{ScalarType::kBool, joint.elements()[0].shape};
}

template <typename Compare>
absl::Status EvaluateComparison(const Node&, Inputs in, Outputs out) {
  VisitNumbers(in[0], [&]<typename T>(const std::vector<T>& a) {
    MapBroadcast(in, out[0].shape(), a.data(), Load<T>(in[1]).data(),
                 out[0].mutable_data<uint8_t>(), Compare());
  });
  return absl::OkStatus();
}

}  // namespace

void AddComparisonOps(Registrar& registrar) {
  const auto add = [&](const char* name, const char* summary,
                       InferFunction infer, Evaluate evaluate) -> OpDef& {
    return registrar.AddOp(name)
        .Summary(summary)
        .Input("a")
        .Input("b")
        .Traits(kPure | kElementwise | kPermutable)
        .Infer(std::move(infer))
        .Attach(std::move(evaluate));
  };
  add("equal", "Whether a = b", InferComparison,
      {EvaluateComparison<std::equal_to<>>});
  add("less", "Whether a is below b", InferComparison,
      {EvaluateComparison<std::less<>>});
  add("less_equal", "Whether a is at most b", InferComparison,
      {EvaluateComparison<std::less_equal<>>});
  add("maximum", "The larger of a and b", InferExtreme,
      {EvaluateExtreme<Larger>})
      .Attach(QuantRule::UnifyInputs());
  add("minimum", "The smaller of a and b", InferExtreme,
      {EvaluateExtreme<Smaller>})
      .Attach(QuantRule::UnifyInputs());
}

}  // namespace qmill
