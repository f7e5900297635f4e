// cortex_m_sweep SEED COUNT prints text IR for COUNT independent layers, each
// with inputs and an output of its own. Outputs are named for their options.

#include <cmath>
#include <iostream>
#include <map>
#include <numeric>
#include <random>

#include "absl/strings/numbers.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/registry.h"
#include "qmill/ir/requantization.h"
#include "qmill/ir/rewriter.h"
#include "qmill/ir/text.h"

namespace qmill {
namespace {

using enum ScalarType;

class Sweep {
 public:
  Sweep(const Registry& registry, uint32_t seed)
      : builder_(registry), random_(seed) {}

  absl::StatusOr<Graph> Build(int count) {
    const std::vector<std::string> kinds = {
        "conv",     "depthwise", "dense", "avg_pool", "conv",      "depthwise",
        "max_pool", "add",       "conv",  "mul",      "depthwise", "softmax"};
    std::vector<const Node*> outputs;
    std::vector<std::string> names;
    for (int i = 0; i < count; ++i) {
      kind_ = kinds[i % kinds.size()];
      name_ = absl::StrCat(i, " ", kind_);
      type_ = Deal("type", {"int8", "int8", "int16"}) < 2 ? kInt8 : kInt16;
      const NodeOr output = Layer();
      QMILL_RETURN_IF_ERROR(InContext(output.status(), name_));
      outputs.push_back(*output);
      names.push_back(name_);
    }
    QMILL_ASSIGN_OR_RETURN(Graph graph,
                           builder_.Finish(builder_.Tuple(outputs), names));
    graph.RemoveDeadNodes();
    return graph;
  }

 private:
  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }

  // Deals from a shuffled deck for each kind of layer, so that a few layers
  // already see every value of an option.
  size_t Deal(const std::string& option,
              const std::vector<std::string>& values) {
    Ints& deck = decks_[kind_ + option];
    if (deck.empty()) {
      deck.resize(values.size());
      std::iota(deck.begin(), deck.end(), 0);
    }
    std::swap(deck[Between(0, std::ssize(deck) - 1)], deck.back());
    const size_t dealt = deck.back();
    deck.pop_back();
    absl::StrAppend(&name_, " ", option, "=", values[dealt]);
    return dealt;
  }

  int64_t DealNumber(const std::string& option, const Ints& values) {
    std::vector<std::string> texts;
    for (const int64_t value : values) texts.push_back(absl::StrCat(value));
    return values[Deal(option, texts)];
  }

  NodeOr Input(Shape shape) {
    const double scale = Between(20, 90) / (type_ == kInt8 ? 1e3 : 256e3);
    return builder_.Placeholder(
        absl::StrCat("in", inputs_++),
        TensorType{type_, std::move(shape),
                   Quantization::PerTensor(
                       scale, type_ == kInt8 ? Between(-128, 127) : 0)});
  }

  NodeOr Random(const TensorType& type, int64_t limit) {
    Ints values(type.elements());
    for (int64_t& value : values) value = Between(-limit, limit);
    return builder_.Constant(Tensor::FromInts(type, values));
  }

  // Adds a window's attributes, and gives an image that it fits.
  Shape AddWindow(const Ints& kernel, int64_t channels,
                  Attributes& attributes) {
    const size_t mode = Deal("padding", {"SAME", "VALID", "any"});
    const bool same = mode == 0;
    const Ints strides = {DealNumber("stride_y", {1, 1, 2, 3}),
                          DealNumber("stride_x", {1, 1, 2, 3})};
    const int64_t dilation = DealNumber("dilation", {1, 1, 1, 2, 3});
    const Ints dilations = {dilation, Between(1, dilation)};
    Shape shape = {DealNumber("batch", {1, 1, 1, 2}), 0, 0, channels};
    Ints pads;
    for (const int i : {0, 1}) {
      const int64_t span = (kernel[i] - 1) * dilations[i] + 1;
      shape[i + 1] = (same ? 1 : span) + Between(0, 7);
      Padding padding =
          same ? SamePadding(shape[i + 1], kernel[i], strides[i], dilations[i])
               : Padding();
      if (mode == 2) padding = {Between(0, span - 1), Between(0, span - 1)};
      pads.insert(pads.end(), {padding.leading, padding.trailing});
    }
    attributes.insert(
        {{"strides", strides}, {"dilations", dilations}, {"pads", pads}});
    return shape;
  }

  Ints Kernel() {
    const std::vector<Ints> kernels = {{1, 1}, {3, 3}, {3, 3}, {1, 4}, {5, 2}};
    return kernels[Deal("kernel", {"1x1", "3x3", "3x3", "1x4", "5x2"})];
  }

  // The sum with a requantization to `output` and an activation fused in.
  NodeOr Narrowed(const Node& sum, Quantization output) {
    if (type_ == kInt16) output.zero_points = {0};
    const TensorType type{type_, sum.shape(), std::move(output)};
    QMILL_ASSIGN_OR_RETURN(Requantization stage,
                           Requantization::Between(sum.tensor(), type));
    const auto activation = static_cast<Activation>(
        Deal("activation", {"NONE", "RELU", "RELU6", "RELU_N1_TO_1"}));
    stage.clamp = FusedActivationBounds(activation, type, Ties::kAwayFromZero);
    NodeSpec spec = Rewriter::Like(sum);
    stage.AttachTo(spec);
    return builder_.Add(std::move(spec));
  }

