#ifndef QMILL_IR_REQUANTIZATION_H_
#define QMILL_IR_REQUANTIZATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/arithmetic.h"
#include "qmill/ir/graph.h"

namespace qmill {

// With x less its zero point, m the multiplier and s the shift:
enum class RequantizeMethod : uint8_t {
  kDoubleRound,     // zp + DoubleRound(x, m, s)
  kSingleRound,     // zp + SingleRound(x, m, s)
  kFractionalZero,  // (x * m + zp * 2^s) / 2^s, ties to even
  kArithFolded,     // x / 2^s, ties to even
};

QMILL_API absl::string_view NameOf(RequantizeMethod method);
QMILL_API absl::StatusOr<RequantizeMethod> ParseRequantizeMethod(
    absl::string_view name);
QMILL_API std::vector<std::string> RequantizeMethodNames();

// How integers become a narrow type: the attributes of `requantize`, `rescale`
// and any operator with a fused output stage.
struct QMILL_API Requantization {
  ScalarType to = ScalarType::kInt8;
  RequantizeMethod method = RequantizeMethod::kDoubleRound;
  // One, or one for each index of the last axis.
  Ints multipliers;
  Ints shifts;
  int64_t source_zero_point = 0;
  int64_t output_zero_point = 0;
  IntegerRange clamp = {-128, 127};
  // The scale of the result. The arithmetic does not use it.
  Quantization quantization;

  // From the scales of `from` to the per-tensor scale of `to`. An int48 source
  // always rounds once. kArithFolded needs the producer's help, so it gives
  // kFractionalZero. For the sum of a mean, `divisor` is the count that the
  // scale of `from` was divided by.
  static absl::StatusOr<Requantization> Between(
      const TensorType& from, const TensorType& to,
      RequantizeMethod method = RequantizeMethod::kDoubleRound,
      int64_t divisor = 1);
  // The requantization that a node applies, if it has one.
  static std::optional<Requantization> Of(const Node& node);

  void AttachTo(NodeSpec& spec) const;
  // Checks that it suits a source of this type, and cannot overflow on it.
  absl::Status Validate(const TensorType& source) const;
  int64_t Apply(int64_t x, int64_t channel = 0) const;
  // Whether it multiplies by exactly 1 in every channel.
  bool HasUnitRatio() const;

  bool operator==(const Requantization&) const = default;
};

}  // namespace qmill

#endif  // QMILL_IR_REQUANTIZATION_H_
