#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ops/common.h"

namespace qmill {
namespace {

// The integer form's sums of squares must fit in 64 bits.
constexpr int64_t kMaxIntegerRow = 1 << 14;
constexpr int64_t kMaxEpsilonSteps = int64_t{1} << 58;
// Of a normalized value, before it meets the gain.
constexpr int kFractionBits = 16;

absl::Status CheckRowLength(const Node& node, ScalarType) {
  const int64_t size = node.operand(0).tensor().channels();
  QMILL_REQUIRE(size <= kMaxIntegerRow, "a row of ", size,
                " is over the limit of ", kMaxIntegerRow, " for integers");
  return absl::OkStatus();
}

absl::StatusOr<Type> InferLayerNorm(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const bool is_float = IsFloat(x.scalar);
  const ScalarType result = is_float ? x.scalar : ScalarType::kInt32;
  QMILL_REQUIRE(
      x.rank() > 0 && x.channels() > 0 && (is_float || IsNarrow(x.scalar)),
      "cannot normalize ", ToString(x));
  for (const int i : {1, 2}) {
    QMILL_REQUIRE(node.operand(i).scalar() == result &&
                      node.operand(i).shape() == Shape{x.channels()},
                  "the gain and the bias must be ", NameOf(result), "[",
                  x.channels(), "]");
  }
  if (!is_float) QMILL_RETURN_IF_ERROR(CheckRowLength(node, x.scalar));
  QMILL_REQUIRE(node.Int("epsilon_steps") >= 0 &&
                    node.Int("epsilon_steps") <= kMaxEpsilonSteps,
                "'epsilon_steps' must be from 0 to 2^58");
  return InferOutputStage(node, {result, x.shape});
}

void NormalizeFloats(absl::Span<float> row, double epsilon, const float* gain,
                     const float* bias) {
  const double mean = std::accumulate(row.begin(), row.end(), 0.0) / row.size();
  double squares = 0;
  for (const float x : row) squares += (x - mean) * (x - mean);
  const double factor = 1 / std::sqrt(squares / row.size() + epsilon);
  for (size_t i = 0; i < row.size(); ++i)
    row[i] = (row[i] - mean) * factor * gain[i] + bias[i];
}

int64_t SquareRootDown(int64_t x) {
  auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(x)));
  while (root * root > x) --root;
  while ((root + 1) * (root + 1) <= x) ++root;
  return root;
}

// Works on n times each deviation, which is whole, and has no zero point.
void NormalizeInts(absl::Span<int64_t> row, int64_t epsilon,
                   const int32_t* gain, const int32_t* bias) {
  const int64_t n = std::ssize(row);
  const int64_t sum = std::accumulate(row.begin(), row.end(), int64_t{0});
  const int64_t squares =
      std::inner_product(row.begin(), row.end(), row.begin(), int64_t{0});
  const int64_t variance =
      std::max<int64_t>(n * squares - sum * sum + epsilon, 1);
  // Scaling up first keeps 30 bits in the root, however small the variance.
  const int shift = (61 - std::bit_width(static_cast<uint64_t>(variance))) / 2;
  const int64_t deviation = SquareRootDown(variance << 2 * shift);
  for (int64_t i = 0; i < n; ++i) {
    const int64_t normalized = DivideTiesAway(
        (n * row[i] - sum) << (shift + kFractionBits), deviation);
    row[i] = SingleRound(normalized, gain[i], kFractionBits) + bias[i];
  }
}

template <typename T, typename Parameter, typename Epsilon>
std::vector<T> EachRow(std::vector<T> values, Inputs in, Epsilon epsilon,
                       void (*normalize)(absl::Span<T>, Epsilon,
                                         const Parameter*, const Parameter*)) {
  for (int64_t first = 0; first < in[0].size(); first += in[1].size()) {
    normalize(absl::MakeSpan(values).subspan(first, in[1].size()), epsilon,
              in[1].data<Parameter>(), in[2].data<Parameter>());
  }
  return values;
}

absl::Status EvaluateLayerNorm(const Node& node, Inputs in, Outputs out) {
  if (IsFloat(in[0].scalar())) {
    StoreClipped(
        node,
        EachRow(in[0].ToFloats(), in, node.Float("epsilon"), NormalizeFloats),
        out[0]);
  } else {
    StoreRequantized(
        node, ScalarType::kInt32,
        EachRow(in[0].ToInts(), in, node.Int("epsilon_steps"), NormalizeInts),
        out[0]);
  }
  return absl::OkStatus();
}

absl::Status CheckIntegerForm(const Node& node, ScalarType type) {
  QMILL_REQUIRE(node.operand(1).constant() != nullptr &&
                    node.operand(2).constant() != nullptr,
                "its gain or bias is not constant");
  return CheckRowLength(node, type);
}

// The gain and the bias become int32 at the scale of the result.
NodeOr LowerLayerNorm(const Node& node, const Operands& operands,
                      GraphBuilder& builder) {
  const std::vector<float> gain = node.operand(1).constant()->ToFloats();
  const std::vector<float> bias = node.operand(2).constant()->ToFloats();
  const auto n = static_cast<double>(gain.size());
  // No value lies more than sqrt(n) deviations from its mean.
  double largest = 0x1p-20;
  for (size_t i = 0; i < gain.size(); ++i) {
    largest = std::max(largest,
                       std::fabs(gain[i]) * std::sqrt(n) + std::fabs(bias[i]));
  }
  const auto scale =
      Quantization::PerTensor(std::ldexp(1.0, std::ilogb(largest) - 27));
  const TensorType type{ScalarType::kInt32, node.operand(1).shape(), scale};
  const double steps_per_unit = n / operands[0]->tensor().quantization.scale();
  const double epsilon = std::clamp<double>(
      node.Float("epsilon") * steps_per_unit * steps_per_unit, 0,
      kMaxEpsilonSteps);
  return builder.Op(
      "layer_norm",
      {operands[0], builder.Constant(Tensor::FromReal(type, gain)),
       builder.Constant(Tensor::FromReal(type, bias))},
      {{"epsilon_steps", std::llround(epsilon)}}, scale);
}

}  // namespace

void AddLayerNormOp(Registrar& registrar) {
  registrar.AddOp("layer_norm")
      .Summary(
          "(x - mean) / sqrt(variance + epsilon) * gain + bias, along the last "
          "axis")
      .Input("x")
      .Input("gain")
      .Input("bias")
      .Attr("epsilon", 1e-5)
      .Attr("epsilon_steps", 0)
      .Traits(kPure | kOutputStage)
      .Infer(InferLayerNorm)
      .Attach(Evaluate{EvaluateLayerNorm})
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = LowerLayerNorm,
                        .check = CheckIntegerForm});
}

}  // namespace qmill
