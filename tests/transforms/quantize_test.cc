#include <cmath>

#include "qmill/analysis/counts.h"
#include "qmill/ir/requantization.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum ScalarType;

constexpr char kUnpartitioned[] =
    "simplify,calibrate,quantize,hoist-requantize,fuse-requantize";

Graph Quantized(const Graph& graph, const Pipeline::Settings& settings = {},
                DataSource* data = nullptr) {
  return Check(RunPasses(graph, kUnpartitioned, settings, data));
}

// Of each output, on a sample that calibration saw.
Floats Sqnrs(const Graph& source, const Graph& quantized) {
  const auto inputs = RandomInputs(source);
  const auto expected = Reference(source, inputs);
  const auto actual = Reference(quantized, inputs);
  Floats all;
  for (size_t i = 0; i < expected.size(); ++i)
    all.push_back(SqnrDb(expected[i], actual[i]));
  return all;
}

std::string Weights(const std::string& name, const Shape& shape) {
  std::mt19937 random(Product(shape) + name.size());
  return absl::StrCat(
      "%", name, " = constant() {value = ",
      ToString(Attribute(RandomTensor({kFloat32, shape}, random))), "}\n");
}

// One convolution with two consumers.
Graph Fork() {
  return Parse(Weights("w", {8, 3, 3, 4}) + Weights("b", {8}) +
               Weights("v", {8, 1, 1, 8}) + R"(
      %x = placeholder() : float32[1,6,6,4]
      %stem = conv2d(%x, %w, %b) {pads = [1, 1, 1, 1], clip = [0, inf]} from ["stem"]
      %left = conv2d(%stem, %v, %b) from ["head/left"]
      %right = conv2d(%stem, %v, %b) {clip = [0, 6]} from ["head/right"]
      %y = tuple(%left, %right)
      return %y)");
}

// An operator of each quantization rule.
Graph Sampler() {
  return Parse(Weights("w", {4, 3, 3, 4}) + Weights("b", {4}) +
               Weights("d", {5, 8}) + Weights("c", {5}) + R"(
      %x = placeholder() : float32[1,6,6,4]
      %conv = conv2d(%x, %w, %b) {pads = [1, 1, 1, 1]} from ["conv"]
      %gate = sigmoid(%conv)
      %gated = mul(%gate, %x)
      %sum = add(%gated, %conv) {clip = [-1, inf]}
      %less = sub(%sum, %b)
      %joined = concat(%less, %conv) {axis = 3}
      %padded = pad(%joined) {before = [0, 1, 0, 0], after = [0, 1, 0, 0], fill = float32[] [1.5]}
      %peak = max_pool(%padded) {window = [2, 2]}
      %smooth = avg_pool(%peak) {window = [2, 2]}
      %mean = mean(%smooth) {axes = [1, 2]}
      %y = dense(%mean, %d, %c)
      return %y)");
}

TEST(Quantize, LeavesWideResultsWithARequantizeAtEachUse) {
  const Graph calibrated = Check(RunPasses(Fork(), "calibrate"));
  EXPECT_EQ(NodeNamed(calibrated, "stem").status(), NodeStatus::kCalibrated);
  const Graph graph =
      Check(RunPasses(calibrated, "quantize", {"quantize.io=integer"}));
  EXPECT_EQ(
      OpsOf(graph),
      "conv2d requantize conv2d requantize conv2d requantize requantize tuple");
  EXPECT_EQ(NodeNamed(graph, "stem/sum").scalar(), kInt32);
  EXPECT_EQ(NodeNamed(graph, "stem/sum").status(), NodeStatus::kQuantized);
  EXPECT_EQ(OpsOf(Check(RunPasses(graph, "hoist-requantize,fuse-requantize"))),
            "conv2d conv2d conv2d tuple");
}

TEST(Quantize, Int8AndInt16ConsumersEachGetTheirValueFromTheAccumulator) {
  const Graph graph = Quantized(
      Fork(), {"quantize.overrides=[{match: head/right, activations: int16}]"});
  EXPECT_EQ(OpsOf(graph),
            "quantize conv2d requantize requantize conv2d conv2d dequantize "
            "dequantize tuple");
  const Node& sum = NodeNamed(graph, "stem/sum");
  const Node& narrow = NodeNamed(graph, "left").operand(0);
  const Node& fine = NodeNamed(graph, "right").operand(0);
  EXPECT_EQ(&narrow.operand(0), &sum);
  EXPECT_EQ(&fine.operand(0), &sum);
  EXPECT_EQ(narrow.scalar(), kInt8);
  EXPECT_EQ(fine.scalar(), kInt16);

  // Each is within a step of the accumulator; int16 by way of int8 would not
  // be.
  std::map<std::string, std::vector<float>> seen;
  Check(EvaluateGraph(graph, RandomInputs(graph),
                      [&](const Node& node, const Tensor& value) {
                        seen[node.name()] = value.Real();
                      }));
  for (const Node* use : {&narrow, &fine}) {
    for (size_t i = 0; i < seen[sum.name()].size(); ++i) {
      const float exact = std::max(seen[sum.name()][i], 0.0F);
      ASSERT_NEAR(seen[use->name()][i], exact,
                  0.76 * use->tensor().quantization.scale());
    }
  }
  EXPECT_THAT(Sqnrs(Fork(), graph), Each(testing::Gt(33)));
}

