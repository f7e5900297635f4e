#include "quantize/accumulator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "calibrate/statistics.h"
#include "internal/parallel.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

// The bias and the products each keep to 2^29, which leaves the sum a spare
// bit.
constexpr double kSumBudget = 0x1p29;

using Filter = absl::Span<const float>;

// Ties go to even. Unlike nearbyint, this is inlined and vectorized.
float RoundWithin(float x, float limit) {
  constexpr float kNoFraction = 0x1.8p23F;
  return std::min(std::max(x, -limit), limit) + kNoFraction - kNoFraction;
}

// With few steps, clipping the largest weights pays.
double LeastSquaresScale(Filter filter, double unclipped, float limit) {
  double best = unclipped;
  double least = HUGE_VAL;
  for (int percent = 100; percent >= 50 && unclipped > 0; percent -= 4) {
    const float scale = unclipped * percent / 100;
    double error = 0;
    for (const float weight : filter) {
      const double miss = weight - scale * RoundWithin(weight / scale, limit);
      error += miss * miss;
    }
    if (error < least) std::tie(least, best) = std::pair(error, scale);
  }
  return best;
}

// The largest integer of a weight. Only rows of even depth are read in pairs.
int LimitOf(const Scheme& scheme, int64_t depth) {
  const bool halves = scheme.headroom == Headroom::kSevenBits ||
                      (scheme.headroom == Headroom::kPairs && depth % 2 != 0);
  return halves ? 63 : IntegerRangeOf(scheme.weights).max;
}

// The least scale at which the weights fit their type.
double ScaleToFit(Filter filter, const Scheme& scheme, int64_t depth) {
  float largest = 0;
  for (const float weight : filter)
    largest = std::max(largest, std::fabs(weight));
  const double limit = LimitOf(scheme, depth);
  if (scheme.weights == ScalarType::kInt4)
    return LeastSquaresScale(filter, largest / limit, limit);
  float largest_pair = 0;
  for (size_t i = 1; scheme.headroom == Headroom::kPairs && i < filter.size();
       i += 2)
    largest_pair = std::max(largest_pair, std::fabs(filter[i - 1] + filter[i]));
  // Rounding may add a step to each of the two.
  return std::max(largest / limit, largest_pair / 126.0);
}

// The least scale at which the sum keeps to its budget.
double ScaleToSum(Filter filter, double bias, const TensorType& input) {
  double total = 0;
  for (const float weight : filter) total += std::fabs(weight);
  const bool sums_in_int32 = input.scalar != ScalarType::kInt16;
  return std::max(sums_in_int32 ? total * 255 / kSumBudget : 0,
                  std::fabs(bias) / input.quantization.scale() / kSumBudget);
}

