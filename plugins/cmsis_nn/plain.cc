#include "plain.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "builtin.h"

namespace qmill::cmsis_nn {
namespace {

// In C, on the elements @0, @1 and @2. WIDE is an unsigned type that holds
// them, in which arithmetic wraps around.
struct Formula {
  std::string_view op;
  const char* on_floats;
  const char* on_integers = nullptr;
};

constexpr char kLarger[] = "@0 < @1 || @1 != @1 ? @1 : @0";
constexpr char kSmaller[] = "@1 < @0 || @1 != @1 ? @1 : @0";

constexpr Formula kElementwiseFormulas[] = {
    {"abs", "fabsf(@0)"},
    {"acos", "acosf(@0)"},
    {"acosh", "acoshf(@0)"},
    {"add", "@0 + @1", "(WIDE)@0 + (WIDE)@1"},
    {"asin", "asinf(@0)"},
    {"asinh", "asinhf(@0)"},
    {"atan", "atanf(@0)"},
    {"atanh", "atanhf(@0)"},
    {"bitwise_and", nullptr, "@0 & @1"},
    {"bitwise_or", nullptr, "@0 | @1"},
    {"bitwise_xor", nullptr, "@0 ^ @1"},
    {"ceil", "ceilf(@0)"},
    {"cos", "cosf(@0)"},
    {"div", "@0 / @1",
     "@1 == 0 ? 0 : (int64_t)@1 + 1 == 0 ? 0 - (WIDE)@0 : (WIDE)(@0 / @1)"},
    {"equal", "@0 == @1", "@0 == @1"},
    {"erf", "erff(@0)"},
    {"exp", "expf(@0)"},
    {"expm1", "expm1f(@0)"},
    {"floor", "floorf(@0)"},
    {"less", "@0 < @1", "@0 < @1"},
    {"less_equal", "@0 <= @1", "@0 <= @1"},
    {"log", "logf(@0)"},
    {"log1p", "log1pf(@0)"},
    {"maximum", kLarger, "@0 < @1 ? @1 : @0"},
    {"minimum", kSmaller, "@1 < @0 ? @1 : @0"},
    {"mod",
     "fmodf(@0, @1) + (fmodf(@0, @1) != 0 && (@0 < 0) != (@1 < 0) ? @1 : 0)",
     "@1 == 0 || (int64_t)@1 == -1 ? 0 : @0 % @1 + (@0 % @1 != 0 && "
     "((int64_t)@0 ^ @1) < 0 ? @1 : 0)"},
    {"mul", "@0 * @1", "(WIDE)@0 * (WIDE)@1"},
    {"neg", "-@0"},
    {"pow", "@1 == 2 ? @0 * @0 : @1 == 3 ? @0 * @0 * @0 : powf(@0, @1)"},
    {"remainder", "fmodf(@0, @1)",
     "@1 == 0 || (int64_t)@1 + 1 == 0 ? 0 : @0 % @1"},
    {"round", "nearbyintf(@0)"},
    {"sigmoid", "1 / (1 + expf(-@0))"},
    {"sin", "sinf(@0)"},
    {"sqrt", "sqrtf(@0)"},
    {"sub", "@0 - @1", "(WIDE)@0 - (WIDE)@1"},
    {"tanh", "tanhf(@0)"},
    {"where", "@0 ? @1 : @2", "@0 ? @1 : @2"}};

// Operators that fold elements by one of those.
constexpr std::pair<std::string_view, std::string_view> kFolds[] = {
    {"avg_pool", "add"},       {"cumulative_product", "mul"},
    {"cumulative_sum", "add"}, {"max_pool", "maximum"},
    {"mean", "add"},           {"reduce_max", "maximum"},
    {"reduce_min", "minimum"}, {"reduce_product", "mul"},
    {"reduce_sum", "add"}};

// Null if there is none for the node's type.
const char* FormulaOf(const Node& node) {
  std::string_view op = node.op().name();
  for (const auto& [folding, by] : kFolds) op = op == folding ? by : op;
  const Formula* found =
      std::ranges::find(kElementwiseFormulas, op, &Formula::op);
  if (found == std::end(kElementwiseFormulas)) return nullptr;
  return IsFloat(node.operands().back()->scalar()) ? found->on_floats
                                                   : found->on_integers;
}

std::string Applied(const Node& node, const Offsets& x) {
  const bool is_long = SizeOf(node.operands().back()->scalar()) == 8;
  return absl::StrCat(
      "(", CType(node.scalar()), ")(",
      absl::StrReplaceAll(FormulaOf(node),
                          {{"@0", x[0]},
                           {"@1", x[1]},
                           {"@2", x[2 % x.size()]},
                           {"WIDE", is_long ? "uint64_t" : "uint32_t"}}),
      ")");
}

void Store(Layer& layer, const std::string& at, const std::string& value,
           Range bounds) {
  layer.Line("y[$0] = $1;", at, value);
  const ScalarType type = layer.node().scalar();
  const Range all = IsFloat(type) ? Range{-HUGE_VAL, HUGE_VAL} : RangeOf(type);
  const auto literal = [&](double bound) {
    return IsFloat(type)
               ? FloatLiteral(bound)
               : IntegerLiteral(
                     Tensor::FromFloats({type}, {static_cast<float>(bound)})
                         .ToInts()[0]);
  };
  if (bounds.min > all.min)
    layer.Line("if (y[$0] < $1) y[$0] = $1;", at, literal(bounds.min));
  if (bounds.max < all.max)
    layer.Line("if (y[$0] > $1) y[$0] = $1;", at, literal(bounds.max));
}

void Store(Layer& layer, const std::string& at, const std::string& value) {
  Store(layer, at, value, ClipOf(layer.node()));
}

void WriteElementwise(Layer& layer) {
  ForEachElement(layer, [&](const Offsets& x) {
    Store(layer, x.back(), Applied(layer.node(), x));
  });
}

void WritePlainClip(Layer& layer) {
  const Node& node = layer.node();
  ForEachElement(layer, [&](const Offsets& x) {
    Store(layer, x[1], x[0], {node.Float("min"), node.Float("max")});
  });
}

// From floats, integers saturate.
void WriteCast(Layer& layer) {
  const ScalarType to = layer.node().scalar();
  ForEachElement(layer, [&](const Offsets& x) {
    if (IsFloat(to)) return layer.Line("y[$0] = (float)$1;", x[1], x[0]);
    if (to == ScalarType::kBool)
      return layer.Line("y[$0] = $1 != 0;", x[1], x[0]);
    const IntegerRange range = IntegerRangeOf(to);
    layer.Line("y[$0] = $1 != $1 ? 0 : $1 <= $2 ? $3 : $1 >= $4 ? $5 : ($6)$1;",
               x[1], x[0], FloatLiteral(range.min), IntegerLiteral(range.min),
               FloatLiteral(range.max), IntegerLiteral(range.max), CType(to));
  });
}

void WriteReduction(Layer& layer) {
  const Node& node = layer.node();
  const Shape& shape = node.operand(0).shape();
  Shape reduced(shape.size(), 1);
  for (const int64_t axis : node.IntList("axes")) reduced[axis] = shape[axis];
  const std::string x = layer.Operand(0);
  layer.ForEach(
      LoopsOver(node.shape(), {StridesOf(shape), StridesOf(node.shape())}), 2,
      [&](const Offsets& at) {
        layer.Line("$0 result = $1[$2];", CType(node.scalar()), x, at[0]);
        layer.ForEach(
            LoopsOver(reduced, {StridesOf(shape)}), 1,
            [&](const Offsets& within) {
              layer.Line(
                  "if ($0 > 0) result = $1;", within[0],
                  Applied(node, {"result", absl::StrCat(x, "[", at[0], " + ",
                                                        within[0], "]")}));
            });
        const bool averages = node.op().Has(kOutputStage);
        Store(
            layer, at[1],
            averages ? absl::StrCat("result / ", Product(reduced)) : "result");
      });
}

// Gives `body` the offsets of each line along the axis, in x and in y.
void ForEachLine(Layer& layer,
                 const std::function<void(const Offsets&)>& body) {
  const auto [outer, size, inner] = AxisSplit::Of(layer.node());
  const int64_t kept = layer.node().shape()[layer.node().Int("axis")];
  layer.Operand(0);
  layer.ForEach(
      LoopsOver({outer, inner}, {{size * inner, 1}, {kept * inner, 1}}), 2,
      body);
}

void WriteCumulative(Layer& layer) {
  const Node& node = layer.node();
  const AxisSplit split = AxisSplit::Of(node);
  ForEachLine(layer, [&](const Offsets& at) {
    layer.Line(
        "$0 total = $1;\n"
        "for (int32_t k = 0; k < $2; ++k) {\n"
        "  const int32_t at = $3 + ($4) * $5;\n"
        "  const $0 next = $6;\n"
        "  y[at] = $7;\n"
        "  total = next;\n"
        "}",
        CType(node.scalar()), node.op().name().ends_with("sum") ? 0 : 1,
        split.size, at[0],
        node.Int("reverse") != 0 ? absl::StrCat(split.size - 1, " - k") : "k",
        split.inner, Applied(node, {"total", "x0[at]"}),
        node.Int("exclusive") != 0 ? "total" : "next");
  });
}

// Each place of the result takes the best element that ranks after the last.
void WriteTopK(Layer& layer) {
  const Node& node = layer.node();
  const AxisSplit split = AxisSplit::Of(node);
  ForEachLine(layer, [&](const Offsets& at) {
    layer.Line(
        "const $0 *line = x0 + $1;\n"
        "for (int32_t place = 0, last = -1; place < $2; ++place) {\n"
        "  int32_t best = -1;\n"
        "  for (int32_t k = 0; k < $3; ++k) {\n"
        "    const $0 value = line[k * $4];\n"
        "    if (last >= 0 && (value $5 line[last * $4] ||\n"
        "                      (value == line[last * $4] && k <= last))) "
        "continue;\n"
        "    if (best < 0 || value $5 line[best * $4]) best = k;\n"
        "  }\n"
        "  y[$6 + place * $4] = last = best;\n"
        "}",
        CType(node.operand(0).scalar()), at[0], node.Int("k"), split.size,
        split.inner, node.Int("largest") != 0 ? ">" : "<", at[1]);
  });
}

// Loops over the result's pixels and channels. `tap` is the statement for the
// input's `pixel` under the tap `tap`.
void WriteWindows(Layer& layer, const Window& window, const std::string& start,
                  const std::string& tap, const std::string& result) {
  const auto& [rows, columns] = window;
  const int64_t channels = layer.node().tensor().channels();
  layer.Line(
      "for (int32_t i = 0; i < $0; ++i) {\n"
      "const int32_t c = i % $1, column = i / $1 % $2, row = i / $1 / $2 % "
      "$3;\n"
      "int32_t taps = 0;\n"
      "float sum = $4;",
      layer.node().tensor().elements(), channels, columns.output(),
      rows.output(), start);
  layer.Line(
      "for (int32_t tap = 0; tap < $0; ++tap) {\n"
      "  const int32_t v = row * $1 + tap / $2 * $3 - $4;\n"
      "  const int32_t u = column * $5 + tap % $2 * $6 - ($7);",
      window.taps(), rows.stride, columns.kernel, rows.dilation,
      rows.leading_pad, columns.stride, columns.dilation, columns.leading_pad);
  layer.Line(
      "  const int32_t pixel = (i / $0 * $1 + v) * $2 + u;\n"
      "  if (v < 0 || v >= $1 || u < 0 || u >= $2) continue;\n"
      "  $3\n"
      "  ++taps;\n"
      "}\n"
      "(void)taps;",
      channels * rows.output() * columns.output(), rows.input, columns.input,
      tap);
  Store(layer, "i", result);
  layer.Line("}");
}

void WriteFilters(Layer& layer) {
  const Convolution conv(layer.node());
  const int64_t depth = conv.channels / conv.groups;
  const std::string x = layer.Operand(0);
  const std::string weights = layer.Operand(1);
  WriteWindows(
      layer, conv.window, layer.Operand(2) + "[c]",
      absl::Substitute("for (int32_t k = 0; k < $0; ++k) sum += $1[pixel * $2 "
                       "+ c / $3 * $0 + k] * "
                       "$4[(c * $5 + tap) * $0 + k];",
                       depth, x, conv.channels, conv.filters / conv.groups,
                       weights, conv.window.taps()),
      "sum");
}

void WritePooling(bool averages, Layer& layer) {
  const Node& node = layer.node();
  const std::string x = absl::StrCat(layer.Operand(0), "[pixel * ",
                                     node.tensor().channels(), " + c]");
  WriteWindows(layer, Window::Of(node), averages ? "0" : "-INFINITY",
               absl::StrCat("sum = ", Applied(node, {"sum", x}), ";"),
               averages ? "taps > 0 ? sum / taps : 0" : "sum");
}

void WriteFloatMatmul(Layer& layer) {
  const Node& node = layer.node();
  const std::string a = layer.Operand(0);
  const std::string b = layer.Operand(1);
  layer.ForEach(LoopsOfMatmul(node), 3, [&](const Offsets& at) {
    layer.Line(
        "float sum = 0;\n"
        "for (int32_t k = 0; k < $0; ++k) sum += $1[$2 + k] * $3[$4 + k * $5];",
        node.operand(0).tensor().channels(), a, at[0], b, at[1],
        node.tensor().channels());
    Store(layer, at[2], "sum");
  });
}

using Writer = void (*)(Layer&);

Writer WriterOf(const Node& node) {
  struct Row {
    std::string_view op;
    Writer write;
    bool takes_integers = false;
  };
  constexpr Row kRows[] = {
      {"arg_top_k", WriteTopK, true},
      {"avg_pool", [](Layer& layer) { WritePooling(true, layer); }},
      {"cast", WriteCast, true},
      {"clip", WritePlainClip, true},
      {"conv2d", WriteFilters},
      {"cumulative_product", WriteCumulative, true},
      {"cumulative_sum", WriteCumulative, true},
      {"dense", WriteFilters},
      {"matmul", WriteFloatMatmul},
      {"max_pool", [](Layer& layer) { WritePooling(false, layer); }},
      {"mean", WriteReduction}};
  const Row* row = std::ranges::find(kRows, node.op().name(), &Row::op);
  if (row != std::end(kRows)) {
    return row->takes_integers || IsFloat(node.operand(0).scalar()) ? row->write
                                                                    : nullptr;
  }
  if (FormulaOf(node) == nullptr || node.Has("input_zero_points"))
    return nullptr;
  return node.op().Has(kElementwise) ? WriteElementwise : WriteReduction;
}

}  // namespace

bool HasPlainForm(const Node& node) {
  return !node.operands().empty() && WriterOf(node) != nullptr;
}

void WritePlain(Layer& layer) {
  if (std::ranges::any_of(layer.node().operands(), IsFloat, &Node::scalar))
    layer.Define("#include <math.h>\n");
  WriterOf(layer.node())(layer);
}

}  // namespace qmill::cmsis_nn
