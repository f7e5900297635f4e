#ifndef QMILL_ANALYSIS_INTERNAL_PACKING_H_
#define QMILL_ANALYSIS_INTERNAL_PACKING_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "qmill/ir/status.h"

// The jobs and results of shards, as bytes for another process of the same
// build.
namespace qmill {

class Packer {
 public:
  template <typename... Values>
  void operator()(const Values&... values) {
    (Put(values), ...);
  }
  std::string Take() { return std::move(bytes_); }

 private:
  template <typename T>
  void Put(const T& value) {
    Append(&value, 1);
  }
  void Put(const std::string& text) {
    Put(text.size());
    bytes_ += text;
  }
  template <typename T>
  void Put(const std::vector<T>& list) {
    Put(list.size());
    if constexpr (std::is_trivially_copyable_v<T>) {
      Append(list.data(), list.size());
    } else {
      for (const T& item : list) Put(item);
    }
  }
  template <typename T>
  void Append(const T* values, size_t count) {
    static_assert(std::is_trivially_copyable_v<T>);
    bytes_.append(reinterpret_cast<const char*>(values), count * sizeof(T));
  }

  std::string bytes_;
};

// Takes out what a Packer put in, in the same order.
class Unpacker {
 public:
  explicit Unpacker(absl::string_view bytes) : bytes_(bytes) {}

  template <typename... Values>
  absl::Status operator()(Values&... values) {
    return Require((Take(values) && ...));
  }
  bool done() const { return bytes_.empty(); }
  absl::string_view rest() const { return bytes_; }

  static absl::Status Require(bool is_sound) {
    QMILL_REQUIRE(is_sound, "a shard's job or result is damaged");
    return absl::OkStatus();
  }

 private:
  template <typename T>
  bool Take(T& value) {
    return Copy(&value, 1);
  }
  bool Take(std::string& text) {
    size_t size = 0;
    if (!Take(size) || size > bytes_.size()) return false;
    text.resize(size);
    return Copy(text.data(), size);
  }
  template <typename T>
  bool Take(std::vector<T>& list) {
    size_t size = 0;
    if (!Take(size) || size > bytes_.size()) return false;
    list.resize(size);
    if constexpr (std::is_trivially_copyable_v<T>) {
      return Copy(list.data(), size);
    } else {
      return std::ranges::all_of(list, [&](T& item) { return Take(item); });
    }
  }
  template <typename T>
  bool Copy(T* values, size_t count) {
    if (bytes_.size() < count * sizeof(T)) return false;
    std::copy_n(bytes_.data(), count * sizeof(T),
                reinterpret_cast<char*>(values));
    bytes_.remove_prefix(count * sizeof(T));
    return true;
  }

  absl::string_view bytes_;
};

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_PACKING_H_
