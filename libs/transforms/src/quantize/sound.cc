#include "quantize/sound.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "qmill/analysis/counts.h"
#include "qmill/ir/file.h"
#include "quantize/entry_points.h"
#include "quantize/holdout.h"
#include "quantize/quantize.h"
#include "quantize/scheme.h"
#include "quantize/search.h"

namespace qmill {
namespace {

// With so much to spare on the samples that set the ranges, others will do too.
constexpr double kClearDb = 4;
// Above this int8 is of some use, so its replacement must export as widely.
constexpr double kRuinedDb = 10;
constexpr size_t kMostPrintedOverrides = 16;

class Chooser {
 public:
  Chooser(const Graph& graph, const Options& options, Aim aim,
          PassContext& context)
      : graph_(graph),
        options_(options),
        aim_(aim),
        context_(context),
        counts_(CountGraph(graph)),
        data_(*context.data,
              aim.is_demanded
                  ? std::min(options.Int("samples"),
                             Batches(int64_t{400} << 30, 8, INT32_MAX))
                  : Batches(/*macs=*/int64_t{40} << 30, 3, 64)) {}

  absl::StatusOr<Graph> Run(const Graph& prepared, Graph plain) {
    Goal goal = FirstGoal();
    QMILL_ASSIGN_OR_RETURN(
        const Scorer glance,
        Scorer::Make(prepared, Batches(/*macs=*/1 << 27, 2, 16), context_));
    QMILL_ASSIGN_OR_RETURN(const Score first, glance.Measure(plain));
    if (!aim_.is_demanded && goal.IsMetBy(first, kClearDb)) return plain;

    QMILL_ASSIGN_OR_RETURN(Graph held_out, Ranged(graph_, data_.making));
    // With no type to raise to, the search only measures.
    QMILL_ASSIGN_OR_RETURN(Raised best,
                           Search(held_out, {.target_db = aim_.db}));
    if (!aim_.is_demanded && best.score.db >= aim_.db &&
        goal.IsMetBy(best.score, -kClearDb))
      return plain;
    goal.keeps_types = goal.returns_to_base || first.db >= kRuinedDb;
    QMILL_ASSIGN_OR_RETURN(best, Search(held_out, goal));

    // In a large model, only rotated layers return to int8.
    bool rotates = false;
    Graph rotated = graph_.Clone();
    if (!goal.IsMetBy(best.score) || !goal.returns_to_base) {
      QMILL_ASSIGN_OR_RETURN(rotates, RunPass("rotate", rotated, context_));
    }
    if (rotates) {
      QMILL_ASSIGN_OR_RETURN(Graph ranged, Ranged(rotated, data_.making));
      QMILL_ASSIGN_OR_RETURN(Raised better, Search(ranged, goal));
      // Less would not pay for the rotations.
      constexpr double kMostRaisedWork = 0.75;
      rotates =
          better.score.db > best.score.db + 1 ||
          (!goal.returns_to_base && better.share_of_work < kMostRaisedWork);
      if (rotates) {
        best = std::move(better);
        held_out = std::move(ranged);
      }
    }
    // That changes the model's interface, so it comes late, and only if asked
    // for.
    if (!goal.IsMetBy(best.score) && aim_.is_demanded &&
        options_.String("io") == "integer") {
      goal.raises_inputs = true;
      QMILL_ASSIGN_OR_RETURN(best, Search(held_out, goal));
    }
    Goal wider = goal;
    wider.types = aim_.is_demanded ? options_.StringList("types")
                                   : std::vector<std::string>{"int16", "float"};
    wider.KeepToTarget(options_);
    if (!goal.IsMetBy(best.score) && wider.types != goal.types &&
        (aim_.is_demanded || first.db < kRuinedDb)) {
      QMILL_ASSIGN_OR_RETURN(best, Search(held_out, wider));
    }

    QMILL_RETURN_IF_ERROR(Tell(best, rotates));
    QMILL_ASSIGN_OR_RETURN(
        const Graph ranged,
        rotates ? Ranged(rotated, *context_.data) : prepared.Clone());
    QMILL_RETURN_IF_ERROR(
        SetPrecedent(ranged, options_, best.overrides, context_));
    return QuantizeGraph(ranged, options_, best.overrides, context_);
  }

