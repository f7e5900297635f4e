// Operators as the code of one element. A sum that may pass its type is wrapped
// here, as the evaluator wraps it.

#include <algorithm>
#include <map>
#include <string_view>

#include "absl/strings/str_replace.h"
#include "code.h"
#include "qmill/ir/operators.h"

namespace qmill::opencl {
namespace {

using absl::StrCat;
using absl::Substitute;
using enum ScalarType;
using Code = absl::StatusOr<ElementCode>;

// Declares a, b and c: the elements of the broadcast operands.
std::string Broadcasts(const Node& node) {
  std::string text;
  for (size_t o = 0; o < node.operands().size(); ++o) {
    const Node& x = node.operand(o);
    absl::SubstituteAndAppend(&text, "const $0 $1 = X$2($3);\n",
                              IsFloat(x.scalar()) ? "float" : "long",
                              std::string(1, "abc"[o]), o,
                              BroadcastOffset("i", x.shape(), node.shape()));
  }
  return text;
}

ElementCode Elementwise(const Node& node, const std::string& value,
                        Tensor table = {}) {
  return {StrCat(Broadcasts(node), "return ", value, ";"), std::move(table),
          /*reads_once=*/true};
}

std::string Wrapped(ScalarType raw, const std::string& sum) {
  return StrCat(raw == kInt48 ? "WRAP48(" : "as_int((uint)(", sum,
                raw == kInt48 ? ")" : "))");
}

struct Formula {
  std::string_view op;
  const char* on_floats;
  const char* on_integers = nullptr;
};

constexpr Formula kFormulas[] = {
    {"abs", "fabs(a)"},
    {"acos", "acos(a)"},
    {"acosh", "acosh(a)"},
    {"add", "a + b", "(ulong)a + b"},
    {"asin", "asin(a)"},
    {"asinh", "asinh(a)"},
    {"atan", "atan(a)"},
    {"atanh", "atanh(a)"},
    {"bitwise_and", nullptr, "a & b"},
    {"bitwise_or", nullptr, "a | b"},
    {"bitwise_xor", nullptr, "a ^ b"},
    {"ceil", "ceil(a)"},
    {"cos", "cos(a)"},
    {"div", "a / b"},
    {"equal", "a == b", "a == b"},
    {"erf", "erf(a)"},
    {"exp", "exp(a)"},
    {"expm1", "expm1(a)"},
    {"floor", "floor(a)"},
    {"less", "a < b", "a < b"},
    {"less_equal", "a <= b", "a <= b"},
    {"log", "log(a)"},
    {"log1p", "log1p(a)"},
    {"maximum", "a < b || b != b ? b : a", "max(a, b)"},
    {"minimum", "b < a || b != b ? b : a", "min(a, b)"},
    {"mul", "a * b", "(ulong)a * b"},
    {"neg", "-a"},
    {"pow", "b == 2 ? a * a : b == 3 ? a * a * a : pow(a, b)"},
    {"remainder", "fmod(a, b)"},
    {"round", "rint(a)"},
    {"sigmoid", "1 / (1 + exp(-a))"},
    {"sin", "sin(a)"},
    {"sqrt", "sqrt(a)"},
    {"sub", "a - b", "(ulong)a - b"},
    {"tanh", "tanh(a)"},
    {"where", "a != 0 ? b : c", "a != 0 ? b : c"}};

// Null if there is none.
const char* FormulaOf(std::string_view op, ScalarType type) {
  const Formula* found = std::ranges::find(kFormulas, op, &Formula::op);
  if (found == std::end(kFormulas)) return nullptr;
  return IsFloat(type) ? found->on_floats : found->on_integers;
}

Code ByFormula(const Node& node) {
  const ScalarType type = node.operands().back()->scalar();
  const char* formula = FormulaOf(node.op().name(), type);
  QMILL_REQUIRE(formula != nullptr && type != kInt48, "it has no ",
                node.op().name(), " of ", NameOf(type));
  return Elementwise(node, formula);
}

template <char Sign>
Code Arithmetic(const Node& node) {
  if (!node.Has("input_zero_points")) return ByFormula(node);
  const auto term = [&](size_t o) {
    std::string centered =
        Substitute("($0 - $1)", o == 0 ? "a" : "b",
                   LongLiteral(node.IntList("input_zero_points")[o]));
    if (!node.Has("input_shifts")) return centered;
    return Substitute("DOUBLE_ROUND($0 * $1, $2L, $3L)", centered,
                      1 << AddLeftShift(node.operand(0).scalar()),
                      node.IntList("input_multipliers")[o],
                      node.IntList("input_shifts")[o]);
  };
  return Elementwise(
      node, Wrapped(kInt32, StrCat(term(0), std::string(1, Sign), term(1))));
}

Code Prelu(const Node& node) {
  if (IsFloat(node.scalar())) return Elementwise(node, "a < 0 ? a * b : a");
  return Elementwise(
      node, Substitute("(a - $0) * (a < $0 ? b : $1)",
                       LongLiteral(node.IntList("input_zero_points")[0]),
                       1 << kSlopeFractionBits));
}

Code Clip(const Node& node) {
  if (IsFloat(node.scalar())) {
    return Elementwise(node, Substitute("a < $0 ? $0 : a > $1 ? $1 : a",
                                        FloatLiteral(node.Float("min")),
                                        FloatLiteral(node.Float("max"))));
  }
  QMILL_REQUIRE(SizeOf(node.scalar()) < 8, "it has no clip of ",
                NameOf(node.scalar()));
  const Range all = RangeOf(node.scalar());
  const auto bound = [&](const char* name) {
    return LongLiteral(
        static_cast<int64_t>(std::clamp(node.Float(name), all.min, all.max)));
  };
  return Elementwise(
      node, Substitute("clamp(a, $0, $1)", bound("min"), bound("max")));
}

Code Cast(const Node& node) {
  const ScalarType to = node.scalar();
  QMILL_REQUIRE(to != kInt4 && to != kInt48, "it has no cast to ", NameOf(to));
  if (to == kBool) return Elementwise(node, "a != 0");
  const bool saturates = IsFloat(node.operand(0).scalar()) && !IsFloat(to);
  return Elementwise(
      node, saturates ? Substitute("convert_$0_sat(a)", TypeName(to)) : "a");
}

Code Requantize(const Node& node) {
  return Elementwise(node,
                     node.operand(0).scalar() == kInt48 ? "WRAP48(a)" : "a");
}

Code Table(const Node& node) {
  const ScalarType type = node.operand(0).scalar();
  return Elementwise(node,
                     type == kInt16
                         ? "TABLE[256 + (a >> 7)] * (128 - (a & 127)) + "
                           "TABLE[257 + (a >> 7)] * (a & 127)"
                         : StrCat("TABLE[a + ", -IntegerRangeOf(type).min, "]"),
                     node.TensorAttr("table"));
}

// `value` has SCALE and ZERO in it.
Code WithScales(const Node& node, const TensorType& type,
                const std::string& value) {
  const Quantization& q = type.quantization;
  QMILL_REQUIRE(q.zero_points == Ints(q.scales.size(), q.zero_point()),
                "it converts only with one zero point");
  const std::vector<float> scales(q.scales.begin(), q.scales.end());
  const std::string channel =
      q.per_channel() ? Substitute("i / $0 % $1", StridesOf(type.shape)[q.axis],
                                   scales.size())
                      : "0";
  return Elementwise(
      node,
      absl::StrReplaceAll(value, {{"SCALE", "TABLE[" + channel + "]"},
                                  {"ZERO", LongLiteral(q.zero_point())}}),
      Tensor::FromFloats({kFloat32, {std::ssize(scales)}}, scales));
}

// A saturating conversion takes NaN to 0.
Code Quantize(const Node& node) {
  const IntegerRange range = IntegerRangeOf(node.scalar(), node.Int("bits"));
  return WithScales(node, node.tensor(),
                    Substitute("clamp((long)convert_$0_sat($1(a / SCALE)), $2 "
                               "- ZERO, $3 - ZERO) + ZERO",
                               IsNarrow(node.scalar()) ? "int" : "long",
                               node.String("ties") == "even" ? "rint" : "round",
                               LongLiteral(range.min), LongLiteral(range.max)));
}

Code Dequantize(const Node& node) {
  return WithScales(node, node.operand(0).tensor(),
                    "(float)(a - ZERO) * SCALE");
}

ElementCode Moved(const std::string& offset) {
  return {StrCat("return X0(", offset, ");"), {}, /*reads_once=*/true};
}

Code Reshape(const Node&) { return Moved("i"); }

Code Transpose(const Node& node) {
  const Ints dense = StridesOf(node.operand(0).shape());
  Ints strides = node.IntList("permutation");
  for (int64_t& axis : strides) axis = dense[axis];
  return Moved(OffsetOf("i", node.shape(), strides));
}

Code Slice(const Node& node) {
  Ints strides = StridesOf(node.operand(0).shape());
  int64_t first = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    first += node.IntList("begin")[axis] * strides[axis];
    strides[axis] *= node.IntList("steps")[axis];
  }
  return Moved(StrCat(first, " + ", OffsetOf("i", node.shape(), strides)));
}

Code Broadcast(const Node& node) {
  return ElementCode{StrCat(
      "return X0(", BroadcastOffset("i", node.operand(0).shape(), node.shape()),
      ");")};
}

Code Concat(const Node& node) {
  const int64_t axis = node.Int("axis");
  const int64_t inner = StridesOf(node.shape())[axis];
  std::string body = Substitute("const int line = i / $0, k = i % $0;\n",
                                node.shape()[axis] * inner);
  for (int64_t o = 0, first = 0; o < std::ssize(node.operands()); ++o) {
    const int64_t size = node.operand(o).shape()[axis] * inner;
    absl::SubstituteAndAppend(&body,
                              "if (k < $0) return X$1(line * $2 + k - $3);\n",
                              first + size, o, size, first);
    first += size;
  }
  return ElementCode{body + "return 0;", {}, /*reads_once=*/true};
}

Code Pad(const Node& node) {
  const Shape& x = node.operand(0).shape();
  std::string body = "uint k, j = 0;\n";
  for (size_t axis = 0; axis < x.size(); ++axis) {
    absl::SubstituteAndAppend(&body,
                              "k = (uint)i / $0 % $1 - $2;\nif (k >= $3) "
                              "return TABLE[0];\nj = j * $3 + k;\n",
                              StridesOf(node.shape())[axis], node.shape()[axis],
                              node.IntList("before")[axis], x[axis]);
  }
  return ElementCode{body + "return X0(j);", node.TensorAttr("fill"),
                     /*reads_once=*/true};
}

Code Gather(const Node& node) {
  const Shape& x = node.operand(0).shape();
  const int64_t axis = node.Int("axis");
  return ElementCode{Substitute(
      "const long k = X1(i / $0 % $1);\n"
      "if (k < -$2 || k >= $2) {\n  FAIL();\n  return 0;\n}\n"
      "return X0((i / $0 / $1 * $2 + (int)(k < 0 ? k + $2 : k)) * $0 + i % "
      "$0);",
      StridesOf(x)[axis], node.operand(1).tensor().elements(), x[axis])};
}

// Folds the elements of the operand that a result stands for into `a`.
std::string Folded(const Node& node, const std::string& start,
                   const std::string& formula) {
  const Shape& x = node.operand(0).shape();
  Shape line(x.size(), 1);
  for (const int64_t axis : node.IntList("axes")) line[axis] = x[axis];
  return Substitute(
      "const int first = $0;\n$1 a = $2;\nfor (int k = $3; k < $4; ++k) {\n  "
      "const $1 b = X0(first + $5);\n  a = $6;\n}\n",
      OffsetOf("i", node.shape(), StridesOf(x)),
      IsFloat(node.scalar()) ? "float" : "long",
      start.empty() ? "X0(first)" : start, start.empty() ? 1 : 0, Product(line),
      OffsetOf("k", line, StridesOf(x)), formula);
}

Code Mean(const Node& node) {
  const std::string sum = Folded(
      node, "0", StrCat("a + b - ", LongLiteral(node.Int("input_zero_point"))));
  const int64_t count =
      node.operand(0).tensor().elements() / node.tensor().elements();
  return ElementCode{StrCat(
      sum, "return ",
      IsFloat(node.scalar()) ? StrCat("a / ", count) : Wrapped(kInt32, "a"),
      ";")};
}

Code Reduce(const char* by, const Node& node) {
  QMILL_REQUIRE(node.scalar() != kInt48, "it reduces no int48");
  return ElementCode{Folded(node, "", FormulaOf(by, node.scalar())) +
                     "return a;"};
}

// Runs `statement` for each `pixel` under a `tap`, for a result with channel
// `c`.
std::string ForEachTap(const Node& node, const std::string& statement) {
  const auto [rows, columns] = Window::Of(node);
  const auto loop = [](const char* name, const WindowAxis& axis,
                       const char* index) {
    return Substitute(
        "for (int t$0 = 0; t$0 < $1; ++t$0) {\nconst int $0 = $2 * $3 + t$0 * "
        "$4 - $5;\nif ($0 < 0 || $0 >= $6) continue;\n",
        name, axis.kernel, index, axis.stride, axis.dilation, axis.leading_pad,
        axis.input);
  };
  return StrCat(
      Substitute("const int c = i % $0, column = i / $0 % $1, row = i / $0 / "
                 "$1 % $2, image = i / $0 / $1 / $2;\n",
                 node.tensor().channels(), columns.output(), rows.output()),
      loop("v", rows, "row"), loop("u", columns, "column"),
      Substitute(
          "const int pixel = (image * $0 + v) * $1 + u, tap = tv * $2 + tu;\n",
          rows.input, columns.input, columns.kernel),
      statement, "\n}\n}\n");
}

template <bool Averages>
Code Pool(const Node& node) {
  const bool is_float = IsFloat(node.scalar());
  const std::string step =
      Substitute("b = X0(pixel * $0 + c);\na = count++ == 0 ? b : $1;",
                 node.tensor().channels(),
                 FormulaOf(Averages ? "add" : "maximum", node.scalar()));
  return ElementCode{
      StrCat(is_float ? "float" : "long", " a = 0, b;\nint count = 0;\n",
             ForEachTap(node, step),
             !Averages  ? "return a;"
             : is_float ? "return a / max(count, 1);"
                        : "return divide_ties_away(a, max(count, 1));")};
}

// The plain twin of FiltersCode, for what that leaves.
Code Filters(const Node& node) {
  QMILL_REQUIRE(!IsFloat(node.scalar()), "it has no ", node.op().name(),
                " of floats");
  const Shape& weights = node.operand(1).shape();
  const std::string products = Substitute(
      "for (int k = 0; k < $0; ++k) sum += (X0(pixel * $1 + c / $2 * $0 + k) - "
      "$3) * (X1((c * $4 + tap) * $0 + k) - $5);",
      weights.back(), node.operand(0).tensor().channels(),
      weights[0] / std::max<int64_t>(node.Int("groups"), 1),
      LongLiteral(node.Int("input_zero_point")),
      Product(weights) / weights[0] / weights.back(),
      LongLiteral(node.Int("weight_zero_point")));
  return ElementCode{StrCat(
      "long sum = 0;\n",
      weights.size() > 2
          ? ForEachTap(node, products)
          : Substitute("const int c = i % $0, pixel = i / $0, tap = 0;\n$1\n",
                       weights[0], products),
      "return ", Wrapped(node.operand(2).scalar(), "sum + X2(c)"), ";")};
}

Code Matmul(const Node& node) {
  QMILL_REQUIRE(!IsFloat(node.scalar()), "it has no matmul of floats");
  const auto batch_of = [](const Node& x) {
    return Shape(x.shape().begin(), x.shape().end() - 2);
  };
  const auto matrix = [&](int o) {
    return BroadcastOffset("matrix", batch_of(node.operand(o)), batch_of(node));
  };
  const Ints& zeros = node.IntList("input_zero_points");
  return ElementCode{Substitute(
      "const int matrix = i / $0 / $1, a = (($3) * $1 + i / $0 % $1) * $2, b = "
      "($4) * $2 * $0 + i % $0;\n"
      "long sum = 0;\n"
      "for (int k = 0; k < $2; ++k) sum += (X0(a + k) - $5) * (X1(b + k * $0) "
      "- $6);\n"
      "return $7;",
      node.tensor().channels(), node.shape().end()[-2],
      node.operand(0).tensor().channels(), matrix(0), matrix(1), zeros[0],
      zeros[1], Wrapped(AccumulatorOf(node.operand(0).scalar()), "sum"))};
}

Code Resize(const Node& node) {
  const bool is_nearest = node.String("mode") == "nearest";
  QMILL_REQUIRE(is_nearest || !IsFloat(node.scalar()),
                "it blends only integers");
  const ResizeSampling axes[] = {ResizeSampling::Of(node, 0),
                                 ResizeSampling::Of(node, 1)};
  std::string body = Substitute(
      "const int line = i / $0 / $1, at0 = line % $2, at1 = i / $0 % $1;\n",
      node.shape()[3], axes[1].size, axes[0].size);
  for (const int a : {0, 1}) {
    absl::SubstituteAndAppend(
        &body,
        "const long p$0 = clamp(at$0 * $1L + $2, 0L, $3L), far$0 = p$0 % $4, "
        "near$0 = $4 - far$0;\n"
        "const int low$0 = p$0 / $4, high$0 = min(low$0 + 1, $5);\n",
        a, axes[a].step, LongLiteral(axes[a].offset),
        (axes[a].input - 1) * axes[a].denominator, axes[a].denominator,
        axes[a].input - 1);
  }
  const auto pixel = [&](const char* row, const char* column) {
    return Substitute("X0(((line / $0 * $1 + $2) * $3 + $4) * $5 + i % $5)",
                      axes[0].size, axes[0].input, row, axes[1].input, column,
                      node.shape()[3]);
  };
  if (is_nearest)
    return ElementCode{StrCat(body, "return ", pixel("low0", "low1"), ";")};
  return ElementCode{
      body + Substitute("return divide_ties_away(near0 * (near1 * $0 + far1 * "
                        "$1) + far0 * (near1 * $2 + far1 * $3), $4L);",
                        pixel("low0", "low1"), pixel("low0", "high1"),
                        pixel("high0", "low1"), pixel("high0", "high1"),
                        axes[0].denominator * axes[1].denominator)};
}

using Writer = std::function<Code(const Node&)>;

const std::map<std::string, Writer>& Writers() {
  using std::bind_front;
  static const auto* const kWriters = new std::map<std::string, Writer>{
      {"add", Arithmetic<'+'>},
      {"avg_pool", Pool<true>},
      {"broadcast", Broadcast},
      {"cast", Cast},
      {"clip", Clip},
      {"concat", Concat},
      {"conv2d", Filters},
      {"dense", Filters},
      {"dequantize", Dequantize},
      {"gather", Gather},
      {"matmul", Matmul},
      {"max_pool", Pool<false>},
      {"mean", Mean},
      {"mul", Arithmetic<'*'>},
      {"pad", Pad},
      {"prelu", Prelu},
      {"quantize", Quantize},
      {"reduce_max", bind_front(Reduce, "maximum")},
      {"reduce_min", bind_front(Reduce, "minimum")},
      {"reduce_product", bind_front(Reduce, "mul")},
      {"reduce_sum", bind_front(Reduce, "add")},
      {"requantize", Requantize},
      {"rescale", Requantize},
      {"reshape", Reshape},
      {"resize", Resize},
      {"slice", Slice},
      {"sub", Arithmetic<'-'>},
      {"table", Table},
      {"transpose", Transpose}};
  return *kWriters;
}

}  // namespace

absl::StatusOr<ElementCode> ElementCodeOf(const Node& node) {
  for (const EmitOpenCl* facet : node.op().FindAll<EmitOpenCl>()) {
    if (Code code = facet->emit(node); code.ok()) return code;
  }
  const auto writer = Writers().find(node.op().name());
  return writer != Writers().end() ? writer->second(node) : ByFormula(node);
}

}  // namespace qmill::opencl
