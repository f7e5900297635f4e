#ifndef QMILL_SERIALIZERS_DATA_NPY_H_
#define QMILL_SERIALIZERS_DATA_NPY_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "qmill/serializers/data/data.h"

namespace qmill {

// Bytes that are read from the start on.
class ByteStream {
 public:
  virtual ~ByteStream() = default;
  // False if the stream ends first, or is damaged.
  virtual bool Read(char* buffer, int64_t count) = 0;
};

// Bytes that can be opened again and again.
struct ByteSource {
  int64_t size;
  std::function<std::unique_ptr<ByteStream>()> open;
  int64_t position = 0;  // In its archive.
};

absl::StatusOr<ByteSource> SourceOfFile(const std::filesystem::path& path);
// As the bytes of a .npy.
ByteSource SourceOfArray(const ArrayView& array);

// A NumPy array of any real number type, read piece by piece.
class NpyArray {
 public:
  static absl::StatusOr<NpyArray> Open(ByteSource source);
  // Elements without a header. `source` has at least those of `shape`.
  static absl::StatusOr<NpyArray> OfRaw(ByteSource source, ScalarType type,
                                        Shape shape);
  static NpyArray InMemory(Floats values, Shape shape);

  const Shape& shape() const { return shape_; }
  // Whether its elements are of this type.
  bool Holds(ScalarType type) const;
  // Elements in row-major order. Going backward starts the stream again.
  absl::StatusOr<Floats> Read(int64_t first, int64_t count);
  // For an array that holds int64, which doubles would round.
  absl::StatusOr<Ints> ReadInt64(int64_t first, int64_t count);

 private:
  explicit NpyArray(ByteSource source) : source_(std::move(source)) {}
  absl::Status ParseHeader(absl::string_view header);
  int64_t element_size() const { return type_[1] - '0'; }
  absl::Status ReadNative(int64_t first, int64_t count);
  // Elements in the order and the byte order of the file.
  absl::Status ReadStored(int64_t first, int64_t count);
  absl::Status ReadReordered(int64_t first, int64_t count);

  ByteSource source_;
  std::unique_ptr<ByteStream> stream_;
  int64_t position_ = 0;
  int64_t data_start_ = 0;

  Shape shape_;
  std::string type_;  // As NumPy spells it, without the byte order: "f4".
  bool big_endian_ = false;
  bool fortran_order_ = false;
  std::string whole_;  // All of an array in Fortran order.
  // What was last read. It is kept, as fresh pages cost more than the reading.
  std::string bytes_;
};

// int4, int48 and bfloat16 go into the next larger type.
Tensor InNumpyType(const Tensor& tensor);
// For a type that NumPy has.
std::string NpyHeader(const TensorType& type);

// The arrays of a .npz by name, or the one array of a .npy as "x".
absl::StatusOr<std::map<std::string, ByteSource>> ListArrays(
    const std::filesystem::path& path);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_DATA_NPY_H_
