// Each TOSA operator in those of the IR. Integer arithmetic that needs more
// than 32 bits is done in int64, which the walker casts to the declared type.

#include <algorithm>

#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"
#include "qmill/ir/rewriter.h"
#include "raise.h"
#include "sampling.h"

namespace qmill::tosa {
namespace {

using enum ScalarType;

NodeOr As(const Call& call, const Node* x, ScalarType scalar) {
  return x->scalar() == scalar ? x : Folded(call.b.Cast(x, scalar), call.b);
}

NodeOr Long(const Call& call, size_t i = 0) {
  return As(call, call.inputs[i], kInt64);
}

NodeOr Longs(const Call& call, const Ints& numbers, Shape shape = {}) {
  return call.b.Constant(Tensor::FromInts({kInt64, std::move(shape)}, numbers));
}

// `op` of x and one int64.
NodeOr With(const Call& call, const char* op, const NodeOr& x, int64_t number) {
  return call.b.Op(op, {x, Longs(call, {number})});
}

NodeOr Saturated(const Call& call, const NodeOr& x) {
  const Range range = RangeOf(call.result.scalar);
  return call.b.Op("clip", {x}, {{"min", range.min}, {"max", range.max}});
}

// x / 2^bits, with ties upward.
NodeOr RoundedShift(const Call& call, const NodeOr& x, const NodeOr& bits) {
  GraphBuilder& b = call.b;
  const NodeOr unit = Folded(b.Op("shift_left", {Longs(call, {1}), bits}), b);
  const NodeOr half = Folded(With(call, "shift_right", unit, 1), b);
  return b.Op("shift_right", {b.Op("add", {x, half}), bits});
}

absl::Status CheckRanks(const Call& call, std::initializer_list<int> ranks) {
  for (size_t i = 0; i < ranks.size(); ++i) {
    QMILL_REQUIRE(call.inputs[i]->tensor().rank() == ranks.begin()[i],
                  "operand ", i, " must have rank ", ranks.begin()[i]);
  }
  return absl::OkStatus();
}

// Floats are summed in the type of the result.
NodeOr Summand(const Call& call, const NodeOr& x) {
  if (!x.ok() || !IsFloat((*x)->scalar())) return x;
  return As(call, *x, call.result.scalar);
}

NodeOr Layer(const Call& call, const char* op, const NodeOr& x,
             const NodeOr& weights, Attributes attributes) {
  GraphBuilder& b = call.b;
  attributes["input_zero_point"] = call.op.Int("input_zp");
  attributes["weight_zero_point"] = call.op.Int("weight_zp");
  const Shape each = {call.result.channels()};
  NodeOr bias = call.inputs[2];
  if (call.inputs[2]->shape() != each) {
    bias = Folded(b.Op("broadcast", {bias}, {{"shape", each}}), b);
  }
  return b.Op(op, {Summand(call, x), Summand(call, weights), bias},
              std::move(attributes));
}

NodeOr Conv(const Call& call) {
  QMILL_RETURN_IF_ERROR(CheckRanks(call, {4, 4}));
  Attributes attributes = {{"pads", call.op.Get<Ints>("pad")},
                           {"strides", call.op.Get<Ints>("stride")},
                           {"dilations", call.op.Get<Ints>("dilation")}};
  NodeOr weights = call.inputs[1];
  if (call.op.op == "DEPTHWISE_CONV2D") {
    GraphBuilder& b = call.b;
    const Shape& s = call.inputs[1]->shape();
    weights = Folded(b.Reshape(weights, {s[0], s[1], s[2] * s[3], 1}), b);
    weights = Folded(b.Transpose(weights, {2, 0, 1, 3}), b);
    attributes["groups"] = s[2];
  }
  return Layer(call, "conv2d", call.x(), weights, std::move(attributes));
}

NodeOr Reversed(const Call& call, const NodeOr& x, int64_t axis) {
  if (!x.ok()) return x;
  const Shape& shape = (*x)->shape();
  QMILL_REQUIRE(axis >= 0 && axis < std::ssize(shape), "axis ", axis,
                " is outside the shape ", ToString(shape));
  Ints begin(shape.size());
  Ints steps(shape.size(), 1);
  begin[axis] = shape[axis] - 1;
  steps[axis] = -1;
  return Folded(
      call.b.Op("slice", {x},
                {{"begin", begin}, {"steps", steps}, {"shape", shape}}),
      call.b);
}

NodeOr TransposedConv(const Call& call) {
  QMILL_RETURN_IF_ERROR(CheckRanks(call, {4, 4}));
  QMILL_ASSIGN_OR_RETURN(const Ints strides, call.List("stride", 2));
  QMILL_ASSIGN_OR_RETURN(Ints pads, call.List("out_pad", 4));
  for (int64_t& pad : pads) pad = -pad;
  return Layer(call, "conv2d_transpose", call.x(), call.inputs[1],
               {{"strides", strides}, {"pads", pads}});
}

NodeOr Matmul(const Call& call) {
  return call.b.Op(
      "matmul", {Summand(call, call.x()), Summand(call, call.inputs[1])},
      {{"input_zero_points", Ints{call.op.Int("a_zp"), call.op.Int("b_zp")}}});
}

NodeOr Pool(const char* op, const Call& call) {
  GraphBuilder& b = call.b;
  const Attributes window = {{"pads", call.op.Get<Ints>("pad")},
                             {"strides", call.op.Get<Ints>("stride")},
                             {"window", call.op.Get<Ints>("kernel")}};
  const int64_t from = call.op.Int("input_zp");
  const int64_t to = call.op.Int("output_zp");
  if (from == 0 && to == 0) return b.Op(op, {call.x()}, window);
  // Ties go away from the zero point, so it must be 0 while averaging.
  const auto moved = [&](const NodeOr& x, ScalarType scalar, int64_t source,
                         int64_t target) {
    return b.Requantize(x, {.to = scalar,
                            .multipliers = {1 << 30},
                            .shifts = {30},
                            .source_zero_point = source,
                            .output_zero_point = target,
                            .clamp = IntegerRangeOf(scalar)});
  };
  return moved(b.Op(op, {moved(call.x(), kInt16, from, 0)}, window), kInt8, 0,
               to);
}

// The producer of the first input, again, with this output stage.
NodeOr Restaged(const Call& call, const Requantization& stage) {
  NodeSpec spec = Rewriter::Like(*call.x());
  stage.AttachTo(spec);
  return call.b.Add(std::move(spec));
}

NodeOr RescaleToInt32(const Call& call, const NodeOr& source,
                      const Requantization& stage) {
  GraphBuilder& b = call.b;
  const Shape shape =
      stage.shifts.size() == 1 ? Shape{} : Shape{std::ssize(stage.shifts)};
  const NodeOr x =
      With(call, "sub", b.Cast(source, kInt64), stage.source_zero_point);
  NodeOr product = b.Op("mul", {x, Longs(call, stage.multipliers, shape)});
  if (stage.method == RequantizeMethod::kDoubleRound) {
    Ints nudges = stage.shifts;
    for (int64_t& nudge : nudges) nudge = nudge > 31 ? 1 << 30 : 0;
    const NodeOr sign =
        With(call, "bitwise_or", With(call, "shift_right", x, 63), 1);
    product =
        b.Op("add", {product, b.Op("mul", {sign, Longs(call, nudges, shape)})});
  }
  return RoundedShift(call, product, Longs(call, stage.shifts, shape));
}

NodeOr Rescale(const Call& call) {
  const Operator& op = call.op;
  const bool from_unsigned = op.Int("input_unsigned") != 0;
  const bool to_unsigned = op.Int("output_unsigned") != 0;
  QMILL_REQUIRE((!from_unsigned || BitsOf(call.x()->scalar()) == 8) &&
                    (!to_unsigned || BitsOf(call.result.scalar) == 8),
                "of unsigned types, only uint8 is supported");
  const auto zero = [&](const char* name, bool is_unsigned) {
    return is_unsigned ? op.Int(name) & 255 : op.Int(name);
  };
  const bool to_int32 = call.result.scalar == kInt32;
  const ScalarType to = to_unsigned ? kUint8 : call.result.scalar;
  Requantization stage{.to = to_int32 ? kInt16 : to,
                       .method = op.Int("double_round") != 0
                                     ? RequantizeMethod::kDoubleRound
                                     : RequantizeMethod::kSingleRound,
                       .multipliers = op.Get<Ints>("multiplier"),
                       .shifts = op.Get<Ints>("shift"),
                       .source_zero_point = zero("input_zp", from_unsigned),
                       .output_zero_point = zero("output_zp", to_unsigned)};
  stage.clamp = IntegerRangeOf(stage.to);
  QMILL_RETURN_IF_ERROR(stage.Validate(call.x()->tensor()));
  const NodeOr x = from_unsigned ? As(call, call.x(), kUint8) : call.x();
  if (to_int32) return RescaleToInt32(call, x, stage);
  const bool is_layer =
      call.x()->op().Find<CountMacs>() != nullptr || call.x()->Is("table");
  return call.owns_input && is_layer && IsWide(call.x()->scalar())
             ? Restaged(call, stage)
             : call.b.Requantize(x, stage);
}

NodeOr Clamp(const Call& call) {
  const double min = call.op.Get<Tensor>("min").ToFloats()[0];
  const double max = call.op.Get<Tensor>("max").ToFloats()[0];
  auto stage = Requantization::Of(*call.x());
  if (!call.owns_input || !stage || stage->clamp != IntegerRangeOf(stage->to)) {
    return call.b.Op("clip", {call.x()}, {{"min", min}, {"max", max}});
  }
  stage->clamp = {static_cast<int64_t>(min), static_cast<int64_t>(max)};
  return Restaged(call, *stage);
}

NodeOr Table(const Call& call) {
  const Ints entries = call.op.Get<Ints>("entries");
  const TensorType type{call.x()->scalar(), {std::ssize(entries)}};
  return call.b.Op("table", {call.x()},
                   {{"table", Tensor::FromInts(type, entries)}});
}

NodeOr Multiply(const Call& call) {
  const ScalarType scalar = call.result.scalar;
  const int64_t shift = call.op.Int("shift");
  if (shift == 0) {
    return call.b.Op(
        "mul", {As(call, call.x(), scalar), As(call, call.inputs[1], scalar)});
  }
  return RoundedShift(call, call.b.Op("mul", {Long(call), Long(call, 1)}),
                      Longs(call, {shift}));
}

NodeOr ShiftRight(const Call& call) {
  if (call.op.Int("round") != 0)
    return RoundedShift(call, Long(call), Long(call, 1));
  return call.b.Op("shift_right", {call.x(), call.inputs[1]});
}

// The bits of the first input, without its sign.
NodeOr Unsigned(const Call& call) {
  const int bits = std::min(BitsOf(call.x()->scalar()), 32);
  return With(call, "bitwise_and", Long(call), (int64_t{1} << bits) - 1);
}

// A binary search for the highest bit.
NodeOr LeadingZeros(const Call& call) {
  GraphBuilder& b = call.b;
  NodeOr rest = Unsigned(call);
  NodeOr zeros = Longs(call, {32});
  for (int bits = 16; bits > 0; bits /= 2) {
    const NodeOr any =
        With(call, "minimum", With(call, "shift_right", rest, bits), 1);
    const NodeOr dropped = With(call, "mul", any, bits);
    rest = b.Op("shift_right", {rest, dropped});
    zeros = b.Op("sub", {zeros, dropped});
  }
  return b.Op("sub", {zeros, rest});
}

NodeOr Negate(const Call& call) {
  if (IsFloat(call.x()->scalar())) return call.b.Op("neg", {call.x()});
  const int64_t zeros = call.op.Int("input_zp") + call.op.Int("output_zp");
  return Saturated(call, call.b.Op("sub", {Longs(call, {zeros}), Long(call)}));
}

NodeOr Absolute(const Call& call) {
  if (IsFloat(call.x()->scalar())) return call.b.Op("abs", {call.x()});
  return call.b.Op("maximum", {Long(call), Negate(call)});
}

NodeOr Not(const Call& call) {
  const Tensor ones = Tensor::FromInts({call.x()->scalar()}, {-1});
  return call.b.Op("bitwise_xor", {call.x(), call.b.Constant(ones)});
}

NodeOr Cast(const Call& call) {
  const ScalarType to = call.result.scalar;
  const bool rounds =
      IsFloat(call.x()->scalar()) && !IsFloat(to) && to != kBool;
  return call.b.Cast(rounds ? call.b.Op("round", {call.x()}) : call.x(), to);
}

NodeOr ArgMax(const Call& call) {
  return call.b.Reshape(
      call.b.Op("arg_max", {call.x()}, {{"axis", call.op.Int("axis")}}),
      call.result.shape);
}

NodeOr Pad(const Call& call) {
  QMILL_ASSIGN_OR_RETURN(const Ints padding,
                         call.List("padding", 2 * call.x()->shape().size()));
  Ints before;
  Ints after;
  for (size_t i = 0; i < padding.size(); ++i) {
    (i % 2 == 0 ? before : after).push_back(padding[i]);
  }
  return call.b.Op("pad", {call.x()},
                   {{"before", before},
                    {"after", after},
                    {"fill", call.op.Get<Tensor>("fill")}});
}

NodeOr Slice(const Call& call) {
  return call.b.Op("slice", {call.x()},
                   {{"begin", call.op.Get<Ints>("start")},
                    {"steps", Ints(call.result.rank(), 1)},
                    {"shape", call.result.shape}});
}

NodeOr Tile(const Call& call) {
  GraphBuilder& b = call.b;
  Shape shape = call.x()->shape();
  QMILL_ASSIGN_OR_RETURN(const Ints multiples,
                         call.List("multiples", shape.size()));
  const Node* x = call.x();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (multiples[axis] == 1) continue;
    const int64_t outer = Product(absl::MakeSpan(shape).first(axis));
    const int64_t inner = Product(absl::MakeSpan(shape).subspan(axis));
    shape[axis] *= multiples[axis];
    QMILL_ASSIGN_OR_RETURN(
        x, b.Reshape(b.Op("broadcast", {b.Reshape(x, {outer, 1, inner})},
                          {{"shape", Shape{outer, multiples[axis], inner}}}),
                     shape));
  }
  return x;
}

// Of GATHER and SCATTER: [N, W] as [N, W, 1].
NodeOr IndexRows(const Call& call) {
  QMILL_RETURN_IF_ERROR(CheckRanks(call, {3, 2}));
  const Shape& shape = call.inputs[1]->shape();
  return call.b.Reshape(call.inputs[1], {shape[0], shape[1], 1});
}

NodeOr Gather(const Call& call) {
  return call.b.Op("gather_nd", {call.x(), IndexRows(call)},
                   {{"batch_axes", 1}});
}

NodeOr Scatter(const Call& call) {
  const Node* updates = call.inputs[2];
  const NodeOr indices =
      call.b.Op("broadcast", {IndexRows(call)}, {{"shape", updates->shape()}});
  return call.b.Op("scatter_elements", {call.x(), indices, updates},
                   {{"axis", 1}});
}

// The weighted sum of the two pixels around each place, not divided.
NodeOr Blend(const Call& call, const NodeOr& x, int64_t axis,
             const Sampling& sampling) {
  GraphBuilder& b = call.b;
  const Sampling::Taps taps = sampling.taps();
  const auto pick = [&](const Ints& pixels) {
    return b.Op("gather", {x, Longs(call, pixels, {sampling.output})},
                {{"axis", axis}});
  };
  Shape shape(4, 1);
  shape[axis] = sampling.output;
  const NodeOr below = pick(taps.below);
  return b.Op("add", {With(call, "mul", below, sampling.denominator),
                      b.Op("mul", {b.Op("sub", {pick(taps.above), below}),
                                   Longs(call, taps.weights, shape)})});
}

NodeOr Resize(const Call& call) {
  QMILL_ASSIGN_OR_RETURN(const Ints scale, call.List("scale", 4));
  QMILL_ASSIGN_OR_RETURN(Ints offsets, call.List("offset", 2));
  const Shape& in = call.x()->shape();
  const Shape& out = call.result.shape;
  QMILL_REQUIRE(in.size() == 4 && out.size() == 4 && Product(in) > 0 &&
                    std::max({in[1], in[2], out[1], out[2]}) < 1 << 14 &&
                    std::ranges::min(scale) > 0,
                "expected NHWC with sides below 16384, and a positive scale");
  Ints steps = {scale[1], scale[3]};
  Ints denominators = {scale[0], scale[2]};
  const bool nearest = call.op.Text("mode") == "NEAREST";
  if (!nearest && !IsFloat(call.x()->scalar())) {
    NodeOr x = Long(call);
    for (const int i : {0, 1}) {
      x = Blend(call, x, i + 1,
                {steps[i], offsets[i], denominators[i], in[i + 1], out[i + 1]});
    }
    return x;
  }
  // The IR takes the pixel below, so half a pixel more finds the nearest.
  for (int i = 0; nearest && i < 2; ++i) {
    offsets[i] = 2 * offsets[i] + denominators[i];
    steps[i] *= 2;
    denominators[i] *= 2;
  }
  return call.b.Op("resize", {call.x()},
                   {{"mode", nearest ? "nearest" : "linear"},
                    {"size", Ints{out[1], out[2]}},
                    {"steps", steps},
                    {"offsets", offsets},
                    {"denominators", denominators}});
}

using Names = std::initializer_list<std::pair<const char*, const char*>>;

// The operators that the IR has under another name.
void AddNamesakes(Raisers& raisers) {
  const auto add = [&](Names names, size_t inputs) {
    for (const auto& [name, op] : names) {
      raisers[name] = {inputs, [op](const Call& call) {
                         return call.b.Add({.op = op, .operands = call.inputs});
                       }};
    }
  };
  add({{"CEIL", "ceil"},
       {"COS", "cos"},
       {"ERF", "erf"},
       {"EXP", "exp"},
       {"FLOOR", "floor"},
       {"LOG", "log"},
       {"RECIPROCAL", "reciprocal"},
       {"SIGMOID", "sigmoid"},
       {"SIN", "sin"},
       {"TANH", "tanh"}},
      1);
  add({{"ADD", "add"},
       {"BITWISE_AND", "bitwise_and"},
       {"BITWISE_OR", "bitwise_or"},
       {"BITWISE_XOR", "bitwise_xor"},
       {"EQUAL", "equal"},
       {"INTDIV", "div"},
       {"LOGICAL_AND", "bitwise_and"},
       {"LOGICAL_LEFT_SHIFT", "shift_left"},
       {"LOGICAL_OR", "bitwise_or"},
       {"LOGICAL_XOR", "bitwise_xor"},
       {"MAXIMUM", "maximum"},
       {"MINIMUM", "minimum"},
       {"POW", "pow"},
       {"SUB", "sub"}},
      2);
  add({{"SELECT", "where"}}, 3);
  for (const auto& [name, op] :
       Names{{"GREATER", "less"}, {"GREATER_EQUAL", "less_equal"}}) {
    raisers[name] = {2, [op](const Call& call) {
                       return call.b.Op(op, {call.inputs[1], call.x()});
                     }};
  }
  for (const auto& [name, op] : Names{{"REDUCE_ALL", "reduce_min"},
                                      {"REDUCE_ANY", "reduce_max"},
                                      {"REDUCE_MAX", "reduce_max"},
                                      {"REDUCE_MIN", "reduce_min"},
                                      {"REDUCE_PRODUCT", "reduce_product"},
                                      {"REDUCE_SUM", "reduce_sum"}}) {
    raisers[name] = {1, [op](const Call& call) {
                       return call.b.Op(op, {call.x()},
                                        {{"axes", Ints{call.op.Int("axis")}}});
                     }};
  }
}

}  // namespace

