#include "channel_selection.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "qmill/ir/executor.h"

namespace qmill {
namespace {

constexpr size_t kLongestChain = 6;
constexpr int64_t kMostElements = 1 << 24;

// Whether `start` puts the last axis second, and `end` differs only in that.
bool Brackets(const Node& start, const Node& end) {
  if (!start.Is("transpose") || start.tensor().rank() < 3 ||
      start.tensor().rank() != end.tensor().rank()) {
    return false;
  }
  Shape shape = end.shape();
  shape[1] = start.shape()[1];
  return shape == start.shape() &&
         start.IntList("permutation")[1] == start.tensor().rank() - 1;
}

// For each channel of the result, the one that it is a copy of.
std::optional<Ints> TraceChannels(const std::vector<const Node*>& chain) {
  const Shape& before = chain.back()->operand(0).shape();
  const std::optional<Tensor> traced = TraceMoves(chain);
  if (!traced) return std::nullopt;
  const Tensor& indices = *traced;
  const int64_t plane = Product(absl::MakeSpan(before).subspan(2));
  const int32_t* index = indices.data<int32_t>();
  Ints channels(indices.shape()[1]);
  for (size_t c = 0; c < channels.size(); ++c) {
    channels[c] = index[c * plane] / plane;
  }
  for (int64_t image = 0; image < before[0]; ++image) {
    for (const int64_t channel : channels) {
      const int64_t first = (image * before[1] + channel) * plane;
      for (int64_t i = first; i < first + plane; ++i) {
        if (*index++ != i || channel >= before[1]) return std::nullopt;
      }
    }
  }
  return channels;
}

// As a slice or a shuffle of groups; null if it is neither.
NodeOr Select(const Node* x, const Ints& channels, Rewriter& rewriter) {
  const int64_t count = std::ssize(channels);
  const int64_t step = count > 1 ? channels[1] - channels[0] : 1;
  const auto follows = [&](auto rule) {
    int64_t c = 0;
    return std::ranges::all_of(channels,
                               [&](int64_t from) { return from == rule(c++); });
  };
  if (step <= 0) return nullptr;
  Shape shape = x->shape();
  if (follows([&](int64_t c) { return channels[0] + c * step; })) {
    if (count == shape.back()) return x;
    Ints begin(shape.size(), 0);
    Ints steps(shape.size(), 1);
    begin.back() = channels[0];
    steps.back() = step;
    shape.back() = count;
    return rewriter.Op("slice", {x},
                       {{"begin", begin}, {"steps", steps}, {"shape", shape}});
  }
  const int64_t groups = count / step;
  if (count != shape.back() || count % step != 0 ||
      !follows([&](int64_t c) { return c % groups * step + c / groups; })) {
    return nullptr;
  }
  const int64_t pixels = x->tensor().elements() / shape[0] / count;
  return rewriter.Reshape(
      rewriter.Transpose(rewriter.Reshape(x, {shape[0], pixels, groups, step}),
                         {0, 1, 3, 2}),
      shape);
}

}  // namespace

bool OnlyMoves(const Node& node) {
  return (node.Is("reshape") || node.Is("transpose") || node.Is("slice") ||
          (node.Is("gather") && node.operand(1).constant() != nullptr)) &&
         node.spec().quantization.empty() &&
         !node.tensor().quantization.per_channel();
}

std::optional<Tensor> TraceMoves(const std::vector<const Node*>& chain) {
  Tensor indices({ScalarType::kInt32, chain.back()->operand(0).shape()});
  std::iota(indices.mutable_data<int32_t>(),
            indices.mutable_data<int32_t>() + indices.size(), 0);
  for (auto node = chain.rbegin(); node != chain.rend(); ++node) {
    std::vector<Tensor> operands = {indices};
    if ((*node)->Is("gather"))
      operands.push_back(*(*node)->operand(1).constant());
    indices = Tensor({ScalarType::kInt32, (*node)->shape()});
    if (!EvaluateNode(**node, operands, {&indices, 1}).ok())
      return std::nullopt;
  }
  return indices;
}

NodeOr SelectChannelsLast(const Node& node, Rewriter& rewriter) {
  std::vector<const Node*> chain;
  const Node* start = &node;
  do {
    if (!OnlyMoves(*start) || chain.size() == kLongestChain) return nullptr;
    chain.push_back(start);
    start = &start->operand(0);
  } while (!Brackets(*start, node));
  if (!OnlyMoves(*start) || node.tensor().elements() == 0 ||
      start->tensor().elements() > kMostElements ||
      std::ranges::none_of(chain, [](const Node* n) {
        return n->Is("reshape") || n->Is("gather");
      })) {
    return nullptr;
  }
  const std::optional<Ints> channels = TraceChannels(chain);
  if (!channels) return nullptr;
  QMILL_ASSIGN_OR_RETURN(const Node* selected,
                         Select(&start->operand(0), *channels, rewriter));
  if (selected == nullptr) return nullptr;
  return rewriter.Transpose(selected, start->IntList("permutation"));
}

}  // namespace qmill
