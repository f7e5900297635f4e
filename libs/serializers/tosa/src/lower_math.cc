// Elementwise operators and reductions.

#include <cmath>

#include "lower.h"
#include "qmill/ir/operators.h"

namespace qmill::tosa {
namespace {

using enum ScalarType;

// Floats from 2^23 on are whole, and CAST rounds the others to even.
ValueOr Round(const Site& site) {
  Emitter& e = site.e;
  const Value x = site.x();
  return e.Map("SELECT", {e.Map("GREATER", {1 << 23, e.Map("ABS", {x})}),
                          e.Cast(e.Cast(x, kInt32), kFloat32), x});
}

ValueOr SquareRoot(const Site& site) {
  return site.e.Map("RECIPROCAL", {site.e.Map("RSQRT", {site.x()})});
}

void AddUnaryConverters(Converters& converters) {
  for (const auto& [name, op] :
       std::initializer_list<std::pair<const char*, const char*>>{
           {"abs", "ABS"},
           {"ceil", "CEIL"},
           {"cos", "COS"},
           {"erf", "ERF"},
           {"exp", "EXP"},
           {"floor", "FLOOR"},
           {"log", "LOG"},
           {"neg", "NEGATE"},
           {"reciprocal", "RECIPROCAL"},
           {"sigmoid", "SIGMOID"},
           {"sin", "SIN"},
           {"tanh", "TANH"}}) {
    converters[name] = [op](const Site& site) {
      return site.e.Map(op, {site.x()});
    };
  }
}

bool IsQuantized(const Node& node) { return node.Has("input_zero_points"); }

Value Centered(const Site& site, size_t i) {
  const Ints& zeros = site.node.IntList("input_zero_points");
  return site.Number(i, zeros.empty() ? 0 : zeros[i]);
}

// The most that a narrow operand can be, less its zero point.
int64_t SpanOf(Value x) { return x->scalar() == kInt8 ? 255 : 1 << 15; }

// An operand of add or sub: shifted left, and brought to the common scale.
Value Aligned(const Site& site, size_t i) {
  Emitter& e = site.e;
  const Node& node = site.node;
  Value x = site.operands[i];
  const int64_t left = AddLeftShift(x->scalar());
  const auto rescale = [&](int64_t zero, int64_t multiplier, int64_t shift) {
    return e.Op("RESCALE", {x}, {kInt32, x->shape()},
                {{"input_zp", zero},
                 {"multiplier", Ints{multiplier}},
                 {"shift", Ints{shift}},
                 {"scale32", 1},
                 {"double_round", 1}});
  };
  const int64_t zero = site.Zero(i, node.IntList("input_zero_points")[i]);
  const int64_t multiplier = node.IntList("input_multipliers")[i];
  const int64_t shift = node.IntList("input_shifts")[i];
  // Up to 31 there is no second rounding, so the two steps are one.
  if (shift == 31) return rescale(zero, multiplier, shift - left);
  x = x->scalar() == kInt8 ? rescale(zero, 1 << 30, 30 - left)
                           : e.Map("MUL", {e.Cast(x, kInt32), 1 << left});
  return rescale(0, multiplier, shift);
}

ValueOr Sum(const char* op, const Site& site) {
  Emitter& e = site.e;
  if (!IsQuantized(site.node)) {
    return OutputStage(
        site, site.Stored(e.Map(op, {site.Number(0), site.Number(1)})));
  }
  const Value sum = e.Map(op, {Aligned(site, 0), Aligned(site, 1)});
  // Each operand is scaled by 1/2 or less.
  const int64_t reach = SpanOf(site.x()) << AddLeftShift(site.x()->scalar());
  return OutputStage(site, e.WithReach(sum, {reach}));
}

ValueOr Multiply(const Site& site) {
  const Value product =
      site.e.Map("MUL", {Centered(site, 0), Centered(site, 1)});
  if (!IsQuantized(site.node)) return OutputStage(site, site.Stored(product));
  const int64_t span = SpanOf(site.x());
  return OutputStage(site, site.e.WithReach(product, {span * span}));
}

ValueOr Prelu(const Site& site) {
  Emitter& e = site.e;
  const bool is_float = IsFloat(site.x()->scalar());
  const Value x = is_float ? site.x() : Centered(site, 0);
  Value positive = e.Map("MAXIMUM", {x, 0});
  if (!is_float) positive = e.Map("MUL", {positive, 1 << kSlopeFractionBits});
  const Value sum = e.Map(
      "ADD",
      {positive, e.Map("MUL", {e.Map("MINIMUM", {x, 0}), site.Number(1)})});
  return OutputStage(site, e.WithReach(sum, {SpanOf(site.x()) << 15}));
}

// An operator that TOSA has for int32 and floats alike.
ValueOr Plain(const char* op, const Site& site) {
  return site.Stored(site.e.Map(op, {site.Number(0), site.Number(1)}));
}

// Sums and products keep their low 32 bits in int32, but this reads high ones.
ValueOr ShiftRight(const Site& site) {
  QMILL_REQUIRE(site.node.scalar() != kInt64, "TOSA has no int64 to shift; ",
                kCutOrSplit);
  return Plain("ARITHMETIC_RIGHT_SHIFT", site);
}

ValueOr Compare(const char* op, const Site& site) {
  return site.e.Map(op, {site.Number(1), site.Number(0)});
}

ValueOr Bitwise(const char* on_bools, const char* on_ints, const Site& site) {
  if (site.node.scalar() != kBool) return Plain(on_ints, site);
  return site.e.Map(on_bools, {site.x(), site.operands[1]});
}

ValueOr Divide(const Site& site) {
  if (!IsFloat(site.node.scalar())) return Plain("INTDIV", site);
  return site.e.Map("MUL",
                    {site.x(), site.e.Map("RECIPROCAL", {site.operands[1]})});
}

ValueOr Remainder(const Site& site) {
  Emitter& e = site.e;
  QMILL_REQUIRE(!IsFloat(site.node.scalar()),
                "TOSA has no remainder of floats; ", kCutOrSplit);
  const Value a = site.Number(0);
  const Value b = site.Number(1);
  const Value rest =
      e.Map("SUB", {a, e.Map("MUL", {e.Map("INTDIV", {a, b}), b})});
  if (site.node.Is("remainder")) return site.Stored(rest);
  const Value signs_differ = e.Map(
      "LOGICAL_AND", {e.Map("GREATER", {0, e.Map("BITWISE_XOR", {rest, b})}),
                      e.Map("LOGICAL_NOT", {e.Map("EQUAL", {rest, 0})})});
  return site.Stored(
      e.Map("ADD", {rest, e.Map("SELECT", {signs_differ, b, 0})}));
}

// POW takes no negative base, so whole exponents become products.
ValueOr Power(const Site& site) {
  constexpr float kMaxFactors = 1 << 10;
  Emitter& e = site.e;
  const Tensor* constant = site.node.operand(1).constant();
  const float exponent = constant != nullptr && constant->size() == 1
                             ? constant->ToFloats()[0]
                             : NAN;
  const bool is_float = IsFloat(site.node.scalar());
  if (exponent != std::trunc(exponent) || std::fabs(exponent) > kMaxFactors ||
      exponent == 0 || (exponent < 0 && !is_float)) {
    QMILL_REQUIRE(is_float, "TOSA has no power of integers; ", kCutOrSplit);
    return e.Map("POW", {site.x(), site.operands[1]});
  }
  Value base = site.Number(0);
  Value result = nullptr;
  for (int n = std::fabs(exponent); n > 0; n /= 2) {
    if (n % 2 != 0) result = result ? e.Map("MUL", {result, base}) : base;
    base = e.Map("MUL", {base, base});
  }
  return exponent < 0 ? e.Map("RECIPROCAL", {result}) : site.Stored(result);
}

ValueOr Where(const Site& site) {
  return site.e.Map("SELECT", {site.x(), site.operands[1], site.operands[2]});
}

ValueOr Clip(const Site& site) {
  return Clamped(site, site.x(),
                 {site.node.Float("min"), site.node.Float("max")});
}

ValueOr Cast(const Site& site) {
  Emitter& e = site.e;
  const ScalarType from = site.node.operand(0).scalar();
  const ScalarType to = site.node.scalar();
  if (from == to) return site.x();
  QMILL_REQUIRE(to != kInt48, "TOSA has no cast to int48");
  if (!IsFloat(from)) {
    const bool is_direct = from != kUint8 && from != kBool && to != kUint8;
    const Value x = is_direct ? site.x() : site.Number(0);
    return IsFloat(to) ? e.Cast(x, kFloat32) : site.Stored(x);
  }
  const Value x = e.Cast(site.x(), kFloat32);
  if (IsFloat(to)) return x;
  if (to == kBool) return e.Map("LOGICAL_NOT", {e.Map("EQUAL", {x, 0})});
  // CAST rounds to nearest, and the IR toward zero. A NaN gives 0.
  const Value below =
      e.Map("SELECT", {e.Map("GREATER", {0, x}), e.Map("CEIL", {x}), 0});
  const Value whole =
      e.Map("SELECT", {e.Map("GREATER", {x, 0}), e.Map("FLOOR", {x}), below});
  if (to != kUint8 && to != kInt4) return e.Cast(whole, CarrierOf(to));
  return site.Stored(e.Cast(Clamped(site, whole, RangeOf(to)), kInt32));
}

ValueOr Mean(const Site& site) {
  Emitter& e = site.e;
  const int64_t count =
      site.x()->type.elements() / site.node.tensor().elements();
  const Value sum =
      e.Reduce("REDUCE_SUM", site.Number(0, site.node.Int("input_zero_point")),
               site.node.IntList("axes"));
  return OutputStage(site, IsFloat(sum->scalar())
                               ? e.Map("MUL", {sum, 1.0 / count})
                               : e.WithReach(sum, {count * SpanOf(site.x())}));
}

ValueOr Extreme(const char* op, const char* on_bools, const Site& site) {
  return site.e.Reduce(site.node.scalar() == kBool ? on_bools : op, site.x(),
                       site.node.IntList("axes"));
}

ValueOr Total(const char* op, const Site& site) {
  QMILL_REQUIRE(site.node.Is("reduce_sum") || IsFloat(site.node.scalar()),
                "TOSA has no product of integers; ", kCutOrSplit);
  return site.Stored(
      site.e.Reduce(op, site.Number(0), site.node.IntList("axes")));
}

ValueOr Arg(const Site& site) {
  Emitter& e = site.e;
  const int64_t axis = site.node.Int("axis");
  const bool last = site.node.Int("last") != 0;
  Value x = site.x()->scalar() == kBool ? e.Cast(site.x(), kInt8) : site.x();
  if (site.node.Is("arg_min")) {
    x = e.Map(IsFloat(x->scalar()) ? "NEGATE" : "BITWISE_NOT", {x});
  }
  if (x->scalar() == kInt32) {
    // ARGMAX takes only narrow integers.
    x = e.Cast(e.Map("EQUAL", {x, e.Reduce("REDUCE_MAX", x, {axis})}), kInt8);
  }
  if (last) x = e.Reverse(x, axis);
  Shape shape = x->shape();
  shape.erase(shape.begin() + axis);
  const Value index = e.Op("ARGMAX", {x}, {kInt32, shape}, {{"axis", axis}});
  return last ? e.Map("SUB", {x->shape()[axis] - 1, index}) : index;
}

// Each round joins every element with the one that is twice as far back.
ValueOr Cumulative(const char* op, int identity, const Site& site) {
  Emitter& e = site.e;
  const int64_t axis = site.node.Int("axis");
  const int64_t size = site.x()->shape()[axis];
  const bool reverse = site.node.Int("reverse") != 0;
  const auto delayed = [&](Value x, int64_t by) {
    const Value padded =
        e.PadAxis(x, axis, reverse ? 0 : by, reverse ? by : 0, identity);
    return e.SliceAxis(padded, axis, reverse ? by : 0, size);
  };
  Value x = site.Number(0);
  if (site.node.Int("exclusive") != 0) x = delayed(x, 1);
  for (int64_t by = 1; by < size; by *= 2) x = e.Map(op, {x, delayed(x, by)});
  return site.Stored(x);
}

}  // namespace

void AddMathConverters(Converters& converters) {
  using std::bind_front;
  AddUnaryConverters(converters);
  converters.insert({
      {"add", bind_front(Sum, "ADD")},
      {"arg_max", Arg},
      {"arg_min", Arg},

      {"bitwise_and", bind_front(Bitwise, "LOGICAL_AND", "BITWISE_AND")},
      {"bitwise_or", bind_front(Bitwise, "LOGICAL_OR", "BITWISE_OR")},
      {"bitwise_xor", bind_front(Bitwise, "LOGICAL_XOR", "BITWISE_XOR")},
      {"cast", Cast},
      {"clip", Clip},
      {"cumulative_product", bind_front(Cumulative, "MUL", 1)},
      {"cumulative_sum", bind_front(Cumulative, "ADD", 0)},
      {"div", Divide},
      {"equal", bind_front(Compare, "EQUAL")},

      {"less", bind_front(Compare, "GREATER")},
      {"less_equal", bind_front(Compare, "GREATER_EQUAL")},
      {"maximum", bind_front(Plain, "MAXIMUM")},
      {"mean", Mean},
      {"minimum", bind_front(Plain, "MINIMUM")},
      {"mod", Remainder},
      {"mul", Multiply},
      {"pow", Power},
      {"prelu", Prelu},
      {"reduce_max", bind_front(Extreme, "REDUCE_MAX", "REDUCE_ANY")},
      {"reduce_min", bind_front(Extreme, "REDUCE_MIN", "REDUCE_ALL")},
      {"reduce_product", bind_front(Total, "REDUCE_PRODUCT")},
      {"reduce_sum", bind_front(Total, "REDUCE_SUM")},
      {"remainder", Remainder},
      {"round", Round},
      {"shift_left", bind_front(Plain, "LOGICAL_LEFT_SHIFT")},
      {"shift_right", ShiftRight},
      {"sqrt", SquareRoot},
      {"sub", bind_front(Sum, "SUB")},
      {"where", Where},
  });
}

}  // namespace qmill::tosa
