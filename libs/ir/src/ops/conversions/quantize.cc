#include "ops/common.h"
#include "qmill/ir/requantization.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferQuantize(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  QMILL_ASSIGN_OR_RETURN(const ScalarType to,
                         ParseScalarType(node.String("to")));
  QMILL_REQUIRE(IsFloat(x.scalar) && (IsNarrow(to) || to == ScalarType::kInt32),
                "cannot quantize ", NameOf(x.scalar), " to ", NameOf(to));
  QMILL_REQUIRE(!node.spec().quantization.empty(), "the result needs a scale");
  const int64_t bits = node.Int("bits");
  QMILL_REQUIRE(bits == 0 || (bits >= 2 && bits <= BitsOf(to)), NameOf(to),
                " cannot use ", bits, " bits");
  for (const int64_t zero_point : node.spec().quantization.zero_points) {
    QMILL_REQUIRE(IntegerRangeOf(to, bits).Contains(zero_point), "zero point ",
                  zero_point, " does not fit the result");
  }
  QMILL_REQUIRE(node.String("ties") == "even" || node.String("ties") == "away",
                "'ties' must be even or away");
  return TensorType{to, x.shape};
}

absl::Status EvaluateQuantize(const Node& node, Inputs in, Outputs out) {
  const Quantization& q = node.tensor().quantization;
  const IntegerRange range = IntegerRangeOf(node.scalar(), node.Int("bits"));
  const Ties ties =
      node.String("ties") == "even" ? Ties::kToEven : Ties::kAwayFromZero;
  const AxisSplit split =
      q.per_channel() ? SplitAt(node.shape(), q.axis) : AxisSplit{1, 1, 1};
  const std::vector<float> x = in[0].ToFloats();
  Ints values(x.size());
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t c = i / split.inner % split.size;
    values[i] = QuantizeValue(x[i], q.scale(c), q.zero_point(c), range, ties);
  }
  out[0].AssignInts(values);
  return absl::OkStatus();
}

// Exact only if the requantization does nothing but saturate and move the zero
// point: any other ratio would round a second time.
NodeOr NarrowQuantize(const Node& node, const Requantization& stage,
                      GraphBuilder& builder) {
  const Quantization& wide = node.tensor().quantization;
  const Quantization narrow =
      Quantization::PerTensor(wide.scale(), stage.output_zero_point);
  if (!stage.HasUnitRatio() || stage.clamp != IntegerRangeOf(stage.to) ||
      node.Int("bits") != 0 || wide.per_channel() ||
      wide.zero_point() != stage.source_zero_point ||
      stage.quantization != narrow) {
    return nullptr;
  }
  Attributes attributes = node.spec().attributes;
  attributes["to"] = std::string(NameOf(stage.to));
  return builder.Add({.op = "quantize",
                      .operands = node.operands(),
                      .attributes = std::move(attributes),
                      .quantization = narrow,
                      .backend = node.backend()});
}

}  // namespace

void AddQuantize(Registrar& registrar) {
  registrar.AddOp("quantize")
      .Summary("Float to integer, by the scales of the result")
      .Input("x")
      .RequiredAttr("to", "")
      .Attr("bits", 0)
      .Attr("ties", "even")
      .Traits(kPure | kElementwise | kConverts)
      .Infer(InferQuantize)
      .Attach(Evaluate{EvaluateQuantize})
      .Attach(FoldRequantization{NarrowQuantize});
}

}  // namespace qmill
