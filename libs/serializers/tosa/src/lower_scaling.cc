// Fixed-point arithmetic: requantization, quantization, tables and softmax.

#include <algorithm>
#include <bit>
#include <cmath>

#include "lower.h"
#include "qmill/ir/lookup_table.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"

namespace qmill::tosa {
namespace {

using enum ScalarType;

// The same ratios with the largest shifts that round alike, since RESCALE takes
// only values of `shift` bits.
void RaiseShifts(Requantization& stage) {
  for (size_t c = 0; c < stage.shifts.size(); ++c) {
    int64_t& multiplier = stage.multipliers[c];
    int64_t& shift = stage.shifts[c];
    if (multiplier == 0) shift = std::max<int64_t>(shift, 32);
    for (; shift < 31 && multiplier < 1 << 30; ++shift) multiplier *= 2;
  }
}

int64_t ReachOf(Value x, size_t channel, size_t channels) {
  const int64_t most = int64_t{1} << (BitsOf(x->scalar()) - 1);
  if (x->reach.empty()) return x->scalar() == kInt8 ? 255 : most;
  return std::min(most, x->reach.size() == channels
                            ? x->reach[channel]
                            : std::ranges::max(x->reach));
}

// Limits `x` to what RESCALE takes, where that changes no result.
ValueOr Limited(Emitter& e, Value x, Requantization& stage) {
  const size_t channels = stage.shifts.size();
  Ints least(channels, INT32_MIN);
  Ints most(channels, INT32_MAX);
  Requantization centered = stage;
  centered.source_zero_point = 0;
  bool needed = false;
  for (size_t c = 0; c < channels; ++c) {
    const int64_t limit = int64_t{1} << (stage.shifts[c] - 1);
    if (ReachOf(x, c, channels) < limit || limit > INT32_MAX) continue;
    needed = true;
    least[c] = -limit;
    most[c] = limit - 1;
    QMILL_REQUIRE(centered.Apply(least[c], c) == stage.clamp.min &&
                      centered.Apply(most[c], c) == stage.clamp.max,
                  "its sums may pass 2^30, which is too much for RESCALE with "
                  "multiplier ",
                  stage.multipliers[c]);
  }
  if (!needed) return x;
  x = e.Recenter(x, std::exchange(stage.source_zero_point, 0), kInt32);
  const Shape shape = channels > 1 ? Shape{std::ssize(most)} : Shape{};
  return e.Map("MINIMUM",
               {e.Map("MAXIMUM", {x, e.Constant(kInt32, shape, least)}),
                e.Constant(kInt32, shape, most)});
}

void WarnOfOverflow(const Site& site, Value x, const Requantization& stage) {
  for (size_t c = 0; !x->reach.empty() && c < stage.shifts.size(); ++c) {
    const double reach = ReachOf(x, c, stage.shifts.size());
    if (std::ldexp(reach * stage.multipliers[c], -stage.shifts[c]) >
        INT32_MAX) {
      return site.Warn(
          "an extreme input can scale its int48 sum past 2^31, where TOSA's "
          "result is unpredictable; calibrate on wider data");
    }
  }
}

Value Rescale(Emitter& e, Value x, ScalarType to, const Requantization& stage) {
  const bool rounds_twice = stage.method == RequantizeMethod::kDoubleRound;
  return e.Op("RESCALE", {x}, {to, x->shape()},
              {{"input_zp", stage.source_zero_point},
               {"output_zp", stage.output_zero_point},
               {"multiplier", stage.multipliers},
               {"shift", stage.shifts},
               {"scale32", int64_t{x->scalar() != kInt48}},
               {"double_round", int64_t{rounds_twice}},
               {"per_channel", int64_t{stage.shifts.size() > 1}}});
}

// `stage` is in the numbers of the carriers. The result is not clamped.
ValueOr Requantized(const Site& site, Value x, Requantization stage) {
  Emitter& e = site.e;
  if (x->scalar() != kInt8 && stage.source_zero_point != 0) {
    x = e.Map("SUB",
              {e.Cast(x, kInt32), std::exchange(stage.source_zero_point, 0)});
  }
  if (x->scalar() == kInt48) {
    WarnOfOverflow(site, x, stage);
  } else {
    RaiseShifts(stage);
    QMILL_ASSIGN_OR_RETURN(x, Limited(e, x, stage));
  }
  if (stage.to == kInt8 || stage.output_zero_point == 0) {
    return Rescale(e, x, stage.to, stage);
  }
  // Only int8 has a zero point.
  const int64_t zero = std::exchange(stage.output_zero_point, 0);
  x = e.Map("MAXIMUM", {Rescale(e, x, kInt32, stage), INT16_MIN - zero});
  x = e.Map("MINIMUM", {x, INT16_MAX - zero});
  return e.Cast(e.Map("ADD", {x, zero}), kInt16);
}

Value Lookup(Emitter& e, Value x, const Ints& entries) {
  return e.Op("TABLE", {x}, {x->scalar() == kInt8 ? kInt8 : kInt32, x->shape()},
              {{"entries", entries}});
}

// From int8 to entries of `bytes` bytes, as int32: a table for each byte.
Value WideLookup(Emitter& e, Value x, const Ints& entries, int bytes) {
  Value result = nullptr;
  for (int byte = bytes - 1; byte >= 0; --byte) {
    Ints digits = entries;
    for (int64_t& digit : digits) {
      digit >>= 8 * byte;
      if (result != nullptr) digit = (digit & 255) - 128;
    }
    const Value found = Lookup(e, x, digits);
    result = result == nullptr
                 ? e.Cast(found, kInt32)
                 : e.Map("ADD", {e.Map("MUL", {result, 256}),
                                 e.Recenter(found, -128, kInt32)});
  }
  return result;
}

Value Interpolated(Emitter& e, Value x, const Ints& entries) {
  const auto is_steep = [](int64_t a, int64_t b) {
    return !IntegerRangeOf(kInt16).Contains(b - a);
  };
  if (std::ranges::adjacent_find(entries, is_steep) == entries.end()) {
    return Lookup(e, x, entries);
  }
  // TABLE's slopes must fit int16, and those of halved entries do.
  Ints halves = entries;
  Ints rests = entries;
  for (int64_t& half : halves) half >>= 1;
  for (int64_t& rest : rests) rest &= 1;
  const Value half = Lookup(e, x, halves);
  return e.Map("ADD", {e.Map("ADD", {half, half}), Lookup(e, x, rests)});
}

ValueOr Table(const Site& site) {
  Emitter& e = site.e;
  const Tensor& table = site.node.TensorAttr("table");
  QMILL_ASSIGN_OR_RETURN(const Tensor carried, Carried(table));
  const Ints entries = carried.ToInts();
  if (site.x()->scalar() == kInt16) {
    return OutputStage(
        site, e.WithReach(Interpolated(e, site.x(), entries), {1 << 22}));
  }
  if (carried.scalar() != kInt8) {
    const int bytes = SizeOf(carried.scalar());
    return OutputStage(site, e.Cast(WideLookup(e, site.x(), entries, bytes),
                                    carried.scalar()));
  }
  return OutputStage(site, Lookup(e, site.x(), entries));
}

// A number for the tensor, or for each channel, in a shape that broadcasts.
template <typename Function>
Value ByChannel(Emitter& e, ScalarType scalar, const TensorType& type,
                Function number) {
  const Quantization& q = type.quantization;
  Shape shape(type.rank(), 1);
  if (q.per_channel()) shape[q.axis] = type.shape[q.axis];
  Tensor data({scalar, shape});
  for (int64_t c = 0; c < data.size(); ++c) {
    data.mutable_data<decltype(number(c))>()[c] = number(c);
  }
  return e.Constant(data);
}

// The least float that quantizes to `level` or more.
float Threshold(int64_t level, double scale, int64_t zero_point,
                IntegerRange range, Ties ties) {
  const auto reaches = [&](float x) {
    return QuantizeValue(x, scale, zero_point, range, ties) >= level;
  };
  float x = (level - zero_point - 0.5) * static_cast<float>(scale);
  while (reaches(x)) x = std::nextafter(x, -INFINITY);
  while (!reaches(x)) x = std::nextafter(x, INFINITY);
  return x;
}

// TOSA cannot divide, and a product with the reciprocal rounds near-ties
// otherwise. So the product only finds the level below, and a table of
// thresholds says whether the next one is reached.
ValueOr Quantize(const Site& site) {
  constexpr int64_t kMaxThresholds = 1 << 20;
  Emitter& e = site.e;
  const TensorType& type = site.node.tensor();
  const Quantization& q = type.quantization;
  const IntegerRange range = IntegerRangeOf(type.scalar, site.node.Int("bits"));
  const Ties ties =
      site.node.String("ties") == "even" ? Ties::kToEven : Ties::kAwayFromZero;
  for (const double scale : q.scales) {
    QMILL_REQUIRE(scale > 0x1p-100 && scale < 0x1p100, "its scale of ", scale,
                  " is too extreme for float32; set quantize.io=integer");
  }
  const auto each = [&](ScalarType scalar, auto number) {
    return ByChannel(e, scalar, type, number);
  };
  Value x = e.Cast(site.x(), kFloat32);
  x = e.Map("SELECT", {e.Map("EQUAL", {x, x}), x, 0});
  const Value steps = e.Map(
      "MUL",
      {x, each(kFloat32, [&](int64_t c) -> float { return 1 / q.scale(c); })});
  const auto level_of = [&](Value whole, int64_t top) {
    const auto less_zero = [&](int64_t level) {
      return each(kInt32, [&](int64_t c) -> int32_t {
        return IntegerRangeOf(kInt32).Clamp(level - q.zero_point(c));
      });
    };
    Value level =
        e.Map("MAXIMUM", {e.Cast(whole, kInt32), less_zero(range.min)});
    level = e.Map("MINIMUM", {level, less_zero(top)});
    return e.Map("SUB", {level, less_zero(0)});
  };
  const int64_t count = range.max - range.min;
  if (count * std::ssize(q.scales) > kMaxThresholds) {
    site.Warn(
        "TOSA multiplies by the reciprocal of the scale, so a result may "
        "differ in its last step; set quantize.io=integer");
    return site.Stored(level_of(steps, range.max));
  }
  std::vector<float> thresholds;
  for (int64_t c = 0; c < std::ssize(q.scales); ++c) {
    for (int64_t level = range.min + 1; level <= range.max; ++level) {
      thresholds.push_back(
          Threshold(level, q.scale(c), q.zero_point(c), range, ties));
    }
  }
  const Value below = level_of(e.Map("FLOOR", {steps}), range.max - 1);
  const Value place =
      e.Map("ADD", {below, each(kInt32, [&](int64_t c) -> int32_t {
                      return c * count - range.min;
                    })});
  const Value table = e.Constant(
      Tensor::FromFloats({.shape = {std::ssize(thresholds)}}, thresholds));
  const Value reached = e.Map("GREATER_EQUAL", {x, e.Gather(table, 0, place)});
  return site.Stored(e.Map("ADD", {below, e.Cast(reached, kInt32)}));
}

ValueOr Dequantize(const Site& site) {
  Emitter& e = site.e;
  const TensorType& type = site.node.operand(0).tensor();
  const Quantization& q = type.quantization;
  Value x = site.x();
  int64_t dropped_bits = 0;
  if (type.scalar == kInt48) {
    // Only RESCALE takes int48.
    if (x->unshaped != nullptr) x = x->unshaped;
    dropped_bits = std::max<int64_t>(
        std::bit_width(static_cast<uint64_t>(ReachOf(x, 0, 0))) - 31, 0);
    if (dropped_bits > 0) {
      site.Warn(absl::StrCat("TOSA cannot convert int48, so the sum loses its ",
                             dropped_bits,
                             " lowest bits; set quantize.io=integer"));
    }
    x = e.Reshape(Rescale(e, x, kInt32,
                          {.method = RequantizeMethod::kSingleRound,
                           .multipliers = {1 << 14},
                           .shifts = {14 + dropped_bits}}),
                  type.shape);
  }
  const auto zero = [&](int64_t c) -> int32_t {
    return site.Zero(0, q.zero_point(c));
  };
  if (std::ranges::count(q.zero_points, OffsetOf(type.scalar)) <
      std::ssize(q.zero_points)) {
    x = e.Map("SUB", {e.Cast(x, kInt32), ByChannel(e, kInt32, type, zero)});
  }
  const auto scale = [&](int64_t c) -> float {
    return std::ldexp(q.scale(c), dropped_bits);
  };
  return e.Map("MUL",
               {e.Cast(x, kFloat32), ByChannel(e, kFloat32, type, scale)});
}

Value Q31Product(Emitter& e, Value a, Term b) {
  return e.Map("MUL", {a, b}, {{"shift", 31}});
}

// 1 / (2 * half) in Q31, for Q31 half in [1/2, 1), by the evaluator's steps.
Value NewtonReciprocal(Emitter& e, Value half) {
  constexpr int64_t k48Over17 = 1515870810;
  constexpr int64_t kMinus32Over17 = -1010580540;
  Value estimate =
      e.Map("ADD", {Q31Product(e, half, kMinus32Over17), k48Over17});
  for (int i = 0; i < 3; ++i) {
    const Value error = e.Map("SUB", {1 << 29, Q31Product(e, half, estimate)});
    estimate = e.Map(
        "ADD", {estimate, e.Map("MUL", {Q31Product(e, estimate, error), 4})});
  }
  // Twice the estimate, saturated.
  return e.Map("ADD", {e.Map("MINIMUM", {estimate, 1 << 30}),
                       e.Map("MINIMUM", {estimate, (1 << 30) - 1})});
}

// x / 2^bits rounded down, for x >= 0. Ethos-U55 has only the rounding shift.
Value FlooredShift(Emitter& e, Value x, int bits) {
  return e.RoundedShift(e.Map("SUB", {x, 1 << (bits - 1)}), bits);
}

// The sum of terms of at most 2^19. From 2^28 on every result of the softmax is
// 0, so a sum that might overflow need not be exact beyond that.
Value SumOfExponentials(Emitter& e, Value terms, int64_t axis) {
  if (terms->shape()[axis] < 1 << 12)
    return e.Reduce("REDUCE_SUM", terms, {axis});
  const Value high = FlooredShift(e, terms, 10);
  const Value low = e.Map("SUB", {terms, e.Map("MUL", {high, 1 << 10})});
  const auto capped_sum = [&](Value parts, int cap) {
    return e.Map("MINIMUM", {e.Reduce("REDUCE_SUM", parts, {axis}), cap});
  };
  return e.Map("ADD", {e.Map("MUL", {capped_sum(high, 1 << 18), 1 << 10}),
                       capped_sum(low, 1 << 28)});
}

// A positive sum with its leading 1 at bit 30.
Value Normalized(Emitter& e, Value sum, Value leading_zeros) {
  return e.Map("LOGICAL_LEFT_SHIFT", {sum, e.Map("SUB", {leading_zeros, 1})});
}

ValueOr SoftmaxOfBytes(const Site& site, Value differences, int64_t axis) {
  Emitter& e = site.e;
  Ints table = SoftmaxExponentials(site.node);
  std::ranges::reverse(table);
  const Value exponentials =
      WideLookup(e, e.Recenter(differences, 0, kInt8, 127), table, 4);
  const Value sum =
      SumOfExponentials(e, e.RoundedShift(exponentials, 12), axis);
  const Value zeros = e.Map("CLZ", {sum});
  const Value products = Q31Product(
      e, exponentials, NewtonReciprocal(e, Normalized(e, sum, zeros)));
  // The shift is 35 - zeros, which may be more than one operator takes.
  const Value steps =
      e.RoundedShift(FlooredShift(e, products, 22), e.Map("SUB", {13, zeros}));
  return e.Recenter(steps, 0, kInt8, -128);
}

ValueOr SoftmaxOfInt16(const Site& site, Value differences, int64_t axis) {
  Emitter& e = site.e;
  // Any result below the clamp means the same.
  const Requantization ratio{.to = kInt32,
                             .multipliers = {site.node.Int("input_multiplier")},
                             .shifts = {site.node.Int("input_shift")},
                             .clamp = {-65535, 65535}};
  QMILL_REQUIRE(ratio.shifts[0] >= 2,
                "its input scale is too large for RESCALE");
  QMILL_ASSIGN_OR_RETURN(
      Value scaled,
      Requantized(site, e.WithReach(differences, {65535}), ratio));
  scaled = e.Map("MAXIMUM", {scaled, ratio.clamp.min});
  const auto look_up = [&](Value x, absl::Span<const int16_t> table) {
    return e.RoundedShift(
        Lookup(e, e.Recenter(x, 0, kInt16), {table.begin(), table.end()}), 7);
  };
  const Value exponentials = look_up(e.Map("ADD", {scaled, INT16_MAX}),
                                     Int16SoftmaxTables().exponentials);
  const Value sum = e.Reduce("REDUCE_SUM", exponentials, {axis});
  const Value zeros = e.Map("CLZ", {sum});
  const Value reciprocal = look_up(
      e.Map("SUB", {e.RoundedShift(Normalized(e, sum, zeros), 14), 3 << 15}),
      Int16SoftmaxTables().reciprocals);
  return e.Recenter(e.RoundedShift(e.Map("MUL", {exponentials, reciprocal}),
                                   e.Map("SUB", {31, zeros})),
                    0, kInt16);
}

ValueOr Softmax(const Site& site) {
  Emitter& e = site.e;
  const int64_t axis = site.node.Int("axis");
  const Value x = site.x();
  const Value largest = e.Reduce("REDUCE_MAX", x, {axis});
  const bool is_bytes = x->scalar() == kInt8;
  const int64_t longest = is_bytes ? 1 << 21 : 1 << 16;
  QMILL_REQUIRE(x->shape()[axis] <= longest, "TOSA's int32 sums hold a row of ",
                longest,
                " at most; change quantize.overrides to keep it in "
                "float");
  return (is_bytes ? SoftmaxOfBytes : SoftmaxOfInt16)(
      site, e.Map("SUB", {e.Cast(x, kInt32), e.Cast(largest, kInt32)}), axis);
}

ValueOr Requantize(const Site& site) { return OutputStage(site, site.x()); }

// The type of a node's result before its output stage.
ScalarType RawScalarOf(const Node& node) {
  if (node.Is("rescale")) return node.operand(0).scalar();
  const bool looks_up = node.Is("table") && node.operand(0).scalar() != kInt16;
  return looks_up ? node.TensorAttr("table").scalar() : kInt32;
}

}  // namespace

ValueOr OutputStage(const Site& site, Value raw, int64_t first_channel) {
  if (site.node.Has("clip")) return Clamped(site, raw, ClipOf(site.node));
  std::optional<Requantization> stage = Requantization::Of(site.node);
  if (!stage) return raw;
  QMILL_REQUIRE(
      stage->method == RequantizeMethod::kDoubleRound ||
          stage->method == RequantizeMethod::kSingleRound,
      "TOSA has no ", NameOf(stage->method),
      "; set quantize.requantization to double_round or single_round");
  // Wide sums stay as their producer shaped them: int48 cannot be reshaped.
  if (raw->unshaped != nullptr && IsWide(raw->scalar()) &&
      raw->unshaped->type.channels() == raw->type.channels()) {
    raw = raw->unshaped;
  }
  if (stage->shifts.size() > 1) {
    for (Ints* list : {&stage->multipliers, &stage->shifts}) {
      const auto first = list->begin() + first_channel;
      *list = Ints(first, first + raw->type.channels());
    }
  }
  const Range clamp(stage->clamp.min, stage->clamp.max);
  const int64_t offset = OffsetOf(stage->to);
  stage->source_zero_point -= OffsetOf(RawScalarOf(site.node));
  stage->output_zero_point -= offset;
  stage->clamp = {stage->clamp.min - offset, stage->clamp.max - offset};
  stage->to = CarrierOf(stage->to);
  if (!IntegerRangeOf(raw->scalar()).Contains(stage->source_zero_point)) {
    raw = site.e.Cast(raw, kInt32);
  }
  QMILL_ASSIGN_OR_RETURN(raw, Requantized(site, raw, *std::move(stage)));
  return Clamped(site, raw, clamp);
}

Value Clamped(const Site& site, Value x, Range range) {
  const ScalarType scalar = x->scalar();
  if (IsFloat(scalar)) {
    const auto bound = [&](double value) {
      return Tensor::FromFloats({scalar}, {static_cast<float>(value)});
    };
    return site.e.Op("CLAMP", {x}, x->type,
                     {{"min", bound(range.min)}, {"max", bound(range.max)}});
  }
  const Range all = RangeOf(scalar);
  const auto carried = [&](double value) -> int64_t {
    return std::clamp(std::trunc(value) - OffsetOf(site.node.scalar()), all.min,
                      all.max);
  };
  const int64_t min = carried(range.min);
  const int64_t max = carried(range.max);
  if (min == all.min && max == all.max) return x;
  if (IsNarrow(scalar)) {
    return site.e.Op("CLAMP", {x}, x->type,
                     {{"min", Tensor::FromInts({scalar}, {min})},
                      {"max", Tensor::FromInts({scalar}, {max})}});
  }
  x = site.e.Map("MAXIMUM", {site.e.Cast(x, kInt32), min});
  return site.e.Cast(site.e.Map("MINIMUM", {x, max}), scalar);
}

void AddScalingConverters(Converters& converters) {
  converters.insert({{"dequantize", Dequantize},

                     {"quantize", Quantize},
                     {"requantize", Requantize},
                     {"rescale", Requantize},
                     {"softmax", Softmax},
                     {"table", Table}});
}

}  // namespace qmill::tosa
