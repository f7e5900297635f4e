#include "random_layer.h"

#include <algorithm>
#include <cmath>

#include "qmill/ir/builder.h"

namespace qmill::compiler {
namespace {

class Maker {
 public:
  Maker(Choices& choices, const Registry& registry)
      : choices_(choices), builder_(registry), values_(choices.seed()) {}

  GraphBuilder& builder() { return builder_; }

  NodeOr Convolution(const char* op) {
    return Filters(op, /*depthwise=*/false);
  }
  NodeOr Depthwise(const char* op) { return Filters(op, /*depthwise=*/true); }

  NodeOr Dense(const char* op) {
    const Shape x{Pick(1, 9), Pick(1, 100)};
    const int64_t units = Pick(1, 70);
    return builder_.Op(op, {Input(x), Weights({units, x[1]}), Weights({units})},
                       Activation());
  }

  NodeOr Matmul(const char* op) {
    const Shape a{1, Pick(1, 3), Pick(1, 12), Pick(1, 40)};
    return builder_.Op(op, {Input(a), Input({1, a[1], a[3], Pick(1, 40)})});
  }

  NodeOr Pool(const char* op) {
    const Shape x = Image();
    Ints window;
    Attributes attributes = Window(x, window, /*most_dilation=*/1);
    attributes["window"] = window;
    return builder_.Op(op, {Input(x)}, std::move(attributes));
  }

  NodeOr Binary(const char* op) {
    const Shape a = Image();
    Shape b = a;
    for (int64_t& size : b) size = Pick(0, 3) == 3 ? 1 : size;
    return builder_.Op(op, {Input(a), Input(b)});
  }

  NodeOr Unary(const char* op) { return builder_.Op(op, {Input(Image())}); }

  NodeOr Prelu(const char* op) {
    const Shape x = Image();
    return builder_.Op(op, {Input(x), Weights({x[3]})});
  }

  NodeOr Softmax(const char* op) {
    return builder_.Op(op, {Input(Image())}, {{"axis", 3 - Pick(0, 4) / 4}});
  }

  NodeOr Reduction(const char* op) {
    const Ints axes[] = {{1, 2}, {3}, {1}};
    return builder_.Op(op, {Input(Image())}, {{"axes", axes[Pick(0, 2)]}});
  }

  NodeOr Norm(const char* op) {
    const Shape x{Pick(1, 9), Pick(2, 100)};
    return builder_.Op(op, {Input(x), Weights({x[1]}), Weights({x[1]})});
  }

  NodeOr Resize(const char* op) {
    const Shape x = Image();
    const Ints size{Pick(1, 20), Pick(1, 20)};
    return builder_.Op(op, {Input(x)},
                       {{"mode", choices_.OneOf({"nearest", "linear"})},
                        {"size", size},
                        {"steps", Ints{2 * x[1], 2 * x[2]}},
                        {"offsets", Ints{x[1] - size[0], x[2] - size[1]}},
                        {"denominators", Ints{2 * size[0], 2 * size[1]}}});
  }

  NodeOr Concat(const char* op) {
    const Shape a = Image();
    const int64_t axis = Pick(1, 3);
    Shape b = a;
    b[axis] = Pick(1, 9);
    return builder_.Op(op, {Input(a), Input(b)}, {{"axis", axis}});
  }

  NodeOr Pad(const char* op) {
    const auto sides = [&] {
      return Ints{0, Pick(0, 2), Pick(0, 2), Pick(0, 2)};
    };
    return builder_.Op(op, {Input(Image())},
                       {{"before", sides()},
                        {"after", sides()},
                        {"fill", Tensor(TensorType())}});
  }

  NodeOr Slice(const char* op) {
    const Shape x = Image();
    Ints begin;
    Ints steps;
    Shape shape;
    for (const int64_t size : x) {
      begin.push_back(Pick(0, size / 2));
      steps.push_back(Pick(1, 2));
      shape.push_back((size - 1 - begin.back()) / steps.back() + 1);
    }
    return builder_.Op(op, {Input(x)},
                       {{"begin", begin}, {"steps", steps}, {"shape", shape}});
  }

  NodeOr Transpose(const char*) {
    Ints order{0, 1, 2, 3};
    for (const int i : {1, 2}) std::swap(order[i], order[Pick(i, 3)]);
    return builder_.Transpose(Input(Image()), order);
  }

  NodeOr Gather(const char* op) {
    const Shape x = Image();
    const int64_t axis = Pick(1, 3);
    Ints indices(Pick(1, 9));
    for (int64_t& index : indices)
      index = static_cast<int64_t>(values_() % (2 * x[axis])) - x[axis];
    return builder_.Op(
        op,
        {Input(x), builder_.Constant(Tensor::FromInts(
                       {ScalarType::kInt32, {std::ssize(indices)}}, indices))},
        {{"axis", axis}});
  }

