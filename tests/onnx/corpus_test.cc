#include <algorithm>
#include <cmath>

#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class OnnxCorpus : public CorpusTest {
 protected:
  static Graph Read(const std::string& name) {
    const std::map<std::string, std::map<std::string, Shape>> shapes = {
        {"ppocr_cls", {{"x", {1, 3, 48, 192}}}},
        {"silero_vad", {{"input", {1, 576}}, {"state", {2, 1, 128}}}}};
    ReadOptions options;
    if (shapes.contains(name)) options.shapes = shapes.at(name);
    return Check(
        ReadModel(Corpus("onnx/" + name + ".onnx"), Everything(), options));
  }

  static auto Samples(const std::string& name, const std::string& prefix,
                      const std::vector<TensorType>& types) {
    return ReadArrays(Corpus("onnx/" + name + ".expected.npz"), prefix, types);
  }
};

float LargestError(const Tensor& expected, const Tensor& actual) {
  const std::vector<float> a = expected.ToFloats();
  const std::vector<float> b = actual.ToFloats();
  float largest = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const float error = std::fabs(a[i] - b[i]);
    largest = std::isnan(error) ? HUGE_VALF : std::max(largest, error);
  }
  return largest;
}

void ExpectClose(const std::vector<Tensor>& expected,
                 const std::vector<Tensor>& actual, const char* path) {
  ASSERT_EQ(expected.size(), actual.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(expected[i].type(), actual[i].type());
    // An output near zero has too little signal to measure in decibels.
    if (LargestError(expected[i], actual[i]) <= 1e-5) continue;
    EXPECT_GE(SqnrDb(expected[i], actual[i]), 80) << path << " output " << i;
  }
}

class FloatOnnxModel : public OnnxCorpus,
                       public ::testing::WithParamInterface<std::string> {};

TEST_P(FloatOnnxModel, MatchesItsExpectedFile) {
  const Graph graph = Read(GetParam());
  const Graph simple = Check(RunPasses(graph, "simplify"));
  const auto inputs = Samples(GetParam(), "in", InputTypes(graph));
  const auto outputs = Samples(GetParam(), "out", graph.output_types());
  ASSERT_FALSE(inputs.empty());
  ASSERT_EQ(inputs.size(), outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    ExpectClose(outputs[i], Reference(graph, inputs[i]), "reference");
    ExpectClose(outputs[i], Tuned(simple, inputs[i]), "tuned");
  }
}

TEST_P(FloatOnnxModel, CompilesWithEveryProductInIntegers) {
  const Graph graph = Read(GetParam());
  MemoryData data(Samples(GetParam(), "in", InputTypes(graph)));
  int products = 0;
  WalkNodes(Check(Compile(graph, "int8", {}, &data)), [&](const Node& node) {
    if (!node.Is("conv2d") && !node.Is("dense") && !node.Is("matmul")) return;
    ++products;
    EXPECT_EQ(node.operand(0).scalar(), ScalarType::kInt8) << node.Describe();
  });
  EXPECT_GT(products, 0);
}

INSTANTIATE_TEST_SUITE_P(Corpus, FloatOnnxModel,
                         ::testing::Values("espcn_x3", "fastestdet", "kws",
                                           "micro_kws", "mnist",
                                           "mobilenet_v1_025_128", "ppocr_cls",
                                           "resnet8", "silero_vad", "sinet",
                                           "ultraface_rfb320", "yunet_n_320"),
                         [](const auto& model) { return model.param; });

TEST_F(OnnxCorpus, ConditionsOnShapesLeaveNoBranches) {
  const std::string ops = OpsOf(Read("silero_vad"));
  EXPECT_THAT(ops, HasSubstr("tanh"));
  EXPECT_THAT(ops, Not(HasSubstr(" if ")));
}

}  // namespace
}  // namespace qmill::test