struct SchemeCase {
  std::string setting;
  double least_db;
};

TEST(Quantize, EverySchemeFollowsTheFloatModel) {
  for (const auto& [setting, least_db] :
       std::vector<SchemeCase>{{"quantize.activations=int8", 33},
                               {"quantize.activations=int16", 42},
                               {"quantize.activations=bfloat16", 42},
                               {"quantize.symmetric=true", 30},
                               {"quantize.per_channel=false", 33},
                               {"quantize.power_of_two=true", 27},
                               {"quantize.requantization=single_round", 33},
                               {"quantize.requantization=fractional_zero", 33},
                               {"quantize.requantization=arith_folded", 33},
                               {"calibrate.method=minmax", 33}}) {
    SCOPED_TRACE(setting);
    const Graph graph = Quantized(Sampler(), {setting});
    EXPECT_TRUE(CountGraph(graph).left_in_float.empty());
    EXPECT_GT(Sqnrs(Sampler(), graph)[0], least_db);
  }
}

TEST(Quantize, BalancedRoundingCancelsTheErrorsOfAFilter) {
  const Graph source = Fork();
  const std::vector<float> exact =
      NodeNamed(source, "w").constant()->ToFloats();
  // In steps: the largest error of a weight, and of a filter's sum.
  const auto largest_errors = [&](const std::string& setting) {
    const Graph graph = Quantized(source, {setting});
    const Tensor& weights = *NodeNamed(graph, "stem").operand(1).constant();
    const Ints rounded = weights.ToInts();
    Floats sums(8);
    double single = 0;
    for (size_t i = 0; i < exact.size(); ++i) {
      const double error =
          rounded[i] - exact[i] / weights.type().quantization.scale(i / 36);
      single = std::max(single, std::fabs(error));
      sums[i / 36] += error;
    }
    return std::pair(single,
                     std::max(std::ranges::max(sums), -std::ranges::min(sums)));
  };
  EXPECT_THAT(largest_errors("quantize.balanced_rounding=true"),
              testing::Pair(testing::Lt(1), testing::Le(0.5)));
  EXPECT_THAT(largest_errors("quantize.balanced_rounding=false"),
              testing::Pair(testing::Le(0.5), testing::Gt(1)));
}

TEST(Quantize, SchemesShowInTheTypes) {
  const Graph graph = Quantized(
      Sampler(), {"quantize.symmetric=true", "quantize.power_of_two=true",
                  "quantize.per_channel=false"});
  int checked = 0;
  for (const Node* node : graph.nodes()) {
    const Quantization& q = node->tensor().quantization;
    if (!IsNarrow(node->scalar())) continue;
    ++checked;
    EXPECT_THAT(q.zero_points, ElementsAre(0)) << node->name();
    EXPECT_EQ(q.scale(), std::exp2(std::ilogb(q.scale()))) << node->name();
  }
  EXPECT_GT(checked, 12);
}

TEST(Quantize, ArithFoldedNeedsConstantWeightsAndOneNeed) {
  const auto methods = [](const Pipeline::Settings& settings) {
    std::vector<std::string> all;
    const Graph graph = Quantized(Fork(), settings);
    for (const Node* node : graph.nodes()) {
      if (const auto stage = Requantization::Of(*node))
        all.emplace_back(NameOf(stage->method));
    }
    return all;
  };
  const std::string folded = "quantize.requantization=arith_folded";
  EXPECT_THAT(methods({folded}),
              ElementsAre("arith_folded", "arith_folded", "arith_folded"));
  EXPECT_THAT(
      methods({folded,
               "quantize.overrides=[{match: head/right, activations: int16}]"}),
      ElementsAre("fractional_zero", "fractional_zero", "arith_folded",
                  "single_round"));
}

TEST(Quantize, OverridesMixEveryPrecisionAndLaterOnesWin) {
  const Graph graph = Quantized(
      Fork(), {"quantize.overrides=[{match: 'head/*', activations: float}, "
               "{match: '*left', activations: bfloat16}]"});
  EXPECT_EQ(NodeNamed(graph, "stem").scalar(), kInt8);
  EXPECT_EQ(NodeNamed(graph, "left").scalar(), kBfloat16);
  EXPECT_EQ(NodeNamed(graph, "right").scalar(), kFloat32);
  EXPECT_THAT(CountGraph(graph).left_in_float,
              ElementsAre(&NodeNamed(graph, "right")));
  EXPECT_THAT(Sqnrs(Fork(), graph), Each(testing::Gt(33)));
}

