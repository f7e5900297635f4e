// Convolutions, matrix products and pooling.

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "lower.h"
#include "qmill/ir/operators.h"

namespace qmill::tosa {
namespace {

using enum ScalarType;

int64_t LargestCentered(ScalarType scalar, int64_t zero_point) {
  const IntegerRange range = IntegerRangeOf(scalar);
  return std::max(range.max - zero_point, zero_point - range.min);
}

// The operands of a conv2d or dense node, or of one of its groups.
struct Layer {
  Value x;
  Value weights;  // Output channels first.
  Value bias;
};

Attributes ZeroPointsOf(const Site& site) {
  return {{"input_zp", site.Zero(0, site.node.Int("input_zero_point"))},
          {"weight_zp", site.Zero(1, site.node.Int("weight_zero_point"))}};
}

// The most that the sum of each output channel can be.
Ints ReachOf(const Site& site, const Layer& layer) {
  if (IsFloat(layer.x->scalar()) || !layer.weights->data || !layer.bias->data) {
    return {};
  }
  const int64_t x = LargestCentered(
      layer.x->scalar(), site.Zero(0, site.node.Int("input_zero_point")));
  const int64_t zero = site.Zero(1, site.node.Int("weight_zero_point"));
  const int8_t* weight = layer.weights->data->data<int8_t>();
  Ints reach = layer.bias->data->ToInts();
  const int64_t taps = layer.weights->type.elements() / std::ssize(reach);
  for (int64_t& sum : reach) {
    sum = std::abs(sum);
    for (int64_t i = 0; i < taps; ++i) sum += x * std::abs(*weight++ - zero);
  }
  return reach;
}

// Emits a layer whose `weights` are in the layout that `op` wants.
Value Accumulate(const Site& site, const char* op, const Layer& layer,
                 Value weights, Shape shape, Attributes attributes) {
  const ScalarType scalar = layer.x->scalar();
  // TOSA has 4-bit weights for int8 only, from -7, without a zero point.
  if (site.node.operand(1).scalar() == kInt4 && scalar == kInt8 &&
      weights->data && site.node.Int("weight_zero_point") == 0 &&
      std::ranges::min(weights->data->ToInts()) > -8) {
    weights = site.e.Constant(weights->data->View({kInt4, weights->shape()}));
  }
  attributes.merge(ZeroPointsOf(site));
  attributes["acc_type"] = IsFloat(scalar)    ? "FP32"
                           : scalar == kInt16 ? "INT48"
                                              : "INT32";
  shape.back() = layer.bias->shape()[0];
  return site.e.WithReach(site.e.Op(op, {layer.x, weights, layer.bias},
                                    {AccumulatorOf(scalar), std::move(shape)},
                                    std::move(attributes)),
                          ReachOf(site, layer));
}

// TOSA's last window must end where the padded input ends. So this shortens the
// trailing pads, and then `x`.
absl::StatusOr<Attributes> FitWindow(const Site& site, Value& x) {
  auto [rows, columns] = Window::Of(site.node);
  Shape shape = x->shape();
  for (WindowAxis* axis : {&rows, &columns}) {
    const int64_t outputs = axis->output();
    const int64_t read =
        (outputs - 1) * axis->stride + axis->span() - axis->leading_pad;
    QMILL_REQUIRE(read > 0, "every window lies in the padding");
    axis->trailing_pad = std::max<int64_t>(read - axis->input, 0);
    shape[axis == &rows ? 1 : 2] = std::min(read, axis->input);
    // Accelerators limit strides, even one that is never taken.
    if (outputs == 1) axis->stride = 1;
  }
  x = site.e.Slice(x, Ints(4), shape);
  return Attributes{{"pad", Ints{rows.leading_pad, rows.trailing_pad,
                                 columns.leading_pad, columns.trailing_pad}},
                    {"kernel", Ints{rows.kernel, columns.kernel}},
                    {"stride", Ints{rows.stride, columns.stride}},
                    {"dilation", Ints{rows.dilation, columns.dilation}}};
}

ValueOr TransposedConv(const Site& site) {
  Ints out_pad = site.node.IntList("pads");
  for (int64_t& pad : out_pad) pad = -pad;
  const Layer layer{site.x(), site.operands[1], site.operands[2]};
  return OutputStage(site, Accumulate(site, "TRANSPOSE_CONV2D", layer,
                                      layer.weights, site.node.shape(),
                                      {{"out_pad", out_pad},
                                       {"stride", site.node.IntList("strides")},
                                       {"output_shape", site.node.shape()}}));
}

// The weights of one convolution that does the work of all groups.
Value BlockDiagonal(const Site& site, Value weights, int64_t groups) {
  const Shape& shape = weights->shape();
  const int64_t filters = shape[0] / groups;
  const int zero = site.Zero(1, site.node.Int("weight_zero_point"));
  Values rows;
  for (int64_t g = 0; g < groups; ++g) {
    rows.push_back(
        site.e.PadAxis(site.e.SliceAxis(weights, 0, g * filters, filters), 3,
                       g * shape[3], (groups - 1 - g) * shape[3], zero));
  }
  return site.e.Concat(std::move(rows), 0);
}

ValueOr Conv(const Site& site) {
  Emitter& e = site.e;
  const Shape& shape = site.node.shape();

  Layer layer{site.x(), site.operands[1], site.operands[2]};
  QMILL_ASSIGN_OR_RETURN(const Attributes window, FitWindow(site, layer.x));
  const Shape& filter = site.operands[1]->shape();
  int64_t groups = site.node.Int("groups");
  if (groups > 1 && filter[3] == 1) {
    const Value weights =
        e.Reshape(e.Transpose(layer.weights, {1, 2, 0, 3}),
                  {filter[1], filter[2], groups, filter[0] / groups});
    return OutputStage(site, Accumulate(site, "DEPTHWISE_CONV2D", layer,
                                        weights, shape, window));
  }
  if (groups > 1 && site.node.scalar() == kInt48) {
    // Such sums cannot be joined.
    layer.weights =
        BlockDiagonal(site, layer.weights, std::exchange(groups, 1));
  }
  const int64_t filters = filter[0] / groups;
  const int64_t depth = layer.weights->shape()[3];
  Values parts;
  for (int64_t g = 0; g < groups; ++g) {
    const Layer group{e.SliceAxis(layer.x, 3, g * depth, depth),
                      e.SliceAxis(layer.weights, 0, g * filters, filters),
                      e.SliceAxis(layer.bias, 0, g * filters, filters)};
    const Value sums =
        Accumulate(site, "CONV2D", group, group.weights, shape, window);
    QMILL_ASSIGN_OR_RETURN(parts.emplace_back(),
                           OutputStage(site, sums, g * filters));
  }
  return e.Concat(std::move(parts), 3);
}

ValueOr Dense(const Site& site) {
  Emitter& e = site.e;
  const Value weights = site.operands[1];
  const int64_t depth = weights->shape()[1];
  const int64_t rows = site.x()->type.elements() / depth;
  const bool has_own = site.version == Version::kV080;
  const Shape shape = has_own ? Shape{rows, depth} : Shape{1, rows, 1, depth};
  const Layer layer{e.Reshape(site.x(), shape), weights, site.operands[2]};
  if (has_own) {
    return OutputStage(
        site, Accumulate(site, "FULLY_CONNECTED", layer, weights, shape, {}));
  }
  return OutputStage(
      site,
      Accumulate(site, "CONV2D", layer,
                 e.Reshape(weights, {weights->shape()[0], 1, 1, depth}), shape,
                 {{"pad", Ints(4)},
                  {"stride", Ints{1, 1}},
                  {"dilation", Ints{1, 1}}}));
}

ValueOr Matmul(const Site& site) {
  Emitter& e = site.e;
  const Shape& shape = site.node.shape();
  Value a = site.x();
  Value b = site.operands[1];
  const int64_t depth = a->shape().back();
  const int64_t columns = shape.back();
  // Matrices that share one `b` are stacked instead of repeating it.
  if (b->type.elements() > depth * columns) {
    Shape each = shape;
    each.back() = depth;
    a = e.Broadcast(a, each);
    each.end()[-2] = depth;
    each.back() = columns;
    b = e.Broadcast(b, each);
  }
  const int64_t batch = b->type.elements() / (depth * columns);
  const int64_t rows = a->type.elements() / (batch * depth);
  const Ints& zeros = site.node.IntList("input_zero_points");
  const int64_t a_zero = site.Zero(0, zeros[0]);
  const int64_t b_zero = site.Zero(1, zeros[1]);
  const Value sums = e.Op("MATMUL",
                          {e.Reshape(a, {batch, rows, depth}),
                           e.Reshape(b, {batch, depth, columns})},
                          {AccumulatorOf(a->scalar()), {batch, rows, columns}},
                          {{"a_zp", a_zero}, {"b_zp", b_zero}});
  if (!IsFloat(a->scalar())) {
    e.WithReach(sums, {depth * LargestCentered(a->scalar(), a_zero) *
                       LargestCentered(b->scalar(), b_zero)});
  }
  return OutputStage(site, sums);
}

ValueOr Pool(const char* op, const Site& site) {
  Value x = site.x();
  QMILL_ASSIGN_OR_RETURN(Attributes attributes, FitWindow(site, x));
  const Window window = Window::Of(site.node);
  const Ints& pads = std::get<Ints>(attributes["pad"]);
  QMILL_REQUIRE(
      window.rows.span() * window.columns.span() == window.taps() &&
          std::max(pads[0], pads[1]) < window.rows.kernel &&
          std::max(pads[2], pads[3]) < window.columns.kernel,
      "TOSA pools without dilation, and with pads smaller than the window; ",
      kCutOrSplit);
  if (site.node.Is("avg_pool")) {
    // Beyond this, TOSA's reciprocal of the count rounds some sums otherwise.
    const int64_t most = (int64_t{1} << 29) >> BitsOf(x->scalar());
    QMILL_REQUIRE(IsFloat(x->scalar()) || window.taps() <= most,
                  "TOSA averages at most ", most,
                  " such values exactly; change quantize.overrides to keep it "
                  "in float");
    attributes["acc_type"] = IsFloat(x->scalar()) ? "FP32" : "INT32";
    // The stored numbers are averaged, whatever their zero point.
    attributes["input_zp"] = attributes["output_zp"] = site.Zero(0, 0);
  }
  return site.e.Op(op, {x}, {x->scalar(), site.node.shape()},
                   std::move(attributes));
}

}  // namespace

bool TakesTransposedConv(const Node& node) {
  const auto [rows, columns] = Window::Of(node);
  const auto fits = [](const WindowAxis& axis) {
    return axis.dilation == 1 &&
           std::max(axis.leading_pad, axis.trailing_pad) < axis.kernel;
  };
  // Without strides, a plain convolution suits more targets.
  return node.Int("groups") == 1 && rows.stride * columns.stride > 1 &&
         fits(rows) && fits(columns);
}

void AddLayerConverters(Converters& converters) {
  converters.insert({{"avg_pool", std::bind_front(Pool, "AVG_POOL2D")},
                     {"conv2d", Conv},
                     {"conv2d_transpose", TransposedConv},
                     {"dense", Dense},
                     {"matmul", Matmul},
                     {"max_pool", std::bind_front(Pool, "MAX_POOL2D")}});
}

}  // namespace qmill::tosa
