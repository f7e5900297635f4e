// Operators that move, pick or resample elements.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "lower.h"
#include "sampling.h"

namespace qmill::tosa {
namespace {

using enum ScalarType;

ValueOr Reshape(const Site& site) { return site.x(); }

ValueOr Transpose(const Site& site) {
  return site.e.Transpose(site.x(), site.node.IntList("permutation"));
}

ValueOr Broadcast(const Site& site) {
  return site.e.Broadcast(site.x(), site.node.shape());
}

ValueOr Concat(const Site& site) {
  return site.e.Concat(site.operands, site.node.Int("axis"));
}

ValueOr Pad(const Site& site) {
  QMILL_ASSIGN_OR_RETURN(const Tensor fill,
                         Carried(site.node.TensorAttr("fill")));
  return site.e.Pad(site.x(), site.node.IntList("before"),
                    site.node.IntList("after"), fill);
}

// The first of each `step` elements along an axis.
Value Thinned(Emitter& e, Value x, int64_t axis, int64_t step) {
  const Shape split = AroundAxis(x->shape(), axis);
  Shape shape = x->shape();
  shape[axis] = (split[1] + step - 1) / step;
  x = e.PadAxis(x, axis, 0, shape[axis] * step - split[1]);
  x = e.Reshape(x, {split[0], shape[axis], step * split[2]});
  return e.Reshape(e.SliceAxis(x, 2, 0, split[2]), shape);
}

ValueOr Slice(const Site& site) {
  Emitter& e = site.e;
  const Shape& shape = site.node.shape();
  Ints steps = site.node.IntList("steps");
  Ints start = site.node.IntList("begin");
  Shape span(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) steps[axis] = 1;
    span[axis] = (shape[axis] - 1) * std::abs(steps[axis]) + 1;
    if (steps[axis] < 0) start[axis] -= span[axis] - 1;
  }
  Value x = e.Slice(site.x(), start, span);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t step = std::abs(steps[axis]);
    if (step > 1) x = Thinned(e, x, axis, step);
    if (steps[axis] < 0) x = e.Reverse(x, axis);
  }
  // A step of 0 repeats.
  return e.Broadcast(x, shape);
}

// Indices that may count from the end of an axis, as ones from its start.
ValueOr FromStart(Emitter& e, Value indices, int64_t size) {
  if (!indices->data) {
    return e.Map("SELECT", {e.Map("GREATER", {0, indices}),
                            e.Map("ADD", {indices, size}), indices});
  }
  Ints numbers = indices->data->ToInts();
  for (int64_t& index : numbers) {
    QMILL_REQUIRE(index >= -size && index < size, "index ", index,
                  " is outside an axis of ", size);
    if (index < 0) index += size;
  }
  return e.Constant(kInt32, indices->shape(), numbers);
}

ValueOr Gather(const Site& site) {
  const int64_t axis = site.node.Int("axis");
  QMILL_ASSIGN_OR_RETURN(
      const Value indices,
      FromStart(site.e, site.operands[1], site.x()->shape()[axis]));
  if (indices->data && indices->data->size() == 1) {
    return site.e.SliceAxis(site.x(), axis, indices->data->ToInts()[0], 1);
  }
  return site.e.Gather(site.x(), axis, indices);
}

// Blocks of `length` elements in x, by their number.
struct Blocks {
  Value numbers;
  int64_t length;
};

absl::StatusOr<Blocks> LocateElements(const Site& site) {
  Emitter& e = site.e;
  const Shape& shape = site.x()->shape();
  const int64_t axis = site.node.Int("axis");
  QMILL_ASSIGN_OR_RETURN(Value numbers,
                         FromStart(e, site.operands[1], shape[axis]));
  numbers = e.Map("MUL", {numbers, AroundAxis(shape, axis)[2]});
  for (int64_t other = 0; other < std::ssize(shape); ++other) {
    Shape line(shape.size(), 1);
    line[other] = numbers->shape()[other];
    if (other == axis || line[other] == 1) continue;
    Ints starts(line[other]);
    const int64_t stride = AroundAxis(shape, other)[2];
    for (int64_t i = 0; i < line[other]; ++i) starts[i] = i * stride;
    numbers = e.Map("ADD", {numbers, e.Constant(kInt32, line, starts)});
  }
  return Blocks{numbers, 1};
}

