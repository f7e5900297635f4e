#include <cmath>

#include "internal/histogram.h"
#include "qmill/analysis/counts.h"
#include "qmill/analysis/evaluation.h"
#include "qmill/ir/executor.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

TEST(Histogram, DoesNotDependOnOrderOrSharding) {
  std::mt19937 random(1);
  std::vector<std::vector<float>> batches = {std::vector<float>(10, -0.0F)};
  for (const float scale : {1e-20F, 1e-3F, 1.0F, 3.0F, 40.0F}) {
    std::vector<float>& batch = batches.emplace_back(500);
    for (float& value : batch)
      value = std::normal_distribution<float>(0, scale)(random);
  }
  Histogram expected;
  for (const auto& batch : batches) expected.Add(batch);
  for (int round = 0; round < 20; ++round) {
    std::ranges::shuffle(batches, random);
    std::array<Histogram, 2> shards;
    for (const auto& batch : batches) shards[random() % 2].Add(batch);
    shards[0].Merge(shards[1]);
    ASSERT_TRUE(shards[0] == expected);
  }
}

double SquaredError(const std::vector<float>& values, Range range, int bits) {
  const double step = (range.max - range.min) / ((1 << bits) - 1);
  double sum = 0;
  for (const double value : values) {
    const double steps = std::round(
        (std::clamp(value, range.min, range.max) - range.min) / step);
    sum += std::pow(range.min + steps * step - value, 2);
  }
  return sum;
}

TEST(Histogram, LeastSquaresRangeIsAsGoodAsASearch) {
  std::mt19937 random(1);
  std::vector<float> values(200'000);
  for (float& value : values)
    value = std::exponential_distribution<float>()(random);
  Histogram histogram;
  histogram.Add(values);
  double best = INFINITY;
  for (int tenths = 30; tenths < 140; ++tenths) {
    best = std::min(best, SquaredError(values, {0, tenths / 10.0}, 6));
  }
  EXPECT_LT(SquaredError(values, histogram.LeastSquaresRange(6), 6),
            1.02 * best);
  EXPECT_GT(SquaredError(values, histogram.extremes(), 6), 1.3 * best);
}

TEST(Histogram, KeepsAUniformRangeWholeAndSkipsWhatIsNotFinite) {
  std::vector<float> values(256);
  std::iota(values.begin(), values.end(), 0);
  values.insert(values.end(), {NAN, -INFINITY});
  Histogram histogram;
  histogram.Add(values);
  EXPECT_EQ(histogram.LeastSquaresRange(8), (Range{0, 255}));
  EXPECT_FALSE(histogram.all_finite());
}

TEST(Counts, ReachThroughNestedGraphs) {
  const Graph graph = Parse(R"(
      %x = placeholder() : float32[2,3]
      %y = region(%x) on npu graph {
        %x = placeholder() : float32[2,3]
        %w = constant() {value = float32[5,3] [1]}
        %b = constant() {value = float32[5] [0]}
        %d = dense(%x, %w, %b)
        %inner = region(%d) on dsp graph {
          %x = placeholder() : float32[2,5]
          %e = exp(%x)
          return %e
        }
        return %inner
      }
      %z = exp(%y)
      return %z)");
  EXPECT_THAT(CountOps(graph),
              ElementsAre(Pair("constant", 2), Pair("dense", 1), Pair("exp", 2),
                          Pair("placeholder", 3), Pair("region", 2)));
  const GraphCounts counts = CountGraph(graph);
  EXPECT_EQ(counts.macs, 30);
  EXPECT_EQ(counts.weight_bytes, 80);
  EXPECT_THAT(counts.nodes_by_backend,
              ElementsAre(Pair("cpu", 1), Pair("dsp", 1), Pair("npu", 1)));
  EXPECT_EQ(counts.regions[0].input_bytes, 24);
  EXPECT_EQ(counts.regions[0].output_bytes, 40);
}

TEST(Evaluation, ReportsTheWorstOutput) {
  const auto scaled_by = [](const std::string& factor) {
    return Parse(R"(
        %x = placeholder() : float32[1,4]
        %k = constant() {value = float32[] [)" +
                 factor + R"(]}
        %y = mul(%x, %k)
        %both = tuple(%x, %y)
        return %both)");
  };
  const Graph model = scaled_by("1.1");
  const Graph exact = scaled_by("1");
  const auto model_executor = MakeReferenceExecutor(model);
  const auto exact_executor = MakeReferenceExecutor(exact);
  const Runnable against{exact, *exact_executor};
  MemoryData data = MemoryData::Random(model, 5);
  const Evaluation result =
      Check(EvaluateModel({model, *model_executor}, data, {&against}));
  EXPECT_EQ(result.samples, 5);
  EXPECT_FALSE(result.top1.has_value());
  EXPECT_NEAR(*result.sqnr_db, 20, 1e-3);
  EXPECT_EQ(result.agreement, 1);
}

}  // namespace
}  // namespace qmill::test
