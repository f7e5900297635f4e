#include <functional>

#include "ops/common.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferRequantize(bool takes_wide, const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  QMILL_REQUIRE(takes_wide ? IsWide(x.scalar) : IsNarrow(x.scalar), "expected ",
                takes_wide ? "int32 or int48" : "a narrow integer", ", not ",
                NameOf(x.scalar));
  QMILL_REQUIRE(node.Has("to"), "attribute 'to' is missing");
  return InferOutputStage(node, x);
}

absl::Status EvaluateRequantize(const Node& node, Inputs in, Outputs out) {
  StoreRequantized(node, in[0].scalar(), in[0].ToInts(), out[0]);
  return absl::OkStatus();
}

}  // namespace

void AddRequantizeOps(Registrar& registrar) {
  const auto add = [&](const char* name, const char* summary, bool takes_wide) {
    registrar.AddOp(name)
        .Summary(summary)
        .Input("x")
        .Traits(kPure | kElementwise | kConverts | kOutputStage)
        .Infer(std::bind_front(InferRequantize, takes_wide))
        .Attach(Evaluate{EvaluateRequantize});
  };
  add("requantize", "A wide sum to a narrow type, with a clamp", true);
  add("rescale", "A narrow type to another scale or type", false);
}

}  // namespace qmill