 private:
  Goal FirstGoal() const {
    // A search for the layers that can stay int8 quantizes and runs the model a
    // hundred times, which only a small one can afford unasked.
    const bool is_small =
        counts_.macs < 1 << 29 && counts_.weight_bytes < 16 << 20;
    Goal goal{.target_db = aim_.db,
              .types = {"int16"},
              .probes = is_small ? 32 : 16,
              .returns_to_base = is_small,
              .keeps_types = true,
              .scales_rows = true};
    if (!aim_.is_demanded) return goal;
    goal.types = options_.StringList("types");
    goal.KeepToIntegers();
    goal.KeepToTarget(options_);
    goal.probes = options_.Int("probes");
    goal.returns_to_base = true;
    return goal;
  }

  int64_t Batches(int64_t macs, int64_t fewest, int64_t most) const {
    return std::clamp(macs / (counts_.macs + 1), fewest,
                      most * StepsPerSample(*context_.data));
  }

  // The graph with the ranges of that data, and prepared to be quantized.
  absl::StatusOr<Graph> Ranged(const Graph& graph, DataSource& data) const {
    PassContext context = context_;
    context.data = &data;
    // The first calibration has said it all.
    context.warn = [](absl::string_view) {};
    context.precedents = nullptr;
    Graph copy = graph.Clone();
    QMILL_RETURN_IF_ERROR(RunPass("calibrate", copy, context).status());
    return PrepareToQuantize(copy);
  }

  absl::StatusOr<Raised> Search(const Graph& prepared, const Goal& goal) {
    PassContext judging = data_.judging.In(context_);
    PassContext ranging = data_.making.In(context_);
    QMILL_ASSIGN_OR_RETURN(
        Scorer scorer, Scorer::Make(prepared, data_.judging.size(), judging));
    return RaiseLayers(prepared, options_, goal, scorer, ranging);
  }

  absl::Status Tell(const Raised& raised, bool rotates) const {
    const std::string summary = absl::StrFormat(
        "%s%s%s, for %.1f dB on %d batches%s\n",
        aim_.is_demanded
            ? ""
            : absl::StrFormat("int8 falls short of %g dB, so it ", aim_.db),
        rotates ? "rotated, and " : "", raised.Summary(), raised.score.db,
        data_.judging.size(),
        context_.data->size() < 4 ? "" : " that set no range");
    const std::string yaml =
        (rotates ? "rotate: true\n" : "") + raised.Overrides(options_);
    const bool saves = options_.Has("save");
    const bool is_long =
        !aim_.is_demanded && raised.overrides.size() > kMostPrintedOverrides;
    context_.print(absl::StrCat(
        aim_.is_demanded ? "mixed-precision " : "auto        ", summary,
        saves ? ""
        : is_long
            ? "            --set quantize.save=FILE writes that as overrides\n"
            : yaml));
    if (raised.score.db < aim_.db) {
      const bool is_held_back =
          aim_.is_demanded || options_.Has("target_types");
      context_.warn(
          is_held_back
              ? absl::StrFormat("the target is out of reach: the best in the "
                                "types that are allowed is %.1f dB",
                                raised.score.db)
              : absl::StrFormat("integers reach only %.1f dB; --target-db %g "
                                "allows float layers",
                                raised.score.db, aim_.db));
    }
    return saves ? WriteFile(options_.String("save"),
                             "# qmill: " + summary + yaml)
                 : absl::OkStatus();
  }

  const Graph& graph_;
  const Options& options_;
  const Aim aim_;
  PassContext& context_;
  const GraphCounts counts_;
  Holdout data_;
};

}  // namespace

bool CanChooseFor(const Scheme& base, const PassContext& context) {
  return context.data != nullptr && context.data->size() > 0 &&
         base.activations == ScalarType::kInt8 &&
         base.weights == ScalarType::kInt8;
}

absl::StatusOr<Graph> QuantizeSoundly(const Graph& calibrated,
                                      const Options& options, Aim aim,
                                      PassContext& context) {
  QMILL_ASSIGN_OR_RETURN(const Graph prepared, PrepareToQuantize(calibrated));
  QMILL_ASSIGN_OR_RETURN(Graph plain,
                         QuantizeGraph(prepared, options, {}, context));
  QMILL_ASSIGN_OR_RETURN(const Scheme base, Scheme().With(options));
  if (!CanChooseFor(base, context)) return plain;
  return Chooser(calibrated, options, aim, context)
      .Run(prepared, std::move(plain));
}

}  // namespace qmill
