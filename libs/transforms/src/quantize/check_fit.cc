#include "quantize/check_fit.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "qmill/ir/status.h"
#include "quantize/holdout.h"
#include "quantize/plan.h"
#include "quantize/quantize.h"
#include "quantize/scorer.h"

namespace qmill {
namespace {

// Whether it has less noise, batch for batch, by two standard errors.
bool IsClearlyBetter(const Score& a, const Score& b) {
  double sum = 0;
  double squares = 0;
  for (size_t i = 0; i < a.batch_noise.size(); ++i) {
    const double gain = b.batch_noise[i] - a.batch_noise[i];
    sum += gain;
    squares += gain * gain;
  }
  const double spread =
      std::max(squares - sum * sum / a.batch_noise.size(), 0.0);
  return a.db > b.db && sum > 2 * std::sqrt(spread);
}

}  // namespace

absl::StatusOr<Graph> QuantizeAndCheckFit(const Graph& calibrated,
                                          const Options& options,
                                          PassContext& context) {
  constexpr int64_t kMostJudging = 128;
  QMILL_ASSIGN_OR_RETURN(const Graph prepared, PrepareToQuantize(calibrated));
  if (context.data == nullptr || context.data->size() == 0)
    return QuantizeGraph(prepared, options, {}, context);
  Holdout data(*context.data, kMostJudging);
  PassContext making = data.making.In(context);
  PassContext judging = data.judging.In(context);
  QMILL_ASSIGN_OR_RETURN(
      const Options no_fit,
      Plan::MakeOverride({{"match", "*"}, {"fit_weights", "false"}}));
  QMILL_ASSIGN_OR_RETURN(Graph plain,
                         QuantizeGraph(prepared, options, {no_fit}, context));
  QMILL_ASSIGN_OR_RETURN(Graph fitted,
                         QuantizeGraph(prepared, options, {}, making));
  QMILL_ASSIGN_OR_RETURN(const Scorer scorer,
                         Scorer::Make(prepared, kMostJudging, judging));
  QMILL_ASSIGN_OR_RETURN(const Score before, scorer.Measure(plain));
  QMILL_ASSIGN_OR_RETURN(const Score after, scorer.Measure(fitted));
  const bool keeps = IsClearlyBetter(after, before);
  context.print(absl::StrFormat(
      "fit         %s: %.1f dB with it and %.1f without, on %d batches\n",
      keeps ? "kept" : "dropped, as it does not clearly help", after.db,
      before.db, data.judging.size()));
  return std::move(keeps ? fitted : plain);
}

}  // namespace qmill
