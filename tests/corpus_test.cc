// Quantization of real models.

#include "qmill/analysis/counts.h"
#include "qmill/analysis/evaluation.h"
#include "qmill/backends/session.h"
#include "qmill/serializers/data/data.h"
#include "support/support.h"

namespace qmill::test {
namespace {

struct Model {
  std::string name;
  // Without data of its own, it is calibrated on its expected file's inputs.
  std::string data;
  std::string data_suffix;
};

void PrintTo(const Model& model, std::ostream* out) { *out << model.name; }

class RealModel : public CorpusTest, public testing::WithParamInterface<Model> {
 protected:
  static Graph Source() {
    ReadOptions options;
    if (GetParam().name == "ppocr_cls") options.shapes["x"] = {1, 3, 48, 192};
    return Check(ReadModel(Corpus("onnx/" + GetParam().name + ".onnx"),
                           Everything(), options));
  }

  static std::unique_ptr<DataSource> Data(const std::string& split,
                                          const Graph& graph) {
    const auto& [name, data, suffix] = GetParam();
    return Check(OpenData(
        Corpus(data.empty() ? "onnx/" + name + ".expected.npz"
                            : "data/" + data + "/" + split + suffix + ".npz"),
        graph));
  }

  static Graph Compiled(const std::string& pipeline,
                        const Pipeline::Settings& settings = {}) {
    const Graph source = Source();
    return Check(
        Compile(source, pipeline, settings, Data("calib", source).get()));
  }

  static Evaluation Evaluated(const Graph& graph,
                              const Graph* against = nullptr) {
    const auto session = Check(MakeSession(graph));
    if (against == nullptr)
      return Check(EvaluateModel({graph, *session}, *Data("eval", graph)));
    const auto other = Check(MakeSession(*against));
    const Runnable reference{*against, *other};
    return Check(
        EvaluateModel({graph, *session}, *Data("eval", graph), {&reference}));
  }

  static Graph Float() { return Check(RunPasses(Source(), "simplify")); }
};

std::string NameOfModel(const testing::TestParamInfo<Model>& info) {
  return info.param.name;
}

std::vector<Model> Classifiers() {
  return {{"resnet8", "cifar10", "_nchw"},
          {"kws", "kws"},
          {"mnist", "mnist"},
          {"micro_kws", "micro_kws"}};
}

std::vector<Model> AllCnns() {
  std::vector<Model> models = Classifiers();
  for (const char* name :
       {"mobilenet_v1_025_128", "ppocr_cls", "ultraface_rfb320", "yunet_n_320",
        "fastestdet", "sinet", "espcn_x3"}) {
    models.push_back({name});
  }
  return models;
}

using Cnn = RealModel;
INSTANTIATE_TEST_SUITE_P(Corpus, Cnn, testing::ValuesIn(AllCnns()),
                         NameOfModel);

TEST_P(Cnn, TheTunedPathEqualsTheReferenceByteForByte) {
  const Graph graph = Compiled("int8", {"quantize.io=integer"});
  const auto data = Data("eval", graph);
  for (int64_t i = 0; i < std::min<int64_t>(data->size(), 4); ++i) {
    const std::vector<Tensor> inputs = Check(data->Read(i)).inputs;
    const std::vector<Tensor> expected = Reference(graph, inputs);
    // "scalar" is the reference's own code, so once is enough for it.
    for (const std::string& isa : AvailableIsas()) {
      EXPECT_EQ(Tuned(graph, inputs, isa, 2), expected) << isa;
      if (isa != "scalar") {
        EXPECT_EQ(Tuned(graph, inputs, isa, 1), expected) << isa;
      }
    }
  }
}

TEST_P(Cnn, NoWideTensorCrossesARegionBoundary) {
  const Graph graph = Compiled("int8");
  const std::vector<RegionCounts> regions = CountGraph(graph).regions;
  EXPECT_FALSE(regions.empty());
  for (const RegionCounts& region : regions) EXPECT_EQ(region.wide_tensors, 0);
}

using Classifier = RealModel;
INSTANTIATE_TEST_SUITE_P(Corpus, Classifier, testing::ValuesIn(Classifiers()),
                         NameOfModel);

TEST_P(Classifier, KeepsTop1WithinOnePoint) {
  const double exact = *Evaluated(Float()).top1;
  EXPECT_GT(exact, 0.85);
  EXPECT_NEAR(*Evaluated(Compiled("int8")).top1, exact, 0.01);
  EXPECT_NEAR(*Evaluated(Compiled("bf16")).top1, exact, 0.01);
}

using TinyBenchmark = RealModel;
INSTANTIATE_TEST_SUITE_P(Corpus, TinyBenchmark,
                         testing::Values(Classifiers()[0], Classifiers()[1]),
                         NameOfModel);

TEST_P(TinyBenchmark, IsOneAcceleratorRegion) {
  const Graph graph = Compiled("int8", {"partition.strict=true"});
  std::vector<std::string> backends;
  for (const RegionCounts& r : CountGraph(graph).regions)
    backends.push_back(r.region->backend());
  EXPECT_THAT(backends, testing::ElementsAre("ev", "mla", "ev"));
}

TEST_P(TinyBenchmark, Int16GainsFiveDecibels) {
  const Graph exact = Float();
  EXPECT_GE(*Evaluated(Compiled("int16"), &exact).sqnr_db,
            *Evaluated(Compiled("int8"), &exact).sqnr_db + 5);
}

TEST_P(TinyBenchmark, EachRequantizationMethodKeepsTop1WithinOnePoint) {
  const double exact = *Evaluated(Float()).top1;
  for (const char* method :
       {"double_round", "single_round", "fractional_zero", "arith_folded"}) {
    const Graph graph =
        Compiled("int8", {absl::StrCat("quantize.requantization=", method)});
    EXPECT_NEAR(*Evaluated(graph).top1, exact, 0.01) << method;
    EXPECT_THAT(PrintText(graph), testing::HasSubstr(method));
  }
}

}  // namespace
}  // namespace qmill::test
