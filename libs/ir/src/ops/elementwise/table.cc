#include "ops/common.h"
#include "qmill/ir/lookup_table.h"
#include "qmill/ir/requantization.h"
#include "table_points.h"

namespace qmill {
namespace {

bool Interpolates(const Node& node) {
  return node.operand(0).scalar() == ScalarType::kInt16;
}

absl::StatusOr<Type> InferTable(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const TensorType& table = node.TensorAttr("table").type();
  if (Interpolates(node)) {
    QMILL_REQUIRE(
        table.scalar == ScalarType::kInt16 && table.shape == Shape{513},
        "an int16 operand needs a table of int16[513]");
    return InferOutputStage(node, {ScalarType::kInt32, x.shape});
  }
  QMILL_REQUIRE(
      BitsOf(x.scalar) == 8 && table.shape == Shape{256} &&
          (IsNarrow(table.scalar) || table.scalar == ScalarType::kInt32),
      "expected an 8-bit operand and a table of 256 integers");
  return InferOutputStage(node, {table.scalar, x.shape});
}

absl::Status EvaluateTable(const Node& node, Inputs in, Outputs out) {
  const Ints table = node.TensorAttr("table").ToInts();
  Ints values = Centered(in[0], IntegerRangeOf(in[0].scalar()).min);
  const bool interpolates = Interpolates(node);
  for (int64_t& value : values) {
    if (interpolates) {
      const int64_t* entry = &table[value >> 7];
      value = (entry[0] << 7) + (entry[1] - entry[0]) * (value & 127);
    } else {
      value = table[value];
    }
  }
  StoreRequantized(node, ScalarType::kInt32, std::move(values), out[0]);
  return absl::OkStatus();
}

NodeOr RequantizeEntries(const Node& node, const Requantization& stage,
                         GraphBuilder& builder) {
  if (Interpolates(node) || stage.shifts.size() != 1) return nullptr;
  Ints entries = node.TensorAttr("table").ToInts();
  for (int64_t& entry : entries) entry = stage.Apply(entry);
  return builder.Add(
      {.op = "table",
       .operands = node.operands(),
       .attributes = {{"table", Tensor::FromInts({stage.to, {256}}, entries)}},
       .quantization = stage.quantization,
       .backend = node.backend(),
       .annotations = MeaningOf(node)});
}

// The noted function, if it gives these very entries and no infinity or NaN.
std::optional<NodeSpec> ExactFunction(const Node& node) {
  const std::optional<NodeSpec> noted = FunctionOf(node);
  const TensorType& x = node.operand(0).tensor();
  if (!noted || x.quantization.scales.size() != 1 ||
      node.tensor().quantization.scales.size() != 1 ||
      node.IntList("shift").size() > 1) {
    return std::nullopt;
  }
  const Tensor& entries = node.TensorAttr("table");
  const TensorType steps{
      entries.scalar(),
      {},
      Quantization::PerTensor(
          static_cast<float>(StepBeforeStage(node) *
                             (Interpolates(node) ? 128 : 1)),
          node.Has("to") ? node.Int("source_zero_point")
                         : node.tensor().quantization.zero_point())};
  GraphBuilder builder(node.op().registry());
  const NodeOr input = builder.Placeholder("x", x);
  const NodeOr function =
      builder.Op(noted->op, {builder.Dequantize(input)}, noted->attributes);
  if (!function.ok() || !(*function)->op().Has(kElementwise))
    return std::nullopt;
  const NodeOr table = BuildLookupTable(**function, *input, steps, builder);
  if (!table.ok() || (*table)->TensorAttr("table") != entries)
    return std::nullopt;
  const absl::StatusOr<std::vector<float>> values =
      SampleForTable(**function, x);
  const auto is_finite = [](float value) { return std::isfinite(value); };
  return values.ok() && std::ranges::all_of(*values, is_finite) ? noted
                                                                : std::nullopt;
}

}  // namespace

void AddTable(Registrar& registrar) {
  registrar.AddOp("table")
      .Summary("Looks up 8 bits in 256 entries, or interpolates int16 in 513")
      .Input("x")
      .RequiredAttr("table", Tensor())
      .Traits(kPure | kElementwise | kPermutable | kOutputStage)
      .Infer(InferTable)
      .Attach(Evaluate{EvaluateTable})
      .Attach(FoldRequantization{RequantizeEntries})
      .Attach(FloatForm{ExactFunction});
}

}  // namespace qmill
