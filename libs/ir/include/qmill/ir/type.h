#ifndef QMILL_IR_TYPE_H_
#define QMILL_IR_TYPE_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/limits.h"
#include "qmill/ir/status.h"

namespace qmill {

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;
using Shape = Ints;

enum class ScalarType : uint8_t {
  kBool,
  kInt4,
  kInt8,
  kUint8,
  kInt16,
  kInt32,
  kInt48,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
};

QMILL_API absl::string_view NameOf(ScalarType type);
QMILL_API absl::StatusOr<ScalarType> ParseScalarType(absl::string_view name);
QMILL_API int BitsOf(ScalarType type);
// Bytes of an element in memory: int4 and bool take one, int48 takes eight.
QMILL_API int SizeOf(ScalarType type);

constexpr bool IsFloat(ScalarType type) { return type >= ScalarType::kFloat16; }
constexpr bool IsHalfFloat(ScalarType type) {
  return IsFloat(type) && type != ScalarType::kFloat32;
}
// Narrow types hold activations and weights, wide ones hold their sums.
constexpr bool IsNarrow(ScalarType type) {
  return type >= ScalarType::kInt4 && type <= ScalarType::kInt16;
}
constexpr bool IsWide(ScalarType type) {
  return type == ScalarType::kInt32 || type == ScalarType::kInt48;
}

// real = scale * (q - zero_point), per tensor or per index along `axis`.
struct Quantization {
  Floats scales;
  Ints zero_points;   // One for each scale.
  int64_t axis = -1;  // -1 means per tensor.

  static Quantization PerTensor(double scale, int64_t zero_point = 0) {
    return {{scale}, {zero_point}};
  }
  bool empty() const { return scales.empty(); }
  bool per_channel() const { return axis >= 0; }
  double scale(int64_t channel = 0) const {
    return empty() ? 1.0 : scales[per_channel() ? channel : 0];
  }
  int64_t zero_point(int64_t channel = 0) const {
    return empty() ? 0 : zero_points[per_channel() ? channel : 0];
  }
  bool operator==(const Quantization&) const = default;
};

// It does not check for overflow, which a valid shape rules out.
QMILL_API int64_t Product(absl::Span<const int64_t> sizes);

struct QMILL_API TensorType {
  ScalarType scalar = ScalarType::kFloat32;
  Shape shape;
  Quantization quantization;

  int64_t rank() const { return std::ssize(shape); }
  int64_t elements() const { return Product(shape); }
  int64_t bytes() const { return elements() * SizeOf(scalar); }
  // Size of the last axis; 1 for a scalar.
  int64_t channels() const { return shape.empty() ? 1 : shape.back(); }
  // Checks the limits on rank and size, and that the quantization suits the
  // shape.
  absl::Status Validate() const;
  bool operator==(const TensorType&) const = default;
};

// The result of a node: a tensor, or a flat tuple of tensors.
class QMILL_API Type {
 public:
  Type() : elements_(1) {}
  // NOLINTNEXTLINE(google-explicit-constructor): a tensor type is a type.
  Type(TensorType tensor) { elements_.push_back(std::move(tensor)); }
  static Type Tuple(std::vector<TensorType> elements);

  bool is_tuple() const { return is_tuple_; }
  // The elements of a tuple, or the one tensor.
  const std::vector<TensorType>& elements() const { return elements_; }
  bool operator==(const Type&) const = default;

 private:
  std::vector<TensorType> elements_;
  bool is_tuple_ = false;
};

// As the text form spells them: "[1,3]", "int8[1,3]<0.5:-3>", "(A, B)".
QMILL_API std::string ToString(const Shape& shape);
QMILL_API std::string ToString(const TensorType& type);
QMILL_API std::string ToString(const Type& type);

}  // namespace qmill

#endif  // QMILL_IR_TYPE_H_
