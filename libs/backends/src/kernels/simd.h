#ifndef QMILL_KERNELS_SIMD_H_
#define QMILL_KERNELS_SIMD_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

// The vector loops, behind one table for each instruction set. They know
// nothing of graphs. They may read kOverrun bytes past the end of their input,
// and write as many past the end of scratch, but never past that of a result.
namespace qmill {

// No table has more 32-bit lanes than this.
inline constexpr int64_t kMaxLanes = 16;
inline constexpr int64_t kOverrun = 64;

enum class Element : uint8_t { kInt8, kUint8, kInt16, kInt32, kFloat };

// How much of the formula of LaneRatios is needed.
enum class Rounding : uint8_t {
  kNone,    // The sums are only clamped.
  kRamp,    // As the next, after a ReLU whose results fill an int8.
  kLine,    // A FloatLine stands for one of the next two.
  kShift,   // The one ratio is a power of two.
  kPlain,   // No left shift, and the sign of a sum does not matter.
  kSigned,  // No left shift.
  kGeneral,
  kTiesToEven,
};

// y = slope * x + intercept in one fused step, cut toward zero. The intercept
// takes the sign of x.
struct FloatLine {
  float slope;
  float intercept;
};

// Requantization in 32-bit lanes, with an entry for each channel:
//   y = high half of ((x << left) * multiplier + addend) >> right
struct LaneRatios {
  Rounding rounding = Rounding::kNone;
  std::vector<int32_t> left;
  std::vector<int32_t> multiplier;
  std::vector<int32_t> right;
  // By [x < 0][channel % 2][channel / 2].
  std::vector<int64_t> addend[2][2];
  // Optional: FloatLines that give the same. Channels without one have NaN.
  std::vector<float> slope;
  std::vector<float> intercept;
  // Whether `addend` and `right` alone give the same, with no overflow.
  bool only_shifts = false;
};

// What happens to 32-bit sums on their way into a result.
struct Epilogue {
  Element element = Element::kFloat;
  LaneRatios ratios;
  int32_t zero_point = 0;
  int32_t min = INT32_MIN;
  int32_t max = INT32_MAX;
  float float_min = -__builtin_inff();
  float float_max = __builtin_inff();
};

// A block of sums, int32 or float, and where its results go. Rows are stored in
// order. Strides and offsets are in elements.
struct Tile {
  const void* sums;
  int64_t sums_stride;
  int64_t rows;
  int64_t channels;
  int64_t first_ratio;  // Even.
  std::byte* out;
  const int32_t* row_offsets;
};

// The form in which inputs meet weights, 4 bytes of input a step.
enum class Packing : uint8_t {
  kFloats,
  kPairs,       // Two int16 without their zero point.
  kBytePairs,   // The same, with weights stored as int8.
  kQuads,       // Four bytes, for a CPU that has a dot product.
  kSmallQuads,  // The same, with weights of which no pair can saturate 16 bits.
  kTiles,  // Four bytes of either sign, for a CPU that multiplies matrices.
  kSplitTiles,  // The same for int16: a plane of low bytes, and one of high.
  kDepthwiseFloats,
  kDepthwisePairs,  // Two int16 of one channel, from adjacent rows.
  kDepthwiseQuads,  // Four bytes of one channel, from an even row on.
};
inline constexpr int kPackings = 10;

// What the CPU multiplies at once: so many rows, of so many steps.
inline constexpr int64_t kTileSide = 16;

constexpr bool IsTiles(Packing packing) {
  return packing == Packing::kTiles || packing == Packing::kSplitTiles;
}
constexpr bool IsDepthwise(Packing packing) {
  return packing >= Packing::kDepthwiseFloats;
}
// Whether its bytes keep their zero point, in the CPU's `quad_element`.
constexpr bool IsQuads(Packing packing) {
  return packing == Packing::kQuads || packing == Packing::kSmallQuads ||
         packing == Packing::kDepthwiseQuads;
}
// The inputs that meet their weights in one step.
constexpr int64_t SlotsPerStep(Packing packing) {
  if (IsQuads(packing) || IsTiles(packing)) return 4;
  return packing == Packing::kFloats || packing == Packing::kDepthwiseFloats
             ? 1
             : 2;
}

// How rows of an image are padded and converted. Sizes are in elements.
struct Staging {
  Element element;
  int64_t image_rows;
  int64_t row_elements;
  int64_t leading;
  int64_t trailing;
  int32_t zero_point;
  const std::byte* padding_row;  // Stands for each row outside the image.
  int64_t plane_bytes;           // For kSplitTiles.
};

// A run of input that meets consecutive weights. In a depthwise product each
// segment is one step.
struct Segment {
  int32_t offset;  // In bytes from the start of the row.
  int32_t steps;
};

// Copies the window of each pixel into a row of its own. Sizes are in bytes.
struct Gathering {
  const int32_t* pixel_offsets;
  int64_t pixels;
  const Segment* segments;
  int64_t segment_count;
  int64_t run;  // Of each segment.
  int64_t stride;
};

// Up to two lines of a float depthwise layer, straight from its input.
struct DepthwiseLines {
  // The rows under them; null in the padding.
  const float* const* rows;
  int64_t columns;
  int64_t leading_pad;
  int64_t channels;
  const float* weights;  // [channels / lanes][1 + taps][lanes], the bias first.
  float min;
  float max;
  float* out;
  int64_t lines;
  int64_t width;
};

using DepthwiseLoop = void (*)(const DepthwiseLines&);

// How tiles read their input. Segments have whole tiles of steps. Each group of
// kTileSide rows lies at one stride, and all of it is read.
struct TileInput {
  int64_t stride;
  bool is_signed;
  // All the rows lie at that stride, so the last group may start early.
  bool is_regular;
  int64_t plane_bytes;
  // Sums of two planes stop at the ends of 32 bits.
  bool saturates = false;
};

// Rows of input times a panel of weights, one or two vectors wide.
struct PanelProduct {
  const std::byte* input;
  const int32_t* row_offsets;  // In bytes.
  int64_t rows;
  const Segment* segments;
  int64_t segment_count;
  const std::byte* weights;  // [step][vectors * lanes]
  const void* bias;
  int64_t vectors;
  void* sums;  // [rows][2 * lanes]
  // The weights to fetch meanwhile, in bytes from `weights`.
  int64_t prefetch_distance;
  // Optional: the sums go on to `tile`, if possible straight from registers.
  const Epilogue* epilogue;
  const Tile* tile;
  // For tiles. With an epilogue they need no `sums`, and else whole groups.
  TileInput tiles;
};

// The 4x4 or 6x6 tiles of a staged band, and as many planes in Winograd's
// domain. Offsets and sizes are in bytes.
struct WinogradTiles {
  const std::byte* band;
  const int32_t* offsets;
  int64_t count;
  int64_t row_bytes;
  int64_t pixel_bytes;
  std::byte* planes;
  int64_t plane_bytes;
  int64_t plane_pixel_bytes;
  int32_t zero_point;  // The band of 6x6 tiles is staged as for kQuads.
};

// The products of those planes with a panel, and the 2x2 or 4x4 sums that they
// give, from the bottom right of each tile back to its top left.
struct WinogradProducts {
  const void* planes;    // [plane][count][2 * lanes]
  int64_t plane_stride;  // In lanes.
  int64_t count;
  int64_t vectors;
  const void* bias;
  void* sums;  // [count][pixel][2 * lanes]
};

enum class WinogradForm : uint8_t { kInts, kFloats, kLargeInts };

enum class Reduction : uint8_t { kMax, kSum, kAverage };

// The pixels of a row that lie under one window.
struct PoolSpan {
  int32_t first_element;
  int32_t count;
};

// One line of a pool: down the rows, and then across each span. A maximum keeps
// its type, and a sum has 32 bits. Strides are in elements.
struct PoolLine {
  Reduction reduction;
  Element element;
  const std::byte* first_row;
  int64_t rows;
  int64_t row_stride;
  int64_t row_elements;
  const PoolSpan* spans;
  int64_t span_count;
  int64_t column_stride;
  int64_t channels;
  int32_t initial_sum;
};

// Two neighbours, in elements or rows, and their weights.
struct Blend {
  int32_t below;
  int32_t above;
  float below_weight;
  float above_weight;
};

enum class Arithmetic : uint8_t { kAdd, kSubtract, kMultiply, kPrelu };

// The integer slope with which kPrelu changes nothing.
inline constexpr int32_t kSlopeOfOne = 1 << 12;

// Arithmetic on two narrow operands. That of kPrelu takes int16 slopes.
struct IntegerArithmetic {
  Arithmetic arithmetic;
  Element element;
  int32_t zero_points[2];
  // For a sum. With Rounding::kNone an operand is only shifted left.
  LaneRatios ratios[2];
};

// A sum or difference of two int8 in two fused steps, cut toward zero:
//   result + 128 = a * slopes[0] + (b * slopes[1] + intercept)
struct FloatPlane {
  float slopes[2];
  float intercept;
  int8_t min;
  int8_t max;
};

// `rows` runs of `bytes` each. Strides are in bytes.
struct RunCopy {
  int64_t bytes;
  int64_t rows;
  int64_t from_stride;
  int64_t to_stride;
};

enum class Curve : uint8_t {
  kNegative,
  kExp,
  kSigmoid,
  kSilu,
  kHardSigmoid,
  kHardSwish,
  kGelu,
  kGeluTanh
};

// Sums past 32 bits, which doubles hold exactly, on their way back into lanes:
//   floor((total + bias) * ratio + 1/2), within +-2^20
// Each row has 2 * lanes totals, and so many biases and ratios.
struct WideSums {
  const double* totals;
  int64_t rows;
  const double* bias;
  const double* ratios;
};

struct RowSums {
  double sum;
  double squares;
};

// The largest of any row: the sum of its values' sizes, and of their squares.
struct RowSizes {
  float sum;
  float squares;
};

// One row of a norm. Each value first becomes (x * count - offset) * factor.
struct NormRow {
  const double* values;
  int64_t size;
  double count;
  double offset;
  double factor;
  const double* gain;
  const double* bias;
};

// Sums of int32 that become floats in place:
//   sum * scale of its column * step of its row + bias of its column
struct ScaledSums {
  int64_t rows;
  int64_t columns;
  int64_t stride;
  const float* steps;
  const float* scales;
  const float* bias;
  float min;
  float max;
};

// One panel of Panels. With 8 bits it has no steps.
struct StoredPanel {
  static constexpr int64_t kWidth = 32;
  static constexpr int64_t kBlock = 32;

