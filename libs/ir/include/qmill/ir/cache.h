#ifndef QMILL_IR_CACHE_H_
#define QMILL_IR_CACHE_H_

#include <bit>
#include <cstdint>

#include "qmill/ir/tensor.h"

namespace qmill {

// The keys and values that a decoder has seen, as int8[heads, blocks, bytes].
// A block has, for kBlock positions: the keys, channel by channel; the values,
// position by position; a step for each key; and a step for each value.
class QMILL_API CacheLayout {
 public:
  static constexpr int64_t kBlock = 32;

  static TensorType TypeFor(int64_t heads, int64_t capacity, int64_t size);
  explicit CacheLayout(const Shape& cache)
      : heads_(cache[0]), blocks_(cache[1]), size_(cache[2] / kBlock / 2 - 1) {}

  // A step is stored as the exponent of a float, and two bits of its fraction.
  static constexpr int32_t kStepBias = 127 * 4;
  static constexpr int kStepShift = 21;
  static float StepOf(int8_t code) {
    return std::bit_cast<float>((code + kStepBias) << kStepShift);
  }

  int64_t heads() const { return heads_; }
  int64_t capacity() const { return blocks_ * kBlock; }
  // Of one key or value.
  int64_t size() const { return size_; }
  int64_t block_bytes() const { return 2 * kBlock * (size_ + 1); }
  // Offsets: of the block with a position, and then within that.
  int64_t BlockOf(int64_t head, int64_t position) const {
    return (head * blocks_ + position / kBlock) * block_bytes();
  }
  int64_t values() const { return kBlock * size_; }
  int64_t key_steps() const { return 2 * kBlock * size_; }
  int64_t value_steps() const { return key_steps() + kBlock; }

  // Rounds and writes one head's rows. It passes over a position outside.
  void Append(const float* keys, const float* values, const Tensor& positions,
              int64_t head, int8_t* cache) const;

 private:
  int64_t heads_;
  int64_t blocks_;
  int64_t size_;
};

}  // namespace qmill

#endif  // QMILL_IR_CACHE_H_