 private:
  int64_t Pick(int64_t least, int64_t most) {
    return choices_.Pick(least, most);
  }
  Shape Image() {
    return {1 + Pick(0, 3) / 3, Pick(1, 12), Pick(1, 12), Pick(1, 36)};
  }
  NodeOr Input(const Shape& shape) {
    return builder_.Placeholder(absl::StrCat("in", inputs_++),
                                TensorType{.shape = shape});
  }
  NodeOr Weights(const Shape& shape) {
    return builder_.Constant(RandomTensor({.shape = shape}, 1, values_));
  }

  Attributes Activation() {
    const int64_t kind = Pick(0, 2);
    if (kind == 0) return {};
    return {{"clip", Floats{0, kind == 1 ? HUGE_VAL : 1}}};
  }

  // Also gives the taps along each axis.
  Attributes Window(const Shape& x, Ints& taps, int64_t most_dilation) {
    Ints strides;
    Ints dilations;
    Ints pads;
    for (const int axis : {1, 2}) {
      strides.push_back(Pick(1, 3));
      dilations.push_back(Pick(1, most_dilation));
      taps.push_back(
          Pick(1, std::min<int64_t>(5, (x[axis] - 1) / dilations.back() + 1)));
      pads.insert(pads.end(),
                  {Pick(0, taps.back() - 1), Pick(0, taps.back() - 1)});
    }
    return {{"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  NodeOr Filters(const char* op, bool depthwise) {
    Shape x = Image();
    const int64_t groups = depthwise ? x[3] : 1 + Pick(0, 3) / 3;
    const int64_t depth = depthwise ? 1 : x[3];
    const int64_t filters =
        groups * (depthwise ? 1 + Pick(0, 3) / 3 : Pick(1, 40));
    x[3] = groups * depth;
    Ints taps;
    Attributes attributes = Window(x, taps, /*most_dilation=*/2);
    attributes["groups"] = groups;
    attributes.merge(Activation());
    return builder_.Op(op,
                       {Input(x), Weights({filters, taps[0], taps[1], depth}),
                        Weights({filters})},
                       std::move(attributes));
  }

  Choices& choices_;
  GraphBuilder builder_;
  std::mt19937 values_;
  int inputs_ = 0;
};

struct Kind {
  const char* op;
  NodeOr (Maker::*make)(const char* op);
};

constexpr Kind kKinds[] = {
    {"conv2d", &Maker::Convolution},  {"dense", &Maker::Dense},
    {"conv2d", &Maker::Depthwise},    {"add", &Maker::Binary},
    {"avg_pool", &Maker::Pool},       {"sigmoid", &Maker::Unary},
    {"matmul", &Maker::Matmul},       {"softmax", &Maker::Softmax},
    {"layer_norm", &Maker::Norm},     {"mul", &Maker::Binary},
    {"mean", &Maker::Reduction},      {"resize", &Maker::Resize},
    {"max_pool", &Maker::Pool},       {"concat", &Maker::Concat},
    {"prelu", &Maker::Prelu},         {"pad", &Maker::Pad},
    {"slice", &Maker::Slice},         {"transpose", &Maker::Transpose},
    {"sub", &Maker::Binary},          {"gather", &Maker::Gather},
    {"gelu", &Maker::Unary},          {"maximum", &Maker::Binary},
    {"reduce_max", &Maker::Reduction}};

}  // namespace

int64_t Choices::Pick(int64_t least, int64_t most) {
  const int64_t drawn = random_() % (most - least + 1);
  if (next_ == made_.size()) made_.push_back(drawn);
  int64_t& choice = made_[next_++];
  choice = std::min(choice, most - least);
  return least + choice;
}

absl::StatusOr<RandomLayer> RandomLayer::Make(int64_t number, Choices& choices,
                                              const Registry& registry) {
  std::vector<std::string> settings{
      "activations=" + choices.OneOf({"int8", "int8", "int16"}),
      "requantization=" +
          choices.OneOf({"double_round", "double_round", "single_round",
                         "fractional_zero", "arith_folded"}),
      "per_channel=" + choices.OneOf({"false", "true", "true"}),
      // These make ties common.
      "power_of_two=" + choices.OneOf({"false", "false", "true"}),
      "io=" + choices.OneOf({"integer", "integer", "integer", "float"})};
  for (std::string& setting : settings) setting.insert(0, "quantize.");
  const Kind& kind = kKinds[number % std::size(kKinds)];
  Maker maker(choices, registry);
  QMILL_ASSIGN_OR_RETURN(Graph graph,
                         maker.builder().Finish((maker.*kind.make)(kind.op)));
  return RandomLayer{kind.op, std::move(graph), std::move(settings)};
}

Tensor RandomTensor(const TensorType& type, float size, std::mt19937& random) {
  const Range range =
      IsFloat(type.scalar) ? Range{-size, size} : RangeOf(type.scalar);
  std::vector<float> values(type.elements());
  for (float& value : values)
    value =
        range.min + (range.max - range.min + (IsFloat(type.scalar) ? 0 : 1)) *
                        random() * 0x1p-32;
  if (!IsFloat(type.scalar))
    std::ranges::for_each(values, [](float& x) { x = std::floor(x); });
  return Tensor::FromFloats(type, values);
}

}  // namespace qmill::compiler
