// The pieces of transformers and mobile networks, and their integer forms.

#include "absl/strings/str_replace.h"
#include "qmill/analysis/counts.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::HasSubstr;

constexpr char kToIntegers[] =
    "simplify,calibrate,quantize,hoist-requantize,fuse-requantize";

// Defines %x in [-6, 6], and a constant for each %[number] in `body`.
Graph OnWideInput(std::string body) {
  std::string constants;
  for (int i = 0; body.find("%[") != std::string::npos; ++i) {
    const size_t at = body.find("%[");
    const size_t size = body.find(']', at) + 1 - at;
    absl::StrAppend(&constants, "%k", i, " = constant() {value = float32[] ",
                    body.substr(at + 1, size - 1), "}\n");
    body.replace(at, size, absl::StrCat("%k", i));
  }
  return Parse(constants + R"(
      %input = placeholder() : float32[2,4,16,8]
      %six = constant() {value = float32[8] [6]}
      %x = mul(%input, %six)
      )" + body +
               " return %y");
}

double SqnrOf(const Graph& source, const Graph& changed) {
  const auto inputs = RandomInputs(source);
  return SqnrDb(Reference(source, inputs)[0], Tuned(changed, inputs)[0]);
}

std::string Simplified(const std::string& body) {
  const Graph source = OnWideInput(body);
  const Graph graph = Check(RunPasses(source, "simplify"));
  EXPECT_GT(SqnrOf(source, graph), 100);
  return OpsOf(graph).substr(4);
}

TEST(Patterns, ActivationsAreFoundInAnyOrderOfPieces) {
  EXPECT_EQ(Simplified("%s = sigmoid(%x) %y = mul(%s, %x)"), "silu");
  EXPECT_EQ(Simplified(R"(%a = add(%x, %[3]) %c = clip(%a) {min = 0, max = 6}
                          %m = mul(%x, %c) %y = div(%m, %[6]))"),
            "hard_swish");
  EXPECT_EQ(Simplified("%h = hard_sigmoid(%x) {alpha = 0.16666667, beta = 0.5} "
                       "%y = mul(%x, %h)"),
            "hard_swish");
  const std::string erf =
      "%d = div(%x, %[1.4142135]) %e = erf(%d) %a = add(%e, %[1]) ";
  EXPECT_EQ(Simplified(erf + "%m = mul(%x, %a) %y = mul(%m, %[0.5])"), "gelu");
  EXPECT_EQ(Simplified(erf + "%m = mul(%[0.5], %x) %y = mul(%a, %m)"), "gelu");
  EXPECT_EQ(Simplified(
                R"(%p = pow(%x, %[3]) %c = mul(%p, %[0.044715]) %s = add(%x, %c)
                          %u = mul(%s, %[0.7978846]) %t = tanh(%u) %a = add(%t, %[1])
                          %h = mul(%x, %[0.5]) %y = mul(%h, %a))"),
            "gelu_tanh");
}

TEST(Patterns, NearMissesOfActivationsStay) {
  EXPECT_EQ(Simplified("%s = sigmoid(%x) %y = mul(%s, %input)"), "sigmoid mul");
  EXPECT_EQ(
      Simplified(
          "%h = hard_sigmoid(%x) {alpha = 0.2, beta = 0.5} %y = mul(%x, %h)"),
      "hard_sigmoid mul");
  EXPECT_EQ(Simplified("%s = sigmoid(%x) %y = mul(%s, %x) {clip = [-9, 100]}"),
            "sigmoid mul");
}

constexpr char kLayerNorm[] = R"(
    %m = mean(%x) {axes = [AXIS]} %d = sub(%x, %m) %p = pow(%d, %[POWER]) %v = mean(%p) {axes = [3]}
    %e = add(%v, %[0.5]) %s = sqrt(%e) %n = div(%d, %s)
    %gain = constant() {value = float32[8] [1, 2, -1, 0.5, 0.01, 3, 1, 1]}
    %g = mul(%n, %gain) %y = add(%g, %gain))";

std::string LayerNorm(const char* axis = "3", const char* power = "2") {
  return absl::StrReplaceAll(kLayerNorm, {{"AXIS", axis}, {"POWER", power}});
}

TEST(Patterns, LayerNormIsFoundWithItsGainAndBias) {
  EXPECT_EQ(Simplified(LayerNorm()), "layer_norm");
  EXPECT_EQ(Simplified(LayerNorm("2")), "mean sub rms_norm");
  EXPECT_THAT(Simplified(LayerNorm("3", "4")), HasSubstr("sqrt"));
}

