#include "internal/metric_rows.h"

#include <algorithm>
#include <cmath>

#include "internal/batches.h"
#include "qmill/ir/states.h"

namespace qmill {
namespace {

bool IsReal(const TensorType& type) {
  return IsFloat(type.scalar) || !type.quantization.empty();
}

void Append(const OutputRows& rows, OutputRows& all) {
  all.resize(std::max(all.size(), rows.size()));
  for (size_t o = 0; o < rows.size(); ++o)
    all[o].insert(all[o].end(), rows[o].begin(), rows[o].end());
}

absl::StatusOr<NamedTensors> Joined(const OutputRows& rows, const Graph& graph,
                                    const Graph& named) {
  NamedTensors tensors;
  const Ints plain = PlainOutputsOf(graph);
  const Ints names = PlainOutputsOf(named);
  for (size_t o = 0; o < std::min({rows.size(), plain.size(), names.size()});
       ++o) {
    const TensorType& own = graph.output_types()[plain[o]];
    TensorType type{IsReal(own) ? ScalarType::kFloat32 : own.scalar, own.shape};
    if (type.shape.empty()) type.shape = {1};
    type.shape[0] = 1;
    type.shape[0] = std::ssize(rows[o]) / std::max<int64_t>(type.bytes(), 1);
    QMILL_ASSIGN_OR_RETURN(
        Tensor tensor,
        Tensor::FromBytes(std::move(type), {rows[o].data(), rows[o].size()}));
    tensors.emplace_back(named.OutputName(names[o]), std::move(tensor));
  }
  return tensors;
}

}  // namespace

OutputRows RowsForMetric(absl::Span<const Tensor> outputs, const Batch& batch) {
  OutputRows all;
  for (const Tensor& output : outputs) {
    const Tensor rows = RowsOf(
        IsReal(output.type())
            ? Tensor::FromFloats({.shape = output.shape()}, output.Real())
            : output,
        batch);
    all.emplace_back(rows.bytes().begin(), rows.bytes().end());
  }
  return all;
}

void MetricRows::Add(int64_t samples, const Ints& labels,
                     const OutputRows& outputs, const OutputRows& reference) {
  for (int64_t s = 0; s < samples; ++s)
    labels_.push_back(s < std::ssize(labels) ? labels[s] : -1);
  Append(outputs, outputs_);
  Append(reference, reference_);
}

absl::StatusOr<double> MetricRows::Judge(const Metric& metric,
                                         const Graph& model,
                                         const Graph* reference) const {
  MetricInputs inputs{.labels = labels_};
  QMILL_ASSIGN_OR_RETURN(inputs.outputs, Joined(outputs_, model, model));
  if (reference != nullptr) {
    QMILL_ASSIGN_OR_RETURN(inputs.reference,
                           Joined(reference_, *reference, model));
  }
  const absl::StatusOr<double> value = Guarded([&] { return metric(inputs); });
  if (!value.ok()) return InContext(value.status(), "the metric");
  QMILL_REQUIRE(!std::isnan(*value), "the metric gave NaN");
  return *value;
}

}  // namespace qmill
