// The layers whose kernels take a run of neighbouring elements, and so have a
// path for Helium.

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "builtin.h"

namespace qmill::cmsis_nn {
namespace {

struct Mapping {
  const char* function;
  int64_t zero = 0;
  IntegerRange bounds = {0, 1};
};

void WriteMapping(Layer& layer, const Mapping& mapping,
                  const std::string& stage) {
  const Node& node = layer.node();
  const std::string x = layer.Operand(0);
  const bool has_table = node.Has("table");
  const std::string table =
      has_table ? layer.Table("table", node.TensorAttr("table")) : "NULL";
  const std::string ratios = DeclareRatios(layer);
  const int64_t count =
      ratios == "NULL" ? node.tensor().elements() : node.tensor().channels();
  layer.Use("stage");
  layer.Use("map");
  layer.Line("static const qm_mapping mapping = $0;",
             Braced(mapping.function, TypeTag(node.operand(0).scalar()),
                    TypeTag(has_table ? node.TensorAttr("table").scalar()
                                      : node.scalar()),
                    count, mapping.zero, mapping.bounds.min, mapping.bounds.max,
                    stage));
  layer.ForEach(LoopsOver({node.tensor().elements() / count}, {{count}}), 1,
                [&](const Offsets& at) {
                  layer.Line("qm_map(&mapping, $0, $1, $2 + $3, y + $3);",
                             table, ratios, x, at[0]);
                });
}

}  // namespace

void WriteArithmetic(Layer& layer) {
  const Node& node = layer.node();
  std::vector<Ints> strides = {StridesOf(node.operand(0).shape(), node.shape()),
                               StridesOf(node.operand(1).shape(), node.shape()),
                               StridesOf(node.shape())};
  if (!RatiosOf(node).empty()) {
    strides.push_back(StridesOf({node.tensor().channels()}, node.shape()));
  }
  Loops loops = LoopsOver(node.shape(), strides);
  Loop run{1, {0, 0}};
  if (!loops.empty()) {
    run = loops.back();
    loops.pop_back();
  }
  const auto operand = [&](size_t i) {
    const auto entry = [&](const char* name, int64_t otherwise) {
      return node.Has(name) ? node.IntList(name)[i] : otherwise;
    };
    return Braced(TypeTag(node.operand(i).scalar()), run.steps[i],
                  entry("input_zero_points", 0), entry("input_multipliers", 0),
                  entry("input_shifts", 31));
  };
  layer.Use("stage");
  layer.Use("binary");
  layer.Line(
      "static const qm_binary run = {\n    QM_$0, $1, $2, $3, $4,\n    $5};",
      absl::AsciiStrToUpper(node.op().name()), run.count,
      node.Has("input_shifts") ? AddLeftShift(node.operand(0).scalar())
                               : kSlopeFractionBits,
      operand(0), operand(1), StageOf(node));
  const std::string a = layer.Operand(0);
  const std::string b = layer.Operand(1);
  const std::string ratios = DeclareRatios(layer);
  layer.ForEach(loops, 3, [&](const Offsets& at) {
    layer.Line("qm_combine(&run, $0 + $1, $2 + $3, $4, y + $5);", a, at[0], b,
               at[1], ratios, at[2]);
  });
}

void WriteClip(Layer& layer) {
  const Node& node = layer.node();
  const Range all = RangeOf(node.scalar());
  const auto bound = [&](const char* name) {
    return static_cast<int64_t>(std::clamp(node.Float(name), all.min, all.max));
  };
  WriteMapping(layer, {"QM_CLIP", 0, {bound("min"), bound("max")}},
               StageOf(node));
}

// A narrow operand has room to lose its zero point first, and to be shifted
// until the ratio is small enough for the quick forms. Such a ratio rounds
// once.
void WriteRescale(Layer& layer) {
  constexpr int64_t kQuickShift = 33;
  constexpr int64_t kRoom = 14;
  const Node& node = layer.node();
  Requantization stage = *Requantization::Of(node);
  Mapping mapping{"QM_RESCALE"};
  if (IsNarrow(node.operand(0).scalar())) {
    mapping.zero = std::exchange(stage.source_zero_point, 0);
    const int64_t left = kQuickShift - stage.shifts[0];
    const bool rounds_once = stage.method == RequantizeMethod::kSingleRound ||
                             (stage.method == RequantizeMethod::kDoubleRound &&
                              stage.shifts[0] <= 31);
    if (stage.shifts.size() == 1 && rounds_once && left > 0 && left <= kRoom) {
      stage.method = RequantizeMethod::kSingleRound;
      stage.shifts = {kQuickShift};
      mapping.bounds.max <<= left;
    }
  }
  WriteMapping(layer, mapping, StageOf(node.scalar(), stage));
}

void WriteTable(Layer& layer) {
  const ScalarType type = layer.node().operand(0).scalar();
  WriteMapping(layer,
               {type == ScalarType::kInt16 ? "QM_INTERPOLATE" : "QM_LOOK_UP",
                IntegerRangeOf(type).min},
               StageOf(layer.node()));
}

void WriteMatmul(Layer& layer) {
  const Node& node = layer.node();
  const Ints& zero_points = node.IntList("input_zero_points");
  layer.Use("stage");
  layer.Use("matmul");
  layer.Line(
      "static const qm_product product = $0;",
      Braced(TypeTag(node.operand(0).scalar()),
             node.operand(0).tensor().channels(), node.tensor().channels(),
             zero_points[0], zero_points[1], StageOf(node)));
  const std::string a = layer.Operand(0);
  const std::string b = layer.Operand(1);
  const std::string ratios = DeclareRatios(layer);
  layer.ForEach(
      LoopsOfMatmul(node, /*by_rows=*/true), 3, [&](const Offsets& at) {
        layer.Line("qm_multiply(&product, $0 + $1, $2 + $3, $4, y + $5);", a,
                   at[0], b, at[1], ratios, at[2]);
      });
}

bool WriteReductionOfRows(Layer& layer) {
  const Node& node = layer.node();
  const Ints& axes = node.IntList("axes");
  if (axes.empty() || !RatiosOf(node).empty()) return false;
  const auto [first, last] = std::ranges::minmax(axes);
  const auto shape = absl::MakeConstSpan(node.operand(0).shape());
  const int64_t rows = Product(shape.subspan(first, last + 1 - first));
  const int64_t count = Product(shape.subspan(last + 1));
  if (rows * node.tensor().elements() != Product(shape)) return false;
  layer.Use("stage");
  layer.Use("reduce");
  layer.Line("static const qm_reduction reduction = $0;",
             Braced(node.op().Has(kOutputStage) ? "QM_SUM"
                    : node.Is("reduce_max")     ? "QM_LARGEST"
                                                : "QM_SMALLEST",
                    TypeTag(node.operand(0).scalar()), rows, count,
                    node.Int("input_zero_point"), StageOf(node)));
  const std::string x = layer.Operand(0);
  layer.ForEach(
      LoopsOver({Product(shape.first(first))}, {{rows * count}, {count}}), 2,
      [&](const Offsets& at) {
        layer.Line("qm_reduce(&reduction, $0 + $1, y + $2);", x, at[0], at[1]);
      });
  return true;
}

}  // namespace qmill::cmsis_nn
