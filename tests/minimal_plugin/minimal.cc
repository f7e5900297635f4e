// An operator with the least that one can have: a schema, its pieces, and a
// name.

#include "qmill/ir/plugin.h"

namespace {

// x * silu(gate) / divisor.
qmill::NodeOr Pieces(const qmill::Node& node, qmill::GraphBuilder& b) {
  const float divisor = node.Float("divisor");
  const qmill::NodeOr gate = b.Op("silu", {&node.operand(1)});
  return b.Op("div", {b.Op("mul", {&node.operand(0), gate}),
                      b.Constant(qmill::Tensor::FromFloats({}, {divisor}))});
}

absl::Status Register(qmill::Registrar& registrar) {
  registrar.AddOp("minimal.gate")
      .Input("x")
      .Input("gate")
      .Attr("divisor", 1.0)
      .Attach(qmill::Decompose{Pieces})
      .Attach(qmill::ImportAs{"onnx", "local::Gate"});
  return absl::OkStatus();
}

}  // namespace

QMILL_PLUGIN("minimal", "1.0.0", Register)
