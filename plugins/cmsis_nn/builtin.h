#ifndef QMILL_PLUGINS_CMSIS_NN_BUILTIN_H_
#define QMILL_PLUGINS_CMSIS_NN_BUILTIN_H_

#include <cstdint>
#include <optional>
#include <string>

#include "layer.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"

// Layers on the project's own kernels.
namespace qmill::cmsis_nn {

absl::Status CheckTensor(const TensorType& type);
// OK if WriteBuiltin can write the node, or why it cannot.
absl::Status CheckBuiltin(const Node& node);
void WriteBuiltin(Layer& layer);

// What the first of its EmitC facets that takes the node writes for it.
absl::StatusOr<CFunction> Emit(const Node& node);

// Parts of it that have a file of their own.
void WriteConvolution(Layer& layer);
void WritePool(Layer& layer);
void WriteSoftmax(Layer& layer);
void WriteArithmetic(Layer& layer);
void WriteClip(Layer& layer);
void WriteRescale(Layer& layer);
void WriteTable(Layer& layer);
void WriteMatmul(Layer& layer);
// False, with nothing written, unless its axes are neighbours and it has one
// ratio.
bool WriteReductionOfRows(Layer& layer);

// Gives `body` each element of the broadcast operands, and then the offset of
// the result's.
void ForEachElement(Layer& layer,
                    const std::function<void(const Offsets&)>& body);
// Over the result, with the offsets of a row of `a`, a column of `b` and
// itself. With `by_rows`, over its first column alone.
Loops LoopsOfMatmul(const Node& node, bool by_rows = false);

// The initializer of the node's qm_stage, and the ratios that go with it.
std::string StageOf(const Node& node);
std::string StageOf(ScalarType type,
                    const std::optional<Requantization>& stage);
Ints RatiosOf(const Node& node);
// Declares those ratios, and gives the name for them.
std::string DeclareRatios(Layer& layer);

// A conv2d, or a dense layer seen as a 1x1 one.
struct Convolution {
  explicit Convolution(const Node& node);

  int64_t pixels() const {
    return batch * window.rows.output() * window.columns.output();
  }
  // The products in one sum.
  int64_t depth() const { return window.taps() * channels / groups; }
  // Whether each sum reads one pixel of the input, and no padding.
  bool IsPointwise() const;
  // Whether the input is signed, and the weights are signed constants without
  // a zero point, whose products sum within 32 bits.
  bool IsRegular() const;

  // These need constant weights and biases.
  // The greatest size of a sum of products, without its bias.
  int64_t LargestSum() const;
  int64_t LargestBias() const;
  Ints WeightsByTap() const;
  // The biases, less what the input's zero point adds to each sum.
  Ints FoldedBiases() const;

  const Node* node;
  Window window;
  int64_t batch = 1;
  int64_t channels;
  int64_t filters;
  int64_t groups = 1;
  int64_t input_zero;
};

// A shape seen as [outer, size, inner] around the node's `axis`.
struct AxisSplit {
  static AxisSplit Of(const Node& node);

  int64_t outer;
  int64_t size;
  int64_t inner;
};

// An 8-bit softmax counts logits further than this below the largest as zero.
int64_t SoftmaxRadius(const Node& node);
// For int16: the parameters `exponentials` and `reciprocals`.
void DeclareSoftmaxTables(Layer& layer);

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_BUILTIN_H_
