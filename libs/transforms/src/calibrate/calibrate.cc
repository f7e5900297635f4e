#include <algorithm>
#include <cmath>
#include <optional>

#include "calibrate/gather.h"
#include "calibrate/loops.h"
#include "calibrate/released_form.h"
#include "calibrate/shared_ranges.h"
#include "calibrate/statistics.h"
#include "passes.h"
#include "qmill/analysis/counts.h"
#include "qmill/ir/facets.h"
#include "quantize/quantize.h"

namespace qmill {
namespace {

constexpr int kBits = 8;

absl::StatusOr<Statistics> Obtain(const Graph& graph, const Options& options,
                                  PassContext& context) {
  const std::string method = options.String("method");
  const std::vector<std::string> files = options.StringList("load");
  if (files.empty()) {
    QMILL_REQUIRE(context.data != nullptr && context.data->size() > 0,
                  "a float model needs calibration data; pass some with -c, or "
                  "use -p dynamic, which needs none");
    const bool with_bins = options.Has("save") ||
                           (method != "minmax" && method != "moving_average");
    return GatherStatistics(graph, with_bins, context);
  }
  QMILL_REQUIRE(files.size() == 1 || method != "moving_average",
                "moving averages cannot be merged; load one file, or choose "
                "another method");
  QMILL_ASSIGN_OR_RETURN(Statistics all, Statistics::Load(files[0], graph));
  for (const std::string& file : absl::MakeSpan(files).subspan(1)) {
    QMILL_ASSIGN_OR_RETURN(Statistics shard, Statistics::Load(file, graph));
    all.Merge(std::move(shard));
  }
  return all;
}

Range ChooseRange(const TensorStatistics& tensor, const Options& options) {
  const Histogram& histogram = tensor.histogram;
  const std::string method = options.String("method");
  if (method == "mse") {
    return histogram.LeastSquaresRange(kBits, options.Float("clipping_weight"));
  }
  if (method == "entropy") return histogram.EntropyRange(kBits);
  if (method == "percentile") {
    return histogram.PercentileRange(options.Float("percentile"));
  }
  const bool averages = method == "moving_average" && histogram.all_finite() &&
                        tensor.channels.count > 0;
  const Range range = averages ? tensor.moving_average : histogram.extremes();
  return {std::min(range.min, 0.0), std::max(range.max, 0.0)};
}

// The part of `range` outside which a function of one value is flat, to a small
// part of a step of its result.
absl::StatusOr<Range> LivePart(const Node& function, Range range) {
  constexpr int64_t kPoints = 257;
  constexpr double kFlatShare = 1.0 / 2048;
  const auto at = [&](int64_t i) {
    return std::lerp(range.min, range.max, i / (kPoints - 1.0));
  };
  Tensor x({.shape = {kPoints}});
  Tensor result(x.type());
  for (int64_t i = 0; i < kPoints; ++i) x.mutable_data<float>()[i] = at(i);
  QMILL_RETURN_IF_ERROR(EvaluateNode(function, {x}, {&result, 1}));
  const std::vector<float> y = result.ToFloats();
  const auto [least, most] = std::ranges::minmax(y);
  const double flat = (most - least) * kFlatShare;
  if (!std::isnormal(flat)) return range;
  int64_t first = 0;
  int64_t last = kPoints - 1;
  while (first < last && std::fabs(y[first + 1] - y.front()) < flat) ++first;
  while (first < last && std::fabs(y[last - 1] - y.back()) < flat) --last;
  return Range{std::min(at(first), 0.0), std::max(at(last), 0.0)};
}

// Steps are wasted on values that a sigmoid or a hard-swish cannot tell apart.
absl::Status TrimFlatEnds(Graph& graph) {
  const std::vector<int> uses = CountUses(graph);
  for (const Node* node : graph.nodes()) {
    const auto* rule = node->op().Find<QuantRule>();
    if (rule == nullptr || rule->kind != QuantRule::Kind::kLookupTable ||
        node->operands().size() != 1) {
      continue;
    }
    // Data movement keeps the scale, so the range that counts is further up.
    std::vector<const Node*> sources = {&node->operand(0)};
    while (uses[sources.back()->index()] == 1 &&
           sources.back()->op().Has(kMovesData) &&
           sources.back()->operands().size() == 1) {
      sources.push_back(&sources.back()->operand(0));
    }
    for (const Node* x : sources) {
      const auto* range = x->Annotation<Floats>(annotation::kRange);
      if (uses[x->index()] != 1 || range == nullptr || range->size() != 2)
        break;
      QMILL_ASSIGN_OR_RETURN(const Range live,
                             LivePart(*node, {(*range)[0], (*range)[1]}));
      graph.Annotate(*x, annotation::kRange, Floats{live.min, live.max});
    }
  }
  return absl::OkStatus();
}

// The flat graph whose tensors need ranges.
absl::StatusOr<Graph> GraphToObserve(const Graph& graph, PassContext context) {
  QMILL_ASSIGN_OR_RETURN(Graph flat, FlatToReplace(graph));
  QMILL_ASSIGN_OR_RETURN(const bool opened, OpenToQuantize(flat));
  if (!opened) return flat;
  context.recognizes = [wanted = context.recognizes](const OpDef& op) {
    return wanted(op) && op.Find<QuantRule>() != nullptr;
  };
  QMILL_RETURN_IF_ERROR(RunPass("simplify", flat, context).status());
  return flat;
}

void NoteRanges(const Statistics& statistics, const Options& options,
                Graph& flat, const PassContext& context) {
  for (const Node* node : flat.nodes()) {
    const TensorStatistics& tensor = statistics.tensors[node->index()];
    if (tensor.channels.min.empty()) continue;
    const Range observed = tensor.histogram.extremes();
    const Range range = ChooseRange(tensor, options);
    flat.Annotate(*node, annotation::kObserved,
                  Floats{observed.min, observed.max});
    flat.Annotate(*node, annotation::kRange, Floats{range.min, range.max});
    if (!tensor.histogram.all_finite()) {
      flat.Annotate(*node, annotation::kNotFinite, 1);
      context.warn(absl::StrCat(node->Describe(),
                                " gave an infinity or a NaN in calibration"));
      continue;
    }
    if (observed == Range{} && !node->op().Has(kMovesData)) {
      context.warn(absl::StrCat(node->Describe(),
                                " was 0 for every calibration sample"));
    }
    if (tensor.channels.count == 0) continue;
    flat.Annotate(*node, kChannelsAnnotation,
                  ChannelProfile::From(tensor.channels, statistics.batches)
                      .ToAnnotation());
  }
}

absl::StatusOr<bool> Calibrate(Graph& graph, const Options& options,
                               PassContext& context) {
  if (IsWhollyQuantized(graph, context)) return false;
  QMILL_REQUIRE(
      options.Float("percentile") > 50 && options.Float("percentile") <= 100,
      "'percentile' must be above 50 and at most 100");
  QMILL_REQUIRE(options.Float("clipping_weight") > 0,
                "'clipping_weight' must be above 0");
  QMILL_ASSIGN_OR_RETURN(Graph flat, GraphToObserve(graph, context));
  const std::vector<std::string> files = options.StringList("load");
  const auto suits = [&](const Graph& form) {
    return files.empty() || Statistics::Load(files[0], form).ok();
  };
  std::optional<Graph> released =
      suits(flat) ? std::nullopt : FindReleasedForm(graph, suits);
  const bool is_released = released.has_value();
  if (released) flat = *std::move(released);

  QMILL_ASSIGN_OR_RETURN(const Statistics statistics,
                         Obtain(flat, options, context));
  if (options.Has("save")) {
    QMILL_RETURN_IF_ERROR(statistics.Save(options.String("save"), flat));
  }
  NoteRanges(statistics, options, flat, context);
  if (is_released)
    QMILL_RETURN_IF_ERROR(CatchUp(*graph.history(), flat, context));
  if (options.Bool("trim_flat_ends")) QMILL_RETURN_IF_ERROR(TrimFlatEnds(flat));
  QMILL_RETURN_IF_ERROR(CalibrateLoops(flat, options, context));
  ShareRanges(flat, context);
  graph = std::move(flat);
  return true;
}

}  // namespace

PassDef CalibratePass() {
  return {
      "calibrate",
      "Finds the range of each tensor, in one pass over the data",
      Calibrate,
      {{"method",
        OptionKind::kString,
        "mse",
        "How the range for 8 bits is chosen",
        {"minmax", "moving_average", "percentile", "entropy", "mse"}},
       {"clipping_weight", OptionKind::kFloat, "64",
        "For mse: how much more an error counts from clipping than from "
        "rounding"},
       {"percentile", OptionKind::kFloat, "99.999",
        "For percentile: the share of values to keep, at each end"},
       {"trim_flat_ends", OptionKind::kBool, "true",
        "A range ends where the activation function that reads it is flat"},
       {"save", OptionKind::kString, "", "A file to write the statistics to"},
       {"load", OptionKind::kStrings, "",
        "Files of statistics to merge and use, instead of the data"}}};
}

}  // namespace qmill