  NodeOr Filters() {
    const bool dense = kind_ == "dense";
    const bool depthwise = kind_ == "depthwise";
    const int64_t channels =
        dense ? Between(1, 70) : DealNumber("channels", {1, 3, 4, 8, 18, 130});
    const int64_t filters =
        depthwise ? channels * DealNumber("multiplier", {1, 1, 1, 2, 3})
                  : DealNumber("filters", {1, 2, 3, 8, 13});
    Attributes attributes;
    Shape shape = {filters, channels};
    Shape input = {Between(1, 3), channels};
    if (!dense) {
      const Ints kernel = Kernel();
      shape = {filters, kernel[0], kernel[1], depthwise ? 1 : channels};
      input = AddWindow(kernel, channels, attributes);
      attributes["groups"] = depthwise ? channels : 1;
    }
    QMILL_ASSIGN_OR_RETURN(const Node* x, Input(input));
    const Quantization& q = x->tensor().quantization;
    attributes["input_zero_point"] = q.zero_point();

    const int64_t taps = Product(shape) / filters;
    const bool per_channel = Deal("scales", {"tensor", "channel"}) == 1;
    TensorType weights{kInt8, shape, {.axis = per_channel ? 0 : -1}};
    Quantization sum{.axis = per_channel ? std::ssize(input) - 1 : -1};
    for (int64_t c = 0; c < (per_channel ? filters : 1); ++c) {
      const double scale = Between(20, 90) / 4e3 / std::sqrt(taps);
      weights.quantization.scales.push_back(scale);
      sum.scales.push_back(scale * q.scale());
    }
    weights.quantization.zero_points = sum.zero_points =
        Ints(sum.scales.size());
    const bool has_bias = Deal("bias", {"no", "yes"}) == 1;
    QMILL_ASSIGN_OR_RETURN(
        const Node* raw,
        builder_.Op(dense ? "dense" : "conv2d",
                    {x, Random(weights, 127),
                     Random({AccumulatorOf(type_), {filters}},
                            has_bias ? 64 << BitsOf(type_) : 0)},
                    attributes, sum));
    // The worst case never saturates, but hides small errors in a sum.
    Quantization output =
        WorstCaseConvOutput(x->tensor(), weights, taps, type_);
    if (Deal("range", {"worst", "tight", "tight"}) > 0) {
      output.scales[0] /= 3 * std::sqrt(taps);
    }
    return Narrowed(*raw, std::move(output));
  }

  NodeOr Pool() {
    const Ints kernel = Kernel();
    Attributes attributes = {{"window", kernel}};
    const Shape shape =
        AddWindow(kernel, DealNumber("channels", {1, 4, 19}), attributes);
    return builder_.Op(kind_, {Input(shape)}, attributes);
  }

  // The integer form that the quantizer gives the operator.
  NodeOr Lowered(const std::vector<NodeOr>& inputs,
                 Attributes attributes = {}) {
    NodeSpec spec{.op = kind_, .attributes = std::move(attributes)};
    std::vector<const Node*> operands;
    for (const NodeOr& input : inputs) {
      QMILL_ASSIGN_OR_RETURN(spec.operands.emplace_back(),
                             builder_.Dequantize(input));
      operands.push_back(*input);
    }
    QMILL_ASSIGN_OR_RETURN(const Node* real, builder_.Add(std::move(spec)));
    return real->op().Find<QuantRule>()->lower(*real, operands, builder_);
  }

  NodeOr Arithmetic() {
    const Shape shape = {1, Between(1, 4), Between(2, 5), Between(2, 9)};
    const bool broadcasts = Deal("broadcast", {"no", "no", "yes"}) == 2;
    QMILL_ASSIGN_OR_RETURN(
        const Node* sum,
        Lowered({Input(shape), Input(broadcasts ? Shape{shape[3]} : shape)}));
    const double scale = Between(40, 200) / (type_ == kInt8 ? 1e3 : 256e3);
    return Narrowed(*sum, Quantization::PerTensor(scale, Between(-60, 60)));
  }

  NodeOr Layer() {
    if (kind_ == "avg_pool" || kind_ == "max_pool") return Pool();
    if (kind_ == "add" || kind_ == "mul") return Arithmetic();
    if (kind_ != "softmax") return Filters();
    return Lowered({Input({Between(1, 3), Between(2, 40)})}, {{"axis", 1}});
  }

  GraphBuilder builder_;
  std::mt19937 random_;
  std::map<std::string, Ints> decks_;
  int inputs_ = 0;
  // Of the layer in hand.
  std::string kind_;
  std::string name_;
  ScalarType type_ = kInt8;
};

absl::Status PrintSweep(absl::Span<char* const> arguments) {
  uint32_t seed = 0;
  int count = 0;
  QMILL_REQUIRE(arguments.size() == 3 &&
                    absl::SimpleAtoi(arguments[1], &seed) &&
                    absl::SimpleAtoi(arguments[2], &count),
                "usage: cortex_m_sweep SEED COUNT");
  Registry registry;
  QMILL_RETURN_IF_ERROR(RegisterIr(registry));
  QMILL_ASSIGN_OR_RETURN(const Graph graph, Sweep(registry, seed).Build(count));
  std::cout << PrintText(graph);
  return absl::OkStatus();
}

}  // namespace
}  // namespace qmill

int main(int argc, char** argv) {
  const absl::Status status = qmill::Guarded(
      [&] { return qmill::PrintSweep(absl::MakeSpan(argv, argc)); });
  if (status.ok()) return 0;
  std::cerr << status.message() << "\n";
  return 1;
}
