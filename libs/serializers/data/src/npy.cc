#include "npy.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace qmill {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";
constexpr int64_t kMaxArrayBytes = int64_t{1} << 40;
constexpr size_t kMaxArrayRank = 32;

template <typename T>
Floats Decode(const std::string& bytes) {
  Floats values(bytes.size() / sizeof(T));
  for (size_t i = 0; i < values.size(); ++i) {
    T value;
    std::memcpy(&value, &bytes[i * sizeof(T)], sizeof(T));
    values[i] = static_cast<double>(value);
  }
  return values;
}

Floats DecodeHalves(const std::string& bytes) {
  Tensor halves({ScalarType::kFloat16, {std::ssize(bytes) / 2}});
  std::ranges::copy(bytes, halves.mutable_data<char>());
  const std::vector<float> values = halves.ToFloats();
  return {values.begin(), values.end()};
}

struct NumberType {
  absl::string_view code;
  Floats (*decode)(const std::string&);
  std::optional<ScalarType> scalar;
};

constexpr std::array<NumberType, 12> kNumberTypes = {{
    {"b1", Decode<uint8_t>, ScalarType::kBool},
    {"i1", Decode<int8_t>, ScalarType::kInt8},
    {"u1", Decode<uint8_t>, ScalarType::kUint8},
    {"i2", Decode<int16_t>, ScalarType::kInt16},
    {"u2", Decode<uint16_t>, std::nullopt},
    {"i4", Decode<int32_t>, ScalarType::kInt32},
    {"u4", Decode<uint32_t>, std::nullopt},
    {"i8", Decode<int64_t>, ScalarType::kInt64},
    {"u8", Decode<uint64_t>, std::nullopt},
    {"f2", DecodeHalves, ScalarType::kFloat16},
    {"f4", Decode<float>, ScalarType::kFloat32},
    {"f8", Decode<double>, std::nullopt},
}};

const NumberType* FindType(absl::string_view code) {
  const auto* it = std::ranges::find(kNumberTypes, code, &NumberType::code);
  return it == kNumberTypes.end() ? nullptr : &*it;
}

const NumberType* FindType(ScalarType scalar) {
  const auto* it = std::ranges::find(kNumberTypes, scalar, &NumberType::scalar);
  return it == kNumberTypes.end() ? nullptr : &*it;
}

// A header, and then an array's elements.
class MemoryStream : public ByteStream {
 public:
  MemoryStream(std::string header, ArrayView array)
      : header_(std::move(header)), array_(std::move(array)) {}
  bool Read(char* buffer, int64_t count) override {
    const int64_t head = header_.copy(buffer, count);
    header_.erase(0, head);
    std::copy_n(static_cast<const char*>(array_.data) + position_, count - head,
                buffer + head);
    position_ += count - head;
    return true;
  }

 private:
  std::string header_;
  ArrayView array_;
  int64_t position_ = 0;
};

std::string HeaderOf(absl::string_view code, const Shape& shape) {
  std::string header = absl::StrCat(
      "{'descr': '<", code, "', 'fortran_order': False, 'shape': (",
      absl::StrJoin(shape, ", "), shape.size() == 1 ? ",), }" : "), }");
  // The data starts on a multiple of 64 bytes.
  header.append(63 - (header.size() + 10) % 64, ' ');
  header += '\n';
  const std::string version_and_length = {
      1, 0, static_cast<char>(header.size()),
      static_cast<char>(header.size() >> 8)};
  return absl::StrCat(kMagic, version_and_length, header);
}

// The text that follows a key of the header's Python dictionary.
absl::string_view After(absl::string_view header, absl::string_view key) {
  const size_t at = header.find(key);
  const size_t colon = at == header.npos ? at : header.find(':', at);
  if (colon == header.npos) return "";
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

}  // namespace

absl::Status NpyArray::ParseHeader(absl::string_view header) {
  absl::string_view description = After(header, "descr").substr(0, 5);
  QMILL_REQUIRE(description.size() == 5 && description[0] == description[4] &&
                    FindType(description.substr(2, 2)) != nullptr,
                "the array does not hold plain numbers");
  big_endian_ = description[1] == '>';
  type_ = std::string(description.substr(2, 2));
  fortran_order_ = absl::StartsWith(After(header, "fortran_order"), "True");

  absl::string_view sizes = After(header, "shape");
  QMILL_REQUIRE(absl::ConsumePrefix(&sizes, "("), "the array has no shape");
  int64_t room = (source_.size - data_start_) / element_size();
  for (const absl::string_view size : absl::StrSplit(
           sizes.substr(0, sizes.find(')')), ',', absl::SkipWhitespace())) {
    QMILL_REQUIRE(
        absl::SimpleAtoi(size, &shape_.emplace_back()) && shape_.back() > 0,
        "the array is empty, or has a bad shape");
    QMILL_REQUIRE(shape_.size() <= kMaxArrayRank,
                  "the array is over the limit of ", kMaxArrayRank, " axes");
    room /= shape_.back();
  }
  QMILL_REQUIRE(room > 0, "the file is too short for an array of shape ",
                ToString(shape_), "; it may be truncated");
  return absl::OkStatus();
}