TEST(Quantize, RefusesWhatItCannotDo) {
  EXPECT_THAT(
      ErrorOf(RunPasses(
          Fork(), kUnpartitioned,
          {"quantize.overrides=[{match: head/lfet, activations: int16}]"})),
      AllOf(HasSubstr("matches nothing"), HasSubstr("'head/left'")));
  EXPECT_THAT(ErrorOf(RunPasses(Fork(), "quantize")),
              HasSubstr("run calibrate"));
  EXPECT_THAT(ErrorOf(RunPasses(
                  Fork(), "quantize",
                  {"quantize.io=integer", "quantize.activations=bfloat16"})),
              HasSubstr("needs int8 or int16"));
}

TEST(Quantize, AQuantizedModelKeepsItsScales) {
  const Graph once = Check(Compile(Sampler()));
  MemoryData none({});
  const Graph twice = Check(Compile(once, "int16", {}, &none));
  EXPECT_EQ(OpsOf(twice), OpsOf(once));
  EXPECT_EQ(Reference(twice, RandomInputs(once)),
            Reference(once, RandomInputs(once)));
}

TEST(Quantize, TinyWeightsLeaveRoomForTheBias) {
  const Graph source = Parse(R"(
      %x = placeholder() : float32[1,4,4,2]
      %w = constant() {value = float32[2,1,1,2] [1, -1, 1e-8, 1e-8]}
      %b = constant() {value = float32[2] [0, 4]}
      %y = conv2d(%x, %w, %b)
      return %y)");
  for (const char* setting :
       {"quantize.activations=int8", "quantize.activations=int16",
        "quantize.requantization=arith_folded"}) {
    const Graph graph = Quantized(source, {setting});
    EXPECT_NEAR(Tuned(graph, RandomInputs(source))[0].ToFloats()[1], 4,
                NodeNamed(graph, "y").tensor().quantization.scale())
        << setting;
  }
}

TEST(Quantize, DeadTensorsGetSaneScalesAndAWarning) {
  Graph graph = Parse(R"(
      %x = placeholder() : float32[1,2,2,1]
      %one = constant() {value = float32[1,1,1,1] [1]}
      %low = constant() {value = float32[1] [-9]}
      %dead = conv2d(%x, %one, %low) {clip = [0, inf]} from ["dead relu"]
      %w = constant() {value = float32[2,1,1,1] [1, 0]}
      %b = constant() {value = float32[2] [0.3]}
      %y = conv2d(%dead, %w, %b)
      return %y)");
  const auto zeros = std::vector{Tensor(InputTypes(graph)[0])};
  MemoryData zeros_first({zeros, RandomInputs(graph)});
  MemoryData zeros_last({RandomInputs(graph), zeros});
  const Graph quantized = Quantized(graph, {}, &zeros_first);
  EXPECT_EQ(PrintText(quantized), PrintText(Quantized(graph, {}, &zeros_last)));
  EXPECT_THAT(Reference(quantized, RandomInputs(graph))[0].ToFloats(),
              Each(testing::FloatNear(0.3, 0.3 / 255)));

  std::vector<std::string> warnings;
  PassContext context{
      .data = &zeros_first,
      .warn = [&](absl::string_view text) { warnings.emplace_back(text); }};
  Check(RunPass("calibrate", graph, context));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("'dead relu' was 0")));
}

TEST(Quantize, RangesIncludeZeroAndOperandsMayRepeat) {
  const Graph source = Parse(R"(
      %x = placeholder() : float32[2]
      %square = mul(%x, %x)
      %twice = add(%x, %x)
      %y = tuple(%square, %twice)
      return %y)");
  for (const float sign : {1.0F, -1.0F}) {
    const Tensor x =
        Tensor::FromFloats({kFloat32, {2}}, {1.3F * sign, 1.4F * sign});
    MemoryData data({{x}});
    const auto out = Tuned(Check(Compile(source, "int8", {}, &data)), {x});
    EXPECT_NEAR(out[0].ToFloats()[1], 1.96, 1.96 / 255);
    EXPECT_NEAR(out[1].ToFloats()[1], 2.8 * sign, 2.8 / 255);
  }
}

