// The table of operators, and the layers that are plain loop nests.

#include "builtin.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "plain.h"

namespace qmill::cmsis_nn {
namespace {

using enum ScalarType;

// Keeps every index and size of the C code within 32 bits.
constexpr int64_t kMaxBytes = 1 << 28;
constexpr int64_t kMaxPoolTaps = 1 << 15;

// Declares the node's stage, and gives a function that stores a value through
// it at an offset of the result.
auto DeclareStage(Layer& layer, ScalarType raw = kInt32) {
  layer.Use("stage");
  layer.Line("static const qm_stage stage = $0;", StageOf(layer.node()));
  return [&layer, raw, ratios = DeclareRatios(layer)](const std::string& value,
                                                      const std::string& at,
                                                      const char* after = "") {
    const std::string channel =
        ratios == "NULL"
            ? "0"
            : absl::StrCat("(", at, ") % ", layer.node().tensor().channels());
    layer.Line("$0(&stage, $1, $2, $3, y, $4);$5",
               raw == kInt48 ? "qm_put48" : "qm_put", ratios, channel, value,
               at, after);
  };
}

std::string Less(const std::string& value, int64_t zero_point) {
  if (zero_point == 0) return value;
  return absl::StrCat("(", value, zero_point < 0 ? " + " : " - ",
                      std::abs(zero_point), ")");
}

template <char Beats>
void WriteExtreme(Layer& layer) {
  if (IsNarrow(layer.node().scalar())) return WriteArithmetic(layer);
  ForEachElement(layer, [&](const Offsets& x) {
    layer.Line("y[$0] = $1 $3 $2 ? $1 : $2;", x[2], x[0], x[1], Beats);
  });
}

void WriteCast(Layer& layer) {
  const ScalarType to = layer.node().scalar();
  ForEachElement(layer, [&](const Offsets& x) {
    layer.Line("y[$0] = ($1)$2;", x[1], to == kBool ? "_Bool" : CType(to),
               x[0]);
  });
}

void WriteRequantize(Layer& layer) {
  if (layer.node().operand(0).scalar() != kInt48) return WriteRescale(layer);
  const auto put = DeclareStage(layer, kInt48);
  ForEachElement(layer, [&](const Offsets& x) { put(x[0], x[1]); });
}

// Gives the scale for the element at an offset of `type`.
auto DeclareScales(Layer& layer, const TensorType& type) {
  const Quantization& q = type.quantization;
  std::string channel;
  if (q.per_channel()) {
    const std::vector<float> scales(q.scales.begin(), q.scales.end());
    layer.Table("scales",
                Tensor::FromFloats({kFloat32, {std::ssize(scales)}}, scales));
    channel = absl::StrCat(") / ", StridesOf(type.shape)[q.axis], " % ",
                           scales.size(), "]");
  }
  return [channel, scale = FloatLiteral(q.scale())](const std::string& at) {
    return channel.empty() ? scale : absl::StrCat("scales[(", at, channel);
  };
}

void WriteQuantize(Layer& layer) {
  const Node& node = layer.node();
  const IntegerRange range = IntegerRangeOf(node.scalar(), node.Int("bits"));
  const auto scale = DeclareScales(layer, node.tensor());
  layer.Use("quantize");
  ForEachElement(layer, [&](const Offsets& x) {
    layer.Line("const int64_t steps = qm_round($0 / $1, $2);", x[0],
               scale(x[1]), node.String("ties") == "even" ? 1 : 0);
    layer.Line("y[$0] = ($1)qm_clamp64($2, $3, $4);", x[1],
               CType(node.scalar()),
               Less("steps", -node.tensor().quantization.zero_point()),
               range.min, range.max);
  });
}

void WriteDequantize(Layer& layer) {
  const TensorType& type = layer.node().operand(0).tensor();
  const auto scale = DeclareScales(layer, type);
  ForEachElement(layer, [&](const Offsets& x) {
    layer.Line("y[$0] = (float)$1 * $2;", x[1],
               Less(x[0], type.quantization.zero_point()), scale(x[1]));
  });
}

void WriteReduction(Layer& layer) {
  if (WriteReductionOfRows(layer)) return;
  const Node& node = layer.node();
  const Shape& shape = node.operand(0).shape();
  Shape reduced(shape.size(), 1);
  for (const int64_t axis : node.IntList("axes")) reduced[axis] = shape[axis];
  const std::string x = layer.Operand(0);
  const bool sums = node.Is("mean");
  const auto put = DeclareStage(layer);
  const Loops kept =
      LoopsOver(node.shape(), {StridesOf(shape), StridesOf(node.shape())});
  layer.ForEach(kept, 2, [&](const Offsets& at) {
    layer.Line("int32_t result = $0;",
               sums ? "0" : absl::StrCat(x, "[", at[0], "]"));
    layer.ForEach(
        LoopsOver(reduced, {StridesOf(shape)}), 1, [&](const Offsets& within) {
          const std::string value =
              absl::StrCat(x, "[", at[0], " + ", within[0], "]");
          if (sums) {
            layer.Line("result = (int32_t)((int64_t)result + $0);",
                       Less(value, node.Int("input_zero_point")));
          } else {
            layer.Line("result = $0(result, $1);",
                       node.Is("reduce_max") ? "qm_max" : "qm_min", value);
          }
        });
    put("result", at[1]);
  });
}

template <char Beats>
void WriteArgExtreme(Layer& layer) {
  const Node& node = layer.node();
  const AxisSplit split = AxisSplit::Of(node);
  const auto [outer, size, inner] = split;
  const std::string beats =
      Beats + std::string(node.Int("last") != 0 ? "=" : "");
  layer.ForEach(LoopsOver({outer, inner}, {{size * inner, 1}, {inner, 1}}), 2,
                [&](const Offsets& at) {
                  layer.Line(
                      "int32_t best = 0;\n"
                      "for (int32_t k = 1; k < $0; ++k) {\n"
                      "  if ($1[$2 + k * $3] $4 $1[$2 + best * $3]) best = k;\n"
                      "}\n"
                      "y[$5] = best;",
                      split.size, layer.Operand(0), at[0], split.inner, beats,
                      at[1]);
                });
}

// A node whose operator brings its own C.
void WriteEmitted(Layer& layer, const CFunction& function) {
  const Node& node = layer.node();
  for (int64_t i = 0; i < std::ssize(node.operands()); ++i) {
    layer.Line("(void)$0;", layer.Operand(i));
  }
  for (const auto& [name, table] : function.tables) layer.Table(name, table);
  layer.Define(function.helpers);
  if (!node.op().Has(kOutputStage)) return layer.Line("$0", function.body);
  const auto put = DeclareStage(layer);
  layer.Line("#define QM_STORE(index, sum) do { \\");
  put("(sum)", "(index)", " } while (0)");
  layer.Line("$0\n#undef QM_STORE", function.body);
}

void WriteResize(Layer& layer) {
  const Node& node = layer.node();
  const Shape& from = node.operand(0).shape();
  layer.Use("resize");
  for (const int i : {0, 1}) {
    layer.Line(
        "static const qm_sampler $0 = $1;", i == 0 ? "rows" : "columns",
        Braced(from[i + 1], node.shape()[i + 1], node.IntList("steps")[i],
               node.IntList("offsets")[i], node.IntList("denominators")[i]));
  }
  layer.ForEach(
      LoopsOver({from[0]},
                {{StridesOf(from)[0]}, {StridesOf(node.shape())[0]}}),
      2, [&](const Offsets& at) {
        layer.Line("qm_resize($0, $1, $2, &rows, &columns, $3 + $4, y + $5);",
                   TypeTag(node.scalar()),
                   node.String("mode") == "linear" ? 1 : 0, from[3],
                   layer.Operand(0), at[0], at[1]);
      });
}

// Where the elements of a block lie in a tensor.
struct Placement {
  std::string start;
  Ints strides;
};

std::string From(const std::string& tensor, int64_t offset) {
  return offset == 0 ? tensor : absl::StrCat("(", tensor, " + ", offset, ")");
}

void Copy(Layer& layer, const Shape& block, const Placement& from,
          const Placement& to) {
  Loops loops = LoopsOver(block, {from.strides, to.strides});
  int64_t run = 0;
  if (!loops.empty() && loops.back().steps == Ints{1, 1}) {
    run = loops.back().count;
    loops.pop_back();
  }
  layer.ForEach(loops, 2, [&](const Offsets& at) {
    layer.Line(run > 0 ? "memcpy($0 + $1, $2 + $3, $4);" : "$0[$1] = $2[$3];",
               to.start, at[1], from.start, at[0],
               run * SizeOf(layer.node().scalar()));
  });
}

void Collect(Layer& layer, int64_t offset, const Ints& strides) {
  const Shape& shape = layer.node().shape();
  Copy(layer, shape, {From(layer.Operand(0), offset), strides},
       {"y", StridesOf(shape)});
}

void Place(Layer& layer, int64_t operand, int64_t offset) {
  const TensorType& x = layer.node().operand(operand).tensor();
  if (x.elements() == 0) return;
  Copy(layer, x.shape, {layer.Operand(operand), StridesOf(x.shape)},
       {From("y", offset), StridesOf(layer.node().shape())});
}

void WriteTranspose(Layer& layer) {
  const Ints dense = StridesOf(layer.node().operand(0).shape());
  Ints strides = layer.node().IntList("permutation");
  for (int64_t& axis : strides) axis = dense[axis];
  Collect(layer, 0, strides);
}

void WriteSlice(Layer& layer) {
  const Node& node = layer.node();
  Ints strides = StridesOf(node.operand(0).shape());
  int64_t offset = 0;
  for (size_t i = 0; i < strides.size(); ++i) {
    offset += node.IntList("begin")[i] * strides[i];
    strides[i] *= node.IntList("steps")[i];
  }
  Collect(layer, offset, strides);
}

void WriteBroadcast(Layer& layer) {
  const Node& node = layer.node();
  Collect(layer, 0, StridesOf(node.operand(0).shape(), node.shape()));
}

void WriteConcat(Layer& layer) {
  const Node& node = layer.node();
  const int64_t axis = node.Int("axis");
  int64_t position = 0;
  for (int64_t i = 0; i < std::ssize(node.operands()); ++i) {
    Place(layer, i, position * StridesOf(node.shape())[axis]);
    position += node.operand(i).shape()[axis];
  }
}

void WritePad(Layer& layer) {
  const Node& node = layer.node();
  const Tensor& fill = node.TensorAttr("fill");
  layer.Line("for (int32_t i = 0; i < $0; ++i) y[i] = $1;",
             node.tensor().elements(),
             IsFloat(fill.scalar()) ? FloatLiteral(fill.ToFloats()[0])
                                    : IntegerLiteral(fill.ToInts()[0]));
  const Ints strides = StridesOf(node.shape());
  Place(layer, 0,
        std::inner_product(strides.begin(), strides.end(),
                           node.IntList("before").begin(), int64_t{0}));
}

void WriteGather(Layer& layer) {
  const Node& node = layer.node();
  const AxisSplit split = AxisSplit::Of(node);
  const int64_t count = node.operand(1).tensor().elements();
  const std::string x = layer.Operand(0);
  layer.ForEach(
      LoopsOver({count}, {{1}, {split.inner}}), 2, [&](const Offsets& at) {
        layer.Line("$0 index = $1[$2];", CType(node.operand(1).scalar()),
                   layer.Operand(1), at[0]);
        layer.Line("if (index < 0) index += $0;", split.size);
        layer.FailIf(absl::StrCat("index < 0 || index >= ", split.size),
                     "QM_INDEX_ERROR");
        Copy(layer, {split.outer, split.inner},
             {absl::StrCat("(", x, " + index * ", split.inner, ")"),
              {split.size * split.inner, 1}},
             {absl::StrCat("(y + ", at[1], ")"), {count * split.inner, 1}});
      });
}

absl::Status CheckArithmetic(const Node& node) {
  QMILL_REQUIRE(node.Has("input_zero_points"),
                "it has no arithmetic on integers without scales");
  return absl::OkStatus();
}

absl::Status CheckCast(const Node& node) {
  QMILL_REQUIRE(!IsFloat(node.scalar()), "it has no cast to ",
                NameOf(node.scalar()));
  return absl::OkStatus();
}

absl::Status CheckAverage(const Node& node) {
  QMILL_REQUIRE(Window::Of(node).taps() <= kMaxPoolTaps,
                "the window is over the limit of ", kMaxPoolTaps, " elements");
  return absl::OkStatus();
}

absl::Status CheckConversion(const Node& node) {
  const TensorType& type =
      (IsFloat(node.scalar()) ? node.operand(0) : node).tensor();
  const Quantization& q = type.quantization;
  const int64_t shared = IsWide(type.scalar) ? 0 : q.zero_point();
  QMILL_REQUIRE(
      q.zero_points == Ints(q.scales.size(), shared),
      "it converts only with one zero point, and a wide sum with none");
  return absl::OkStatus();
}

// The types that an operator's first operand may have.
enum class Takes : uint8_t { kNarrow, kIntegers, kAny };

struct Operator {
  void (*write)(Layer&);
  Takes takes = Takes::kNarrow;
  // Optional: what else a node must satisfy.
  absl::Status (*check)(const Node&) = nullptr;
};

const Operator* FindOperator(const Node& node) {
  static const auto* const kOperators = new std::map<std::string, Operator>{
      {"add", {WriteArithmetic, Takes::kNarrow, CheckArithmetic}},
      {"arg_max", {WriteArgExtreme<'>'>, Takes::kAny}},
      {"arg_min", {WriteArgExtreme<'<'>, Takes::kAny}},
      {"avg_pool", {WritePool, Takes::kNarrow, CheckAverage}},
      {"broadcast", {WriteBroadcast, Takes::kAny}},
      {"cast", {WriteCast, Takes::kIntegers, CheckCast}},
      {"clip", {WriteClip}},
      {"concat", {WriteConcat, Takes::kAny}},
      {"conv2d", {WriteConvolution}},
      {"dense", {WriteConvolution}},
      {"dequantize", {WriteDequantize, Takes::kIntegers, CheckConversion}},
      {"gather", {WriteGather, Takes::kAny}},
      {"matmul", {WriteMatmul}},
      {"max_pool", {WritePool}},
      {"maximum", {WriteExtreme<'>'>, Takes::kIntegers}},
      {"mean", {WriteReduction}},
      {"minimum", {WriteExtreme<'<'>, Takes::kIntegers}},
      {"mul", {WriteArithmetic, Takes::kNarrow, CheckArithmetic}},
      {"pad", {WritePad, Takes::kAny}},
      {"prelu", {WriteArithmetic}},
      {"quantize", {WriteQuantize, Takes::kAny, CheckConversion}},
      {"reduce_max", {WriteReduction}},
      {"reduce_min", {WriteReduction}},
      {"requantize", {WriteRequantize, Takes::kIntegers}},
      {"rescale", {WriteRequantize}},
      {"reshape", {nullptr, Takes::kAny}},
      {"resize", {WriteResize}},
      {"slice", {WriteSlice, Takes::kAny}},
      {"softmax", {WriteSoftmax}},
      {"sub", {WriteArithmetic, Takes::kNarrow, CheckArithmetic}},
      {"table", {WriteTable}},
      {"transpose", {WriteTranspose, Takes::kAny}}};
  const auto it = kOperators->find(node.op().name());
  return it == kOperators->end() ? nullptr : &it->second;
}

absl::Status CheckOperator(const Node& node) {
  const Operator* op = FindOperator(node);
  QMILL_REQUIRE(op != nullptr, "it has no kernel for ", node.op().name());
  const ScalarType type = node.operand(0).scalar();
  QMILL_REQUIRE(op->takes == Takes::kAny || IsNarrow(type) ||
                    (op->takes == Takes::kIntegers && !IsFloat(type)),
                "it has no ", node.op().name(), " of ", NameOf(type));
  return op->check != nullptr ? op->check(node) : absl::OkStatus();
}

}  // namespace

void ForEachElement(Layer& layer,
                    const std::function<void(const Offsets&)>& body) {
  const Node& node = layer.node();
  std::vector<Ints> strides;
  for (const Node* operand : node.operands()) {
    strides.push_back(StridesOf(operand->shape(), node.shape()));
  }
  strides.push_back(StridesOf(node.shape()));
  layer.ForEach(LoopsOver(node.shape(), strides), strides.size(),
                [&](Offsets at) {
                  for (size_t i = 0; i + 1 < at.size(); ++i) {
                    at[i] = absl::StrCat(layer.Operand(i), "[", at[i], "]");
                  }
                  body(at);
                });
}

Loops LoopsOfMatmul(const Node& node, bool by_rows) {
  // The result's rows follow `a` alone, and its columns `b` alone.
  const auto strides = [&](int64_t i, int64_t row, int64_t column) {
    Shape frame = node.shape();
    std::copy_n(node.operand(i).shape().end() - 2, 2, frame.end() - 2);
    Ints steps = StridesOf(node.operand(i).shape(), frame);
    steps.end()[-2] = row;
    steps.end()[-1] = column;
    return steps;
  };
  Shape walked = node.shape();
  if (by_rows) walked.back() = 1;
  return LoopsOver(walked, {strides(0, node.operand(0).tensor().channels(), 0),
                            strides(1, 0, 1), StridesOf(node.shape())});
}

absl::Status CheckTensor(const TensorType& type) {
  QMILL_REQUIRE(!IsHalfFloat(type.scalar), "it has no ", NameOf(type.scalar));
  QMILL_REQUIRE(type.bytes() <= kMaxBytes, ToString(type.shape),
                " is over the limit of 256 MiB for a tensor");
  return absl::OkStatus();
}

absl::Status CheckBuiltin(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckTensor(node.tensor()));
  for (const Node* operand : node.operands()) {
    QMILL_RETURN_IF_ERROR(CheckTensor(operand->tensor()));
    QMILL_REQUIRE(operand->tensor().elements() > 0 ||
                      node.op().Has(kMovesData) ||
                      node.tensor().elements() == 0,
                  "an operand is empty");
  }
  // Its body is checked as a graph of its own.
  if (node.Is(Structure::kScan)) return absl::OkStatus();
  absl::Status emitted = Emit(node).status();
  if (emitted.ok() || HasPlainForm(node)) return absl::OkStatus();
  const bool brings_c = node.op().Find<EmitC>() != nullptr;
  return brings_c && FindOperator(node) == nullptr ? emitted
                                                   : CheckOperator(node);
}

absl::StatusOr<CFunction> Emit(const Node& node) {
  QMILL_REQUIRE(!node.type().is_tuple(), "it gives a tuple");
  absl::StatusOr<CFunction> function = absl::NotFoundError("it brings no C");
  for (const EmitC* facet : node.op().FindAll<EmitC>()) {
    function = Guarded([&] { return facet->emit(node); });
    if (function.ok()) break;
  }
  return function;
}

void WriteBuiltin(Layer& layer) {
  const absl::StatusOr<CFunction> function = Emit(layer.node());
  if (function.ok()) return WriteEmitted(layer, *function);
  if (!CheckOperator(layer.node()).ok()) return WritePlain(layer);
  FindOperator(layer.node())->write(layer);
}

}  // namespace qmill::cmsis_nn
