#include "internal/batches.h"

#include <algorithm>

#include "qmill/ir/states.h"

namespace qmill {

int64_t Peak(absl::Span<const float> values, int64_t sample, int64_t samples) {
  const size_t size = values.size() / samples;
  const absl::Span<const float> scores = values.subspan(sample * size, size);
  return std::ranges::max_element(scores) - scores.begin();
}

std::vector<float> RealSamples(const Tensor& output, const Batch& batch) {
  std::vector<float> values = output.Real();
  if (values.size() % batch.capacity == 0) {
    values.resize(values.size() / batch.capacity * batch.samples);
  }
  return values;
}

Tensor RowsOf(const Tensor& tensor, const Batch& batch) {
  Shape shape = tensor.shape().empty() ? Shape{1} : tensor.shape();
  if (shape[0] == batch.capacity) shape[0] = batch.samples;
  return tensor.View({tensor.scalar(), std::move(shape)});
}

absl::StatusOr<std::vector<Tensor>> InputsFor(const Graph& graph,
                                              const Batch& batch) {
  std::vector<TensorType> types;
  for (const Node* input : graph.inputs())
    std::ranges::copy(input->type().elements(), std::back_inserter(types));
  const Ints plain = PlainInputsOf(graph);
  QMILL_REQUIRE(plain.size() == batch.inputs.size(), "the model has ",
                plain.size(), " inputs, but was given ", batch.inputs.size());
  std::vector<Tensor> inputs = batch.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = types[plain[i]];
    QMILL_REQUIRE(type.elements() == inputs[i].size(), "the two models take ",
                  ToString(inputs[i].shape()), " and ", ToString(type.shape));
    if (type != inputs[i].type()) {
      const Tensor& real =
          batch.unrounded.empty() ? inputs[i] : batch.unrounded[i];
      inputs[i] = Tensor::FromReal(type, real.Real());
    }
  }
  return inputs;
}

std::vector<TensorType> PlainOutputTypes(const Graph& graph) {
  std::vector<TensorType> types;
  for (const int64_t output : PlainOutputsOf(graph))
    types.push_back(graph.output_types()[output]);
  return types;
}

int64_t CountCorrect(absl::Span<const float> scores, const Batch& batch) {
  int64_t correct = 0;
  for (int64_t s = 0; s < std::ssize(batch.labels); ++s) {
    if (Peak(scores, s, batch.samples) == batch.labels[s]) ++correct;
  }
  return correct;
}

}  // namespace qmill