  const std::byte* weights;
  const int8_t* steps;
  int64_t depth;
};

// Queries that attend to one head of a cache, which is as CacheLayout says.
struct CacheQueries {
  static constexpr int kRows = 4;
  static constexpr int64_t kBlock = 32;

  const int8_t* head;
  int64_t size;
  float scale;
  const float* queries[kRows];
  int64_t seen[kRows];
  float* results[kRows];
};

// 16 bytes of a result, each picked from one of a few windows of 16 bytes.
struct ByteShuffle {
  static constexpr int kBytes = 16;
  static constexpr int kMaxWindows = 4;
  static constexpr uint8_t kElsewhere = 0x80;

  struct Window {
    int64_t input;
    int64_t offset;
    int64_t stride;  // From one row to the next.
    uint8_t picks[kBytes];
  };
  std::vector<Window> windows;
};

struct Simd {
  const char* isa;
  int64_t lanes;
  // The type in which kQuads takes its input.
  Element quad_element;
  // Whether a step of kPairs is one instruction.
  bool has_pair_product;

  // Indexed by Packing; null if the CPU lacks it. Staging takes `count` rows.
  void (*stage[kPackings])(const Staging&, const std::byte* image,
                           int64_t first_row, int64_t count, std::byte* band);
  void (*multiply[kPackings])(const PanelProduct&);
  bool Has(Packing packing) const {
    return multiply[static_cast<int>(packing)] != nullptr;
  }
  void (*gather)(const Gathering&, const std::byte* band, std::byte* rows);
  // The loop for a square window of that size and those strides, or null.
  DepthwiseLoop (*depthwise)(int64_t size, int64_t down, int64_t across);
  // Indexed by WinogradForm.
  void (*to_winograd[3])(const WinogradTiles&);
  void (*from_winograd[3])(const WinogradProducts&);

