#include "qmill/analysis/evaluation.h"

#include <algorithm>
#include <cmath>

#include "internal/batches.h"
#include "internal/input_watch.h"
#include "internal/metric_rows.h"
#include "internal/packing.h"
#include "internal/stream.h"
#include "qmill/ir/facets.h"

namespace qmill {
namespace {

absl::Status CheckComparable(const Graph& a, const Graph& b) {
  QMILL_REQUIRE(
      std::ranges::equal(PlainOutputTypes(a), PlainOutputTypes(b), {},
                         &TensorType::elements, &TensorType::elements),
      "the two models give ", ToString(a.result().type()), " and ",
      ToString(b.result().type()));
  QMILL_REQUIRE(PlainInputsOf(a).size() == PlainInputsOf(b).size(),
                "the two models have different numbers of inputs");
  return absl::OkStatus();
}

// What gives that element of the graph's result, past views and conversions.
const Node& LastLayer(const Graph& graph, int64_t element) {
  for (const Node* node = &graph.result();;) {
    int64_t operand = 0;
    if (node->Is(Structure::kRegion)) {
      const Node& inner = LastLayer(node->graph(), std::exchange(element, 0));
      const auto& inputs = node->graph().inputs();
      operand = std::ranges::find(inputs, &inner) - inputs.begin();
      if (operand == std::ssize(inputs)) return inner;
    } else if (node->Is(Structure::kTuple)) {
      operand = std::exchange(element, 0);
    } else if (node->Is(Structure::kTupleItem)) {
      element = node->Int("index");
    } else if (!node->op().Has(kView) && !node->op().Has(kConverts)) {
      return *node;
    }
    node = &node->operand(operand);
  }
}

// A vector for each sample, from a layer or a softmax. An embedding has been
// through a norm, a pool or the like since.
bool GivesClassScores(const Graph& graph) {
  if (graph.output_types().empty()) return false;
  const Shape& shape = graph.output_types()[0].shape;
  const auto is_long = [](int64_t size) { return size > 1; };
  if (std::count_if(shape.begin() + (shape.size() > 1), shape.end(), is_long) !=
      1)
    return false;
  const Node* node = &LastLayer(graph, 0);
  return node->op().Find<CountMacs>() != nullptr || node->Is("softmax") ||
         node->Is("log_softmax");
}

// What one batch adds to an evaluation. These are added up in order, so the
// result is the same wherever each was measured.
struct BatchFindings {
  int64_t samples = 0;
  Ints labels;
  int64_t correct = 0;
  int64_t agreed = 0;
  std::vector<ErrorSum> errors;
  std::vector<InputWatch::Seen> inputs;
  // Only for a metric.
  OutputRows outputs;
  OutputRows reference;

  template <typename Visitor>
  auto Visit(Visitor& visitor) {
    return visitor(samples, labels, correct, agreed, errors, inputs, outputs,
                   reference);
  }
};

std::vector<InputWatch> WatchesOf(const Graph& graph) {
  std::vector<InputWatch> watches;
  for (const int64_t position : PlainInputsOf(graph)) {
    const Node* input = graph.inputs()[position];
    // After a tuple, the tensors of a batch no longer line up with the inputs.
    if (input->type().is_tuple()) break;
    watches.emplace_back(*input);
  }
  return watches;
}

absl::StatusOr<BatchFindings> Measure(const Runnable& model,
                                      const Runnable* against,
                                      const Batch& batch, bool follows,
                                      bool keeps_rows) {
  Stream stream(model.graph, model.executor);
  QMILL_RETURN_IF_ERROR(stream.Run(batch, follows));
  const absl::Span<const Tensor> outputs = stream.outputs();
  QMILL_REQUIRE(!outputs.empty(), "the model has no output but its states");
  const std::vector<float> scores = RealSamples(outputs[0], batch);
  BatchFindings found{batch.samples, batch.labels, CountCorrect(scores, batch)};
  const auto& real = batch.unrounded.empty() ? batch.inputs : batch.unrounded;
  for (const InputWatch& watch : WatchesOf(model.graph))
    found.inputs.push_back(watch.Look(real[found.inputs.size()]));
  if (keeps_rows) found.outputs = RowsForMetric(outputs, batch);
  if (against == nullptr) return found;

  Stream other(against->graph, against->executor);
  QMILL_RETURN_IF_ERROR(other.Run(batch, follows));
  if (keeps_rows) found.reference = RowsForMetric(other.outputs(), batch);
  for (size_t o = 0; o < outputs.size(); ++o) {
    const std::vector<float> reference = RealSamples(other.outputs()[o], batch);
    found.errors.emplace_back().Add(reference, RealSamples(outputs[o], batch));
    for (int64_t s = 0; o == 0 && s < batch.samples; ++s) {
      found.agreed +=
          Peak(scores, s, batch.samples) == Peak(reference, s, batch.samples);
    }
  }
  return found;
}

class Tally {
 public:
  Tally(const Graph& model, const Graph* against, const Metric& metric)
      : model_(model),
        against_(against),
        metric_(metric),
        errors_(against != nullptr ? PlainOutputsOf(model).size() : 0),
        watches_(WatchesOf(model)) {}

  absl::Status Add(const BatchFindings& found) {
    QMILL_RETURN_IF_ERROR(
        Unpacker::Require(found.errors.size() == errors_.size() &&
                          found.inputs.size() == watches_.size()));
    samples_ += found.samples;
    labelled_ += std::ranges::count_if(
        found.labels, [](int64_t label) { return label >= 0; });
    correct_ += found.correct;
    agreed_ += found.agreed;
    for (size_t o = 0; o < errors_.size(); ++o) errors_[o].Add(found.errors[o]);
    for (size_t i = 0; i < watches_.size(); ++i)
      watches_[i].Add(found.inputs[i]);
    if (metric_)
      rows_.Add(found.samples, found.labels, found.outputs, found.reference);
    return absl::OkStatus();
  }