absl::StatusOr<Blocks> LocateTuples(const Site& site) {
  Emitter& e = site.e;
  const auto shape = absl::MakeSpan(site.x()->shape());
  const Value indices = site.operands[1];
  const int64_t batch = site.node.Int("batch_axes");
  const int64_t depth = indices->shape().back();
  const int64_t batches = Product(shape.first(batch));
  const Value rows = e.Reshape(
      indices, {batches, indices->type.elements() / (batches * depth), depth});
  Ints firsts(batches);
  std::iota(firsts.begin(), firsts.end(), 0);
  Value numbers = e.Constant(kInt32, {batches, 1, 1}, firsts);
  for (int64_t d = 0; d < depth; ++d) {
    const int64_t size = shape[batch + d];
    QMILL_ASSIGN_OR_RETURN(const Value index,
                           FromStart(e, e.SliceAxis(rows, 2, d, 1), size));
    numbers = e.Map("ADD", {e.Map("MUL", {numbers, size}), index});
  }
  return Blocks{numbers, Product(shape.subspan(batch + depth))};
}

ValueOr Address(absl::StatusOr<Blocks> (*locate)(const Site&),
                const Site& site) {
  Emitter& e = site.e;
  QMILL_ASSIGN_OR_RETURN(const Blocks blocks, locate(site));
  const Value x = e.Reshape(
      site.x(), {1, site.x()->type.elements() / blocks.length, blocks.length});
  if (site.operands.size() == 2) return e.Gather(x, 1, blocks.numbers);
  QMILL_REQUIRE(site.node.String("reduction") == "none",
                "TOSA's SCATTER has no reduction; ", kCutOrSplit);
  const ScalarType scalar = x->scalar() == kBool ? kInt8 : x->scalar();
  const int64_t count = blocks.numbers->type.elements();
  const Value updates = e.Reshape(site.operands[2], {1, count, blocks.length});
  return e.Cast(e.Op("SCATTER",
                     {e.Cast(x, scalar), e.Reshape(blocks.numbers, {1, count}),
                      e.Cast(updates, scalar)},
                     {scalar, x->shape()}),
                x->scalar());
}

using Samplings = std::array<Sampling, 2>;

Sampling Reduced(Sampling axis) {
  const int64_t common =
      std::gcd(std::gcd(axis.step, axis.offset), axis.denominator);
  axis.step /= common;
  axis.offset /= common;
  axis.denominator /= common;
  return axis;
}

// The attributes of RESIZE, if its limits allow them.
std::optional<Attributes> ResizeAttributes(const Samplings& axes,
                                           const char* mode) {
  Ints scale;
  Ints offsets;
  Ints borders;
  for (const auto& [d, offset, n, input, output] : axes) {
    const int64_t border = (output - 1) * d + offset - (input - 1) * n;
    if (std::max(input, output) >= 1 << 14 || n > 1 << 11 || d >= 16 * n ||
        n > 256 * d || offset < -n || offset >= 16 * n || border < -16 * n ||
        border >= n) {
      return std::nullopt;
    }
    scale.insert(scale.end(), {n, d});
    offsets.push_back(offset);
    borders.push_back(border);
  }
  return Attributes{{"scale", scale},
                    {"offset", offsets},
                    {"border", borders},
                    {"mode", mode}};
}

Value Pick(Emitter& e, Value x, int64_t axis, const Ints& pixels) {
  return e.Gather(x, axis, e.Constant(kInt32, {std::ssize(pixels)}, pixels));
}

Value Nearest(Emitter& e, Value x, const Samplings& axes, const Shape& shape) {
  Samplings centered = axes;
  for (Sampling& axis : centered) {
    // Of the ways to repeat each pixel, Vela takes only that by pixel centres.
    const Sampling repeats{2, 1, 2 * (axis.output / axis.input), axis.input,
                           axis.output};
    if (repeats.denominator > 0 && repeats.taps().below == axis.taps().below)
      axis = repeats;
    // TOSA takes the nearest pixel, and the IR the one below.
    axis = Reduced({2 * axis.step, 2 * axis.offset - axis.denominator,
                    2 * axis.denominator, axis.input, axis.output});
  }
  const auto attributes = ResizeAttributes(centered, "NEAREST");
  if (attributes && (IsFloat(x->scalar()) || IsNarrow(x->scalar()))) {
    return e.Op("RESIZE", {x}, {x->scalar(), shape}, *attributes);
  }
  return Pick(e, Pick(e, x, 1, axes[0].taps().below), 2, axes[1].taps().below);
}

// Linear interpolation along one axis. Integers grow by the denominator.
Value Blend(Emitter& e, Value x, int64_t axis, const Sampling& sampling) {
  const Sampling::Taps taps = sampling.taps();
  Shape shape(4, 1);
  shape[axis] = sampling.output;
  const Value weights = e.Constant(x->scalar(), shape, taps.weights);
  const Value below = Pick(e, x, axis, taps.below);
  const Value rise = e.Map(
      "MUL", {e.Map("SUB", {Pick(e, x, axis, taps.above), below}), weights});
  if (!IsFloat(x->scalar())) {
    return e.Map("ADD", {e.Map("MUL", {below, sampling.denominator}), rise});
  }
  return e.Map("ADD",
               {below, e.Map("MUL", {rise, 1.0 / sampling.denominator})});
}

