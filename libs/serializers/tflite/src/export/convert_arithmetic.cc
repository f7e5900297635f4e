// Operators that compute, in floats or in integers. TFLite derives its
// multipliers from the scales in the file, so each is derived here as its
// kernel would, and compared with the node's.

#include <numeric>

#include "export/likeness.h"
#include "export/target_node.h"
#include "qmill/ir/executor.h"

namespace qmill::tflite_export {
namespace {

using enum Builtin;
using Result = absl::StatusOr<TensorId>;
using Fused = schema::Activation;

constexpr char kOtherMultiplier[] =
    "TFLite derives a slightly different multiplier from its scales; results "
    "may differ by one step";

void CompareRatios(TargetNode& target, const Floats& ratios) {
  if (!RoundsAlike(target.node, ratios))
    target.caveats.emplace_back(kOtherMultiplier);
}

// `build` gets the activation that stands for the node's bounds. If there is
// none, operators of their own follow.
template <typename Build>
TensorId Bounded(TargetNode& target, Build build) {
  const TensorType& type = target.node.tensor();
  const Range bounds = target.Bounds();
  for (const auto& [ours, theirs] :
       {std::pair(Activation::kNone, Fused::NONE),
        std::pair(Activation::kRelu, Fused::RELU),
        std::pair(Activation::kRelu6, Fused::RELU6),
        std::pair(Activation::kReluN1To1, Fused::RELU_N1_TO_1)}) {
    Range fused = BoundsOf(ours);
    if (target.node.Has("to")) {
      const IntegerRange clamp =
          FusedActivationBounds(ours, type, Ties::kAwayFromZero);
      fused = {static_cast<double>(clamp.min), static_cast<double>(clamp.max)};
    }
    if (fused == bounds) return build(theirs);
  }
  return target.Clamp(build(Fused::NONE), bounds);
}

// The padding under which TFLite places its windows as `window` does.
std::optional<schema::Padding> PaddingOf(const Window& window) {
  bool valid = true;
  bool same = true;
  for (const WindowAxis& axis : {window.rows, window.columns}) {
    valid = valid && axis.leading_pad == 0 &&
            axis.Inside(axis.Source(axis.output() - 1, axis.kernel - 1));
    const Padding pads =
        SamePadding(axis.input, axis.kernel, axis.stride, axis.dilation);
    same = same && pads.leading == axis.leading_pad &&
           pads.output == axis.output();
  }
  if (valid) return schema::Padding::VALID;
  return same ? std::optional(schema::Padding::SAME) : std::nullopt;
}

// The input, padded with `fill` if TFLite's own padding does not suit.
std::pair<TensorId, schema::Padding> Padded(TargetNode& target, double fill) {
  const Window window = Window::Of(target.node);
  const TensorId x = target.inputs[0];
  if (const auto padding = PaddingOf(window)) return {x, *padding};
  const auto& [rows, columns] = window;
  return {target.Pad(x, {0, rows.leading_pad, columns.leading_pad, 0},
                     {0, rows.trailing_pad, columns.trailing_pad, 0},
                     target.Scalar(x, fill)),
          schema::Padding::VALID};
}

absl::Status CheckWeights(const Node& node) {
  if (IsFloat(node.scalar())) return absl::OkStatus();
  const TensorType& weights = node.operand(1).tensor();
  const bool suit = node.scalar() == ScalarType::kUint8
                        ? weights.scalar == node.scalar() &&
                              !weights.quantization.per_channel()
                        : (weights.scalar == ScalarType::kInt8 ||
                           weights.scalar == ScalarType::kInt4) &&
                              node.Int("weight_zero_point") == 0;
  QMILL_REQUIRE(suit, "TFLite has no kernel for these ", NameOf(weights.scalar),
                " weights beside ", NameOf(node.scalar()),
                "; compile the float model with -p tflite");
  return absl::OkStatus();
}

// LiteRT's default kernels refuse a ratio of 256 or more. From 255 on, any sum
// but 0 saturates 8 bits, so a lower scale on the weights changes no byte.
void LimitRatios(TargetNode& target) {
  constexpr double kHighest = 255.5;
  const Node& node = target.node;
  if (!node.Has("to") || BitsOf(node.scalar()) != 8) return;
  const Floats ratios = ProductRatios(node);
  if (std::ranges::max(ratios) <= kHighest) return;
  for (TensorId& id : absl::MakeSpan(target.inputs).subspan(1)) {
    TensorType type = target.type(id);
    Floats& scales = type.quantization.scales;
    for (size_t c = 0; c < scales.size(); ++c)
      scales[c] *= std::min(kHighest / ratios[c % ratios.size()], 1.0);
    id = target.model.View(id, type);
  }
}

Result Conv(TargetNode& target) {
  const Node& node = target.node;
  QMILL_RETURN_IF_ERROR(CheckWeights(node));
  if (node.Has("to")) CompareRatios(target, ProductRatios(node));
  LimitRatios(target);
  const auto [x, padding] = Padded(target, node.Int("input_zero_point"));
  const auto [rows, columns] = Window::Of(node);
  const int64_t groups = node.Int("groups");
  const bool depthwise = groups > 1 && node.operand(1).shape()[3] == 1;
  TensorId weights = target.inputs[1];
  if (depthwise) {
    QMILL_ASSIGN_OR_RETURN(weights, target.Transpose(weights, {3, 1, 2, 0}));
  }
  const int version = groups > 1 && !depthwise                            ? 6
                      : depthwise && rows.dilation * columns.dilation > 1 ? 2
                                                                          : 1;
  return Bounded(target, [&](Fused activation) {
    return target.model.AtVersion(
        version,
        target.model.Op(
            depthwise ? DEPTHWISE_CONV_2D : CONV_2D,
            {x, weights, target.inputs[2]}, node.tensor(),
            depthwise ? OptionsTable(schema::CreateDepthwiseConv, padding,
                                     columns.stride, rows.stride,
                                     node.shape()[3] / groups, activation,
                                     columns.dilation, rows.dilation)
                      : OptionsTable(schema::CreateConv, padding,
                                     columns.stride, rows.stride, activation,
                                     columns.dilation, rows.dilation)));
  });
}

// LiteRT's FULLY_CONNECTED requantizes in float, and its CONV_2D exactly.
Result Dense(TargetNode& target) {
  const Node& node = target.node;
  QMILL_RETURN_IF_ERROR(CheckWeights(node));
  const TensorType& weights = node.operand(1).tensor();
  const bool as_conv = node.Has("to");
  if (as_conv) CompareRatios(target, ProductRatios(node));
  LimitRatios(target);
  const auto matrix = [&](int64_t height, int64_t width) {
    return as_conv ? Shape{height, 1, 1, width} : Shape{height, width};
  };
  const int64_t units = weights.shape[0];
  const int64_t rows = node.tensor().elements() / units;
  ModelBuilder& model = target.model;
  const std::vector<TensorId> inputs = {
      model.Reshape(target.inputs[0], matrix(rows, weights.channels())),
      model.Reshape(target.inputs[1], matrix(units, weights.channels())),
      target.inputs[2]};
  TensorType result = node.tensor();
  result.shape = matrix(rows, units);
  return Bounded(target, [&](Fused activation) {
    return model.Op(
        as_conv ? CONV_2D : FULLY_CONNECTED, inputs, result,
        as_conv
            ? OptionsTable(schema::CreateConv, schema::Padding::VALID, 1, 1,
                           activation, 1, 1)
            : OptionsTable(schema::CreateFullyConnected, activation, 0, false));
  });
}

Result Matmul(TargetNode& target) {
  const Node& node = target.node;
  QMILL_REQUIRE(
      node.tensor().rank() <= 5 && node.scalar() != ScalarType::kUint8,
      "BATCH_MATMUL takes no uint8, and 5 axes at most; cut the model before "
      "it with --outputs");
  if (node.Has("to")) CompareRatios(target, ProductRatios(node));
  return target.Clamp(
      target.model.Op(BATCH_MATMUL, target.inputs, node.tensor(),
                      OptionsTable(schema::CreateBatchMatMul, false, false)),
      target.Bounds());
}

TensorId PoolOp(TargetNode& target, TensorId x, schema::Padding padding,
                const Ints& strides, const Shape& shape) {
  const auto [rows, columns] = Window::Of(target.node);
  return target.Like(
      target.node.Is("max_pool") ? MAX_POOL_2D : AVERAGE_POOL_2D, {x}, shape,
      OptionsTable(schema::CreatePool, padding, strides[1], strides[0],
                   columns.kernel, rows.kernel, Fused::NONE));
}

bool PoolsDirectly(const Node& node) {
  return node.Is("max_pool") || PaddingOf(Window::Of(node));
}

// An average must not count padding. So it is taken around every pixel, and
// the wanted ones are picked, from this one on.
int64_t FirstCentre(const WindowAxis& axis) {
  return (axis.kernel - 1) / 2 - axis.leading_pad;
}

bool TakesPool(const Node& node) {
  const Window window = Window::Of(node);
  return std::ranges::all_of(
      std::array{window.rows, window.columns}, [&](const WindowAxis& axis) {
        const int64_t last =
            FirstCentre(axis) + (axis.output() - 1) * axis.stride;
        const bool sees_input = axis.leading_pad < axis.kernel &&
                                axis.Source(axis.output() - 1, 0) < axis.input;
        return axis.span() == axis.kernel && sees_input &&
               (PoolsDirectly(node) ||
                (FirstCentre(axis) >= 0 && axis.Inside(last)));
      });
}

Result Pool(TargetNode& target) {
  const Node& node = target.node;
  const Window window = Window::Of(node);
  const Ints strides = {window.rows.stride, window.columns.stride};
  if (PoolsDirectly(node)) {
    const auto [x, padding] = Padded(target, RangeOf(node.scalar()).min);
    return PoolOp(target, x, padding, strides, node.shape());
  }
  const Ints begin = {0, FirstCentre(window.rows), FirstCentre(window.columns),
                      0};
  return target.Slice(PoolOp(target, target.inputs[0], schema::Padding::SAME,
                             {1, 1}, node.operand(0).shape()),
                      begin, {1, strides[0], strides[1], 1}, node.shape());
}

Result Sum(TargetNode& target) {
  const Node& node = target.node;
  if (node.Has("to")) {
    const double common =
        2 * std::max(Stored(node.operand(0)), Stored(node.operand(1)));
    const double ratio =
        std::ldexp(common, -AddLeftShift(node.scalar())) / Stored(node);
    QMILL_REQUIRE(ratio < 1,
                  "its result's scale is too fine for TFLite's kernel; make it "
                  "float in quantize.overrides");
    bool alike = true;
    for (size_t i = 0; i < 2; ++i) {
      const FixedPoint theirs =
          FixedPoint::FromRatio(Stored(node.operand(i)) / common);
      alike = alike && theirs.shift == node.IntList("input_shifts")[i] &&
              theirs.multiplier == node.IntList("input_multipliers")[i];
    }
    if (!alike || !RoundsAlike(node, {ratio}))
      target.caveats.emplace_back(kOtherMultiplier);
  }
  return Bounded(target, [&](Fused activation) {
    return node.Is("add")
               ? target.model.Op(
                     ADD, target.inputs, node.tensor(),
                     OptionsTable(schema::CreateAdd, activation, false))
               : target.model.Op(
                     SUB, target.inputs, node.tensor(),
                     OptionsTable(schema::CreateSub, activation, false));
  });
}

Result Product(TargetNode& target) {
  const Node& node = target.node;
  if (node.Has("to")) CompareRatios(target, ProductRatios(node));
  const int version = node.Has("to") && ProductRatios(node)[0] >= 1 ? 3 : 1;
  return Bounded(target, [&](Fused activation) {
    return target.model.AtVersion(
        version, target.model.Op(MUL, target.inputs, node.tensor(),
                                 OptionsTable(schema::CreateMul, activation)));
  });
}

Result Mean(TargetNode& target) {
  const Node& node = target.node;
  if (node.Has("to")) {
    CompareRatios(target, {Stored(node.operand(0)) / Stored(node)});
  }
  const bool sums =
      DivisorOf(node) == 1 && node.shape() != node.operand(0).shape();
  const TensorId axes = target.model.Int32s(node.IntList("axes"));
  return target.Clamp(
      target.model.Op(sums ? SUM : MEAN, {target.inputs[0], axes},
                      node.tensor(), OptionsTable(schema::CreateReducer, true)),
      target.Bounds());
}

Result Softmax(TargetNode& target) {
  const Node& node = target.node;
  const int64_t axis = node.Int("axis");
  if (node.scalar() == ScalarType::kInt16) {
    target.caveats.emplace_back(
        "16-bit SOFTMAX is exact in TFLite Micro; in LiteRT results may differ "
        "by one step");
  } else if (!IsFloat(node.scalar()) && node.shape()[axis] >= 512) {
    target.caveats.emplace_back(
        "TFLite's 8-bit SOFTMAX aborts if 512 or more logits are near the "
        "largest; if that can happen, make it float in quantize.overrides");
  }
  // It works on the last axis. A swap is its own inverse.
  Ints swap(node.tensor().rank());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[axis], swap.back());
  QMILL_ASSIGN_OR_RETURN(const TensorId x,
                         target.Transpose(target.inputs[0], swap));
  TensorType type = node.tensor();
  type.shape = target.type(x).shape;
  return target.Transpose(
      node.Is("softmax")
          ? target.model.Op(SOFTMAX, {x}, type,
                            OptionsTable(schema::CreateSoftmax, 1))
          : target.model.Op(LOG_SOFTMAX, {x}, type),
      swap);
}

Result Quantize(TargetNode& target) {
  const Node& node = target.node;
  if (node.Is("rescale")) {
    CompareRatios(target, {Stored(node.operand(0)) / Stored(node)});
  } else if (node.String("ties") != "away") {
    target.caveats.emplace_back(
        "TFLite rounds ties away from zero, so they differ by one step; -p "
        "tflite does the same");
  }
  const IntegerRange bits = IntegerRangeOf(node.scalar(), node.Int("bits"));
  const Range bounds =
      node.Is("rescale")
          ? target.Bounds()
          : Range{static_cast<double>(bits.min), static_cast<double>(bits.max)};
  return target.Clamp(target.model.Op(QUANTIZE, target.inputs, node.tensor()),
                      bounds);
}

Result Dequantize(TargetNode& target) {
  const TensorType type{.shape = target.node.shape()};
  const Tensor* value = target.model.constant(target.inputs[0]);
  return value != nullptr
             ? target.model.Constant(Tensor::FromFloats(type, value->Real()))
             : target.model.Op(DEQUANTIZE, target.inputs, type);
}

// Runs an elementwise node on every stored number, for each element of its
// constant operand if it has one, and looks its results up.
Result LookUp(TargetNode& target) {
  const Node& node = target.node;
  const ScalarType from = node.operand(0).scalar();
  const int64_t width = int64_t{1} << BitsOf(from);
  Ints numbers(width);
  std::iota(numbers.begin(), numbers.end(), IntegerRangeOf(from).min);
  std::vector<Tensor> operands = {Tensor::FromInts({from, {width}}, numbers)};
  TensorType offsets{ScalarType::kInt32};
  if (node.operands().size() > 1) {
    const Tensor& other = *node.operand(1).constant();
    offsets.shape = other.shape();
    operands.push_back(other.View({other.scalar(), {other.size(), 1}}));
  }
  const int64_t rows = offsets.elements();
  Tensor table({node.scalar(), {rows, width}, node.tensor().quantization});
  QMILL_RETURN_IF_ERROR(EvaluateNode(node, operands, {&table, 1}));
  Ints starts(rows);
  for (int64_t i = 0; i < rows; ++i) starts[i] = i * width - numbers[0];
  ModelBuilder& model = target.model;
  const TensorId indices =
      target.Binary(ADD, target.Cast(target.inputs[0], ScalarType::kInt32),
                    model.Constant(Tensor::FromInts(offsets, starts)));
  return target.Like(
      GATHER, {model.Reshape(model.Constant(table), {table.size()}), indices},
      node.shape(), OptionsTable(schema::CreateGather, 0, 0));
}

Result Table(TargetNode& target) {
  const Node& node = target.node;
  QMILL_REQUIRE(node.IntList("shift").size() <= 1,
                "TFLite has no table with a multiplier for each channel; cut "
                "the model before it with --outputs");
  const std::optional<NamedActivation> named = NamedActivationOf(node);
  if (!named || named->differences > 0) return LookUp(target);
  return named->leak
             ? target.model.Op(
                   LEAKY_RELU, target.inputs, node.tensor(),
                   OptionsTable(schema::CreateLeakyRelu, *named->leak))
             : target.model.Op(named->code, target.inputs, node.tensor());
}

// An operator micro.* that is just this kernel.
Converter Kernel(Builtin code, const OptionsTable& options = {}) {
  return [=](TargetNode& target) {
    return target.model.Op(code, target.inputs, target.node.tensor(), options);
  };
}

// TFLite's integer PRELU has 8-bit slopes and rounds otherwise, so integers are
// looked up.
bool TakesPrelu(const Node& node) {
  constexpr int64_t kMostTables = 4096;
  if (IsFloat(node.scalar())) {
    return node.tensor().rank() <= 4 && node.shape() == node.operand(0).shape();
  }
  const Tensor* slopes = node.operand(1).constant();
  return BitsOf(node.operand(0).scalar()) == 8 && slopes != nullptr &&
         slopes->size() <= kMostTables && node.IntList("shift").size() == 1;
}

Result Prelu(TargetNode& target) {
  if (!IsFloat(target.node.scalar())) return LookUp(target);
  return target.Clamp(target.Binary(PRELU, target.inputs[0], target.inputs[1]),
                      target.Bounds());
}

Result Resize(TargetNode& target) {
  const Node& node = target.node;
  const bool nearest = node.String("mode") == "nearest";
  const auto [aligns, centers] = *FindResizeRule(node, node.scalar());
  const int version = centers || (nearest && aligns) ? 3 : 1;
  return target.model.AtVersion(
      version,
      target.Like(
          nearest ? RESIZE_NEAREST_NEIGHBOR : RESIZE_BILINEAR,
          {target.inputs[0], target.model.Int32s(node.IntList("size"))},
          node.shape(),
          nearest
              ? OptionsTable(schema::CreateResizeNearest, aligns, centers)
              : OptionsTable(schema::CreateResizeBilinear, aligns, centers)));
}

}  // namespace

