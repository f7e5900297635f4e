// DFT and STFT as products with a matrix, which quantize like any other, and
// the windows that go with them.

#include <cmath>
#include <numbers>

#include "source_model.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

struct Transform {
  int64_t length;
  bool is_inverse = false;
  // Only the first half of the spectrum, whose signal is real.
  bool is_one_sided = false;
};

// From [..., steps, 1 or 2] to [..., bins, 2], or to a real [..., length, 1].
NodeOr Transformed(SourceNode& node, const Node* x,
                   const Transform& transform) {
  const auto [length, is_inverse, is_one_sided] = transform;
  Shape shape = x->shape();
  const int64_t parts = shape.back();
  const int64_t steps = shape.end()[-2];
  QMILL_REQUIRE((parts == 1 || parts == 2) && length > 0 && length <= 1 << 24,
                "expected a last axis of 1 or 2, and a positive length");
  const bool gives_real = is_inverse && is_one_sided;
  const int64_t half = length / 2 + 1;
  const int64_t bins = is_one_sided && !is_inverse ? half : length;
  const int64_t width = gives_real ? bins : 2 * bins;
  QMILL_REQUIRE(1.0 * steps * parts * width <= kMaxConstantGrowth,
                "its matrix is over the limit of ", kMaxConstantGrowth,
                " elements");
  Tensor matrix({.shape = {steps * parts, width}});
  for (int64_t i = 0; i < std::min(steps, gives_real ? half : length); ++i) {
    const bool is_mirrored = gives_real && i > 0 && 2 * i < length;
    const double gain = is_inverse ? (is_mirrored ? 2.0 : 1.0) / length : 1;
    for (int64_t k = 0; k < bins; ++k) {
      const double angle =
          (is_inverse ? kTurn : -kTurn) * (i * k % length) / length;
      // An imaginary input is a quarter turn ahead.
      const double turned[] = {-std::sin(angle), std::cos(angle),
                               std::sin(angle)};
      for (int64_t from = 0; from < parts; ++from) {
        float* to = matrix.mutable_data<float>() + (i * parts + from) * width +
                    k * (width / bins);
        to[0] = gain * turned[1 - from];
        if (!gives_real) to[1] = gain * turned[2 - from];
      }
    }
  }
  const int64_t lines = Product(absl::MakeSpan(shape).first(shape.size() - 2));
  shape.back() = width / bins;
  shape.end()[-2] = bins;
  return node.Reshape(
      node.Op("matmul",
              {node.Reshape(x, {lines, steps * parts}), node.Constant(matrix)}),
      shape);
}

NodeOr Dft(SourceNode& node) {
  int64_t axis = node.Int("axis", node.opset() < 20 ? 1 : -2);
  if (node.input(2) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(axis, node.IntInput(2));
  }
  QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, node.rank()));
  QMILL_REQUIRE(axis < node.rank() - 1, "the last axis cannot be transformed");
  Transform transform{node.shape()[axis], node.Int("inverse") != 0,
                      node.Int("onesided") != 0};
  if (node.input(1) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(transform.length, node.IntInput(1));
  } else if (transform.is_inverse && transform.is_one_sided) {
    transform.length = 2 * (transform.length - 1);
  }
  QMILL_ASSIGN_OR_RETURN(const Node* x,
                         node.MoveAxis(node.input(0), axis, node.rank() - 2));
  return node.MoveAxis(Transformed(node, x, transform), node.rank() - 2, axis);
}

NodeOr Stft(SourceNode& node) {
  // Exporters leave off the last axis of a real signal.
  QMILL_REQUIRE(node.rank() == 2 || node.rank() == 3,
                "the signal must have 2 or 3 axes");
  const Shape shape = {node.shape()[0], node.shape()[1],
                       node.rank() == 3 ? node.shape()[2] : 1};
  QMILL_ASSIGN_OR_RETURN(const int64_t step, node.IntInput(1));
  const Node* window = node.input(2);
  int64_t length = window != nullptr ? window->tensor().elements() : shape[1];
  if (node.input(3) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(length, node.IntInput(3));
  }
  QMILL_REQUIRE(step > 0 && length > 0 && length <= shape[1], "frames of ",
                length, " by steps of ", step, " do not suit a signal of ",
                shape[1]);
  const int64_t frames = (shape[1] - length) / step + 1;
  const NodeOr places = node.Op(
      "add", {node.Op("mul", {node.Iota(frames, 0, 2), node.IntList({step})}),
              node.Iota(length, 1, 2)});
  NodeOr x = node.Op("gather", {node.Reshape(node.input(0), shape), places},
                     {{"axis", 1}});
  if (window != nullptr)
    x = node.Op("mul", {x, node.Reshape(window, {length, 1})});
  QMILL_RETURN_IF_ERROR(x.status());
  return Transformed(node, *x, {length, false, node.Int("onesided", 1) != 0});
}

NodeOr CosineWindow(const Floats& terms, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t size, node.IntInput(0));
  QMILL_REQUIRE(size >= 0 && size <= kMaxConstantGrowth, "a size of ", size,
                " is out of range");
  const int64_t period = node.Int("periodic", 1) != 0 ? size : size - 1;
  std::vector<float> values(size);
  for (int64_t i = 0; i < size; ++i) {
    const double angle = kTurn * i / period;
    values[i] =
        terms[0] - terms[1] * std::cos(angle) + terms[2] * std::cos(2 * angle);
  }
  QMILL_ASSIGN_OR_RETURN(const ScalarType type,
                         ScalarTypeOf(node.Int("output_datatype", 1)));
  return node.Constant(Tensor::FromFloats({type, {size}}, values));
}

NodeOr HammingWindow(SourceNode& node) {
  return CosineWindow(
      {node.Get("alpha", 25.0 / 46), node.Get("beta", 21.0 / 46), 0}, node);
}

Converter Window(const Floats& terms) {
  return {1, std::bind_front(CosineWindow, terms)};
}

}  // namespace

void AddSpectrumConverters(Converters& converters) {
  converters.insert({{"BlackmanWindow", Window({0.42, 0.5, 0.08})},
                     {"DFT", {1, Dft}},
                     {"HammingWindow", {1, HammingWindow}},
                     {"HannWindow", Window({0.5, 0.5, 0})},
                     {"STFT", {2, Stft}}});
}

}  // namespace qmill::onnx_import
