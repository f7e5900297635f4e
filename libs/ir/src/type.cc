#include "qmill/ir/type.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_join.h"
#include "number_text.h"
#include "qmill/ir/arithmetic.h"

namespace qmill {
namespace {

struct ScalarInfo {
  const char* name;
  int bits;
  int size;
};

// In the order of ScalarType.
constexpr std::array<ScalarInfo, 11> kScalars = {{
    {"bool", 1, 1},
    {"int4", 4, 1},
    {"int8", 8, 1},
    {"uint8", 8, 1},
    {"int16", 16, 2},
    {"int32", 32, 4},
    {"int48", 48, 8},
    {"int64", 64, 8},
    {"float16", 16, 2},
    {"bfloat16", 16, 2},
    {"float32", 32, 4},
}};

const ScalarInfo& InfoOf(ScalarType type) {
  return kScalars[static_cast<size_t>(type)];
}

absl::Status ValidateQuantization(const TensorType& type) {
  const Quantization& q = type.quantization;
  if (q == Quantization{}) return absl::OkStatus();
  QMILL_REQUIRE(!IsFloat(type.scalar), "a float type cannot have a scale");
  QMILL_REQUIRE(q.axis >= -1 && q.axis < type.rank(), "quantization axis ",
                q.axis, " is outside the shape ", ToString(type.shape));
  const int64_t count = q.per_channel() ? type.shape[q.axis] : 1;
  QMILL_REQUIRE(
      std::ssize(q.scales) == count && std::ssize(q.zero_points) == count,
      "expected ", count, " scales and zero points");
  for (int64_t i = 0; i < count; ++i) {
    QMILL_REQUIRE(std::isfinite(q.scales[i]) && q.scales[i] > 0, "scale ",
                  q.scales[i], " is not finite and positive");
    QMILL_REQUIRE(IntegerRangeOf(type.scalar).Contains(q.zero_points[i]),
                  "zero point ", q.zero_points[i], " does not fit ",
                  NameOf(type.scalar));
  }
  return absl::OkStatus();
}

}  // namespace

absl::string_view NameOf(ScalarType type) { return InfoOf(type).name; }
int BitsOf(ScalarType type) { return InfoOf(type).bits; }
int SizeOf(ScalarType type) { return InfoOf(type).size; }

absl::StatusOr<ScalarType> ParseScalarType(absl::string_view name) {
  for (size_t i = 0; i < kScalars.size(); ++i) {
    if (name == kScalars[i].name) return static_cast<ScalarType>(i);
  }
  std::vector<std::string> names;
  names.reserve(kScalars.size());
  for (const ScalarInfo& info : kScalars) names.emplace_back(info.name);
  return UnknownName("scalar type", name, names);
}

int64_t Product(absl::Span<const int64_t> sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) product *= size;
  return product;
}

absl::Status TensorType::Validate() const {
  QMILL_REQUIRE(rank() <= kMaxRank, "rank ", rank(), " is over the limit of ",
                kMaxRank);
  int64_t room = kMaxTensorBytes / SizeOf(scalar);
  for (const int64_t size : shape) {
    QMILL_REQUIRE(size >= 0, "shape ", ToString(shape), " has a negative size");
    room /= std::max<int64_t>(size, 1);
    QMILL_REQUIRE(room > 0, "shape ", ToString(shape),
                  " is over the limit of 4 GiB a tensor");
  }
  return ValidateQuantization(*this);
}

Type Type::Tuple(std::vector<TensorType> elements) {
  Type type;
  type.elements_ = std::move(elements);
  type.is_tuple_ = true;
  return type;
}

std::string ToString(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ","), "]");
}

std::string ToString(const TensorType& type) {
  std::string text = absl::StrCat(NameOf(type.scalar), ToString(type.shape));
  const Quantization& q = type.quantization;
  if (q.empty()) return text;
  text += '<';
  if (q.per_channel()) absl::StrAppend(&text, "axis ", q.axis, " ");
  for (size_t i = 0; i < q.scales.size(); ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "", FloatText(q.scales[i]));
    if (i < q.zero_points.size() && q.zero_points[i] != 0) {
      absl::StrAppend(&text, ":", q.zero_points[i]);
    }
  }
  return text + '>';
}

std::string ToString(const Type& type) {
  const std::string elements = absl::StrJoin(
      type.elements(), ", ", [](std::string* out, const TensorType& element) {
        *out += ToString(element);
      });
  return type.is_tuple() ? absl::StrCat("(", elements, ")") : elements;
}

}  // namespace qmill