// The exact sum may pass 32 bits, so each blend is divided at once, and the
// remainders are rounded at the end. Values are raised to be positive.
ValueOr BlendIntegers(const Site& site, const Samplings& axes) {
  Emitter& e = site.e;
  const auto& [rows, columns] = axes;
  const int64_t total = rows.denominator * columns.denominator;
  QMILL_REQUIRE(std::max(rows.denominator, columns.denominator) <= 1 << 14,
                "its weights are too fine for TOSA's int32; change "
                "quantize.overrides to keep it in float");
  constexpr int kLift = 1 << 15;
  const auto divide = [&](Value x, int64_t divisor) {
    const Value quotient = e.Map("INTDIV", {x, divisor});
    return std::pair(quotient,
                     e.Map("SUB", {x, e.Map("MUL", {quotient, divisor})}));
  };
  const auto [coarse, fine] =
      divide(Blend(e, e.Map("ADD", {site.Number(0), kLift}), 1, rows),
             rows.denominator);
  const auto [whole, part] =
      divide(Blend(e, coarse, 2, columns), columns.denominator);
  const auto [carry, rest] =
      divide(e.Map("ADD", {e.Map("MUL", {part, rows.denominator}),
                           Blend(e, fine, 2, columns)}),
             total);
  const Value below = e.Map("SUB", {e.Map("ADD", {whole, carry}), kLift});
  // A tie goes up only from a value that is not negative.
  const Value lean = e.Cast(e.Map("GREATER_EQUAL", {below, 0}), kInt32);
  const Value goes_up = e.Map(
      "GREATER", {e.Map("ADD", {e.Map("ADD", {rest, rest}), lean}), total});
  return site.Stored(e.Map("ADD", {below, e.Cast(goes_up, kInt32)}));
}

// x / count with ties away from zero, as TOSA's own pooling divides. It is
// exact while |x| < 2^29.
Value DivideToBytes(Emitter& e, Value x, int64_t count, int64_t zero_point) {
  const int64_t bits = std::bit_width(static_cast<uint64_t>(count - 1));
  return e.Op("RESCALE", {x}, {kInt8, x->shape()},
              {{"output_zp", zero_point},
               {"multiplier", Ints{(((int64_t{1} << 30) + 1) << bits) / count}},
               {"shift", Ints{30 + bits}},
               {"scale32", 1}});
}

ValueOr Resize(const Site& site) {
  Emitter& e = site.e;
  const Node& node = site.node;
  const Value x = site.x();
  const auto axis = [&](size_t i) {
    return Reduced({node.IntList("steps")[i], node.IntList("offsets")[i],
                    node.IntList("denominators")[i], x->shape()[i + 1],
                    node.shape()[i + 1]});
  };
  const Samplings axes = {axis(0), axis(1)};
  if (node.String("mode") == "nearest")
    return Nearest(e, x, axes, node.shape());
  const auto attributes = ResizeAttributes(axes, "BILINEAR");
  if (IsFloat(x->scalar())) {
    return attributes
               ? e.Op("RESIZE", {x}, {kFloat32, node.shape()}, *attributes)
               : Blend(e, Blend(e, x, 1, axes[0]), 2, axes[1]);
  }
  // From int16, RESIZE gives int48, which cannot be rounded away from zero.
  const int64_t total = axes[0].denominator * axes[1].denominator;
  if (!attributes || x->scalar() != kInt8 || total > 1 << 20) {
    return BlendIntegers(site, axes);
  }
  Value sums = e.Op("RESIZE", {x}, {kInt32, node.shape()}, *attributes);
  const int64_t offset = OffsetOf(node.scalar());
  if (offset != 0) sums = e.Map("ADD", {sums, offset * total});
  return DivideToBytes(e, sums, total, -offset);
}

}  // namespace

void AddMovementConverters(Converters& converters) {
  converters.insert({
      {"broadcast", Broadcast},
      {"concat", Concat},
      {"gather", Gather},
      {"gather_elements", std::bind_front(Address, LocateElements)},
      {"gather_nd", std::bind_front(Address, LocateTuples)},
      {"pad", Pad},
      {"reshape", Reshape},
      {"resize", Resize},
      {"scatter_elements", std::bind_front(Address, LocateElements)},
      {"scatter_nd", std::bind_front(Address, LocateTuples)},
      {"slice", Slice},
      {"transpose", Transpose},
  });
}

}  // namespace qmill::tosa
