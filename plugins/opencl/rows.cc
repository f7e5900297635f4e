// Softmax and the norms in integers. A work item takes a whole line.

#include "code.h"
#include "qmill/ir/lookup_table.h"
#include "qmill/ir/operators.h"

namespace qmill::opencl {
namespace {

// $0 is the length of a line, $1 the step along it, and t0 the exponentials.
constexpr char kSoftmaxStart[] = R"(const int first = i / $1 * $0 * $1 + i % $1;
int most = INT_MIN;
for (int k = 0; k < $0; ++k) most = max(most, (int)X0(first + k * $1));
long sum = 0;
)";

// These two follow SoftmaxReciprocal.
constexpr char kSoftmaxOfBytes[] =
    R"(for (int k = 0; k < $0; ++k) sum += shift_ties_away(t0[most - X0(first + k * $1)], 12);
const long width = 64 - clz(sum);
const long middle = (width <= 32 ? sum << (32 - width) : sum >> (width - 32)) >> 1;
long estimate = 1515870810 + q31(middle, -1010580540);
for (int k = 0; k < 3; ++k)
  estimate += convert_int_sat(4 * q31(estimate, (1 << 29) - q31(middle, estimate)));
const long reciprocal = convert_int_sat(2 * estimate);
for (int k = 0; k < $0; ++k) {
  const long share = q31(reciprocal, t0[most - X0(first + k * $1)]);
  Y(first + k * $1, min(shift_ties_away(share, width + 3), 255L) + $2);
})";

constexpr char kSoftmaxOfInt16[] =
    R"(for (int k = 0; k < $0; ++k) sum += t0[most - X0(first + k * $1)];
const long width = 64 - clz(sum);
const long x = clamp(SINGLE_ROUND(sum, 1L << 17, width) - 0x18000, -32768L, 32767L);
global const short *entry = t1 + 256 + (x >> 7);
const long reciprocal = entry[0] + SINGLE_ROUND((long)entry[1] - entry[0], x & 127, 7L);
for (int k = 0; k < $0; ++k) {
  const long power = t0[most - X0(first + k * $1)];
  Y(first + k * $1, clamp(SINGLE_ROUND(power, reciprocal, width - 1), 0L, 32767L));
})";

ItemCode Softmax(const Node& node) {
  const int64_t axis = node.Int("axis");
  const int64_t size = node.shape()[axis];
  const bool is_int16 = node.scalar() == ScalarType::kInt16;
  const Ints exponentials = SoftmaxExponentials(node);
  ItemCode code{
      absl::Substitute(absl::StrCat(kSoftmaxStart, is_int16 ? kSoftmaxOfInt16
                                                            : kSoftmaxOfBytes),
                       size, StridesOf(node.shape())[axis],
                       IntegerRangeOf(node.scalar()).min),
      {Tensor::FromInts({is_int16 ? ScalarType::kInt16 : ScalarType::kInt32,
                         {std::ssize(exponentials)}},
                        exponentials)},
      node.tensor().elements() / size};
  if (is_int16) {
    const auto entries = Int16SoftmaxTables().reciprocals;
    code.tables.push_back(
        Tensor::FromInts({ScalarType::kInt16, {std::ssize(entries)}},
                         Ints(entries.begin(), entries.end())));
  }
  return code;
}

// As NormDivisor. $0 is the length of a line, $1 its start and $2 the offset of
// element k in it.
constexpr char kNorm[] = R"(const int first = $1;
long sum = 0, squares = 0, deviation = 0;
for (int k = 0; k < $0; ++k) {
  const long x = X0(first + $2) - $3;
  sum += x * $4;
  squares += x * x;
}
long variance = max($0 * squares - sum * sum + $5, 1L);
const long shift = ((long)clz(variance) - 3) / 2;
variance <<= 2 * shift;
for (long bit = 1 << 30; bit > 0; bit >>= 1)
  deviation += (deviation + bit) * (deviation + bit) <= variance ? bit : 0;
for (int k = 0; k < $0; ++k) {
  const int j = first + $2, g = $6;
  const long normal = divide_ties_away(($0 * (X0(j) - $3) - sum) * (1L << (shift + 16)), deviation);
  Y(j, as_int((uint)(SINGLE_ROUND(normal, (long)X1(g), 16L) + X2(g))));
})";

ItemCode Norm(const Node& node, bool centers) {
  Shape lines = node.shape();
  Shape line(lines.size(), 1);
  for (const int64_t axis : node.Has("axes") ? node.IntList("axes")
                                             : Ints{node.tensor().rank() - 1}) {
    line[axis] = node.shape()[axis];
    lines[axis] = 1;
  }
  const Ints strides = StridesOf(node.shape());
  return {absl::Substitute(
              kNorm, Product(line), OffsetOf("i", lines, strides),
              OffsetOf("k", line, strides),
              LongLiteral(node.Int("input_zero_point")), centers ? 1 : 0,
              LongLiteral(node.Int("epsilon_steps")),
              BroadcastOffset("j", node.operand(1).shape(), node.shape())),
          {},
          Product(lines)};
}

}  // namespace

std::optional<ItemCode> RowsCode(const Node& node) {
  if (IsFloat(node.scalar())) return std::nullopt;
  if (node.Is("softmax")) return Softmax(node);
  if (node.Is("layer_norm") || node.Is("instance_norm"))
    return Norm(node, /*centers=*/true);
  if (node.Is("rms_norm")) return Norm(node, /*centers=*/false);
  return std::nullopt;
}

}  // namespace qmill::opencl
