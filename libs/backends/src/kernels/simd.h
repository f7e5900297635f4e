#ifndef QMILL_BACKENDS_KERNELS_SIMD_H_
#define QMILL_BACKENDS_KERNELS_SIMD_H_

#include <cstddef>
#include <cstdint>
#include <vector>

// The vector loops, behind one table for each instruction set. They know
// nothing of graphs. They may read a vector past the end of their input, and
// write past the end of scratch buffers, but never past the end of a result.
namespace qmill {

// No table has more 32-bit lanes than this.
inline constexpr int64_t kMaxLanes = 8;

enum class Element : uint8_t { kInt8, kUint8, kInt16, kInt32, kFloat };

// Requantization in 32-bit lanes, with an entry for each channel:
//   t = high half of ((x << left) * multiplier + rounding)
//   y = (t + (x < 0 ? below_zero : 0)) >> right
struct LaneRatios {
  std::vector<int32_t> left;
  std::vector<int32_t> multiplier;
  std::vector<int32_t> below_zero;
  std::vector<int32_t> right;
  std::vector<int64_t> even_rounding;  // For channels 0, 2, 4...
  std::vector<int64_t> odd_rounding;
  bool ties_to_even = false;
};

// What happens to 32-bit sums on their way into a result.
struct Epilogue {
  Element element = Element::kFloat;
  LaneRatios ratios;  // Empty if the sums are only clamped.
  int32_t zero_point = 0;
  int32_t min = INT32_MIN;
  int32_t max = INT32_MAX;
  float float_min = -__builtin_inff();
  float float_max = __builtin_inff();
};

// A block of sums, int32 or float, and where its results go. Strides are in
// elements.
struct Tile {
  const void* sums;
  int64_t sums_stride;
  int64_t rows;
  int64_t channels;
  int64_t first_ratio;  // Even.
  std::byte* out;
  int64_t out_stride;
};

// A run of input that meets consecutive weights. A step is 4 bytes: a float, or
// two int16. In a depthwise product each segment is one tap.
struct Segment {
  int32_t offset;  // In bytes from the start of the row.
  int32_t steps;
};

// Rows of input times a panel of weights, one or two vectors wide.
struct PanelProduct {
  const std::byte* input;
  const int32_t* row_offsets;  // In bytes.
  int64_t rows;
  const Segment* segments;
  int64_t segment_count;
  const void* weights;  // [step][vectors * lanes]
  const void* bias;
  int64_t vectors;
  void* sums;  // [rows][2 * lanes]
};

enum class Reduction : uint8_t { kMax, kSum, kAverage };

// A window of pixels, reduced to 32-bit lanes. Strides are in elements.
struct PoolWindow {
  Reduction reduction;
  Element element;
  const std::byte* first;
  int64_t rows;
  int64_t row_stride;
  int64_t columns;
  int64_t column_stride;
  int64_t channels;
  int32_t initial_sum;
};

enum class Arithmetic : uint8_t { kAdd, kSubtract, kMultiply, kPrelu };

// The integer slope with which kPrelu changes nothing.
inline constexpr int32_t kSlopeOfOne = 1 << 12;

struct Simd {
  const char* isa;
  int64_t lanes;

  // Integers, less a zero point. Widen32 then limits them to +-limit.
  void (*widen16)(const std::byte* in, Element, int64_t count,
                  int32_t zero_point, int16_t* out);
  void (*widen32)(const std::byte* in, Element, int64_t count,
                  int32_t zero_point, int32_t limit, int32_t* out);

  // Indexed by [is float][is depthwise].
  void (*multiply[2][2])(const PanelProduct&);
  void (*store)(const Epilogue&, const Tile&);
  // The same for `count` elements in a row, with one ratio for all.
  void (*store_run)(const Epilogue&, const void* sums, int64_t count,
                    std::byte* out);
  void (*pool)(const PoolWindow&, void* out);

  // Scales each value by the one ratio.
  void (*scale)(const LaneRatios&, int32_t* values, int64_t count);
  void (*combine_ints)(Arithmetic, const int32_t* a, const int32_t* b,
                       int64_t count, int32_t* out);
  void (*combine_floats)(Arithmetic, const float* a, const float* b,
                         int64_t count, float* out);

  // Rounds x / scale to even, within +-2^24, and adds the zero point.
  void (*quantize)(const float* in, int64_t count, float scale,
                   int32_t zero_point, int32_t* out);
  void (*dequantize)(const int32_t* in, int64_t count, float scale, float* out);
  void (*to_bfloat16)(const float* in, int64_t count, uint16_t* out);
  void (*from_bfloat16)(const uint16_t* in, int64_t count, float* out);
};

// The tables that this CPU can run, best first.
const std::vector<const Simd*>& SupportedSimd();

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_SIMD_H_
