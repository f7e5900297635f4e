// add, sub, mul and prelu, with broadcasting.

#include "kernels/binary.h"

#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/chunked.h"
#include "kernels/output_stage.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

// An operand whose element for result index i is (i / repeat) % period: the
// whole of it, a scalar, or a block of adjacent axes such as the channels.
class BroadcastOperand {
 public:
  static std::optional<BroadcastOperand> Make(const TensorType& type,
                                              const Shape& result) {
    Shape shape = type.shape;
    shape.insert(shape.begin(), result.size() - shape.size(), 1);
    BroadcastOperand operand(SizeOf(type.scalar), type.elements());
    if (operand.period_ == 1) return operand;
    int64_t axis = std::ssize(shape) - 1;
    for (; shape[axis] == 1; --axis) operand.repeat_ *= result[axis];
    int64_t block = 1;
    for (; axis >= 0 && shape[axis] == result[axis]; --axis)
      block *= shape[axis];
    if (block != operand.period_) return std::nullopt;
    return operand;
  }

  // With chunks of whole rows of this size, every chunk has the same values.
  int64_t row() const {
    return repeat_ == 1 && period_ <= kChunk ? period_ : 1;
  }

  // The chunk's values. `row` is that of the chunks.
  const std::byte* Fetch(const std::byte* values, const Chunk& chunk,
                         int64_t row, std::byte* buffer) const {
    int64_t index = chunk.first / repeat_ % period_;
    if (repeat_ == 1 && index + chunk.count <= period_) {
      return values + index * size_;
    }
    if (repeat_ == 1 && row % period_ == 0) {
      if (chunk.starts_call) {
        std::memcpy(buffer, values, period_ * size_);
        Repeat(buffer, period_ * size_, chunk.count * size_);
      }
      return buffer;
    }
    int64_t repeats_left = repeat_ - chunk.first % repeat_;
    for (int64_t done = 0; done < chunk.count;) {
      const int64_t left = chunk.count - done;
      const int64_t distinct =
          repeat_ == 1 ? std::min(left, period_ - index) : 1;
      const int64_t total =
          repeat_ == 1 ? distinct : std::min(left, repeats_left);
      std::byte* to = buffer + done * size_;
      std::memcpy(to, values + index * size_, distinct * size_);
      Repeat(to, distinct * size_, total * size_);
      done += total;
      index = index + distinct == period_ ? 0 : index + distinct;
      repeats_left = repeat_;
    }
    return buffer;
  }

 private:
  BroadcastOperand(int64_t size, int64_t period)
      : size_(size), period_(period) {}

  int64_t size_;
  int64_t period_;
  int64_t repeat_ = 1;
};

// The ratio that add and sub apply to an operand, with their left shift in it.
LaneRatios InputRatio(const Node& node, int side) {
  const int64_t multiplier = node.IntList("input_multipliers")[side];
  const int64_t shift = node.IntList("input_shifts")[side];
  // A shifted operand keeps to 31 bits, so one more shift always fits.
  LaneRatios lanes = *MakeLaneRatios(
      {.multipliers = {multiplier}, .shifts = {shift}}, OneChannel(), {});
  const bool halves = multiplier == 1 << 30 && shift == 31;
  if (halves) lanes.rounding = Rounding::kNone;
  for (int32_t& left : lanes.left) {
    left = AddLeftShift(node.operand(0).scalar()) + (halves ? -1 : left);
  }
  return lanes;
}

IntegerArithmetic IntegerArithmeticOf(Arithmetic arithmetic, const Node& node) {
  IntegerArithmetic how{arithmetic, *ElementOf(node.operand(0).scalar())};
  for (int side = 0; side < 2; ++side) {
    how.zero_points[side] = node.IntList("input_zero_points")[side];
    if (node.Has("input_shifts")) how.ratios[side] = InputRatio(node, side);
  }
  return how;
}

// What the result gains for each step of an operand of a sum.
double SlopeOf(Arithmetic arithmetic, const Node& node, int side) {
  const Requantization stage = *Requantization::Of(node);
  const double slope =
      std::ldexp(static_cast<double>(node.IntList("input_multipliers")[side]) *
                     stage.multipliers[0],
                 AddLeftShift(ScalarType::kInt8) -
                     node.IntList("input_shifts")[side] - stage.shifts[0]);
  return side == 1 && arithmetic == Arithmetic::kSubtract ? -slope : slope;
}

float Nudged(double x, int steps) {
  auto nudged = static_cast<float>(x);
  for (int i = 0; i < std::abs(steps); ++i)
    nudged = std::nextafter(nudged, steps * HUGE_VALF);
  return nudged;
}

// The range of what an integer operator gives its output stage.
IntegerRange CombinedRange(Arithmetic arithmetic, const Node& node) {
  const ScalarType type = node.operand(0).scalar();
  const int64_t largest = type == ScalarType::kInt16 ? 32768 : 255;
  if (arithmetic == Arithmetic::kMultiply)
    return {-largest * largest, largest * largest};
  static_assert(kSlopeOfOne == 1 << kSlopeFractionBits);
  if (arithmetic == Arithmetic::kPrelu)
    return {-largest * 32768, largest * 32768};
  // Each operand is at most halved, and an int16 is at most 32767.
  const int64_t size = largest << AddLeftShift(type);
  return {-size, size - 1};
}

}  // namespace

