#ifndef QMILL_IR_HALF_FLOAT_H_
#define QMILL_IR_HALF_FLOAT_H_

#include <bit>
#include <cmath>
#include <cstdint>

namespace qmill {

// Both round to nearest, ties to even.
struct Bfloat16 {
  uint16_t bits;

  static Bfloat16 From(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    if (std::isnan(value)) return {static_cast<uint16_t>(word >> 16 | 0x40)};
    return {static_cast<uint16_t>((word + 0x7FFF + (word >> 16 & 1)) >> 16)};
  }
  explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
};

struct Float16 {
  uint16_t bits;

  static Float16 From(float value) {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    const float size = std::fabs(value);
    int rest = std::isnan(value) ? 0x7E00 : 0x7C00;
    if (size < 65520.0F) {
      const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
      // The leading 1 of the significand carries into the exponent field.
      rest = ((exponent + 14) << 10) +
             static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
    }
    return {static_cast<uint16_t>(sign | rest)};
  }
  explicit operator float() const {
    const int exponent = bits >> 10 & 0x1F;
    const int fraction = bits & 0x3FF;
    float size = fraction == 0 ? INFINITY : NAN;
    if (exponent == 0) {
      size = std::ldexp(static_cast<float>(fraction), -24);
    } else if (exponent < 0x1F) {
      size = std::ldexp(static_cast<float>(fraction + 0x400), exponent - 25);
    }
    return (bits & 0x8000) != 0 ? -size : size;
  }
};

}  // namespace qmill

#endif  // QMILL_IR_HALF_FLOAT_H_