// From the least scale of each filter, to those that the scheme allows.
Floats AllowedScales(Floats scales, const Scheme& scheme) {
  // A channel of zeros is exact at any scale, so it takes an ordinary one.
  const double widest = scales.empty() ? 0 : std::ranges::max(scales);
  std::ranges::replace(scales, 0.0, widest > 0 ? widest : 1.0 / 127);
  if (!scheme.per_channel && !scales.empty())
    scales = {std::ranges::max(scales)};
  for (double& scale : scales) scale = scheme.RoundScale(scale);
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
  FilterRounding(Filter weights, float scale, int limit, int8_t* rounded)
      : limit_(limit), rounded_(rounded), errors_(weights.size()) {
    float* const errors = errors_.data();
    for (size_t i = 0; i < weights.size(); ++i) {
      const float steps = weights[i] / scale;
      const float whole = RoundWithin(steps, limit);
      rounded[i] = static_cast<int8_t>(whole);
      errors[i] = whole - steps;
    }
  }

  // Neighbouring inputs are alike, and most have a mean that is not 0, so
  // errors that cancel do less harm than the smallest ones. This balances the
  // taps of each of `depth` input channels, and then the whole filter.
  void Balance(size_t depth) {
    // For each channel, the closest call on the side that is in excess.
    // Turning it too keeps the channel's sum within a step.
    std::vector<size_t> spare;
    spare.reserve(depth);
    double total = 0;
    for (size_t channel = 0; channel < depth; ++channel) {
      float sum = 0;
      for (size_t i = channel; i < errors_.size(); i += depth)
        sum += errors_[i];
      size_t closest = ClosestCall(channel, depth, sum);
      while (std::fabs(sum) > 0.5F && Turn(closest, sum)) {
        closest = ClosestCall(channel, depth, sum);
      }
      spare.push_back(closest);
      total += sum;
    }
    float excess = total;
    const float side = std::copysign(1.0F, excess);
    const auto turns = std::min<int64_t>(std::fabs(excess) + 4, depth);
    std::ranges::partial_sort(spare, spare.begin() + turns, {}, [&](size_t i) {
      return std::pair(-side * errors_[i], i);
    });
    for (int64_t i = 0; i < turns && side * excess > 0.5F; ++i) {
      Turn(spare[i], excess);
    }
  }

 private:
  size_t ClosestCall(size_t first, size_t step, float excess) const {
    const float side = std::copysign(1.0F, excess);
    size_t closest = first;
    float most = side * errors_[first];
    for (size_t i = first + step; i < errors_.size(); i += step) {
      const float leaning = side * errors_[i];
      closest = leaning > most ? i : closest;
      most = std::max(most, leaning);
    }
    return closest;
  }

  // Rounds a weight the other way, if that is against `excess` and in range.
  bool Turn(size_t i, float& excess) {
    const int step = excess < 0 ? 1 : -1;
    if (errors_[i] * step >= 0 || std::abs(rounded_[i] + step) > limit_) {
      return false;
    }
    rounded_[i] += step;
    errors_[i] += step;
    excess += step;
    return true;
  }

  int limit_;
  int8_t* rounded_;
  std::vector<float> errors_;  // In steps.
};

// What rounding a filter takes from the mean of its output, away from padding.
double MeanLost(Filter filter, const int8_t* rounded, float scale,
                absl::Span<const float> input_means) {
  double lost = 0;
  for (size_t tap = 0; tap < filter.size(); tap += input_means.size()) {
    for (size_t c = 0; c < input_means.size(); ++c) {
      lost += (filter[tap + c] - rounded[tap + c] * scale) * input_means[c];
    }
  }
  return lost;
}

class LayerQuantizer {
 public:
  LayerQuantizer(const Node& layer, const Scheme& scheme,
                 const AccumulatorSetting& setting)
      : layer_(layer),
        scheme_(scheme),
        setting_(setting),
        exact_(*layer.operand(1).constant()),
        filters_(layer.operand(2).tensor().elements()),
        length_(exact_.size() / std::max<int64_t>(filters_, 1)),
        threads_(exact_.size() < 1 << 16 ? 1 : setting.threads) {
    const std::vector<float> bias = layer.operand(2).constant()->ToFloats();
    bias_.assign(bias.begin(), bias.end());
  }

  absl::StatusOr<Accumulator> Run() {
    QMILL_ASSIGN_OR_RETURN(Floats scales, ChooseScales());
    if (setting_.fold_for) {
      result_.folded = FoldRatios(setting_.input, *setting_.fold_for, scales);
    }
    result_.weights =
        Tensor({scheme_.weights,
                exact_.shape(),
                {scales, Ints(scales.size()), scheme_.per_channel ? 0 : -1}});
    if (length_ > 0) QMILL_RETURN_IF_ERROR(RoundWeights());
    if (scheme_.replays_data()) {
      QMILL_ASSIGN_OR_RETURN(
          const Floats shifts,
          FitLayer(layer_, setting_.seen,
                   scheme_.fit_weights
                       ? LimitOf(scheme_, exact_.type().channels())
                       : 0,
                   setting_.threads, result_.weights));
      for (int64_t f = 0; f < filters_; ++f) bias_[f] += shifts[f];
    }
    StoreBias();
    return std::move(result_);
  }

 private:
  Filter FilterAt(int64_t f) const {
    return absl::MakeConstSpan(exact_.data<float>() + f * length_, length_);
  }

