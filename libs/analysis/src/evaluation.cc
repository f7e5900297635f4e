#include "qmill/analysis/evaluation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_format.h"
#include "internal/batches.h"
#include "internal/excerpt.h"
#include "qmill/ir/arithmetic.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

absl::Status CheckComparable(const Graph& a, const Graph& b) {
  QMILL_REQUIRE(
      std::ranges::equal(a.output_types(), b.output_types(), {},
                         &TensorType::elements, &TensorType::elements),
      "the two models give ", ToString(a.result().type()), " and ",
      ToString(b.result().type()));
  return absl::OkStatus();
}

// A vector for each sample, from a layer or a softmax. An embedding has been
// through a norm, a pool or the like since.
bool GivesClassScores(const Graph& graph) {
  const absl::StatusOr<Graph> flat = InlineRegions(graph);
  if (!flat.ok() || graph.output_types().empty()) return false;
  const Shape& shape = graph.output_types()[0].shape;
  const auto is_long = [](int64_t size) { return size > 1; };
  if (std::count_if(shape.begin() + (shape.size() > 1), shape.end(), is_long) !=
      1)
    return false;
  const Node* node = &flat->result();
  while (!node->operands().empty() &&
         (node->Is(Structure::kTuple) || node->op().Has(kView) ||
          node->op().Has(kConverts))) {
    node = &node->operand(0);
  }
  return node->op().Find<CountMacs>() != nullptr || node->Is("softmax") ||
         node->Is("log_softmax");
}

// Without the repeats that fill up a last batch.
Tensor RowsOf(const Tensor& tensor, const Batch& batch) {
  Shape shape = tensor.shape().empty() ? Shape{1} : tensor.shape();
  if (shape[0] == batch.capacity) shape[0] = batch.samples;
  return tensor.View({tensor.scalar(), std::move(shape)});
}

// Notices data that is scaled otherwise than the calibration data was.
class InputWatch {
 public:
  explicit InputWatch(const Node& input) : input_(input) {
    const auto* observed = input.Annotation<Floats>(annotation::kObserved);
    const Quantization& q = input.tensor().quantization;
    if (observed != nullptr && observed->size() == 2) {
      expected_ = {(*observed)[0], (*observed)[1]};
    } else if (q.scales.size() == 1) {
      const Range steps = RangeOf(input.scalar());
      expected_ = {q.scale() * (steps.min - q.zero_point()),
                   q.scale() * (steps.max - q.zero_point())};
    }
  }

  void Add(const Tensor& value) {
    if (width() <= 0) return;
    const double margin = width() / 4;
    for (const double x : value.Real()) {
      seen_ = {std::min(seen_.min, x), std::max(seen_.max, x)};
      outside_ += x < expected_.min - margin || x > expected_.max + margin;
    }
    count_ += value.size();
  }

  // Empty if there is nothing to say.
  std::string Warning() const {
    constexpr double kMostOutside = 0.05;
    constexpr double kSliver = 1.0 / 16;
    const double filled = (seen_.max - seen_.min) / width();
    std::string finding;
    if (outside_ > kMostOutside * count_) {
      finding = absl::StrFormat("%.0f%% of it lies far outside",
                                100.0 * outside_ / count_);
    } else if (count_ > 1 && filled < kSliver) {
      finding = absl::StrFormat("it fills only %.2g%% of", 100 * filled);
    } else {
      return "";
    }
    return absl::StrFormat(
        "the data for input '%s' spans %.4g to %.4g, so %s the calibrated "
        "range, %.4g to %.4g; scale it as the calibration data was",
        input_.name(), seen_.min, seen_.max, finding, expected_.min,
        expected_.max);
  }

 private:
  double width() const { return expected_.max - expected_.min; }

  const Node& input_;
  Range expected_;
  Range seen_{HUGE_VAL, -HUGE_VAL};
  int64_t outside_ = 0;
  int64_t count_ = 0;
};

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

double ErrorSum::SqnrDb() const {
  constexpr double kLimit = 300;
  if (noise_ == 0) return kLimit;
  const double db = 10 * std::log10(signal_ / noise_);
  return std::isnan(db) ? -kLimit : std::clamp(db, -kLimit, kLimit);
}

