// A plugin with an operator, acme.denoise, and a pass, acme-prune.

#include <algorithm>
#include <cmath>

#include "qmill/ir/pass.h"
#include "qmill/ir/plugin.h"
#include "qmill/ir/rewriter.h"

namespace acme {
namespace {

using qmill::Node;
using qmill::NodeOr;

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
                    qmill::GraphBuilder& builder) {
  const qmill::Quantization& q = operands[0]->tensor().quantization;
  return builder.Op(
      "acme.denoise", {operands[0]},
      {{"threshold", std::round(node.Float("threshold") / q.scale())},
       {"zero", q.zero_point()}});
}

absl::StatusOr<bool> Prune(qmill::Graph& graph, const qmill::Options& options,
                           qmill::PassContext& context) {
  const std::vector<std::string> operators = options.StringList("operators");
  const double below = options.Float("below");
  const auto is_small = [&](float x) { return x != 0 && std::abs(x) < below; };
  return qmill::Rewriter::Apply(
      graph, [&](const Node& node, qmill::Rewriter& rewriter) -> NodeOr {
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

        qmill::NodeSpec spec = qmill::Rewriter::Like(node);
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
      .Attach(qmill::ImportAs{"onnx", "acme::Denoise"});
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
                                  {"conv2d", "dense"}}}});
  return absl::OkStatus();
}

}  // namespace
}  // namespace acme

QMILL_PLUGIN("acme", "1.0.0", acme::Register)
