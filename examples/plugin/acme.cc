// A plugin with three operators, a kernel for a built-in one, and a pass.

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/substitute.h"
#include "qmill/backends/kernel.h"
#include "qmill/backends/version.h"
#include "qmill/ir/arithmetic.h"
#include "qmill/ir/pass.h"
#include "qmill/ir/plugin.h"
#include "qmill/ir/rewriter.h"

namespace acme {
namespace {

using qmill::GraphBuilder;
using qmill::Ints;
using qmill::Node;
using qmill::NodeOr;
using qmill::NodeSpec;
using qmill::Rewriter;

// acme.denoise: an operator with arithmetic of its own.

absl::StatusOr<qmill::Type> InferDenoise(const Node& node) {
  QMILL_REQUIRE(node.Float("threshold") >= 0, "the threshold is negative");
  return node.operand(0).type();
}

// Moves each value toward `zero` by the threshold, and no further. With whole
// numbers for both, this is exact on integers too.
absl::Status Denoise(const Node& node, qmill::Inputs inputs,
                     qmill::Outputs outputs) {
  const float threshold = node.Float("threshold");
  const float zero = node.Int("zero");
  std::vector<float> values = inputs[0].ToFloats();
  for (float& x : values) x -= std::clamp(x - zero, -threshold, threshold);
  outputs[0].AssignFloats(values);
  return absl::OkStatus();
}

// The integer form keeps its operand's scale, and counts in steps of it.
NodeOr LowerDenoise(const Node& node, const std::vector<const Node*>& operands,
                    GraphBuilder& builder) {
  const qmill::Quantization& q = operands[0]->tensor().quantization;
  return builder.Op(
      "acme.denoise", {operands[0]},
      {{"threshold", std::round(node.Float("threshold") / q.scale())},
       {"zero", q.zero_point()}});
}

// And back, for the formats that have no such integer operator.
std::optional<NodeSpec> FloatDenoise(const Node& node) {
  const double step = node.tensor().quantization.scale();
  return NodeSpec{
      "acme.denoise", {}, {{"threshold", node.Float("threshold") * step}}};
}

// The file gives the width of the band that becomes 0.
absl::Status ImportDenoise(NodeSpec& spec, GraphBuilder&) {
  const auto width = spec.attributes.extract("width");
  QMILL_REQUIRE(width && std::holds_alternative<double>(width.mapped()),
                "it needs a float 'width'");
  spec.attributes["threshold"] = std::get<double>(width.mapped()) / 2;
  return absl::OkStatus();
}

// x - clip(x, -threshold, threshold).
NodeOr DecomposeDenoise(const Node& node, GraphBuilder& builder) {
  if (!IsFloat(node.scalar())) return nullptr;
  const double threshold = node.Float("threshold");
  const Node* x = &node.operand(0);
  return builder.Op(
      "sub",
      {x, builder.Op("clip", {x}, {{"min", -threshold}, {"max", threshold}})});
}

NodeOr FindDenoise(const Node& sub, Rewriter& rewriter) {
  const Node& clip = sub.operand(1);
  if (!IsFloat(sub.scalar()) || sub.Has("clip") || !clip.Is("clip") ||
      &clip.operand(0) != &sub.operand(0)) {
    return nullptr;
  }
  if (clip.Float("min") != -clip.Float("max")) {
    return qmill::NearMiss("its band is not centered on 0");
  }
  return rewriter.Op("acme.denoise", {&sub.operand(0)},
                     {{"threshold", clip.Float("max")}});
}

// Two in a row are one, with both thresholds.
NodeOr MergeDenoise(const Node& node, Rewriter& rewriter) {
  const Node& first = node.operand(0);
  if (!first.Is("acme.denoise")) return nullptr;
  NodeSpec spec = Rewriter::Like(first);
  spec.attributes["threshold"] =
      first.Float("threshold") + node.Float("threshold");
  rewriter.Absorb(first);
  return rewriter.Add(std::move(spec));
}

absl::StatusOr<qmill::CFunction> EmitDenoise(const Node& node) {
  QMILL_REQUIRE(!IsFloat(node.scalar()), "it has C only for integers");
  return qmill::CFunction{
      .body = absl::Substitute("for (int32_t i = 0; i < $0; ++i) y[i] = x0[i] "
                               "- acme_band(x0[i] - $1, $2);",
                               node.tensor().elements(), node.Int("zero"),
                               std::llround(node.Float("threshold"))),
      .helpers =
          "static int32_t acme_band(int32_t x, int32_t limit) {\n"
          "  return x < -limit ? -limit : x > limit ? limit : x;\n"
          "}\n"};
}

// acme.halve: the larger of each pair along some axes. Its pieces give its type
// and its value, and it tells the passes what goes through it.

NodeOr DecomposeHalve(const Node& node, GraphBuilder& builder) {
  const Node* x = &node.operand(0);
  for (const int64_t axis : node.IntList("axes")) {
    qmill::Shape shape = x->shape();
    QMILL_REQUIRE(axis >= 0 && axis < std::ssize(shape), "it has no axis ",
                  axis);
    shape[axis] /= 2;
    const auto every_second = [&](int64_t first) {
      Ints begin(shape.size(), 0);
      Ints steps(shape.size(), 1);
      begin[axis] = first;
      steps[axis] = 2;
      return builder.Op("slice", {x},
                        {{"begin", begin}, {"steps", steps}, {"shape", shape}});
    };
    QMILL_ASSIGN_OR_RETURN(
        x, builder.Op("maximum", {every_second(0), every_second(1)}));
  }
  return x;
}

bool HalvePasses(const Node& node, int64_t axis) {
  return std::ranges::count(node.IntList("axes"), axis) == 0;
}

qmill::AxisFlow::Gains GainsOfHalve(const Node& node) {
  using enum qmill::AxisFlow::Gains;
  return HalvePasses(node, node.tensor().rank() - 1) ? kFirst : kNone;
}

// acme.linear: a layer, whose weights the passes may rescale and fit.

NodeOr DecomposeLinear(const Node& node, GraphBuilder& builder) {
  NodeSpec spec = Rewriter::Like(node);
  spec.op = "dense";
  return builder.Add(std::move(spec));
}

// Its one tap lies on the row that it computes.
qmill::FilterTaps::Sources TapsOfLinear(const Node&) {
  return [](int64_t row, int64_t) { return row; };
}

// In place of the built-in kernel, this dequantizes int8 by a table.
class Dequantizer : public qmill::HostKernel {
 public:
  explicit Dequantizer(const qmill::Quantization& q) {
    for (int i = 0; i < 256; ++i) {
      table_[i] = qmill::DequantizeValue(i - 128, q.scale(), q.zero_point());
    }
  }

