#include <numeric>

#include "capped_product.h"
#include "ops/common.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferConv(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const Shape& weights = node.operand(1).shape();
  QMILL_REQUIRE(weights.size() == 4, "expected OHWI weights, not ",
                ToString(weights));
  QMILL_ASSIGN_OR_RETURN(const Window window, CheckWindow(node));
  QMILL_RETURN_IF_ERROR(CheckAccumulator(node));
  const int64_t groups = node.Int("groups");
  QMILL_REQUIRE(groups > 0 && x.channels() % groups == 0 &&
                    weights[0] % groups == 0 &&
                    weights[3] == x.channels() / groups,
                "weights ", ToString(weights), " in ", groups,
                " groups do not suit an input of ", x.channels(), " channels");
  return InferOutputStage(node, {AccumulatorOf(x.scalar),
                                 {x.shape[0], window.rows.output(),
                                  window.columns.output(), weights[0]}});
}

// `x` and `weights` have no zero point left, so padding adds nothing.
template <typename T>
std::vector<T> Convolve(const Node& node, const std::vector<T>& x,
                        const std::vector<T>& weights,
                        const std::vector<T>& bias) {
  const auto [rows, columns] = Window::Of(node);
  const int64_t channels = node.operand(0).shape()[3];
  const int64_t filters = node.shape()[3];
  const int64_t depth = node.operand(1).shape()[3];
  const int64_t group_filters = filters / node.Int("groups");
  std::vector<T> result(node.tensor().elements());
  for (int64_t pixel = 0; pixel * filters < std::ssize(result); ++pixel) {
    const int64_t column = pixel % columns.output();
    const int64_t row = pixel / columns.output() % rows.output();
    const int64_t image = pixel / columns.output() / rows.output();
    T* sums = &result[pixel * filters];
    std::ranges::copy(bias, sums);
    for (int64_t tap = 0; tap < rows.kernel * columns.kernel; ++tap) {
      const int64_t y = rows.Source(row, tap / columns.kernel);
      const int64_t at = columns.Source(column, tap % columns.kernel);
      if (!rows.Inside(y) || !columns.Inside(at)) continue;
      const T* source =
          x.data() + ((image * rows.input + y) * columns.input + at) * channels;
      for (int64_t f = 0; f < filters; ++f) {
        const T* group = source + f / group_filters * depth;
        const T* filter =
            weights.data() + (f * rows.kernel * columns.kernel + tap) * depth;
        sums[f] += std::inner_product(group, group + depth, filter, T{0});
      }
    }
  }
  return result;
}

absl::Status EvaluateConv(const Node& node, Inputs in, Outputs out) {
  if (IsFloat(in[0].scalar())) {
    StoreClipped(
        node,
        Convolve(node, in[0].ToFloats(), in[1].ToFloats(), in[2].ToFloats()),
        out[0]);
  } else {
    StoreRequantized(
        node, in[2].scalar(),
        Convolve(node, Centered(in[0], node.Int("input_zero_point")),
                 Centered(in[1], node.Int("weight_zero_point")),
                 in[2].ToInts()),
        out[0]);
  }
  return absl::OkStatus();
}

int64_t ConvMacs(const Node& node) {
  return CappedProduct(
      node.tensor().elements(),
      Product(absl::MakeSpan(node.operand(1).shape()).subspan(1)));
}

}  // namespace

void AddConvolutionOp(Registrar& registrar) {
  AddWindowAttributes(AddAccumulatorSchema(registrar.AddOp("conv2d")))
      .Summary(
          "Convolution of NHWC by OHWI; depthwise if each channel is a group")
      .Attr("groups", 1)
      .Infer(InferConv)
      .Attach(Evaluate{EvaluateConv})
      .Attach(CountMacs{ConvMacs});
}

}  // namespace qmill