Limits AllLimits() {
  return {{"avg_pool", TakesPool},
          {"max_pool", TakesPool},
          {"elu", [](const Node& node) { return node.Float("alpha") == 1; }},
          {"log_softmax",
           [](const Node& node) {
             return IsFloat(node.scalar()) && !node.Has("clip");
           }},
          {"prelu", TakesPrelu},
          {"resize", [](const Node& node) {
             return FindResizeRule(node, node.scalar()).has_value();
           }}};
}

void AddArithmeticConverters(Converters& converters) {
  converters.insert({
      {"add", Sum},
      {"avg_pool", Pool},
      {"conv2d", Conv},
      {"dense", Dense},
      {"dequantize", Dequantize},
      {"log_softmax", Softmax},
      {"matmul", Matmul},
      {"max_pool", Pool},
      {"mean", Mean},
      {"micro.abs", Kernel(ABS)},
      {"micro.div", Kernel(DIV, OptionsTable(schema::CreateDiv, Fused::NONE))},
      {"micro.l2_norm", Kernel(L2_NORMALIZATION)},
      {"micro.log_softmax", Kernel(LOG_SOFTMAX)},
      {"micro.logistic", Kernel(LOGISTIC)},
      {"micro.rsqrt", Kernel(RSQRT)},
      {"micro.softmax",
       Kernel(SOFTMAX, OptionsTable(schema::CreateSoftmax, 1))},
      {"micro.squared_difference", Kernel(SQUARED_DIFFERENCE)},
      {"micro.tanh", Kernel(TANH)},
      {"mul", Product},
      {"prelu", Prelu},
      {"quantize", Quantize},
      {"rescale", Quantize},
      {"resize", Resize},
      {"softmax", Softmax},
      {"sub", Sum},
      {"table", Table},
  });
}

}  // namespace qmill::tflite_export