  absl::StatusOr<Evaluation> Finish() const {
    Evaluation result{.samples = samples_};
    for (const InputWatch& watch : watches_)
      result.warnings.push_back(watch.Warning());
    std::erase(result.warnings, "");
    if (labelled_ > 0) result.top1 = correct_ / labelled_;
    if (samples_ == 0) return result;
    if (metric_) {
      QMILL_ASSIGN_OR_RETURN(result.metric,
                             rows_.Judge(metric_, model_, against_));
    }
    if (against_ == nullptr) return result;
    for (const ErrorSum& sum : errors_)
      result.output_sqnr_db.push_back(sum.SqnrDb());
    result.sqnr_db = std::ranges::min(result.output_sqnr_db);
    result.agreement = agreed_ / samples_;
    result.has_class_scores = labelled_ > 0 || GivesClassScores(*against_);
    return result;
  }

 private:
  const Graph& model_;
  const Graph* against_;
  const Metric& metric_;
  std::vector<ErrorSum> errors_;
  std::vector<InputWatch> watches_;
  MetricRows rows_;
  int64_t samples_ = 0;
  int64_t labelled_ = 0;
  double correct_ = 0;
  double agreed_ = 0;
};

constexpr char kShardTask[] = "evaluate";

absl::StatusOr<std::string> MeasureShard(absl::Span<const Graph> graphs,
                                         const Ints& parameters,
                                         PassContext& context) {
  QMILL_REQUIRE(!graphs.empty() && parameters.size() == 1,
                "the job is damaged");
  std::vector<std::unique_ptr<Executor>> executors;
  std::vector<Runnable> models;
  for (const Graph& graph : graphs) {
    QMILL_ASSIGN_OR_RETURN(executors.emplace_back(),
                           context.make_executor(graph));
    models.push_back({graph, *executors.back()});
  }
  Packer packer;
  for (int64_t i = 0; i < context.data->size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(const Batch batch, context.data->Read(i));
    QMILL_ASSIGN_OR_RETURN(
        BatchFindings found,
        Measure(models[0], models.size() > 1 ? &models[1] : nullptr, batch,
                i > 0, /*keeps_rows=*/parameters[0] != 0));
    found.Visit(packer);
  }
  return packer.Take();
}

ShardJob JobFor(const Graph& model, const Graph* against, bool keeps_rows) {
  ShardJob job{kShardTask, {&model}, {keeps_rows ? 1 : 0}};
  if (against != nullptr) job.graphs.push_back(against);
  for (const TensorType& type : model.output_types())
    job.bytes_per_batch += 256 + (keeps_rows ? 8 * type.elements() : 0);
  return job;
}

}  // namespace

void ErrorSum::Add(absl::Span<const float> reference,
                   absl::Span<const float> actual) {
  for (size_t i = 0; i < std::min(reference.size(), actual.size()); ++i) {
    if (std::isinf(reference[i]) && reference[i] == actual[i]) continue;
    const double error = static_cast<double>(actual[i]) - reference[i];
    signal_ += static_cast<double>(reference[i]) * reference[i];
    noise_ += error * error;
    distance_ += std::fabs(error);
    ++count_;
  }
}

void ErrorSum::Add(const ErrorSum& other) {
  signal_ += other.signal_;
  noise_ += other.noise_;
  distance_ += other.distance_;
  count_ += other.count_;
}

double ErrorSum::SqnrDb() const {
  constexpr double kLimit = 300;
  if (noise_ == 0) return kLimit;
  const double db = 10 * std::log10(signal_ / noise_);
  return std::isnan(db) ? -kLimit : std::clamp(db, -kLimit, kLimit);
}

absl::StatusOr<Evaluation> EvaluateModel(const Runnable& model,
                                         DataSource& data,
                                         const EvaluationOptions& options) {
  const Graph* against =
      options.against != nullptr ? &options.against->graph : nullptr;
  if (against != nullptr)
    QMILL_RETURN_IF_ERROR(CheckComparable(model.graph, *against));
  const bool keeps_rows = options.metric != nullptr;
  const int64_t count = std::min(data.size(), options.max_batches);
  Tally tally(model.graph, against, options.metric);
  int64_t done = 0;
  const auto add = [&](const BatchFindings& found) {
    if (options.progress) options.progress("evaluating", ++done, count);
    return tally.Add(found);
  };
  if (data.is_remote() && count == data.size()) {
    QMILL_RETURN_IF_ERROR(
        data.Spread(JobFor(model.graph, against, keeps_rows),
                    [&](absl::string_view result) {
                      for (Unpacker unpacker(result); !unpacker.done();) {
                        BatchFindings found;
                        QMILL_RETURN_IF_ERROR(found.Visit(unpacker));
                        QMILL_RETURN_IF_ERROR(add(found));
                      }
                      return absl::OkStatus();
                    }));
    return tally.Finish();
  }
  for (int64_t i = 0; i < count; ++i) {
    QMILL_ASSIGN_OR_RETURN(const Batch batch, data.Read(i));
    QMILL_ASSIGN_OR_RETURN(
        const BatchFindings found,
        Measure(model, options.against, batch, i > 0, keeps_rows));
    QMILL_RETURN_IF_ERROR(add(found));
  }
  return tally.Finish();
}

ShardTask EvaluationTask() { return {kShardTask, MeasureShard}; }

}  // namespace qmill
