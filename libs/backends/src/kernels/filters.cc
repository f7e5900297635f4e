#include "kernels/filters.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/output_stage.h"

namespace qmill {

Filters::Filters(const Node& node) : bias(*node.operand(2).constant()) {
  const Tensor& weights = *node.operand(1).constant();
  size = weights.size() / bias.size();
  if (IsFloat(weights.scalar())) {
    floats = weights.data<float>();
    return;
  }
  const IntegerRange inputs =
      CenteredRange(node.operand(0).scalar(), node.Int("input_zero_point"));
  const int64_t zero_point = node.Int("weight_zero_point");
  const Ints offsets = bias.ToInts();
  const TensorType one_filter{weights.scalar(), {size}};
  centered.reserve(weights.size());
  for (int64_t f = 0; f < bias.size(); ++f) {
    int64_t total = 0;
    int64_t magnitude = 0;
    for (int64_t weight :
         weights.View(one_filter, f * one_filter.bytes()).ToInts()) {
      weight -= zero_point;
      centered.push_back(weight);
      total += weight;
      magnitude += std::abs(weight);
      fit_bytes &= weight == static_cast<int8_t>(weight);
    }
    // Pairs start anew at each tap, so an odd depth may pair any neighbours.
    const int64_t step = weights.type().channels() % 2 == 0 ? 2 : 1;
    const int16_t* filter = &centered[f * size];
    for (int64_t i = 1; i < size; i += step)
      pairs_fit_words &= std::abs(filter[i - 1] + filter[i]) <= 128;
    totals.push_back(total);
    const int64_t product = magnitude * std::max(-inputs.min, inputs.max);
    largest_product = std::max(largest_product, product);
    largest_sum = std::max(largest_sum, product + std::abs(offsets[f]));
  }
}

}  // namespace qmill