  void (*store)(const Epilogue&, const Tile&);
  // The same for `count` elements in a row, with one ratio for all.
  void (*store_run)(const Epilogue&, const void* sums, int64_t count,
                    std::byte* out);

  // `row` is scratch, for `row_elements` lanes.
  void (*pool)(const PoolLine&, std::byte* row, std::byte* out);
  void (*blend_columns)(const std::byte* row, Element, const Blend* blends,
                        int64_t count, int64_t channels, float* out);
  // With a divisor, gives int32 quotients rounded half away from zero. With
  // `is_wide` the sums may pass 2^24.
  void (*blend_rows)(const float* below, const float* above, const Blend&,
                     int32_t divisor, bool is_wide, int64_t count, void* out);

  // Integers less a zero point, limited to +-limit.
  void (*widen)(const std::byte* in, Element, int64_t count, int32_t zero_point,
                int32_t limit, int32_t* out);
  void (*combine_ints)(const IntegerArithmetic&, const std::byte* a,
                       const std::byte* b, int64_t count, int32_t* out);
  // Null if the CPU has no fused multiply-add.
  void (*combine_bytes)(const FloatPlane&, const int8_t* a, const int8_t* b,
                        int64_t count, int8_t* out);
  void (*combine_floats)(Arithmetic, const float* a, const float* b,
                         int64_t count, float* out);
  void (*curve)(Curve, float alpha, float beta, const float* in, int64_t count,
                float* out);
  // `table` has 256 entries, in the order of unsigned bytes.
  void (*look_up)(const uint8_t* table, const uint8_t* in, int64_t count,
                  uint8_t* out);
  // Does the same to each of `rows` rows.
  void (*shuffle)(const ByteShuffle&, const std::byte* const* inputs,
                  int64_t rows, std::byte* out, int64_t out_stride);