TEST(IntegerForms, KeepANetworkIntegerBetweenItsEnds) {
  for (
      const std::string& body : std::vector<std::string>{
          LayerNorm(), "%y = gelu(%x)",
          R"(%slope = constant() {value = float32[8] [0.1, 0, -0.5, 2, 0.25, 0.3, 0.01, 1]}
             %y = prelu(%x, %slope))",
          R"(%y = resize(%x) {mode = "linear", size = [7, 5], steps = [8, 32], offsets = [-3, 11],
                               denominators = [14, 10]})",
          R"(%t = transpose(%x) {permutation = [0, 1, 3, 2]}
             %y = matmul(%x, %t))"}) {
    SCOPED_TRACE(body);
    const Graph source = OnWideInput(body);
    for (const auto& [type, least_db] :
         {std::pair("int8", 33), std::pair("int16", 70)}) {
      const Graph graph = Check(RunPasses(
          source, kToIntegers, {absl::StrCat("quantize.activations=", type)}));
      EXPECT_TRUE(CountGraph(graph).left_in_float.empty());
      EXPECT_GT(SqnrOf(source, graph), least_db);
      EXPECT_EQ(Tuned(graph, RandomInputs(graph)),
                Reference(graph, RandomInputs(graph)));
    }
  }
}

TEST(IntegerForms, LayerNormOfEqualValuesIsItsBias) {
  const Graph graph = Parse(R"(
      %x = constant() {value = int16[2,4] [7, 7, 7, 7, -32768, 32767, -32768, 32767]}
      %gain = constant() {value = int32[4] [1000]}
      %bias = constant() {value = int32[4] [5]}
      %y = layer_norm(%x, %gain, %bias)
      return %y)");
  EXPECT_THAT(Reference(graph, {})[0].ToInts(),
              testing::ElementsAre(5, 5, 5, 5, -995, 1005, -995, 1005));
}

TEST(Masks, AMaskThatIsComputedHidesNothingElse) {
  const Graph source = OnWideInput(R"(
      %keep = placeholder() : bool[8]
      %ones = cast(%keep) {to = "float32"}
      %hide = sub(%[1], %ones)
      %mask = mul(%hide, %[-3.4028235e38])
      %seen = constant() {value = float32[8] [0, 1, 1, 1, 1, 1, 1, 1]}
      %some = mul(%mask, %seen)
      %l = add(%x, %some)
      %w = softmax(%l) {axis = 3}
      %y = mul(%w, %[2]))");
  for (const char* pipeline : {"int8", "int16", "bf16"}) {
    EXPECT_GT(SqnrOf(source, Check(Compile(source, pipeline))), 30) << pipeline;
  }
}

TEST(Masks, AMaskDoesNotSetTheScale) {
  const std::string keep =
      "%keep = constant() {value = bool[8] [1, 1, 0, 1, 1, 0, 0, 1]} ";
  for (const char* depth : {"-inf", "-3.4e38", "-1e4"}) {
    for (const std::string& masking : std::vector<std::string>{
             "%mask = constant() {value = float32[8] [0, 0, DEPTH, 0, 0, "
             "DEPTH, DEPTH, 0]} %l = add(%x, %mask)",
             keep + "%zero = mul(%x, %[0]) %mask = where(%keep, %zero, "
                    "%[DEPTH]) %l = add(%mask, %x)",
             keep + "%l = where(%keep, %x, %[DEPTH])"}) {
      SCOPED_TRACE(masking + depth);
      const Graph source =
          OnWideInput(absl::StrReplaceAll(masking, {{"DEPTH", depth}}) +
                      "%w = softmax(%l) {axis = 3} %y = mul(%w, %[2])");
      const Graph graph = Check(RunPasses(source, kToIntegers));
      EXPECT_EQ(NodeNamed(graph, "w").scalar(), ScalarType::kInt8);
      EXPECT_GT(SqnrOf(source, graph), 30);
      const std::vector<float> weights =
          Tuned(graph, RandomInputs(source))[0].ToFloats();
      for (size_t row = 0; row < weights.size(); row += 8) {
        ASSERT_EQ(weights[row + 2] + weights[row + 5] + weights[row + 6], 0);
      }
    }
  }
}

}  // namespace
}  // namespace qmill::test
