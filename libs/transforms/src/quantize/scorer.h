#ifndef QMILL_TRANSFORMS_QUANTIZE_SCORER_H_
#define QMILL_TRANSFORMS_QUANTIZE_SCORER_H_

#include <vector>

#include "internal/metric_rows.h"
#include "qmill/analysis/evaluation.h"
#include "qmill/ir/pass.h"

namespace qmill {

struct Score {
  // The SQNR of the worst output.
  double db = 0;
  // The same, with two standard errors more noise: what new data should reach.
  double assured_db = 0;
  // In percentage points.
  double top1_drop = 0;
  // Each batch's share of the noise.
  Floats batch_noise;
  // 0 unless the scorer has one.
  double metric = 0;
};

// Judges quantized forms of a float graph, on batches that it holds.
class Scorer {
 public:
  static absl::StatusOr<Scorer> Make(const Graph& reference,
                                     int64_t most_batches, PassContext& context,
                                     const Metric& metric = nullptr);

  bool has_labels() const { return labelled_ > 0; }
  absl::StatusOr<Score> Measure(const Graph& quantized) const;
  // Picks the few batches for Probe: those that were noisiest.
  void FocusOn(const Score& score);
  // A quick figure for the noise, only good for comparing with another.
  absl::StatusOr<double> Probe(const Graph& quantized) const;

 private:
  struct Result {
    std::vector<ErrorSum> outputs;
    int64_t correct = 0;
    OutputRows rows;
  };
  using Visit = std::function<void(int64_t place, absl::Span<const Tensor>)>;

  explicit Scorer(PassContext& context) : context_(&context) {}
  absl::Status Run(const Graph& graph, const Ints& batches,
                   const Visit& visit) const;
  absl::StatusOr<std::vector<Result>> Compare(const Graph& quantized,
                                              const Ints& batches) const;

  PassContext* context_;
  Metric metric_;
  // These two are only for the metric.
  std::shared_ptr<const Graph> reference_;
  std::vector<OutputRows> expected_rows_;
  int64_t macs_ = 0;
  std::vector<Batch> batches_;
  Ints all_;
  Ints focus_;
  // By batch and output.
  std::vector<std::vector<std::vector<float>>> expected_;
  Floats signals_;
  int64_t labelled_ = 0;
  int64_t correct_ = 0;
};

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_SCORER_H_