Raisers MakeRaisers() {
  using C = const Call&;
  Raisers raisers = {
      {"ABS", {1, Absolute}},
      {"ARGMAX", {1, ArgMax}},
      {"ARITHMETIC_RIGHT_SHIFT", {2, ShiftRight}},
      {"AVG_POOL2D", {1, std::bind_front(Pool, "avg_pool")}},
      {"BITWISE_NOT", {1, Not}},
      {"CAST", {1, Cast}},
      {"CLAMP", {1, Clamp}},
      {"CLZ", {1, LeadingZeros}},
      {"CONCAT",
       {1,
        [](C c) {
          return c.b.Add({"concat", c.inputs, {{"axis", c.op.Int("axis")}}});
        }}},
      {"CONV2D", {3, Conv}},
      {"DEPTHWISE_CONV2D", {3, Conv}},
      {"FULLY_CONNECTED",
       {3, [](C c) { return Layer(c, "dense", c.x(), c.inputs[1], {}); }}},
      {"GATHER", {2, Gather}},
      {"IDENTITY", {1, [](C c) { return c.x(); }}},
      {"LOGICAL_NOT", {1, Not}},
      {"LOGICAL_RIGHT_SHIFT",
       {2,
        [](C c) { return c.b.Op("shift_right", {Unsigned(c), Long(c, 1)}); }}},
      {"MATMUL", {2, Matmul}},
      {"MAX_POOL2D", {1, std::bind_front(Pool, "max_pool")}},
      {"MUL", {2, Multiply}},
      {"NEGATE", {1, Negate}},
      {"PAD", {1, Pad}},
      {"RESCALE", {1, Rescale}},
      {"RESHAPE", {1, [](C c) { return c.b.Reshape(c.x(), c.result.shape); }}},
      {"RESIZE", {1, Resize}},
      {"REVERSE",
       {1, [](C c) { return Reversed(c, c.x(), c.op.Int("axis")); }}},
      {"RSQRT",
       {1,
        [](C c) { return c.b.Op("reciprocal", {c.b.Op("sqrt", {c.x()})}); }}},
      {"SCATTER", {3, Scatter}},
      {"SLICE", {1, Slice}},
      {"TABLE", {1, Table}},
      {"TILE", {1, Tile}},
      {"TRANSPOSE",
       {1, [](C c) { return c.b.Transpose(c.x(), c.op.Get<Ints>("perms")); }}},
      {"TRANSPOSE_CONV2D", {3, TransposedConv}},
  };
  AddNamesakes(raisers);
  return raisers;
}

}  // namespace qmill::tosa
