#include "quantize/scorer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "internal/batches.h"
#include "internal/parallel.h"
#include "internal/stream.h"
#include "qmill/analysis/counts.h"
#include "quantize/quantize.h"

namespace qmill {
namespace {

constexpr int64_t kMostHeldBytes = int64_t{1} << 30;

// Finite, so that ruined models can still be ranked.
double Ratio(double noise, double signal) {
  constexpr double kMost = 1e30;
  const double ratio = noise == 0 ? 0 : noise / signal;
  return ratio < kMost ? ratio : kMost;
}

}  // namespace

absl::StatusOr<Scorer> Scorer::Make(const Graph& reference,
                                    int64_t most_batches, PassContext& context,
                                    const Metric& metric) {
  QMILL_REQUIRE(context.data != nullptr && context.data->size() > 0,
                "it needs data to judge by; pass some with -c");
  QMILL_REQUIRE(!PlainOutputsOf(reference).empty(),
                "the model has no output but its states");
  int64_t bytes = 1;
  for (const Node* input : reference.inputs()) bytes += input->tensor().bytes();
  for (const TensorType& type : reference.output_types()) bytes += type.bytes();
  const int64_t count = std::min(
      {most_batches, context.data->size(), kMostHeldBytes / bytes + 1});
  Scorer scorer(context);
  scorer.macs_ = CountGraph(reference).macs;
  for (int64_t i = 0; i < count; ++i) {
    QMILL_ASSIGN_OR_RETURN(scorer.batches_.emplace_back(),
                           context.data->Read(i));
    scorer.all_.push_back(i);
  }
  scorer.expected_.resize(count);
  scorer.expected_rows_.resize(count);
  scorer.metric_ = metric;
  if (metric)
    scorer.reference_ = std::make_shared<const Graph>(reference.Clone());
  QMILL_RETURN_IF_ERROR(scorer.Run(
      reference, scorer.all_, [&](int64_t i, absl::Span<const Tensor> outputs) {
        if (metric)
          scorer.expected_rows_[i] = RowsForMetric(outputs, scorer.batches_[i]);
        for (const Tensor& output : outputs) {
          scorer.expected_[i].push_back(
              RealSamples(output, scorer.batches_[i]));
        }
      }));
  scorer.signals_.resize(PlainOutputsOf(reference).size());
  for (int64_t i = 0; i < count; ++i) {
    const Batch& batch = scorer.batches_[i];
    scorer.labelled_ += std::ranges::count_if(
        batch.labels, [](int64_t label) { return label >= 0; });
    scorer.correct_ += CountCorrect(scorer.expected_[i][0], batch);
    for (size_t o = 0; o < scorer.signals_.size(); ++o) {
      ErrorSum sum;
      sum.Add(scorer.expected_[i][o], scorer.expected_[i][o]);
      scorer.signals_[o] += sum.signal();
    }
  }
  return scorer;
}

absl::Status Scorer::Run(const Graph& graph, const Ints& batches,
                         const Visit& visit) const {
  Graph fused = graph.Clone();
  QMILL_RETURN_IF_ERROR(FuseRequantizations(fused, *context_));
  // Where each stretch of a stream starts, and then the end.
  Ints starts;
  for (int64_t place = 0; place < std::ssize(batches); ++place) {
    if (place == 0 || !batches_[batches[place]].continues ||
        batches[place - 1] + 1 != batches[place])
      starts.push_back(place);
  }
  const int64_t stretches = std::ssize(starts);
  starts.push_back(std::ssize(batches));
  QMILL_ASSIGN_OR_RETURN(const auto executors,
                         MakeExecutors(fused, stretches, *context_));
  return ParallelFor(
      stretches, std::ssize(executors),
      [&](int worker, int64_t i) -> absl::Status {
        Stream stream(fused, *executors[worker]);
        for (int64_t place = starts[i]; place < starts[i + 1]; ++place) {
          QMILL_RETURN_IF_ERROR(
              stream.Run(batches_[batches[place]], place > starts[i]));
          visit(place, stream.outputs());
        }
        return absl::OkStatus();
      });
}

absl::StatusOr<std::vector<Scorer::Result>> Scorer::Compare(
    const Graph& quantized, const Ints& batches) const {
  std::vector<Result> results(batches.size());
  QMILL_RETURN_IF_ERROR(Run(
      quantized, batches, [&](int64_t place, absl::Span<const Tensor> outputs) {
        const Batch& batch = batches_[batches[place]];
        if (metric_) results[place].rows = RowsForMetric(outputs, batch);
        for (size_t o = 0; o < outputs.size(); ++o) {
          const std::vector<float> actual = RealSamples(outputs[o], batch);
          results[place].outputs.emplace_back().Add(
              expected_[batches[place]][o], actual);
          if (o == 0) results[place].correct = CountCorrect(actual, batch);
        }
      }));
  return results;
}

absl::StatusOr<Score> Scorer::Measure(const Graph& quantized) const {
  QMILL_ASSIGN_OR_RETURN(const auto results, Compare(quantized, all_));
  Score score{.batch_noise = Floats(results.size())};
  double worst = 1e-30;
  double worst_assured = worst;
  for (size_t o = 0; o < signals_.size(); ++o) {
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      const double noise = Ratio(results[i].outputs[o].noise(), signals_[o]);
      score.batch_noise[i] += noise;
      sum += noise;
      squares += noise * noise;
    }
    const double spread = std::max(squares - sum * sum / results.size(), 0.0);
    worst = std::max(worst, sum);
    worst_assured = std::max(worst_assured, sum + 2 * std::sqrt(spread));
  }
  score.db = -10 * std::log10(worst);
  score.assured_db = -10 * std::log10(worst_assured);
  int64_t lost = correct_;
  for (const Result& result : results) lost -= result.correct;
  score.top1_drop = 100.0 * lost / std::max<int64_t>(labelled_, 1);
  if (!metric_) return score;
  MetricRows rows;
  for (size_t i = 0; i < results.size(); ++i) {
    rows.Add(batches_[i].samples, batches_[i].labels, results[i].rows,
             expected_rows_[i]);
  }
  QMILL_ASSIGN_OR_RETURN(score.metric,
                         rows.Judge(metric_, quantized, reference_.get()));
  return score;
}

void Scorer::FocusOn(const Score& score) {
  constexpr int64_t kMacsPerProbe = 2'000'000'000;
  focus_ = all_;
  std::ranges::sort(focus_, {}, [&](int64_t i) {
    return std::pair(-score.batch_noise[i], i);
  });
  focus_.resize(
      std::min(std::clamp<int64_t>(kMacsPerProbe / (macs_ + 1), 2, 12),
               std::ssize(focus_)));
}

absl::StatusOr<double> Scorer::Probe(const Graph& quantized) const {
  QMILL_ASSIGN_OR_RETURN(const auto results, Compare(quantized, focus_));
  double noise = 0;
  for (const Result& result : results) {
    for (size_t o = 0; o < signals_.size(); ++o) {
      noise += Ratio(result.outputs[o].noise(), signals_[o]);
    }
  }
  return noise;
}

}  // namespace qmill
