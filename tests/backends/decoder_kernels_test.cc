// A decoder's tokens must not depend on the CPU, so these kernels give the very
// bits of the plain evaluator.

#include "absl/strings/str_replace.h"
#include "qmill/backends/session.h"
#include "qmill/ir/cache.h"
#include "qmill/ir/panels.h"
#include "support/support.h"

namespace qmill::test {
namespace {

class DecoderKernels : public testing::TestWithParam<std::string> {
 protected:
  int64_t Between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  Panels RandomPanels(int64_t filters, int64_t depth, int bits) {
    Panels panels = Panels::For(filters, depth, bits);
    panels.scales = RandomTensor(panels.scales.type(), random_);
    // The largest weights are those that could saturate.
    const int64_t most = bits == 4 ? 7 : 127;
    const int64_t least = bits == 4 ? -8 : -127;
    const bool is_extreme = Between(0, 3) == 0;
    for (int64_t f = 0; f < filters; ++f) {
      float& scale = panels.scales.mutable_data<float>()[f];
      scale = std::abs(scale) + 0.01F;
      for (int64_t i = 0; i < depth; ++i)
        panels.Set(f, i, is_extreme ? least : Between(least, most));
      for (int64_t b = 0; bits == 4 && b < depth / Panels::kBlock; ++b)
        panels.SetStep(f, b,
                       Between(-Panels::kLargestStep, Panels::kLargestStep));
    }
    return panels;
  }

  void ExpectSameBits(const Graph& graph, const std::vector<Tensor>& inputs) {
    EXPECT_TRUE(Tuned(graph, inputs, GetParam(), Between(1, 3)) ==
                Reference(graph, inputs))
        << PrintText(graph).substr(0, 300);
  }

  std::mt19937 random_{1};
};

TEST_P(DecoderKernels, PanelDense) {
  for (int i = 0; i < 60; ++i) {
    const Panels panels = RandomPanels(
        Between(1, 100), Panels::kBlock * Between(1, 7), i % 2 == 0 ? 4 : 8);
    GraphBuilder b(Everything());
    const int64_t rows = i % 3 == 0 ? 1 : Between(2, 50);
    NodeSpec spec{"panel_dense",
                  {Check(b.Placeholder(
                      "x", TensorType{.shape = {rows, panels.depth()}}))}};
    for (const Tensor& value :
         {panels.weights, panels.scales,
          RandomTensor(panels.scales.type(), random_), panels.steps}) {
      if (value.size() > 0) spec.operands.push_back(Check(b.Constant(value)));
    }
    const Graph graph = Check(b.Finish(b.Add(std::move(spec))));
    ExpectSameBits(graph, RandomInputs(graph, i));
  }
}

TEST_P(DecoderKernels, AttentionOverACache) {
  for (int i = 0; i < 40; ++i) {
    const int64_t heads = Between(1, 3);
    const int64_t count = i % 2 == 0 ? 1 : Between(2, 40);
    const int64_t size = i % 3 == 0 ? Between(1, 70) : 32 * Between(1, 4);
    const int64_t past = Between(1, 100);
    const Graph graph = Parse(absl::StrReplaceAll(
        R"(%empty = constant() {value = $CACHE [0]}
           %old = placeholder() : float32[1,$H,$P,$S]
           %k = placeholder() : float32[1,$H,$N,$S]
           %v = placeholder() : float32[1,$H,$N,$S]
           %q = placeholder() : float32[1,$Q,$N,$S]
           %start = constant() {value = int32[1] [0]}
           %length = constant() {value = int32[1] [$P]}
           %before = positions(%start) {count = $P, capacity = 160}
           %now = positions(%length) {count = $N, capacity = 160}
           %filled = cache_append(%empty, %old, %old, %before)
           %cache = cache_append(%filled, %k, %v, %now)
           %y = cache_attention(%q, %cache, %now) {scale = 1.7}
           %both = tuple(%y, %cache)
           return %both)",
        {{"$CACHE", ToString(CacheLayout::TypeFor(heads, 160, size))},
         {"$H", absl::StrCat(heads)},
         {"$Q", absl::StrCat(heads * Between(1, 5))},
         {"$P", absl::StrCat(past)},
         {"$N", absl::StrCat(count)},
         {"$S", absl::StrCat(size)}}));
    ExpectSameBits(graph, RandomInputs(graph, i));
  }
}

TEST_P(DecoderKernels, Rotary) {
  for (int i = 0; i < 30; ++i) {
    const Graph graph = Parse(absl::StrReplaceAll(
        R"(%x = placeholder() : float32[1,3,$N,$S]
           %cos = placeholder() : float32[1,1,$N,$S]
           %sin = placeholder() : float32[1,1,$N,$S]
           %y = rotary(%x, %cos, %sin)
           return %y)",
        {{"$N", absl::StrCat(Between(1, 9))},
         {"$S", absl::StrCat(2 * Between(1, 40))}}));
    ExpectSameBits(graph, RandomInputs(graph, i));
  }
}

INSTANTIATE_TEST_SUITE_P(EachIsa, DecoderKernels,
                         testing::ValuesIn(AvailableIsas()),
                         [](const auto& isa) { return isa.param; });

}  // namespace
}  // namespace qmill::test
