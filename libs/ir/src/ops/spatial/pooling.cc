#include <algorithm>
#include <numeric>

#include "ops/pieces.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferPool(const Node& node) {
  QMILL_ASSIGN_OR_RETURN(const Window window, CheckWindow(node));
  TensorType type = node.operand(0).tensor();
  QMILL_REQUIRE(IsFloat(type.scalar) || IsNarrow(type.scalar), "cannot pool ",
                NameOf(type.scalar));
  type.shape[1] = window.rows.output();
  type.shape[2] = window.columns.output();
  return type;
}

// Gives `reduce` the values under each window, never the padding. A window of
// padding alone gives 0.
template <typename T, typename Reduce>
std::vector<T> Pool(const Node& node, const std::vector<T>& x, Reduce reduce) {
  const auto [rows, columns] = Window::Of(node);
  const int64_t channels = node.tensor().channels();
  std::vector<T> result(node.tensor().elements());
  std::vector<T> seen;
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    const int64_t pixel = i / channels;
    const int64_t column = pixel % columns.output();
    const int64_t row = pixel / columns.output() % rows.output();
    const int64_t image = pixel / columns.output() / rows.output();
    seen.clear();
    for (int64_t ky = 0; ky < rows.kernel; ++ky) {
      const int64_t y = rows.Source(row, ky);
      for (int64_t kx = 0; rows.Inside(y) && kx < columns.kernel; ++kx) {
        const int64_t at = columns.Source(column, kx);
        if (!columns.Inside(at)) continue;
        const int64_t source = (image * rows.input + y) * columns.input + at;
        seen.push_back(x[source * channels + i % channels]);
      }
    }
    if (!seen.empty()) result[i] = reduce(seen);
  }
  return result;
}

struct Largest {
  template <typename T>
  T operator()(const std::vector<T>& values) const {
    return std::ranges::max(values);
  }
};

struct Average {
  float operator()(const std::vector<float>& values) const {
    return std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  }
  // The raw sum, zero point and all, rounded half away from zero.
  int64_t operator()(const Ints& values) const {
    return DivideTiesAway(
        std::accumulate(values.begin(), values.end(), int64_t{0}),
        std::ssize(values));
  }
};

template <typename Reduce>
absl::Status EvaluatePool(const Node& node, Inputs in, Outputs out) {
  if (IsFloat(in[0].scalar())) {
    out[0].AssignFloats(Pool(node, in[0].ToFloats(), Reduce()));
  } else {
    out[0].AssignInts(Pool(node, in[0].ToInts(), Reduce()));
  }
  return absl::OkStatus();
}

// An integer mean gets a scale of its own, where a pool keeps its input's.
NodeOr GlobalPoolToMean(const Node& node, Rewriter& rewriter) {
  if (!IsFloat32(node)) return nullptr;
  const Window window = Window::Of(node);
  if (!window.rows.IsGlobal() || !window.columns.IsGlobal()) return nullptr;
  return rewriter.Op("mean", {&node.operand(0)}, {{"axes", Ints{1, 2}}});
}

// Each tap of the window is a strided slice. An integer sum would have no room.
NodeOr DecomposePool(bool averages, const Node& node, GraphBuilder& builder) {
  constexpr int64_t kMostTaps = 64;
  const Window window = Window::Of(node);
  const auto& [rows, columns] = window;
  const bool is_float = IsFloat(node.scalar());
  if ((averages && !is_float) || window.taps() > kMostTaps ||
      node.tensor().elements() == 0 || !node.spec().quantization.empty() ||
      (!averages && rows.dilation * columns.dilation == 1))
    return nullptr;
  const Pieces p(builder);
  const auto fold = [&](const NodeOr& x, float fill) {
    const NodeOr padded =
        p("pad", {x},
          {{"before", Ints{0, rows.leading_pad, columns.leading_pad, 0}},
           {"after", Ints{0, rows.trailing_pad, columns.trailing_pad, 0}},
           {"fill", Tensor::FromFloats({node.scalar()}, {fill})}});
    NodeOr result = nullptr;
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const NodeOr part =
          p.Slice(p.Slice(padded, 1, tap / columns.kernel * rows.dilation,
                          rows.output(), rows.stride),
                  2, tap % columns.kernel * columns.dilation, columns.output(),
                  columns.stride);
      result =
          tap == 0 ? part : p(averages ? "add" : "maximum", {result, part});
    }
    return result;
  };
  if (!averages) return fold(&node.operand(0), -INFINITY);
  const NodeOr counts = fold(
      p("broadcast", {1.0}, {{"shape", Ints{1, rows.input, columns.input, 1}}}),
      0);
  return p("mul", {fold(&node.operand(0), 0),
                   p("div", {1.0, p.Clip(counts, {1, HUGE_VAL})})});
}

std::optional<NodeSpec> FloatAverage(const Node& node) {
  return NodeSpec{.op = "avg_pool", .attributes = node.spec().attributes};
}

OpDef& AddPool(Registrar& registrar, const char* name) {
  return AddWindowAttributes(registrar.AddOp(name))
      .Input("x")
      .RequiredAttr("window", Ints{})
      .Traits(kPure)
      .Infer(InferPool)
      .Attach(RowFlow::OfWindow())
      .Attach(QuantRule::KeepParameters())
      .Attach(ScalesWithInput());
}

}  // namespace

void AddPoolingOps(Registrar& registrar) {
  AddPool(registrar, "max_pool")
      .Summary("The largest value under each window of NHWC")
      .Attach(Evaluate{EvaluatePool<Largest>})
      .Attach(Decompose{std::bind_front(DecomposePool, false)});
  AddPool(registrar, "avg_pool")
      .Summary("The average under each window of NHWC, not counting padding")
      .Attach(Evaluate{EvaluatePool<Average>})
      .Attach(Decompose{std::bind_front(DecomposePool, true)})
      .Attach(FloatForm{FloatAverage})
      .Attach(Simplification{GlobalPoolToMean});
}

}  // namespace qmill