absl::StatusOr<Evaluation> EvaluateModel(const Runnable& model,
                                         DataSource& data,
                                         const EvaluationOptions& options) {
  const Runnable* against = options.against;
  if (against != nullptr) {
    QMILL_RETURN_IF_ERROR(CheckComparable(model.graph, against->graph));
  }
  Evaluation result;
  std::vector<ErrorSum> errors(model.graph.output_types().size());
  std::vector<InputWatch> watches;
  for (const Node* input : model.graph.inputs()) {
    // After a tuple, the tensors of a batch no longer line up with the inputs.
    if (input->type().is_tuple()) break;
    watches.emplace_back(*input);
  }
  int64_t labelled = 0;
  double correct = 0;
  double agreed = 0;
  for (int64_t i = 0; i < std::min(data.size(), options.max_batches); ++i) {
    QMILL_ASSIGN_OR_RETURN(const Batch batch, data.Read(i));
    QMILL_RETURN_IF_ERROR(model.executor.Run(batch.inputs));
    result.samples += batch.samples;
    const std::vector<float> scores =
        RealSamples(model.executor.outputs()[0], batch);
    labelled += std::ranges::count_if(batch.labels,
                                      [](int64_t label) { return label >= 0; });
    correct += CountCorrect(scores, batch);
    for (size_t n = 0; n < watches.size(); ++n) {
      watches[n].Add(batch.unrounded.empty() ? batch.inputs[n]
                                             : batch.unrounded[n]);
    }
    if (against == nullptr) continue;

    QMILL_ASSIGN_OR_RETURN(const auto inputs, InputsFor(against->graph, batch));
    QMILL_RETURN_IF_ERROR(against->executor.Run(inputs));
    for (size_t o = 0; o < errors.size(); ++o) {
      const std::vector<float> reference =
          RealSamples(against->executor.outputs()[o], batch);
      errors[o].Add(reference, RealSamples(model.executor.outputs()[o], batch));
      for (int64_t s = 0; o == 0 && s < batch.samples; ++s) {
        if (Peak(scores, s, batch.samples) ==
            Peak(reference, s, batch.samples)) {
          ++agreed;
        }
      }
    }
  }
  for (const InputWatch& watch : watches)
    result.warnings.push_back(watch.Warning());
  std::erase(result.warnings, "");
  if (labelled > 0) result.top1 = correct / labelled;
  if (against != nullptr && result.samples > 0) {
    for (const ErrorSum& sum : errors) {
      result.output_sqnr_db.push_back(sum.SqnrDb());
    }
    result.sqnr_db = std::ranges::min(result.output_sqnr_db);
    result.agreement = agreed / result.samples;
    result.has_class_scores = labelled > 0 || GivesClassScores(against->graph);
  }
  return result;
}

absl::Status StreamOutputs(const Runnable& model, DataSource& data,
                           const std::string& glob, const RowSink& sink) {
  for (int64_t i = 0; i < data.size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(const Batch batch, data.Read(i));
    // A value is seen again as it leaves its region.
    std::map<std::string, Tensor> dumps;
    const Observer dump = [&](const Node& node, const Tensor& value) {
      if (MatchesGlob(node, glob))
        dumps.try_emplace(node.name(), value.Clone());
    };
    QMILL_RETURN_IF_ERROR(
        model.executor.Run(batch.inputs, glob.empty() ? Observer() : dump));
    QMILL_REQUIRE(glob.empty() || !dumps.empty(), "no node matches '", glob,
                  "'");
    std::set<std::string> taken;
    const auto send = [&](std::string name, const Tensor& value) {
      while (!taken.insert(name).second) name += "_";
      return sink(name, RowsOf(value, batch));
    };
    for (const Tensor& output : model.executor.outputs()) {
      QMILL_RETURN_IF_ERROR(send(absl::StrCat("out", taken.size()), output));
    }
    for (const auto& [name, value] : dumps)
      QMILL_RETURN_IF_ERROR(send(name, value));
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> CollectOutputs(const Runnable& model,
                                            DataSource& data,
                                            const std::string& glob) {
  std::vector<std::string> order;
  std::map<std::string, std::pair<TensorType, std::string>> joined;
  QMILL_RETURN_IF_ERROR(StreamOutputs(
      model, data, glob, [&](const std::string& name, const Tensor& rows) {
        const auto [entry, is_new] = joined.try_emplace(name, rows.type(), "");
        auto& [type, bytes] = entry->second;
        if (is_new) order.push_back(name);
        if (!is_new) type.shape[0] += rows.shape()[0];
        absl::StrAppend(&bytes, rows.bytes());
        return absl::OkStatus();
      }));
  NamedTensors all;
  for (const std::string& name : order) {
    QMILL_ASSIGN_OR_RETURN(
        Tensor whole,
        Tensor::FromBytes(joined[name].first, joined[name].second));
    all.emplace_back(name, std::move(whole));
  }
  return all;
}

}  // namespace qmill
