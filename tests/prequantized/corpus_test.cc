#include <algorithm>
#include <cmath>

#include "qmill/analysis/evaluation.h"
#include "qmill/backends/session.h"
#include "qmill/serializers/data/data.h"
#include "qmill/serializers/native/native.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using Samples = std::vector<std::vector<Tensor>>;

Graph CompiledAndReloaded(const Graph& graph, DataSource* data = nullptr) {
  const Graph compiled = Check(Compile(graph, "int8", {}, data));
  return Check(ParseQm(Check(SerializeQm(compiled)), Everything()));
}

void ExpectIntegerLayers(const Graph& graph) {
  int layers = 0;
  WalkNodes(graph, [&](const Node& node) {
    if (!node.Is("conv2d") && !node.Is("dense") && !node.Is("matmul")) return;
    ++layers;
    EXPECT_TRUE(IsNarrow(node.operand(0).scalar())) << node.Describe();
  });
  EXPECT_GT(layers, 0);
}

class ModelTest : public CorpusTest {
 protected:
  static Graph Read(const std::string& model) {
    return Check(ReadModel(Corpus(model), Everything()));
  }
  static Samples Stored(const std::string& model, const std::string& prefix,
                        const std::vector<TensorType>& types) {
    return ReadArrays(Corpus(model).replace_extension(".expected.npz"), prefix,
                      types);
  }
  static double Top1(const Graph& graph, DataSource& data) {
    const auto session = Check(MakeSession(graph));
    return Check(EvaluateModel({graph, *session}, data)).top1.value_or(0) * 100;
  }
  static double Top1(const Graph& graph, const std::string& data) {
    return Top1(graph, *Check(OpenData(Corpus(data), graph)));
  }
};

class TfliteModelTest : public ModelTest,
                        public ::testing::WithParamInterface<const char*> {
 protected:
  static std::string Model() {
    return absl::StrCat("tflite/", GetParam(), ".tflite");
  }
};

std::string NameOfCase(const ::testing::TestParamInfo<const char*>& info) {
  return info.param;
}

using IntegerTflite = TfliteModelTest;