TEST(Quantize, ScoresSurviveAConcatWithBoxes) {
  const Graph source = Parse(R"(
      %x = placeholder() : float32[1,64]
      %side = constant() {value = float32[] [640]}
      %scores = sigmoid(%x)
      %boxes = mul(%scores, %side)
      %y = concat(%boxes, %scores) {axis = 0}
      return %y)");
  const auto scores = [&](const Graph& graph) {
    return Reference(graph, RandomInputs(source))[0].View({kFloat32, {64}},
                                                          64 * 4);
  };
  EXPECT_GT(SqnrDb(scores(source), scores(Quantized(source))), 40);
}

TEST(Quantize, TheClampStaysWithAZeroPointOfZero) {
  const Graph source = Parse(Weights("w", {16, 16}) + Weights("b", {16}) + R"(
      %x = placeholder() : float32[8,16]
      %sum = dense(%x, %w, %b)
      %relu = clip(%sum) {min = 0, max = 6}
      %y = dense(%relu, %w, %b)
      return %y)");
  for (const char* setting :
       {"quantize.symmetric=true", "quantize.activations=int16"}) {
    const Graph graph = Quantized(source, {setting});
    EXPECT_EQ(Requantization::Of(NodeNamed(graph, "relu"))->clamp.min, 0);
    EXPECT_GT(Sqnrs(source, graph)[0], 30);
  }
}

TEST(Quantize, LayersThatShareConstantsEachGetTheirOwn) {
  const Graph source = Parse(Weights("w", {2, 1, 1, 2}) + R"(
      %b = constant() {value = float32[2] [0.5, -3]}
      %p = constant() {value = float32[2] [2, 0.5]}
      %x = placeholder() : float32[1,4,4,2]
      %constant_1 = constant() {value = float32[] [20]}
      %large = mul(%x, %constant_1)
      %c1 = conv2d(%x, %w, %b)
      %c2 = conv2d(%large, %w, %b)
      %n1 = batch_norm(%c1, %p, %b, %b, %p) {axis = 3}
      %n2 = batch_norm(%c2, %b, %p, %p, %p) {axis = 3}
      %y = tuple(%n1, %n2)
      return %y)");
  const Graph graph = Quantized(source);
  EXPECT_NE(&NodeNamed(graph, "n1").operand(2),
            &NodeNamed(graph, "n2").operand(2));
  EXPECT_THAT(Sqnrs(source, graph), Each(testing::Gt(35)));
}

TEST(Quantize, AClassifierKeepsItsRanking) {
  const Graph source =
      Parse(Weights("w", {1000, 4}) + Weights("b", {1000}) + R"(
      %x = placeholder() : float32[1,4]
      %logits = dense(%x, %w, %b)
      %y = softmax(%logits) {axis = 1}
      return %y)");
  const Graph graph = Quantized(source);
  EXPECT_EQ(OpsOf(graph), "quantize dense dequantize softmax");
  EXPECT_GT(Sqnrs(source, graph)[0], 30);
  EXPECT_EQ(OpsOf(Quantized(source, {"quantize.io=integer"})), "dense softmax");
}

TEST(Quantize, APadIsFilledWithTheQuantizedValue) {
  const Graph graph = Quantized(Sampler());
  const Node& pad = NodeNamed(graph, "padded");
  const Quantization& q = pad.tensor().quantization;
  EXPECT_EQ(pad.TensorAttr("fill").ToInts()[0],
            std::lround(1.5 / q.scale()) + q.zero_point());
}

TEST(Quantize, EachFilterOfAGroupHasItsOwnScale) {
  const Graph source =
      Parse(Weights("w", {6, 3, 3, 1}) + Weights("b", {6}) + R"(
      %x = placeholder() : float32[1,5,5,2]
      %y = conv2d(%x, %w, %b) {groups = 2}
      return %y)");
  const Graph graph = Quantized(source);
  EXPECT_EQ(
      NodeNamed(graph, "y").operand(1).tensor().quantization.scales.size(), 6);
  EXPECT_GT(Sqnrs(source, graph)[0], 35);

  Tensor second_only({kFloat32, {1, 5, 5, 2}});
  for (int i = 1; i < 50; i += 2) second_only.mutable_data<float>()[i] = 1;
  const std::vector<float> out = Tuned(source, {second_only})[0].ToFloats();
  const std::vector<float> bias = NodeNamed(source, "b").constant()->ToFloats();
  for (int j = 0; j < 6; ++j) EXPECT_EQ(out[j] == bias[j], j / 3 == 0) << j;
}

TEST(Quantize, InfinitiesStayInFloat) {
  const Graph graph = Quantized(Parse(R"(
      %x = placeholder() : float32[2]
      %k = constant() {value = float32[2] [1, inf]}
      %y = mul(%x, %k)
      return %y)"));
  EXPECT_THAT(*graph.result().Annotation<std::string>(annotation::kWhyFloat),
              HasSubstr("not finite"));
}

}  // namespace
}  // namespace qmill::test