absl::StatusOr<NpyArray> NpyArray::Open(ByteSource source) {
  QMILL_REQUIRE(source.size >= 0 && source.size <= kMaxArrayBytes,
                "the array is over the limit of 1 TiB");
  NpyArray array(std::move(source));
  array.stream_ = array.source_.open();
  std::string start(8, '\0');
  QMILL_REQUIRE(
      array.stream_->Read(start.data(), 8) && absl::StartsWith(start, kMagic),
      "this is not a NumPy array");
  const int64_t length_size = start[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  QMILL_REQUIRE(
      array.stream_->Read(reinterpret_cast<char*>(&length), length_size) &&
          length <= 1 << 20,
      "the array's header is damaged");
  std::string header(length, '\0');
  QMILL_REQUIRE(array.stream_->Read(header.data(), length),
                "the array's header is truncated");
  array.position_ = array.data_start_ = 8 + length_size + length;
  QMILL_RETURN_IF_ERROR(array.ParseHeader(header));
  return array;
}

absl::StatusOr<NpyArray> NpyArray::OfRaw(ByteSource source, ScalarType type,
                                         Shape shape) {
  QMILL_REQUIRE(FindType(type) != nullptr, "raw files cannot hold ",
                NameOf(type));
  NpyArray array(std::move(source));
  array.stream_ = array.source_.open();
  array.shape_ = std::move(shape);
  array.type_ = std::string(FindType(type)->code);
  return array;
}

NpyArray NpyArray::InMemory(Floats values, Shape shape) {
  const auto shared = std::make_shared<const Floats>(std::move(values));
  const ArrayView view{.data = shared->data(), .owner = shared};
  NpyArray array({8 * std::ssize(*shared),
                  [view] { return std::make_unique<MemoryStream>("", view); }});
  array.stream_ = array.source_.open();
  array.shape_ = std::move(shape);
  array.type_ = "f8";
  return array;
}

bool NpyArray::Holds(ScalarType type) const {
  return FindType(type_)->scalar == type;
}

absl::Status NpyArray::ReadStored(int64_t first, int64_t count) {
  // An archive may claim any size, so memory is taken only as data arrives.
  constexpr int64_t kStep = 1 << 20;
  const int64_t start = data_start_ + first * element_size();
  const int64_t end = start + count * element_size();
  if (start < position_) {
    stream_ = source_.open();
    position_ = 0;
  }
  bytes_.clear();
  while (position_ < end) {
    const bool skips = position_ < start;
    const int64_t step = std::min((skips ? start : end) - position_, kStep);
    bytes_.resize(bytes_.size() + step);
    const bool ok = stream_->Read(&bytes_[bytes_.size() - step], step);
    position_ = ok ? position_ + step : INT64_MAX;
    QMILL_REQUIRE(ok, "the array's data is truncated or damaged");
    if (skips) bytes_.clear();
  }
  return absl::OkStatus();
}

absl::Status NpyArray::ReadReordered(int64_t first, int64_t count) {
  const int64_t elements = Product(shape_);
  const int64_t size = element_size();
  QMILL_REQUIRE(elements * size <= kMaxTensorBytes,
                "an array in Fortran order is over the limit of 4 GiB; save "
                "numpy.ascontiguousarray of it");
  if (whole_.empty()) {
    QMILL_RETURN_IF_ERROR(ReadStored(0, elements));
    whole_.swap(bytes_);
  }
  bytes_.clear();
  for (int64_t i = first; i < first + count; ++i) {
    int64_t rest = i;
    int64_t stored = 0;
    for (auto axis = shape_.rbegin(); axis != shape_.rend(); ++axis) {
      stored = stored * *axis + rest % *axis;
      rest /= *axis;
    }
    bytes_.append(whole_, stored * size, size);
  }
  return absl::OkStatus();
}

absl::Status NpyArray::ReadNative(int64_t first, int64_t count) {
  QMILL_RETURN_IF_ERROR(fortran_order_ ? ReadReordered(first, count)
                                       : ReadStored(first, count));
  for (auto it = bytes_.begin(); big_endian_ && it != bytes_.end();
       it += element_size()) {
    std::reverse(it, it + element_size());
  }
  return absl::OkStatus();
}

absl::StatusOr<Floats> NpyArray::Read(int64_t first, int64_t count) {
  QMILL_RETURN_IF_ERROR(ReadNative(first, count));
  return FindType(type_)->decode(bytes_);
}

absl::StatusOr<Ints> NpyArray::ReadInt64(int64_t first, int64_t count) {
  QMILL_RETURN_IF_ERROR(ReadNative(first, count));
  Ints values(count);
  std::ranges::copy(bytes_, reinterpret_cast<char*>(values.data()));
  return values;
}

Tensor InNumpyType(const Tensor& tensor) {
  if (FindType(tensor.scalar()) != nullptr) return tensor;
  const ScalarType whole =
      SizeOf(tensor.scalar()) == 1 ? ScalarType::kInt8 : ScalarType::kInt64;
  Tensor wider({IsFloat(tensor.scalar()) ? ScalarType::kFloat32 : whole,
                tensor.shape()});
  wider.Assign(tensor);
  return wider;
}

std::string NpyHeader(const TensorType& type) {
  return HeaderOf(FindType(type.scalar)->code, type.shape);
}

ByteSource SourceOfArray(const ArrayView& array) {
  const std::string header = HeaderOf(array.type, array.shape);
  // Opening it refuses a type or a shape that is not sound.
  double bytes = FindType(array.type) != nullptr && array.data != nullptr
                     ? array.type[1] - '0'
                     : 0;
  for (const int64_t size : array.shape) bytes *= std::max<int64_t>(size, 0);
  return {std::ssize(header) + static_cast<int64_t>(std::fmin(bytes, 0x1p62)),
          [=] { return std::make_unique<MemoryStream>(header, array); }};
}

}  // namespace qmill
