#include <cmath>

#include "ops/pieces.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferBatchNorm(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  QMILL_RETURN_IF_ERROR(CheckAxis(node.Int("axis"), x));
  const Shape per_channel = {x.shape[node.Int("axis")]};
  for (const Node* operand : absl::MakeSpan(node.operands()).subspan(1)) {
    QMILL_REQUIRE(IsFloat(x.scalar) && IsFloat(operand->scalar()) &&
                      operand->shape() == per_channel,
                  "expected floats, and parameters of shape ",
                  ToString(per_channel));
  }
  return x;
}

// y = x * factor + offset, for each channel.
struct Affine {
  std::vector<float> factors;
  std::vector<float> offsets;
};

Affine AffineOf(const Node& node, Inputs parameters) {
  Affine affine{parameters[0].ToFloats(), parameters[1].ToFloats()};
  const std::vector<float> means = parameters[2].ToFloats();
  const std::vector<float> variances = parameters[3].ToFloats();
  for (size_t c = 0; c < means.size(); ++c) {
    const double factor =
        affine.factors[c] / std::sqrt(variances[c] + node.Float("epsilon"));
    affine.factors[c] = factor;
    affine.offsets[c] -= means[c] * factor;
  }
  return affine;
}

absl::Status EvaluateBatchNorm(const Node& node, Inputs in, Outputs out) {
  const Affine affine = AffineOf(node, in.subspan(1));
  const AxisSplit split = SplitAt(in[0].shape(), node.Int("axis"));
  std::vector<float> values = in[0].ToFloats();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t c = i / split.inner % split.size;
    values[i] = values[i] * affine.factors[c] + affine.offsets[c];
  }
  out[0].AssignFloats(values);
  return absl::OkStatus();
}

NodeOr DecomposeBatchNorm(const Node& node, GraphBuilder& builder) {
  std::vector<Tensor> parameters;
  for (const Node* operand : absl::MakeSpan(node.operands()).subspan(1)) {
    if (operand->constant() == nullptr) return nullptr;
    parameters.push_back(*operand->constant());
  }
  const Affine affine = AffineOf(node, parameters);
  TensorType type{node.scalar(), Shape(node.tensor().rank(), 1)};
  type.shape[node.Int("axis")] = std::ssize(affine.factors);
  const NodeOr scaled = builder.Op(
      "mul", {&node.operand(0),
              builder.Constant(Tensor::FromFloats(type, affine.factors))});
  return builder.Op(
      "add",
      {scaled, builder.Constant(Tensor::FromFloats(type, affine.offsets))});
}

// For parameters that are computed.
NodeOr DecomposeByFormula(const Node& node, GraphBuilder& builder) {
  const Pieces p(builder);
  Shape shape(node.tensor().rank(), 1);
  shape[node.Int("axis")] = node.operand(1).shape()[0];
  const auto parameter = [&](int i) {
    return p.Reshape(&node.operand(i), shape);
  };
  const NodeOr factor =
      p("div", {parameter(1),
                p("sqrt", {p("add", {parameter(4), node.Float("epsilon")})})});
  return p("add",
           {p("mul", {p("sub", {&node.operand(0), parameter(3)}), factor}),
            parameter(2)});
}

}  // namespace

void AddBatchNorm(Registrar& registrar) {
  registrar.AddOp("batch_norm")
      .Summary("(x - mean) / sqrt(variance + epsilon) * scale + bias")
      .Input("x")
      .Input("scale")
      .Input("bias")
      .Input("mean")
      .Input("variance")
      .RequiredAttr("axis", 0, AttributeRole::kAxes)
      .Attr("epsilon", 1e-5)
      .Traits(kPure)
      .Infer(InferBatchNorm)
      .Attach(Evaluate{EvaluateBatchNorm})
      .Attach(Decompose{DecomposeBatchNorm})
      .Attach(Decompose{DecomposeByFormula});
}

}  // namespace qmill
