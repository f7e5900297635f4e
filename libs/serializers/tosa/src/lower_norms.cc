// The integer norms, bit for bit. The evaluator works in 64 bits, which TOSA
// lacks, so roots and quotients are estimated and then put right.

#include <algorithm>
#include <bit>

#include "lower.h"
#include "qmill/ir/operators.h"

namespace qmill::tosa {
namespace {

constexpr int kLowBits = 30;
constexpr int32_t kLowMask = (1 << kLowBits) - 1;

// high * 2^30 + low
struct Long {
  Value high;
  Value low;
};

class Words {
 public:
  explicit Words(Emitter& e) : e_(e) {}

  Value Add(Term a, Term b) const { return e_.Map("ADD", {a, b}); }
  Value Sub(Term a, Term b) const { return e_.Map("SUB", {a, b}); }
  Value And(Term a, Term b) const { return e_.Map("BITWISE_AND", {a, b}); }
  Value Min(Term a, Term b) const { return e_.Map("MINIMUM", {a, b}); }
  Value Max(Term a, Term b) const { return e_.Map("MAXIMUM", {a, b}); }
  Value Left(Term a, Term bits) const {
    return e_.Map("LOGICAL_LEFT_SHIFT", {a, bits});
  }
  Value Right(Term a, Term bits) const {
    return e_.Map("ARITHMETIC_RIGHT_SHIFT", {a, bits});
  }
  // Rounded. With no shift, the low 32 bits.
  Value Mul(Term a, Term b, int shift = 0) const {
    return e_.Map("MUL", {a, b}, {{"shift", shift}});
  }
  Value IfAtLeast(Term a, Term b, Term then, Term otherwise) const {
    return e_.Map("SELECT", {e_.Map("GREATER_EQUAL", {a, b}), then, otherwise});
  }

  Long Product(Value a, Term b) const {
    const Value low = And(Mul(a, b), kLowMask);
    return {Sub(Mul(a, b, kLowBits), Right(low, kLowBits - 1)), low};
  }
  Long Carry(Value high, Value low) const {
    return {Add(high, Right(low, kLowBits)), And(low, kLowMask)};
  }

  // a - b, of which only the low 32 bits are known. SUB may not wrap.
  Value WrappedDifference(Value a, Value b) const {
    return Add(Left(Sub(Right(a, 1), Right(b, 1)), 1),
               Sub(And(a, 1), And(b, 1)));
  }