  void (*copy_runs)(const RunCopy&, const std::byte* from, std::byte* to);
  // Of elements with 1, 2 or 4 bytes. A row and a column have 16 bytes or more.
  void (*transpose)(const RunCopy&, int64_t size, const std::byte* from,
                    std::byte* to);
  // From two to four planes, `stride` bytes apart, to `count` pixels. An
  // element has 1, 2 or 4 bytes.
  void (*interleave)(const std::byte* planes, int64_t stride, int64_t channels,
                     int64_t size, int64_t count, std::byte* out);

  // Rounds x / scale to even, within about +-2^17. The scale is within 2^+-60.
  void (*quantize)(const float* in, int64_t count, float scale, int32_t* out);
  void (*dequantize)(const int32_t* in, int64_t count, float scale, float* out);
  void (*to_bfloat16)(const float* in, int64_t count, uint16_t* out);
  void (*from_bfloat16)(const uint16_t* in, int64_t count, float* out);

  // Adds sums times a factor to totals, or with `starts` sets those.
  void (*add_wide)(const int32_t* sums, int64_t count, double factor,
                   bool starts, double* totals);
  void (*narrow_wide)(const WideSums&, int32_t* out);
  RowSizes (*measure_rows)(const int16_t* in, int64_t rows, int64_t size);
  // If there is a NaN, it may give that or any other value.
  float (*largest)(const float* in, int64_t size);
  // Copies a row less a zero point, and fills its last vector with zeros.
  RowSums (*load_row)(const std::byte* in, Element, int64_t size,
                      double zero_point, double* values);
  void (*normalize_floats)(const NormRow&, float* out);
  // Rounds before the gain and after it. False if a double cannot tell which
  // way.
  bool (*normalize_ints)(const NormRow&, int32_t* out);
  // For each of a row's values, the entry for how far it is below the largest,
  // or else entry `last`. Gives their sum, each rounded to `dropped_bits`
  // fewer.
  int64_t (*look_up_below_max)(const std::byte* in, Element, int64_t size,
                               const int32_t* table, int32_t last,
                               int dropped_bits, int32_t* out);
  // In place: (x * multiplier) / 2^shift, rounded, in 32 bits.
  void (*scale_lanes)(int32_t multiplier, int shift, int64_t count,
                      int32_t* values);
  // An int16 `table`. Each of 512 pairs has an entry, and the next in its high
  // half.
  void (*interpolate)(const int32_t* pairs, const int16_t* in, int64_t count,
                      int32_t* out);
  // In place, a Hadamard transform of each block of scratch.
  void (*rotate)(int64_t block, int64_t count, int32_t* values);
  void (*rotate_floats)(int64_t block, int64_t count, float* values);
  // The largest size of any value, or NaN if there is one.
  float (*largest_size)(const float* in, int64_t size);
  // Rounds x * factor, which is within +-127, to bytes of `quad_element`. Their
  // zero point is the middle of that type.
  void (*round_to_bytes)(const float* in, int64_t size, float factor,
                         std::byte* out);
  void (*scale_sums)(const ScaledSums&, std::byte* sums);
  // The same from rows of 2 * lanes sums, less the row after the last.
  void (*scale_panel)(const ScaledSums&, const int32_t* sums, float* out);
  // The sums of one row. With 8 bits `x` is in `quad_element`. With 4 it is
  // int8, and `offsets` is -8 times the sum of each block. Null without quads.
  void (*multiply_row)(const StoredPanel&, const std::byte* x,
                       const int32_t* offsets, int32_t* sums);
  // 2 * lanes of its filters, as kQuads takes them.
  void (*unpack_panel)(const StoredPanel&, int64_t first_filter,
                       std::byte* quads);
  // `scratch` has, for each row, the positions and the size in whole blocks.
  void (*attend)(const CacheQueries&, float* scratch);
  // In place, the softmax of a row times a factor above 0. If the row has only
  // -infinity, each result is `if_hidden`.
  void (*softmax)(float factor, float if_hidden, int64_t size, float* values);
};

// The tables that this CPU can run: the default first.
const std::vector<const Simd*>& SupportedSimd();
// One of those, or null.
const Simd* FindSimd(std::string_view isa);

}  // namespace qmill

#endif  // QMILL_KERNELS_SIMD_H_
