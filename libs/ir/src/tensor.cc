#include "qmill/ir/tensor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>

#include "half_float.h"
#include "qmill/ir/arithmetic.h"

namespace qmill {
namespace {

constexpr size_t kAlignment = 64;

struct Unmap {
  void operator()(std::byte* data) const { munmap(data, size); }
  size_t size;
};

// Calls `visit` with a value of the C++ type that stores `type`.
template <typename Visitor>
void VisitStorage(ScalarType type, Visitor visit) {
  switch (type) {
    case ScalarType::kBool:
    case ScalarType::kUint8:
      return visit(uint8_t{});
    case ScalarType::kInt4:
    case ScalarType::kInt8:
      return visit(int8_t{});
    case ScalarType::kInt16:
      return visit(int16_t{});
    case ScalarType::kInt32:
      return visit(int32_t{});
    case ScalarType::kInt48:
    case ScalarType::kInt64:
      return visit(int64_t{});
    case ScalarType::kFloat16:
      return visit(Float16{});
    case ScalarType::kBfloat16:
      return visit(Bfloat16{});
    case ScalarType::kFloat32:
      return visit(float{});
  }
}

int64_t Truncate(float value, IntegerRange range) {
  if (std::isnan(value)) return 0;
  if (value <= static_cast<float>(range.min)) return range.min;
  if (value >= static_cast<float>(range.max)) return range.max;
  return static_cast<int64_t>(value);
}

template <typename Source>
void Store(absl::Span<const Source> values, Tensor& tensor) {
  const int64_t count = std::min<int64_t>(values.size(), tensor.size());
  const IntegerRange range = IntegerRangeOf(tensor.scalar());
  const bool is_bool = tensor.scalar() == ScalarType::kBool;
  VisitStorage(tensor.scalar(), [&]<typename T>(T) {
    T* out = tensor.mutable_data<T>();
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_class_v<T>) {
        out[i] = T::From(static_cast<float>(values[i]));
      } else if (is_bool) {
        out[i] = values[i] != 0 ? 1 : 0;
      } else if constexpr (std::is_integral_v<T> &&
                           std::is_same_v<Source, float>) {
        out[i] = static_cast<T>(Truncate(values[i], range));
      } else {
        out[i] = static_cast<T>(values[i]);
      }
    }
  });
}

// Calls visit(first element, count, channel) for runs that share a scale.
template <typename Visitor>
void ForEachChannelRun(const TensorType& type, Visitor visit) {
  const int64_t axis = type.quantization.axis;
  const int64_t size = type.elements();
  if (axis < 0) return visit(0, size, 0);
  const int64_t run = Product(absl::MakeSpan(type.shape).subspan(axis + 1));
  for (int64_t first = 0; first < size; first += run) {
    visit(first, run, first / run % type.shape[axis]);
  }
}

}  // namespace

Tensor::Tensor() {
  static const auto* const kEmpty = new Tensor(TensorType{.shape = {0}});
  *this = *kEmpty;
}

Tensor::Tensor(TensorType type)
    : type_(std::make_shared<const SizedType>(SizedType{std::move(type)})) {
  // Pages of a large one then cost nothing until they are written.
  void* const block = std::calloc(type_->type.bytes() + kTensorSlack +
                                      kAlignment - alignof(std::max_align_t),
                                  1);
  if (block == nullptr) throw std::bad_alloc();
  const size_t gap = -reinterpret_cast<uintptr_t>(block) % kAlignment;
  data_.reset(static_cast<std::byte*>(block) + gap,
              [block](std::byte*) { std::free(block); });
}

Tensor::Tensor(TensorType type, std::shared_ptr<std::byte> data)
    : type_(std::make_shared<const SizedType>(SizedType{std::move(type)})),
      data_(std::move(data)) {}

Tensor Tensor::Borrow(TensorType type, const void* data) {
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(data));
  return {std::move(type), {std::shared_ptr<void>(), bytes}};
}

absl::StatusOr<Tensor> Tensor::MapFile(const std::filesystem::path& path) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  const int file = error ? -1 : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* const data = file < 0
                         ? MAP_FAILED
                         : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED && !error)
    error.assign(errno, std::generic_category());
  if (file >= 0) close(file);
  if (error) {
    return absl::Status(
        absl::ErrnoToStatusCode(error.value()),
        absl::StrCat(path.string(), ": cannot read: ", error.message()));
  }
  return Tensor({ScalarType::kUint8, {static_cast<int64_t>(size)}},
                {static_cast<std::byte*>(data), Unmap{size}});
}