std::optional<Combiner> Combiner::Of(Arithmetic arithmetic, const Node& node) {
  const bool is_float = node.scalar() == ScalarType::kFloat32;
  const bool is_sum =
      arithmetic == Arithmetic::kAdd || arithmetic == Arithmetic::kSubtract;
  const bool is_quantized = !node.IntList("input_zero_points").empty() &&
                            IsNarrow(node.operand(0).scalar()) &&
                            (!is_sum || node.Has("input_shifts"));
  if ((!is_float && !is_quantized) || node.IntList("shift").size() > 1)
    return std::nullopt;
  std::optional<Epilogue> epilogue =
      MakeEpilogue(node, OneChannel(), CombinedRange(arithmetic, node));
  if (!epilogue) return std::nullopt;
  Combiner combiner;
  combiner.how_ = is_float ? IntegerArithmetic{arithmetic, Element::kFloat}
                           : IntegerArithmeticOf(arithmetic, node);
  combiner.epilogue_ = *std::move(epilogue);
  return combiner;
}

// Floats round a few of the 65,536 pairs the other way, but which ones changes
// with their last bits.
void Combiner::FindPlane(const Node& node, const Simd& simd) {
  constexpr int kValues = 256;
  constexpr int kNudges[] = {0, 1, -1};
  constexpr double kSteepest = 64;
  if (simd.combine_bytes == nullptr || !node.Has("input_shifts") ||
      how_.element != Element::kInt8 || node.scalar() != ScalarType::kInt8)
    return;
  const double slopes[2] = {SlopeOf(how_.arithmetic, node, 0),
                            SlopeOf(how_.arithmetic, node, 1)};
  if (std::abs(slopes[0]) + std::abs(slopes[1]) > kSteepest) return;
  const TensorType pairs{ScalarType::kInt8, {kValues, kValues}};
  Tensor a(pairs);
  Tensor b(pairs);
  Tensor expected(pairs);
  Tensor actual(pairs);
  Tensor lanes({ScalarType::kInt32, {kValues}});
  for (int64_t row = 0; row < kValues; ++row) {
    const int64_t at = row * kValues;
    std::fill_n(a.mutable_data<uint8_t>() + at, kValues, row);
    std::iota(b.mutable_data<uint8_t>() + at,
              b.mutable_data<uint8_t>() + at + kValues, 0);
    Run(simd, a.data() + at, b.data() + at, kValues,
        lanes.mutable_data<int32_t>(), expected.mutable_data() + at);
  }
  const double intercept = 128.5 + epilogue_.zero_point -
                           slopes[0] * how_.zero_points[0] -
                           slopes[1] * how_.zero_points[1];
  for (const int first : kNudges) {
    for (const int second : kNudges) {
      for (const int third : kNudges) {
        const FloatPlane plane{
            {Nudged(slopes[0], first), Nudged(slopes[1], second)},
            Nudged(intercept, third),
            static_cast<int8_t>(epilogue_.min),
            static_cast<int8_t>(epilogue_.max)};
        simd.combine_bytes(plane, a.data<int8_t>(), b.data<int8_t>(), a.size(),
                           actual.mutable_data<int8_t>());
        if (actual == expected) {
          plane_ = plane;
          return;
        }
      }
    }
  }
}

void Combiner::Run(const Simd& simd, const std::byte* a, const std::byte* b,
                   int64_t count, int32_t* lanes, std::byte* out) const {
  if (plane_) {
    return simd.combine_bytes(*plane_, reinterpret_cast<const int8_t*>(a),
                              reinterpret_cast<const int8_t*>(b), count,
                              reinterpret_cast<int8_t*>(out));
  }
  if (how_.element == Element::kFloat) {
    simd.combine_floats(how_.arithmetic, reinterpret_cast<const float*>(a),
                        reinterpret_cast<const float*>(b), count,
                        reinterpret_cast<float*>(lanes));
  } else {
    simd.combine_ints(how_, a, b, count, lanes);
  }
  simd.store_run(epilogue_, lanes, count, out);
}

std::unique_ptr<HostKernel> MakeBinary(Arithmetic arithmetic, const Node& node,
                                       const Simd& simd) {
  constexpr int64_t kResultsWorthAPlane = 2048;
  auto combiner = Combiner::Of(arithmetic, node);
  const auto a = BroadcastOperand::Make(node.operand(0).tensor(), node.shape());
  const auto b = BroadcastOperand::Make(node.operand(1).tensor(), node.shape());
  if (!combiner || !a || !b) return nullptr;
  if (node.tensor().elements() >= kResultsWorthAPlane)
    combiner->FindPlane(node, simd);
  const int64_t row = std::max(a->row(), b->row());
  return Chunked(
      node,
      [=, &simd](const Chunk& chunk) {
        combiner->Run(simd,
                      a->Fetch(chunk.sources[0], chunk, row, chunk.operands[0]),
                      b->Fetch(chunk.sources[1], chunk, row, chunk.operands[1]),
                      chunk.count, chunk.lanes, chunk.out);
      },
      row);
}

}  // namespace qmill