  void Run(const qmill::KernelCall& call) const override {
    const int8_t* x = call.inputs[0].data<int8_t>();
    std::transform(x, x + call.inputs[0].size(),
                   call.outputs[0].mutable_data<float>(),
                   [&](int8_t stored) { return table_[stored + 128]; });
  }

 private:
  std::array<float, 256> table_;
};

std::unique_ptr<qmill::HostKernel> MakeDequantizer(const Node& node,
                                                   absl::string_view) {
  const qmill::TensorType& x = node.operand(0).tensor();
  if (x.scalar != qmill::ScalarType::kInt8 || x.quantization.per_channel() ||
      node.scalar() != qmill::ScalarType::kFloat32) {
    return nullptr;
  }
  return std::make_unique<Dequantizer>(x.quantization);
}

absl::StatusOr<bool> Prune(qmill::Graph& graph, const qmill::Options& options,
                           qmill::PassContext& context) {
  const std::vector<std::string> operators = options.StringList("operators");
  const double below = options.Float("below");
  const auto is_small = [&](float x) { return x != 0 && std::abs(x) < below; };
  return Rewriter::Apply(
      graph, [&](const Node& node, Rewriter& rewriter) -> NodeOr {
        if (std::ranges::count(operators, node.op().name()) == 0)
          return nullptr;
        const qmill::Tensor* weights = node.operand(1).constant();
        if (weights == nullptr || !IsFloat(weights->scalar())) return nullptr;
        std::vector<float> values = weights->ToFloats();
        const int64_t count = std::ranges::count_if(values, is_small);
        if (count == 0) return nullptr;
        std::ranges::replace_if(values, is_small, 0);
        context.print(absl::StrCat("pruned ", count, " weights of ",
                                   node.Describe(), "\n"));

        NodeSpec spec = Rewriter::Like(node);
        QMILL_ASSIGN_OR_RETURN(spec.operands[1],
                               rewriter.Constant(qmill::Tensor::FromFloats(
                                   weights->type(), values)));
        return rewriter.Add(std::move(spec));
      });
}

absl::Status Register(qmill::Registrar& registrar) {
  registrar.AddOp("acme.denoise")
      .Summary("A soft threshold")
      .Input("x")
      .RequiredAttr("threshold", 0.0)
      .Attr("zero", 0)
      .Traits(qmill::kPure | qmill::kElementwise | qmill::kPermutable)
      .Infer(InferDenoise)
      .Attach(qmill::Evaluate{Denoise})
      .Attach(qmill::QuantRule{qmill::QuantRule::Kind::kKeepParameters,
                               LowerDenoise})
      .Attach(qmill::FloatForm{FloatDenoise})
      .Attach(qmill::ImportAs{"onnx", "acme::Denoise", ImportDenoise})
      .Attach(qmill::Decompose{DecomposeDenoise})
      .Attach(qmill::Recognizer{{"sub"}, FindDenoise})
      .Attach(qmill::Simplification{MergeDenoise})
      .Attach(qmill::EmitC{EmitDenoise});

  registrar.AddOp("acme.halve")
      .Summary("The larger of each pair")
      .Input("x")
      .RequiredAttr("axes", Ints{}, qmill::AttributeRole::kAxes)
      .Traits(qmill::kPure | qmill::kPermutable)
      .Attach(qmill::Decompose{DecomposeHalve})
      .Attach(qmill::QuantRule::KeepParameters())
      .Attach(qmill::AxisFlow{.gains = GainsOfHalve, .passes = HalvePasses})
      .Attach(qmill::ImportAs{"onnx", "acme::Halve"});

  registrar.AddOp("acme.linear")
      .Summary("x times transposed weights, plus a bias")
      .Input("x")
      .Input("weights")
      .Input("bias")
      .Attr("input_zero_point", 0)
      .Traits(qmill::kPure | qmill::kOutputStage)
      .Attach(qmill::Decompose{DecomposeLinear})
      .Attach(qmill::QuantRule::Accumulate())
      .Attach(qmill::FilterTaps{TapsOfLinear})
      .Attach(qmill::AbsorbsAffine{})
      .Attach(qmill::ImportAs{"onnx", "acme::Linear"});

  registrar.Attach("dequantize",
                   qmill::Kernel{.make = MakeDequantizer, .preferred = true});

  registrar.Add(
      qmill::PassDef{.name = "acme-prune",
                     .summary = "Sets small weights to zero",
                     .run = Prune,
                     .options = {{"below", qmill::OptionKind::kFloat, "0.001",
                                  "The least size that is kept"},
                                 {"operators",
                                  qmill::OptionKind::kStrings,
                                  "conv2d,dense",
                                  "Whose weights",
                                  {"conv2d", "dense", "acme.linear"}}}});
  return absl::OkStatus();
}

}  // namespace
}  // namespace acme

QMILL_PLUGIN("acme", "2.0.0", acme::Register, qmill::kBackendsLibrary)
