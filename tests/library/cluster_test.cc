#include <algorithm>

#include "library/small_model.h"
#include "qmill/compiler/compiler.h"

namespace qmill::test {
namespace {

using ::testing::HasSubstr;
using Results = std::vector<std::string>;

constexpr int64_t kSamples = 47;
constexpr int64_t kPixels = 28 * 28;

// Runs its shards here, and then lets a test tamper with their results.
class FakeCluster : public compiler::Cluster {
 public:
  explicit FakeCluster(int64_t batches_per_shard)
      : batches_per_shard_(batches_per_shard), pixels_(kSamples * kPixels) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal(100, 60);
    std::ranges::generate(pixels_, [&] { return normal(random); });
  }

  int64_t samples() const override { return kSamples; }
  absl::StatusOr<ArraySet> Fetch(int64_t first, int64_t count) override {
    return ArraySet{{"x", "f4", {count, 1, 28, 28}, &pixels_[first * kPixels]}};
  }
  absl::Status Map(const compiler::ClusterWork& work,
                   const ShardSink& collect) override {
    ++jobs;
    const auto worker = Check(compiler::ShardWorker::Open(work.job));
    const int64_t step = work.batch * batches_per_shard_;
    Results results;
    for (int64_t first = 0; first < kSamples; first += step) {
      results.push_back(Check(worker->Run(
          first, Check(Fetch(first, std::min(step, kSamples - first))))));
    }
    tamper(results);
    for (const std::string& result : results)
      QMILL_RETURN_IF_ERROR(collect(result));
    return absl::OkStatus();
  }

  compiler::Data Local() {
    return std::vector<ArraySet>{Check(Fetch(0, kSamples))};
  }

  std::function<void(Results&)> tamper = [](Results&) {};
  int jobs = 0;

 private:
  int64_t batches_per_shard_;
  std::vector<float> pixels_;
};

void ShuffleWithRepeats(Results& results) {
  const Results copy = results;
  results.insert(results.end(), copy.begin(), copy.end());
  std::ranges::shuffle(results, std::mt19937(2));
}

const std::filesystem::path kModel = Fashion("model.onnx");

TEST(Cluster, GivesTheModelOfOneProcess) {
  const compiler::Setup setup{
      .data = {.images = {.normalization = {{3}, {2}}}}};
  // A demanded target also calibrates on all but the batches that judge.
  for (const compiler::CompileOptions& options :
       {compiler::CompileOptions{.target_db = 45},
        {.pipeline = "accurate",
         .settings = {"calibrate.method=moving_average"}}}) {
    const auto qm = [&](const compiler::Data& data) {
      return Check(Check(compiler::Compile(kModel, data, options, setup))
                       .model.Serialize());
    };
    const std::string expected = qm(FakeCluster(1).Local());
    for (const int64_t batches : {1, 5, 100}) {
      FakeCluster cluster(batches);
      cluster.tamper = ShuffleWithRepeats;
      EXPECT_TRUE(qm(&cluster) == expected) << batches;
      EXPECT_GE(cluster.jobs, options.target_db ? 2 : 1);
    }
  }
}

TEST(Cluster, GivesTheEvaluationOfOneProcess) {
  FakeCluster cluster(4);
  cluster.tamper = ShuffleWithRepeats;
  const Model model = Check(compiler::Compile(kModel, cluster.Local())).model;
  std::vector<NamedTensors> seen;
  const auto metric = [&](const MetricInputs& inputs) {
    seen.push_back(inputs.outputs);
    return inputs.reference[0].second.size();
  };
  const auto evaluate = [&](const compiler::Data& data) {
    return Check(compiler::Evaluate(model, data, {kModel, metric}));
  };
  const Evaluation spread = evaluate(&cluster);
  EXPECT_EQ(cluster.jobs, 1);
  EXPECT_EQ(compiler::ToJson(spread),
            compiler::ToJson(evaluate(cluster.Local())));
  EXPECT_EQ(spread.metric, 10 * kSamples);
  EXPECT_EQ(seen[0], seen[1]);
}

TEST(Cluster, RefusesGapsAndDamage) {
  const auto error = [](std::function<void(Results&)> tamper) {
    FakeCluster cluster(10);
    cluster.tamper = std::move(tamper);
    return ErrorOf(compiler::Compile(kModel, &cluster));
  };
  EXPECT_THAT(error([](Results& all) { all.erase(all.begin() + 2); }),
              HasSubstr("no result for batch 20"));
  EXPECT_THAT(error([](Results& all) { all[1].resize(1000); }),
              HasSubstr("damaged"));
  EXPECT_THAT(error([](Results& all) { all[1][0] ^= 1; }),
              HasSubstr("another job"));
  EXPECT_THAT(ErrorOf(compiler::ShardWorker::Open("no job")),
              HasSubstr("damaged"));
}

}  // namespace
}  // namespace qmill::test