 private:
  Emitter& e_;
};

// NormDivisor, less its fraction bits.
struct Divisor {
  Value shift;
  Value deviation;
  // 2^60 / deviation, to about 27 bits.
  Value reciprocal;
};

Divisor DivisorFor(Emitter& e, Long variance) {
  // The root of 2^61, whose square is the last that Product can hold.
  constexpr int32_t kLargestRoot = 1518500249;
  const Words w(e);
  const auto [high, any_low] = variance;
  const Value low = w.IfAtLeast(0, high, w.Max(any_low, 1), any_low);
  const Value spare = w.IfAtLeast(0, high, w.Add(e.Map("CLZ", {low}), 29),
                                  w.Sub(e.Map("CLZ", {high}), 1));
  const Value bits = w.And(spare, -2);
  const Value first = w.Min(bits, kLowBits);
  const Long scaled{
      w.Left(w.Add(w.Left(high, first), w.Right(low, w.Sub(kLowBits, first))),
             w.Sub(bits, first)),
      w.And(w.Left(low, first), kLowMask)};

  // Newton's steps in Q30 from 0.85, for a number from 1/2 to 2.
  Term reciprocal = 912680550;
  for (int i = 0; i < 6; ++i) {
    const Value half_square =
        w.Mul(w.Mul(scaled.high, reciprocal, 30), reciprocal, 31);
    reciprocal = w.Mul(w.Sub(3 << 29, half_square), reciprocal, 30);
  }
  // That gives the root to within 8. Its last bits are tried one by one.
  Value root = w.Sub(w.Mul(scaled.high, reciprocal, 30), 16);
  for (int bit = 16; bit > 0; bit /= 2) {
    const Value tried = w.Min(w.Add(root, bit), kLargestRoot);
    const Long square = w.Product(tried, tried);
    const Value borrow = w.Right(w.Sub(scaled.low, square.low), 31);
    root = w.IfAtLeast(w.Add(scaled.high, borrow), square.high, tried, root);
  }
  return {w.Right(bits, 1), root, reciprocal.value};
}

// NormDivisor::Divide, for a line of n values.
Value Divided(Emitter& e, Value centered, const Divisor& divisor, int64_t n) {
  constexpr int kGuardBits = 4;
  const Words w(e);
  const Value size = e.Map("ABS", {centered});
  // No value lies more than sqrt(n) deviations out.
  const int headroom = (std::bit_width<uint64_t>(n) + 1) / 2;
  const Value up = w.Sub(divisor.shift, headroom);
  const Value top = w.Right(w.Left(size, w.Max(up, 0)), w.Max(w.Sub(0, up), 0));
  const Value estimate =
      w.Right(w.Mul(top, divisor.reciprocal,
                    60 - NormDivisor::kFractionBits - headroom - kGuardBits),
              kGuardBits);
  const Value rest = w.WrappedDifference(
      w.Left(w.Left(size, divisor.shift), NormDivisor::kFractionBits),
      w.Mul(estimate, divisor.deviation));
  const Value half = w.Right(w.Add(divisor.deviation, 1), 1);
  const Value quotient = w.IfAtLeast(rest, half, w.Add(estimate, 1), estimate);
  return w.IfAtLeast(centered, 0, quotient, w.Sub(0, quotient));
}

Ints AxesOf(const Node& norm) {
  return norm.Has("axes") ? norm.IntList("axes")
                          : Ints{norm.tensor().rank() - 1};
}

int64_t LineOf(const Node& norm) {
  Shape line(norm.shape().size(), 1);
  for (const int64_t axis : AxesOf(norm)) line[axis] = norm.shape()[axis];
  return Product(line);
}

ValueOr Norm(bool centers, const Site& site) {
  Emitter& e = site.e;
  const Words w(e);
  const int64_t n = LineOf(site.node);
  const auto total = [&](Value x) {
    return e.Reduce("REDUCE_SUM", x, AxesOf(site.node));
  };
  const Value x = site.Number(0, site.node.Int("input_zero_point"));
  Value centered = w.Mul(x, n);

  // The squares are summed in two halves.
  const int half = site.x()->scalar() == ScalarType::kInt16 ? 15 : 8;
  const Value squares = w.Mul(x, x);
  const Long upper = w.Product(total(w.Right(squares, half)), n << half);
  const Long lower = w.Product(total(w.And(squares, (1 << half) - 1)), n);
  Long variance =
      w.Carry(w.Add(upper.high, lower.high), w.Add(upper.low, lower.low));
  if (centers) {
    const Value sum = total(x);
    const Long square = w.Product(sum, sum);
    variance = w.Carry(w.Sub(variance.high, square.high),
                       w.Sub(variance.low, square.low));
    centered = w.Sub(centered, sum);
  }
  const int64_t epsilon = site.node.Int("epsilon_steps");
  variance = w.Carry(w.Add(variance.high, epsilon >> kLowBits),
                     w.Add(variance.low, epsilon & kLowMask));

  const Value normalized = Divided(e, centered, DivisorFor(e, variance), n);
  return OutputStage(site, w.Add(w.Mul(normalized, site.operands[1],
                                       NormDivisor::kFractionBits),
                                 site.operands[2]));
}

}  // namespace

bool TakesNorm(const Node& node) {
  // In a longer line, the estimate of a quotient could be too far off.
  return !IsFloat(node.scalar()) && LineOf(node) < 1 << 18;
}

void AddNormConverters(Converters& converters) {
  converters.insert({{"instance_norm", std::bind_front(Norm, true)},
                     {"layer_norm", std::bind_front(Norm, true)},
                     {"rms_norm", std::bind_front(Norm, false)}});
}

}  // namespace qmill::tosa