  absl::StatusOr<Floats> ChooseScales() const {
    Floats scales(filters_);
    QMILL_RETURN_IF_ERROR(ParallelFor(filters_, threads_, [&](int, int64_t f) {
      scales[f] =
          std::max(ScaleToFit(FilterAt(f), scheme_, exact_.type().channels()),
                   ScaleToSum(FilterAt(f), bias_[f], setting_.input));
      return absl::OkStatus();
    }));
    return AllowedScales(std::move(scales), scheme_);
  }

  absl::Status RoundWeights() {
    const auto* taps = layer_.op().Find<FilterTaps>();
    const double share =
        taps != nullptr && taps->share ? taps->share(layer_) : 1;
    std::optional<ChannelProfile> input;
    if (scheme_.bias_correction == BiasCorrection::kPlain &&
        !scheme_.replays_data() && taps != nullptr) {
      input = ChannelProfile::Of(layer_.operand(0));
    }
    const int64_t depth = exact_.type().channels();
    return ParallelFor(filters_, threads_, [&](int, int64_t f) {
      const float scale = result_.weights.type().quantization.scale(f);
      int8_t* rounded = result_.weights.mutable_data<int8_t>() + f * length_;
      FilterRounding rounding(FilterAt(f), scale, LimitOf(scheme_, depth),
                              rounded);
      if (scheme_.balanced) rounding.Balance(std::min(depth, length_));
      if (input) {
        const int64_t group = f * (std::ssize(input->mean) / depth) / filters_;
        bias_[f] +=
            share *
            MeanLost(FilterAt(f), rounded, scale,
                     absl::MakeSpan(input->mean).subspan(group * depth, depth));
      }
      return absl::OkStatus();
    });
  }

  void StoreBias() {
    Quantization& sum = result_.sum = result_.weights.type().quantization;
    for (size_t c = 0; c < sum.scales.size(); ++c) {
      sum.scales[c] *= setting_.input.quantization.scale();
      if (result_.folded) {
        sum.zero_points[c] = setting_.fold_for->quantization.zero_point()
                             << result_.folded->shifts[c];
      }
    }
    // A correction may take a bias a little past its budget, but no further.
    constexpr double kLimit = 1.5 * kSumBudget;
    Ints stored(filters_);
    for (int64_t f = 0; f < filters_; ++f) {
      stored[f] =
          sum.zero_point(f) +
          std::llround(std::clamp(bias_[f] / sum.scale(f), -kLimit, kLimit));
    }
    result_.bias = Tensor::FromInts(
        {AccumulatorOf(setting_.input.scalar), layer_.operand(2).shape(), sum},
        stored);
    if (scheme_.per_channel) sum.axis = layer_.tensor().rank() - 1;
  }

  const Node& layer_;
  const Scheme& scheme_;
  const AccumulatorSetting& setting_;
  const Tensor& exact_;
  const int64_t filters_;
  const int64_t length_;
  const int threads_;
  Floats bias_;
  Accumulator result_;
};

}  // namespace

absl::StatusOr<Accumulator> QuantizeAccumulator(
    const Node& layer, const Scheme& scheme,
    const AccumulatorSetting& setting) {
  return LayerQuantizer(layer, scheme, setting).Run();
}

absl::StatusOr<Tensor> QuantizeWeights(const Tensor& exact,
                                       const Scheme& scheme, int threads) {
  const int64_t filters = exact.shape()[0];
  const int64_t length = exact.size() / filters;
  const int64_t depth = exact.type().channels();
  const auto filter = [&](int64_t f) {
    return Filter(exact.data<float>() + f * length, length);
  };
  Floats scales(filters);
  for (int64_t f = 0; f < filters; ++f)
    scales[f] = ScaleToFit(filter(f), scheme, depth);
  scales = AllowedScales(std::move(scales), scheme);
  Tensor weights({scheme.weights,
                  exact.shape(),
                  {scales, Ints(scales.size()), scheme.per_channel ? 0 : -1}});
  QMILL_RETURN_IF_ERROR(ParallelFor(filters, threads, [&](int, int64_t f) {
    FilterRounding rounding(filter(f), weights.type().quantization.scale(f),
                            LimitOf(scheme, depth),
                            weights.mutable_data<int8_t>() + f * length);
    if (scheme.balanced) rounding.Balance(depth);
    return absl::OkStatus();
  }));
  return weights;
}

}  // namespace qmill