TEST_P(IntegerTflite, MatchesByteForByteOnEveryPath) {
  const Graph graph = Read(Model());
  const Graph compiled = CompiledAndReloaded(graph);
  ExpectIntegerLayers(compiled);
  const Samples inputs = Stored(Model(), "in", InputTypes(graph));
  const Samples expected = Stored(Model(), "out", graph.output_types());
  ASSERT_FALSE(inputs.empty());
  for (size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_EQ(Reference(graph, inputs[i]), expected[i]) << "sample " << i;
    for (const std::string& isa : AvailableIsas()) {
      // That one is the reference again, and slow.
      if (isa == "scalar" && i > 0) continue;
      for (const int threads : {1, 2}) {
        SCOPED_TRACE(absl::StrCat("sample ", i, ", ", isa, ", ", threads));
        EXPECT_EQ(Tuned(graph, inputs[i], isa, threads), expected[i]);
        EXPECT_EQ(Tuned(compiled, inputs[i], isa, threads), expected[i]);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Corpus, IntegerTflite,
                         ::testing::Values("ad_int8", "hello_world_int8",
                                           "kws_16x8", "kws_int8",
                                           "micro_speech_int8",
                                           "mobilenet_v1_025_128_uint8",
                                           "person_detect_int8", "resnet8_16x8",
                                           "resnet8_int8", "vww_int8"),
                         NameOfCase);

void ExpectClose(const std::vector<Tensor>& actual,
                 const std::vector<Tensor>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    if (SqnrDb(expected[i], actual[i]) >= 80) continue;
    EXPECT_THAT(actual[i].ToFloats(),
                ::testing::Pointwise(::testing::FloatNear(1e-5F),
                                     expected[i].ToFloats()));
  }
}

using FloatTflite = TfliteModelTest;

TEST_P(FloatTflite, MatchesTo80DbAndCompiles) {
  const Graph graph = Read(Model());
  const Graph simplified = Check(RunPasses(graph, "simplify"));
  const Samples inputs = Stored(Model(), "in", InputTypes(graph));
  const Samples expected = Stored(Model(), "out", graph.output_types());
  ASSERT_FALSE(inputs.empty());
  for (size_t i = 0; i < inputs.size(); ++i) {
    ExpectClose(Reference(graph, inputs[i]), expected[i]);
    ExpectClose(Tuned(simplified, inputs[i]), expected[i]);
  }
  MemoryData data(inputs);
  const Graph compiled = CompiledAndReloaded(graph, &data);
  ExpectIntegerLayers(compiled);
  EXPECT_EQ(compiled.output_types(), graph.output_types());
  EXPECT_EQ(compiled.output_names(), graph.output_names());
}

INSTANTIATE_TEST_SUITE_P(Corpus, FloatTflite,
                         ::testing::Values("ad_float", "blazeface_fp16",
                                           "hello_world_float", "kws_float",
                                           "mobilenet_v1_025_128_float",
                                           "resnet8_float", "vww_float"),
                         NameOfCase);

TEST_F(ModelTest, HybridTfliteKeepsItsAccuracyAndCompiles) {
  const Graph graph = Read("tflite/kws_hybrid.tflite");
  EXPECT_NEAR(Top1(graph, "data/kws/eval.npz"), 90.34, 1);
  const auto data = Check(OpenData(Corpus("data/kws/calib.npz"), graph));
  ExpectIntegerLayers(CompiledAndReloaded(graph, data.get()));
}

class QuantizedOnnx : public ModelTest {
 protected:
  static void ExpectAccuracy(const Graph& graph, DataSource& data,
                             double listed) {
    const Graph compiled = CompiledAndReloaded(graph);
    ExpectIntegerLayers(graph);
    ExpectIntegerLayers(compiled);
    EXPECT_NEAR(Top1(compiled, data), listed, 1);
    for (int64_t i = 0; i < 8; ++i) {
      const std::vector<Tensor> inputs = Check(data.Read(i)).inputs;
      EXPECT_EQ(Tuned(compiled, inputs), Reference(graph, inputs));
    }
  }
};

TEST_F(QuantizedOnnx, MicroKwsKeepsItsAccuracyInBothForms) {
  for (const auto& [model, listed] :
       {std::pair{"onnx/micro_kws_qdq.onnx", 37.27},
        std::pair{"onnx/micro_kws_qoperator.onnx", 36.59}}) {
    SCOPED_TRACE(model);
    const Graph graph = Read(model);
    const auto data = Check(OpenData(Corpus("data/micro_kws/eval.npz"), graph));
    ExpectAccuracy(graph, *data, listed);
  }
}

// Gives a model with an integer input the samples of its float twin.
class QuantizedData : public DataSource {
 public:
  QuantizedData(DataSource& floats, TensorType type)
      : floats_(floats), type_(std::move(type)) {}

  int64_t size() const override { return floats_.size(); }
  absl::StatusOr<Batch> Read(int64_t index) override {
    QMILL_ASSIGN_OR_RETURN(Batch batch, floats_.Read(index));
    batch.inputs[0] = Tensor::FromReal(type_, batch.inputs[0].ToFloats());
    return batch;
  }

 private:
  DataSource& floats_;
  TensorType type_;
};

TEST_F(QuantizedOnnx, ResnetKeepsItsAccuracyAndTheScaleOfItsInput) {
  const Graph graph = Read("onnx/resnet8_qdq.onnx");
  const TensorType& input = graph.inputs()[0]->tensor();
  ASSERT_EQ(input.quantization, Quantization::PerTensor(1, -128));
  const Graph twin = Read("onnx/resnet8.onnx");
  const auto pixels =
      Check(OpenData(Corpus("data/cifar10/eval_nchw.npz"), twin));
  QuantizedData data(*pixels, input);
  ExpectAccuracy(graph, data, 87.7);
}

}  // namespace
}  // namespace qmill::test
