#include "export/runtimes.h"

#include <algorithm>

namespace qmill::tflite_export {
namespace {

using Builtin = tflite_import::schema::Builtin;
using enum Builtin;

enum Types : uint8_t {
  kF32 = 1,
  kI8 = 2,
  kI16 = 4,
  kI32 = 8,
  kI64 = 16,
  kBool = 32,
  kU8 = 64,
  kUsual = kF32 | kI8 | kI16,
  kAll = 127,
};

struct Row {
  Builtin code;
  // TFLite Micro's types.
  int in_micro;
  // LiteRT's versions.
  int for_int8 = 1;
  int for_int16 = 1;
  int for_int64 = 1;
  int for_bool = 1;
};

constexpr Row kRows[] = {{ABS, kUsual, 2, 3},
                         {ADD, kUsual | kI32, 2, 3, 4},
                         {ARG_MAX, kF32 | kI8, 2, 1, 1, 3},
                         {ARG_MIN, kF32 | kI8, 2, 1, 1, 3},
                         {AVERAGE_POOL_2D, kUsual, 2, 3},
                         {BATCH_MATMUL, kUsual, 2, 3},
                         {BROADCAST_TO, kAll, 3, 3},
                         {CAST, kUsual | kI32 | kBool, 3},
                         {CONCATENATION, kAll & ~kU8, 2, 3},
                         {CONV_2D, kUsual, 3, 4},
                         {CUMSUM, kF32 | kI8},
                         {DEPTHWISE_CONV_2D, kUsual, 3, 5},
                         {DEPTH_TO_SPACE, kF32 | kI8, 2},
                         {DEQUANTIZE, kI8 | kI16 | kU8, 2, 3},
                         {DIV, kF32 | kI8 | kI32},
                         {EQUAL, kF32 | kI8 | kI32 | kI64 | kBool, 2, 5},
                         {FLOOR_MOD, kF32, 2, 2},
                         {GATHER, kF32 | kI8, 2, 4, 1, 3},
                         {GELU, 0},
                         {L2_NORMALIZATION, kF32 | kI8, 2},
                         {LESS, kF32 | kI8 | kI32 | kI64, 2, 3},
                         {LESS_EQUAL, kF32 | kI8 | kI32 | kI64, 2},
                         {LOGICAL_AND, kBool},
                         {LOGICAL_OR, kBool},
                         {LOGISTIC, kUsual, 2, 3},
                         {LOG_SOFTMAX, kF32 | kI8, 2},
                         {MAXIMUM, kUsual | kI32 | kI64, 2, 4},
                         {MAX_POOL_2D, kUsual, 2, 3},
                         {MEAN, kUsual, 2, 3},
                         {MINIMUM, kUsual | kI32 | kI64, 2, 4},
                         {MUL, kUsual | kI32, 2, 4, 5},
                         {NOT_EQUAL, kF32 | kI8 | kI32 | kI64 | kBool, 2, 4},
                         {PAD, kUsual | kI32, 2, 3, 1, 5},
                         {PADV2, kUsual | kI32, 2, 3, 1, 5},
                         {POW, 0},
                         {QUANTIZE, kUsual | kU8 | kI32, 1, 2},
                         {REDUCE_ALL, kBool},
                         {REDUCE_ANY, 0},
                         {REDUCE_MAX, kF32 | kI8, 2, 3},
                         {REDUCE_MIN, kF32 | kI8, 2, 3},
                         {REDUCE_PROD, 0},
                         {RELU, kUsual, 2, 3},
                         {RESHAPE, kAll},
                         {RESIZE_BILINEAR, kF32 | kI8, 2, 4},
                         {RESIZE_NEAREST_NEIGHBOR, kUsual, 2, 4},
                         {RSQRT, kUsual, 2, 3},
                         {SIGN, 0},
                         {SOFTMAX, kUsual, 2, 3},
                         {SQUARED_DIFFERENCE, kUsual, 2},
                         {STRIDED_SLICE, kUsual | kI32 | kBool, 2, 1, 1, 3},
                         {SUB, kUsual | kI32, 2, 5, 4},
                         {SUM, kUsual, 2},
                         {TANH, kUsual, 2, 3},
                         {TRANSPOSE, kUsual, 2, 5, 1, 3}};

Row RowOf(Builtin code) {
  const Row* row = std::ranges::find(kRows, code, &Row::code);
  return row != std::end(kRows) ? *row : Row{code, kUsual};
}

}  // namespace

int VersionFor(Builtin code, ScalarType type) {
  const Row row = RowOf(code);
  // LiteRT has no version 1 of that one.
  const int least = code == BROADCAST_TO ? 2 : 1;
  return std::max(least, type == ScalarType::kInt8    ? row.for_int8
                         : type == ScalarType::kInt16 ? row.for_int16
                         : type == ScalarType::kInt64 ? row.for_int64
                         : type == ScalarType::kBool  ? row.for_bool
                                                      : 1);
}

bool MicroHas(Builtin code, ScalarType type) {
  // In the order of ScalarType.
  constexpr int kTypes[] = {kBool, kI8,  kI8, kU8, kI16, kI32,
                            kI64,  kI64, 0,   0,   kF32};
  return (RowOf(code).in_micro & kTypes[static_cast<int>(type)]) != 0;
}

}  // namespace qmill::tflite_export
