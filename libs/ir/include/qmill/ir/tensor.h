#ifndef QMILL_IR_TENSOR_H_
#define QMILL_IR_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "qmill/ir/type.h"

namespace qmill {

// Readable bytes after the data of every tensor, so that a kernel may load a
// whole vector at its end.
inline constexpr int64_t kTensorSlack = 64;

// A dense row-major array. Copies share their data, so fill a tensor before
// handing it on, and Clone() one that you want to change.
class QMILL_API Tensor {
 public:
  Tensor();
  // Zeros. `type` must pass Validate(). Like a standard container, a tensor
  // throws std::bad_alloc if memory runs out.
  explicit Tensor(TensorType type);

  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;
  // What is left has no data, but still a type.
  Tensor(Tensor&& other) noexcept
      // NOLINTNEXTLINE(performance-move-constructor-init)
      : type_(other.type_), data_(std::move(other.data_)) {}
  Tensor& operator=(Tensor&& other) noexcept {
    type_ = other.type_;
    data_ = std::move(other.data_);
    return *this;
  }

  // These store each value as a cast would, saturating floats into integers.
  // They ignore the type's scale. Missing values are 0.
  static Tensor FromFloats(TensorType type, absl::Span<const float> values);
  static Tensor FromInts(TensorType type, absl::Span<const int64_t> values);
  // Checks the type, and that `bytes` has exactly its size.
  static absl::StatusOr<Tensor> FromBytes(TensorType type,
                                          absl::string_view bytes);
  // The inverse of Real(): quantizes if `type` has a scale, else casts.
  static Tensor FromReal(TensorType type, absl::Span<const float> values);

  // The caller's memory, which must outlive the tensor and all its copies. It
  // is aligned for its elements, and has kTensorSlack readable bytes after
  // them.
  static Tensor Borrow(TensorType type, const void* data);
  // A file's bytes, which the system reads as they are touched. They cannot be
  // written, and have no slack after them.
  static absl::StatusOr<Tensor> MapFile(const std::filesystem::path& path);

  const TensorType& type() const { return type_->type; }
  ScalarType scalar() const { return type().scalar; }
  const Shape& shape() const { return type().shape; }
  int64_t size() const { return type_->elements; }

  // T must be as large as SizeOf(scalar()), or a byte.
  template <typename T = std::byte>
  const T* data() const {
    return reinterpret_cast<const T*>(data_.get());
  }
  template <typename T = std::byte>
  T* mutable_data() {
    return reinterpret_cast<T*>(data_.get());
  }
  absl::string_view bytes() const {
    return {data<char>(), static_cast<size_t>(type().bytes())};
  }

  // The stored numbers, ignoring any scale.
  std::vector<float> ToFloats() const;
  Ints ToInts() const;
  // The values that the tensor stands for, with its scales applied.
  std::vector<float> Real() const;
  void AssignFloats(absl::Span<const float> values);
  void AssignInts(absl::Span<const int64_t> values);
  // Takes the elements of a tensor of the same size, casting if need be.
  void Assign(const Tensor& other);

  Tensor Clone() const;
  // The data from `byte_offset` on, seen as `type`, which must fit in it.
  Tensor View(TensorType type, int64_t byte_offset = 0) const;

  // If it lies in a mapped file, frees its memory until it is read again.
  void Evict() const;

  // Equal types and equal bytes.
  bool operator==(const Tensor& other) const;

 private:
  struct SizedType {
    TensorType type;
    int64_t elements = type.elements();
  };

  Tensor(TensorType type, std::shared_ptr<std::byte> data);

  // Shared, so that a copy allocates nothing and an Attribute is small.
  std::shared_ptr<const SizedType> type_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace qmill

#endif  // QMILL_IR_TENSOR_H_
