#include "quantize/accumulator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "qmill/ir/operators.h"

namespace qmill {
namespace {

// The bias and the products each keep to 2^29, which leaves the sum a spare
// bit.
constexpr double kSumBudget = 0x1p29;

// The least scale at which the weights fit int8 and the sum fits its budget.
Floats LeastScales(const std::vector<float>& weights,
                   const std::vector<float>& bias, const TensorType& input) {
  const size_t row = weights.size() / std::max<size_t>(bias.size(), 1);
  const bool sums_in_int32 = input.scalar != ScalarType::kInt16;
  Floats scales;
  for (size_t c = 0; c < bias.size(); ++c) {
    double largest = 0;
    double total = 0;
    for (const double weight : absl::MakeSpan(weights).subspan(c * row, row)) {
      largest = std::max(largest, std::fabs(weight));
      total += std::fabs(weight);
    }
    scales.push_back(std::max(
        {largest / 127, sums_in_int32 ? total * 255 / kSumBudget : 0,
         std::fabs(bias[c]) / input.quantization.scale() / kSumBudget}));
  }
  // A channel of zeros is exact at any scale, so it takes an ordinary one.
  const double widest = scales.empty() ? 0 : std::ranges::max(scales);
  std::ranges::replace(scales, 0.0, widest > 0 ? widest : 1.0 / 127);
  return scales;
}

// Widens each scale until the ratio to the output is a power of two. Gives
// nothing if a ratio is too large to be a right shift.
std::optional<Requantization> FoldRatios(const TensorType& input,
                                         const TensorType& output,
                                         Floats& scales) {
  // The zero point, shifted left, must fit in the bias.
  constexpr int kMaxShift = 21;
  const double unit = output.quantization.scale() / input.quantization.scale();
  Requantization folded{.to = output.scalar,
                        .method = RequantizeMethod::kArithFolded,
                        .multipliers = Ints(scales.size(), 1),
                        .clamp = IntegerRangeOf(output.scalar),
                        .quantization = output.quantization};
  for (const double scale : scales) {
    folded.shifts.push_back(std::min(std::ilogb(unit / scale), kMaxShift));
    if (folded.shifts.back() < 2) return std::nullopt;
  }
  for (size_t c = 0; c < scales.size(); ++c) {
    scales[c] = std::ldexp(unit, -folded.shifts[c]);
  }
  return folded;
}

// The rounding errors of one filter, and the integers that cause them.
class FilterRounding {
 public:
  FilterRounding(absl::Span<const float> weights, double scale, int8_t* rounded)
      : rounded_(rounded) {
    for (size_t i = 0; i < weights.size(); ++i) {
      errors_.push_back(rounded[i] - weights[i] / scale);
    }
  }

  // Neighbouring inputs are alike, and most have a mean that is not 0, so
  // errors that cancel do less harm than the smallest ones. This balances the
  // taps of each of `depth` input channels, and then the whole filter.
  void Balance(size_t depth) {
    std::vector<size_t> spare;
    for (size_t channel = 0; channel < depth; ++channel) {
      std::vector<size_t> taps;
      for (size_t i = channel; i < errors_.size(); i += depth)
        taps.push_back(i);
      // Turning this one more keeps the channel's sum within a step.
      spare.push_back(Cancel(taps, Sum(taps)));
    }
    Cancel(spare, std::accumulate(errors_.begin(), errors_.end(), 0.0));
  }

 private:
  double Sum(const std::vector<size_t>& indices) const {
    double sum = 0;
    for (const size_t i : indices) sum += errors_[i];
    return sum;
  }

  // Rounds the closest calls the other way until `total` is within half a step.
  // Returns the closest call on the side that is then in excess.
  size_t Cancel(std::vector<size_t>& indices, double total) {
    const auto leaning = [&](size_t i) {
      return std::pair(total < 0 ? errors_[i] : -errors_[i], i);
    };
    const int step = total < 0 ? 1 : -1;
    if (std::fabs(total) > 0.5) std::ranges::sort(indices, {}, leaning);
    for (const size_t i : indices) {
      if (total * step >= -0.5 || errors_[i] * step >= 0) break;
      if (std::abs(rounded_[i] + step) > 127) continue;
      rounded_[i] += step;
      errors_[i] += step;
      total += step;
    }
    return std::ranges::min(indices, {}, leaning);
  }

  int8_t* rounded_;
  Floats errors_;  // In steps.
};

}  // namespace

Accumulator QuantizeAccumulator(const Node& layer, const Scheme& scheme,
                                const TensorType& input,
                                const TensorType* fold_for) {
  const std::vector<float> weights = layer.operand(1).constant()->ToFloats();
  const std::vector<float> bias = layer.operand(2).constant()->ToFloats();
  Floats scales = LeastScales(weights, bias, input);
  if (!scheme.per_channel && !scales.empty()) {
    scales = {std::ranges::max(scales)};
  }
  for (double& scale : scales) scale = scheme.RoundScale(scale);

  Accumulator result;
  if (fold_for != nullptr) result.folded = FoldRatios(input, *fold_for, scales);
  const int64_t axis = scheme.per_channel ? 0 : -1;
  result.weights = Tensor::FromReal({ScalarType::kInt8,
                                     layer.operand(1).shape(),
                                     {scales, Ints(scales.size()), axis}},
                                    weights);

  const size_t row = weights.size() / std::max<size_t>(bias.size(), 1);
  for (size_t c = 0; scheme.balanced && row > 0 && c < bias.size(); ++c) {
    FilterRounding(absl::MakeSpan(weights).subspan(c * row, row),
                   result.weights.type().quantization.scale(c),
                   result.weights.mutable_data<int8_t>() + c * row)
        .Balance(layer.operand(1).tensor().channels());
  }

  Quantization sum{scales, Ints(scales.size()), axis};
  for (size_t c = 0; c < scales.size(); ++c) {
    sum.scales[c] *= input.quantization.scale();
    if (result.folded) {
      sum.zero_points[c] = fold_for->quantization.zero_point()
                           << result.folded->shifts[c];
    }
  }
  Ints stored;
  for (size_t c = 0; c < bias.size(); ++c) {
    stored.push_back(std::llround(bias[c] / sum.scale(c)) + sum.zero_point(c));
  }
  result.bias = Tensor::FromInts(
      {AccumulatorOf(input.scalar), layer.operand(2).shape(), sum}, stored);
  result.sum = std::move(sum);
  if (scheme.per_channel) result.sum.axis = layer.tensor().rank() - 1;
  return result;
}

}  // namespace qmill
