#include "code.h"

#include <bit>
#include <cmath>

#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"

namespace qmill::opencl {

// The rules of arithmetic.h. As macros they also take vectors, in which a
// comparison gives -1, so signs come from shifts.
const char kPrelude[] = R"(#pragma OPENCL FP_CONTRACT OFF
#define PARAMETERS global uchar *qm_arena, global const uchar *restrict qm_constants, \
                   global const uint *restrict qm_at
#define ARGUMENTS qm_arena, qm_constants, qm_at
#define HALF(s) (((s) - (s) + 1) << ((s) - 1))
#define NUDGE(x, s) (((((x) >> 63) | 1) << 30) & ((31 - (s)) >> 63))
#define SINGLE_ROUND(x, m, s) (((x) * (m) + HALF(s)) >> (s))
#define DOUBLE_ROUND(x, m, s) (((x) * (m) + HALF(s) + NUDGE(x, s)) >> (s))
#define TIES_TO_EVEN(x, s) (((x) + HALF(s) - 1 + (((x) >> (s)) & 1)) >> (s))
#define WRAP48(x) ((x) << 16 >> 16)
#define FAIL() (*(global int *)qm_arena = 1)
long divide_ties_away(long x, long d) { return (x >= 0 ? x + d / 2 : x - d / 2) / d; }
long shift_ties_away(long x, long s) { return s > 62 ? 0 : (x + (x >> 63) + HALF(s)) >> s; }
long q31(long a, long b) { return SINGLE_ROUND(a, b, 31L); }
)";

std::string TypeName(ScalarType type) {
  if (IsFloat(type)) return "float";
  if (type == ScalarType::kUint8 || type == ScalarType::kBool) return "uchar";
  constexpr const char* kBySize[] = {"char", "short", "int", "long"};
  return kBySize[std::countr_zero<unsigned>(SizeOf(type))];
}

std::string FloatLiteral(float value) {
  return absl::StrCat("as_float(", std::bit_cast<uint32_t>(value), "u)");
}

std::string LongLiteral(int64_t value) {
  return value == INT64_MIN ? "LONG_MIN" : absl::StrCat("(", value, "L)");
}

Tensor IntTable(const Ints& values) {
  return Tensor::FromInts({ScalarType::kInt32, {std::ssize(values)}}, values);
}

Ints StridesOf(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::string OffsetOf(const std::string& index, const Shape& shape,
                     const Ints& strides) {
  std::string sum = "0";
  int64_t below = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0;) {
    // Axes that continue one another need one division.
    const int64_t stride = strides[axis];
    int64_t size = shape[axis--];
    while (size > 1 && axis >= 0 &&
           (shape[axis] == 1 || strides[axis] == stride * size))
      size *= shape[axis--];
    if (size > 1 && stride != 0) {
      absl::SubstituteAndAppend(&sum,
                                axis < 0
                                    ? " + (int)((uint)($0) / $1) * $3"
                                    : " + (int)((uint)($0) / $1 % $2) * $3",
                                index, below, size, stride);
    }
    below *= size;
  }
  return sum;
}

std::string BroadcastOffset(const std::string& index, const Shape& operand,
                            const Shape& shape) {
  Ints strides = StridesOf(operand);
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    if (operand[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), shape.size() - operand.size(), 0);
  return OffsetOf(index, shape, strides);
}

std::optional<Tensor> RatiosOf(const Node& node) {
  const std::optional<Requantization> stage = Requantization::Of(node);
  if (!stage || stage->shifts.size() == 1) return std::nullopt;
  Ints ratios = stage->multipliers;
  ratios.insert(ratios.end(), stage->shifts.begin(), stage->shifts.end());
  return IntTable(ratios);
}

std::string Staged(const Node& node, const std::string& x,
                   const std::string& ratios, const std::string& channel,
                   int lanes) {
  if (IsFloat(node.scalar())) {
    const Range clip = ClipOf(node);
    if (!node.Has("clip")) return x;
    return absl::Substitute("$0 < $1 ? $1 : $0 > $2 ? $2 : $0", x,
                            FloatLiteral(clip.min), FloatLiteral(clip.max));
  }
  const std::optional<Requantization> stage = Requantization::Of(node);
  if (!stage) return x;
  const std::string type = lanes == 1 ? "long" : absl::StrCat("long", lanes);
  const auto ratio = [&](const Ints& all, size_t first) {
    if (all.size() == 1)
      return absl::Substitute("(($0)$1)", type, LongLiteral(all[0]));
    return absl::Substitute(lanes == 1
                                ? "((long)$0[$1 + $2])"
                                : "convert_long$3(vload$3(0, $0 + $1 + $2))",
                            ratios, first, channel, lanes);
  };
  const char* formula = stage->method == RequantizeMethod::kDoubleRound
                            ? "$3 + DOUBLE_ROUND($0, $1, $2)"
                        : stage->method == RequantizeMethod::kSingleRound
                            ? "$3 + SINGLE_ROUND($0, $1, $2)"
                            : "TIES_TO_EVEN(($0) * $1 + $3 * 2 * HALF($2), $2)";
  return absl::Substitute(
      "clamp($0, $1, $2)",
      absl::Substitute(
          formula,
          absl::StrCat(x, " - ", LongLiteral(stage->source_zero_point)),
          ratio(stage->multipliers, 0),
          ratio(stage->shifts, stage->shifts.size()),
          LongLiteral(stage->output_zero_point)),
      LongLiteral(stage->clamp.min), LongLiteral(stage->clamp.max));
}

}  // namespace qmill::opencl