void Tensor::Evict() const {
  if (std::get_deleter<Unmap>(data_) == nullptr) return;
  const size_t within = reinterpret_cast<uintptr_t>(data()) % getpagesize();
  madvise(data_.get() - within, within + type_->type.bytes(), MADV_DONTNEED);
}

Tensor Tensor::FromFloats(TensorType type, absl::Span<const float> values) {
  Tensor tensor(std::move(type));
  tensor.AssignFloats(values);
  return tensor;
}

Tensor Tensor::FromInts(TensorType type, absl::Span<const int64_t> values) {
  Tensor tensor(std::move(type));
  tensor.AssignInts(values);
  return tensor;
}

absl::StatusOr<Tensor> Tensor::FromBytes(TensorType type,
                                         absl::string_view bytes) {
  QMILL_RETURN_IF_ERROR(type.Validate());
  QMILL_REQUIRE(std::ssize(bytes) == type.bytes(), NameOf(type.scalar),
                ToString(type.shape), " needs ", type.bytes(),
                " bytes of data, but has ", bytes.size());
  Tensor tensor(std::move(type));
  std::copy_n(bytes.data(), bytes.size(), tensor.mutable_data<char>());
  return tensor;
}

Tensor Tensor::FromReal(TensorType type, absl::Span<const float> values) {
  const Quantization& q = type.quantization;
  if (q.empty()) return FromFloats(std::move(type), values);
  const IntegerRange range = IntegerRangeOf(type.scalar);
  Ints quantized(type.elements());
  ForEachChannelRun(type, [&](int64_t first, int64_t count, int64_t channel) {
    const int64_t end = std::min(first + count, std::ssize(values));
    for (int64_t i = first; i < end; ++i) {
      quantized[i] = QuantizeValue(values[i], q.scale(channel),
                                   q.zero_point(channel), range);
    }
  });
  return FromInts(std::move(type), quantized);
}

std::vector<float> Tensor::ToFloats() const {
  std::vector<float> values(size());
  VisitStorage(scalar(), [&]<typename T>(T) {
    std::transform(data<T>(), data<T>() + size(), values.begin(),
                   [](T value) { return static_cast<float>(value); });
  });
  return values;
}

Ints Tensor::ToInts() const {
  Ints values(size());
  VisitStorage(scalar(), [&]<typename T>(T) {
    std::transform(data<T>(), data<T>() + size(), values.begin(), [](T value) {
      if constexpr (std::is_integral_v<T>) {
        return int64_t{value};
      } else {
        return Truncate(static_cast<float>(value), {INT64_MIN, INT64_MAX});
      }
    });
  });
  return values;
}

std::vector<float> Tensor::Real() const {
  const Quantization& q = type().quantization;
  if (q.empty()) return ToFloats();
  const Ints stored = ToInts();
  std::vector<float> values(size());
  ForEachChannelRun(type(), [&](int64_t first, int64_t count, int64_t channel) {
    for (int64_t i = first; i < first + count; ++i) {
      values[i] =
          DequantizeValue(stored[i], q.scale(channel), q.zero_point(channel));
    }
  });
  return values;
}

void Tensor::AssignFloats(absl::Span<const float> values) {
  Store(values, *this);
}

void Tensor::AssignInts(absl::Span<const int64_t> values) {
  Store(values, *this);
}

void Tensor::Assign(const Tensor& other) {
  if (other.scalar() == scalar()) {
    if (other.data() == data()) return;
    std::memmove(mutable_data(), other.data(),
                 std::min(size(), other.size()) * SizeOf(scalar()));
  } else if (IsFloat(other.scalar())) {
    AssignFloats(other.ToFloats());
  } else {
    AssignInts(other.ToInts());
  }
}

Tensor Tensor::Clone() const {
  Tensor copy(type());
  copy.Assign(*this);
  return copy;
}

Tensor Tensor::View(TensorType type, int64_t byte_offset) const {
  Tensor view = *this;
  view.type_ = std::make_shared<const SizedType>(SizedType{std::move(type)});
  view.data_ = std::shared_ptr<std::byte>(data_, data_.get() + byte_offset);
  return view;
}

bool Tensor::operator==(const Tensor& other) const {
  return type() == other.type() && bytes() == other.bytes();
}

}  // namespace qmill
