#include "quantize/sound.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "qmill/analysis/counts.h"
#include "qmill/ir/file.h"
#include "quantize/quantize.h"
#include "quantize/scheme.h"
#include "quantize/search.h"

namespace qmill {
namespace {

// With so much to spare on the samples that set the ranges, others will do too.
constexpr double kClearDb = 4;
// Above this int8 is of some use, so its replacement must export as widely.
constexpr double kRuinedDb = 10;
constexpr size_t kMostPrintedOverrides = 12;

// Some of the batches of other data.
class Subset : public DataSource {
 public:
  explicit Subset(DataSource& all) : all_(all) {}
  void Add(int64_t index) { indices_.push_back(index); }
  int64_t size() const override { return std::ssize(indices_); }
  absl::StatusOr<Batch> Read(int64_t index) override {
    return all_.Read(indices_[index]);
  }

 private:
  DataSource& all_;
  Ints indices_;
};

class Chooser {
 public:
  Chooser(const Graph& graph, const Options& options, PassContext& context)
      : graph_(graph),
        options_(options),
        context_(context),
        counts_(CountGraph(graph)),
        ranging_(*context.data),
        judging_(*context.data) {
    // Every fourth batch is held out, if there are enough to spare any.
    const int64_t size = context.data->size();
    const int64_t most = Batches(/*macs=*/int64_t{40} << 30, 3, 64);
    for (int64_t i = 0; i < size; ++i) {
      const bool judges = i % 4 == 3 && judging_.size() < most;
      if (judges || size < 4) judging_.Add(i);
      if (!judges) ranging_.Add(i);
    }
  }

  absl::StatusOr<Graph> Run(const Graph& prepared, Graph plain) {
    const double target = options_.Float("sound_db");
    QMILL_ASSIGN_OR_RETURN(
        const Scorer glance,
        Scorer::Make(prepared, Batches(/*macs=*/1 << 27, 2, 16), context_));
    QMILL_ASSIGN_OR_RETURN(const Score first, glance.Measure(plain));
    if (first.assured_db >= target + kClearDb) return plain;

    // A search for the layers that can stay int8 quantizes and runs the model a
    // hundred times, which only a small one can afford.
    const bool is_small =
        counts_.macs < 1 << 29 && counts_.weight_bytes < 16 << 20;
    Goal goal{.target_db = target,
              .types = {"int16"},
              .probes = is_small ? 32 : 16,
              .returns_to_base = is_small,
              .keeps_types = true};
    QMILL_ASSIGN_OR_RETURN(Graph held_out, Ranged(graph_, ranging_));
    // With no type to raise to, the search only measures.
    QMILL_ASSIGN_OR_RETURN(Raised best,
                           Search(held_out, {.target_db = target}));
    if (best.score.db >= target && goal.IsMetBy(best.score, -kClearDb))
      return plain;
    QMILL_ASSIGN_OR_RETURN(best, Search(held_out, goal));

    // A small model has been lowered to just meet its goal.
    bool rotates = false;
    Graph rotated = graph_.Clone();
    if (!goal.IsMetBy(best.score, is_small ? 0 : kClearDb)) {
      QMILL_ASSIGN_OR_RETURN(rotates, RunPass("rotate", rotated, context_));
    }
    if (rotates) {
      QMILL_ASSIGN_OR_RETURN(Graph ranged, Ranged(rotated, ranging_));
      QMILL_ASSIGN_OR_RETURN(Raised better, Search(ranged, goal));
      rotates = better.score.db > best.score.db + 1;
      if (rotates) {
        best = std::move(better);
        held_out = std::move(ranged);
      }
    }
    if (!goal.IsMetBy(best.score) && first.db < kRuinedDb) {
      goal.types.emplace_back("float");
      QMILL_ASSIGN_OR_RETURN(best, Search(held_out, goal));
    }
    QMILL_RETURN_IF_ERROR(Tell(best, rotates, goal));
    if (!rotates)
      return QuantizeGraph(prepared, options_, best.overrides, context_);
    QMILL_ASSIGN_OR_RETURN(const Graph ranged, Ranged(rotated, *context_.data));
    return QuantizeGraph(ranged, options_, best.overrides, context_);
  }

 private:
  int64_t Batches(int64_t macs, int64_t fewest, int64_t most) const {
    return std::clamp(macs / (counts_.macs + 1), fewest, most);
  }

  // The graph with the ranges of that data, and prepared to be quantized.
  absl::StatusOr<Graph> Ranged(const Graph& graph, DataSource& data) const {
    PassContext context = context_;
    context.data = &data;
    // The first calibration has said it all.
    context.warn = [](absl::string_view) {};
    Graph copy = graph.Clone();
    QMILL_RETURN_IF_ERROR(RunPass("calibrate", copy, context).status());
    return PrepareToQuantize(copy);
  }

  absl::StatusOr<Raised> Search(const Graph& prepared, const Goal& goal) {
    PassContext judging = context_;
    judging.data = &judging_;
    PassContext ranging = context_;
    ranging.data = &ranging_;
    QMILL_ASSIGN_OR_RETURN(Scorer scorer,
                           Scorer::Make(prepared, judging_.size(), judging));
    return RaiseLayers(prepared, options_, goal, scorer, ranging);
  }

  absl::Status Tell(const Raised& raised, bool rotates,
                    const Goal& goal) const {
    const std::string summary = absl::StrFormat(
        "int8 falls short of %g dB, so it %s%s, for %.1f dB on %d batches%s\n",
        options_.Float("sound_db"), rotates ? "ran the pass rotate, and " : "",
        raised.Summary(), raised.score.db, judging_.size(),
        context_.data->size() < 4 ? "" : " that set no range");
    const std::string yaml = raised.Overrides(options_);
    const bool saves = options_.Has("save");
    context_.print(
        absl::StrCat("auto        ", summary,
                     saves ? ""
                     : raised.overrides.size() <= kMostPrintedOverrides
                         ? yaml
                         : "            --set quantize.save=FILE writes that "
                           "as overrides\n"));
    if (raised.score.db < goal.target_db) {
      context_.warn(
          absl::StrFormat("integers reach only %.1f dB; try -p accurate, or "
                          "--target-db %g to allow float layers",
                          raised.score.db, options_.Float("sound_db")));
    }
    return saves ? WriteFile(options_.String("save"),
                             "# qmill: " + summary + yaml)
                 : absl::OkStatus();
  }

  const Graph& graph_;
  const Options& options_;
  PassContext& context_;
  const GraphCounts counts_;
  Subset ranging_;
  Subset judging_;
};

}  // namespace

absl::StatusOr<Graph> QuantizeSoundly(const Graph& calibrated,
                                      const Options& options,
                                      PassContext& context) {
  QMILL_ASSIGN_OR_RETURN(const Graph prepared, PrepareToQuantize(calibrated));
  QMILL_ASSIGN_OR_RETURN(Graph plain,
                         QuantizeGraph(prepared, options, {}, context));
  QMILL_ASSIGN_OR_RETURN(const Scheme base, Scheme().With(options));
  // Saved statistics leave nothing to judge by, and other types are a choice.
  if (context.data == nullptr || context.data->size() == 0 ||
      base.activations != ScalarType::kInt8 ||
      base.weights != ScalarType::kInt8) {
    return plain;
  }
  return Chooser(calibrated, options, context).Run(prepared, std::move(plain));
}

}  // namespace qmill
