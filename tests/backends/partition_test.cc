#include "qmill/analysis/counts.h"
#include "qmill/ir/rewriter.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Also checks that no byte changes.
Graph Partitioned(const Graph& graph, const Pipeline::Settings& settings = {}) {
  Graph result = Check(RunPasses(graph, "partition", settings));
  const auto inputs = RandomInputs(graph);
  EXPECT_EQ(Reference(result, inputs), Reference(graph, inputs));
  return result;
}

// Why the node that `text` defines is not on the accelerator.
std::string Refusal(const std::string& text,
                    const Pipeline::Settings& settings = {}) {
  const Graph graph = Partitioned(Parse(R"(
      %x = placeholder() : int8[1,130,130,2]
      %w = constant() {value = int8[2,2,2,2] [1]}
      %b = constant() {value = int32[2] [0]}
      %y = )" + text + " return %y"),
                                  settings);
  const auto fallbacks = CountGraph(graph).fallbacks;
  if (fallbacks.empty()) return "";
  const std::string& why =
      *fallbacks[0]->Annotation<std::string>(annotation::kWhyFallback);
  return why.substr(0, why.find("; ev"));
}

Graph Example() {
  return Check(ReadModel(QMILL_SOURCE_DIR "/examples/fashion_mnist/model.onnx",
                         Everything()));
}

constexpr char kDetour[] = R"(
    %x = placeholder() : int8[2,4]
    %a = clip(%x) {min = -9}
    %flipped = transpose(%a) {permutation = [1, 0]} from ["flip"]
    %b = reshape(%flipped) {shape = [2, 4]}
    %c = clip(%x) {max = 9}
    %y = concat(%a, %b, %c) {axis = 1}
    return %y)";

TEST(Partition, SplitsOnlyWhereACycleWouldForm) {
  EXPECT_EQ(OpsOf(Partitioned(Parse(kDetour))),
            "mla(clip clip tuple) tuple_get_item tuple_get_item transpose "
            "mla(reshape concat)");
}

TEST(Partition, JoinsNodesThatAreApartInTheOrder) {
  EXPECT_EQ(OpsOf(Partitioned(Parse(R"(
      %x = placeholder() : int8[2,2]
      %a = clip(%x) {min = -9}
      %flipped = transpose(%x) {permutation = [1, 0]}
      %y = concat(%a, %flipped) {axis = 1}
      return %y)"))),
            "transpose mla(clip concat)");
}

// The accelerator needs a region for each of its runs on the worst path.
int64_t FewestRegions(const Graph& flat) {
  Ints runs;
  for (const Node* node : flat.nodes()) {
    const bool here = node->backend() == "mla";
    int64_t most = here ? 1 : 0;
    for (const Node* x : node->operands()) {
      most = std::max(
          most, runs[x->index()] + (here && x->backend() != "mla" ? 1 : 0));
    }
    runs.push_back(most);
  }
  return std::ranges::max(runs);
}

TEST(Partition, RandomGraphsGetTheFewestAcceleratorRegions) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    GraphBuilder b(Everything());
    const auto q = Quantization::PerTensor(0.5);
    std::vector nodes = {
        Check(b.Placeholder("x", TensorType{ScalarType::kInt8, {3, 3}, q}))};
    const auto pick = [&] {
      return nodes[nodes.size() - 1 -
                   random() % std::min<size_t>(nodes.size(), 5)];
    };
    for (int i = 0; i < 25; ++i) {
      const int kind = random() % 5;
      const Node* x = pick();
      if (kind == 0) {
        x = Check(b.Transpose(x, {1, 0}));
      } else if (kind == 1) {
        x = Check(
            b.Quantize(b.Op("neg", {b.Dequantize(x)}), ScalarType::kInt8, q));
      } else {
        x = Check(b.Op("slice", {b.Op("concat", {x, pick()}, {{"axis", 1}})},
                       {{"begin", Ints{0, 1}},
                        {"steps", Ints{1, 1}},
                        {"shape", Ints{3, 3}}}));
      }
      nodes.push_back(x);
    }
    const Graph source = Check(b.Finish(b.Tuple({pick(), pick(), nodes[0]})));
    const Graph graph = Partitioned(
        source, {absl::StrCat("partition.mla.tessellate=", seed % 2)});
    const auto regions = CountGraph(graph).regions;
    ASSERT_EQ(std::ranges::count(
                  regions, "mla",
                  [](const RegionCounts& r) { return r.region->backend(); }),
              FewestRegions(Check(InlineRegions(Partitioned(source)))));
  }
}

TEST(Partition, AWideSumIsNarrowedWhereItIsMade) {
  EXPECT_EQ(OpsOf(Partitioned(Parse(R"(
      %x = placeholder() : int8[1,40,40,1]
      %w = constant() {value = int8[1,1,1,1] [3]}
      %b = constant() {value = int32[1] [0]}
      %sum = conv2d(%x, %w, %b) {strides = [32, 32]}
      %narrow = requantize(%sum) {to = "int8", multiplier = [1], shift = [2]}
      %y = clip(%narrow) {min = 0}
      return %y)"))),
            "conv2d requantize mla(clip)");
}

TEST(Partition, StrictRefusesFallbacksButNotPreAndPostProcessing) {
  EXPECT_THAT(
      ErrorOf(
          RunPasses(Parse(kDetour), "partition", {"partition.strict=true"})),
      AllOf(HasSubstr("transpose 'flip' on cpu"), HasSubstr("batch axis")));
  EXPECT_THAT(ErrorOf(RunPasses(Parse(kDetour), "partition",
                                {"partition.backends=[mla]"})),
              HasSubstr("no backend takes transpose 'flip'"));
  EXPECT_EQ(ErrorOf(Compile(Example(), "int8", {"partition.strict=true"})),
            "OK");
  EXPECT_THAT(ErrorOf(Compile(
                  Example(), "int8",
                  {"partition.strict=true",
                   "quantize.overrides=[{match: pool1, activations: float}]"})),
              HasSubstr("'pool1' on ev"));
}

TEST(Mla, TheDefaultTargetHasThePublishedLimits) {
  EXPECT_EQ(
      Refusal("conv2d(%x, %w, %b) {strides = [31, 31], dilations = [63, 63]}"),
      "");
  EXPECT_EQ(Refusal("conv2d(%x, %w, %b) {strides = [1, 32]}"),
            "mla: stride 32 is over max_stride, 31");
  EXPECT_THAT(Refusal("conv2d(%x, %w, %b) {dilations = [64, 1]}"),
              HasSubstr("dilation 64"));
  EXPECT_EQ(Refusal("max_pool(%x) {window = [127, 127]}"), "");
  EXPECT_THAT(Refusal("max_pool(%x) {window = [128, 1]}"),
              HasSubstr("window 128"));
  EXPECT_EQ(Refusal("max_pool(%x) {window = [130, 130]}"), "");
  EXPECT_EQ(Refusal("softmax(%x) {axis = 3, input_multiplier = 1}"), "");
  EXPECT_THAT(Refusal("softmax(%x) {axis = 2, input_multiplier = 1}"),
              HasSubstr("channel axis"));
  EXPECT_THAT(Refusal("concat(%x, %x) {axis = 0}"), HasSubstr("batch axis"));
  EXPECT_THAT(Refusal("slice(%x) {begin = [0, 1, 0, 0], steps = [1, -1, 1, 1], "
                      "shape = [1, 2, 1, 1]}"),
              HasSubstr("positive"));
}

TEST(Mla, AUserCanReplaceOrChangeTheTarget) {
  const TempFolder folder;
  const auto target = [&](const std::string& yaml) {
    return Pipeline::Settings{"partition.mla.target=" +
                              folder.Write("npu.yaml", yaml).string()};
  };
  const std::string strided = "conv2d(%x, %w, %b) {strides = [40, 40]}";
  EXPECT_EQ(Refusal(strided, target("operators: [conv2d]")), "");
  EXPECT_EQ(Refusal(strided, target("operators: [dense]")),
            "mla: has no conv2d");
  EXPECT_EQ(Refusal(strided, target("types: [int16]")), "mla: takes no int8");
  EXPECT_THAT(Refusal(strided, {"partition.mla.target.max_kernel=1"}),
              HasSubstr("kernel 2"));
  EXPECT_THAT(Refusal(strided, {"partition.mla.target.max_kernel=2"}),
              HasSubstr("stride 40"));

  const auto error = [&](const std::string& yaml) {
    return ErrorOf(RunPasses(Parse(kDetour), "partition", target(yaml)));
  };
  EXPECT_THAT(error("name: npu\nmax_strid: 2"),
              HasSubstr("npu.yaml:2: unknown option 'max_strid'; did you mean "
                        "'max_stride'?"));
  EXPECT_THAT(error("operators: [conv2]"), HasSubstr("did you mean 'conv2d'?"));
  Pipeline::Settings small = target("memory_bytes: 20");
  small.emplace_back("partition.backends=[mla]");
  EXPECT_THAT(ErrorOf(RunPasses(Parse(kDetour), "partition", small)),
              HasSubstr("memory_bytes is 20"));
}

TEST(Mla, TessellatedBoundariesChangeNoByte) {
  const Graph plain = Check(Compile(Example()));
  const Graph tiled = Partitioned(
      plain, {"partition.mla.tessellate=true", "partition.mla.tile=[3, 5]"});
  EXPECT_THAT(
      OpsOf(tiled),
      AllOf(HasSubstr("ev(quantize ev.tessellate) mla(ev.detessellate "),
            HasSubstr("ev.tessellate) ev(ev.detessellate dequantize")));
  EXPECT_THAT(NodeNamed(tiled, "mla_0").shape(),
              ElementsAre(1, 1, 1, 1, 1, 1, 16));
  EXPECT_THAT(ErrorOf(RunPasses(plain, "partition",
                                {"partition.mla.tessellate=true",
                                 "partition.backends=[mla, cpu]"})),
              HasSubstr("runs on 'ev'"));
}

TEST(Mla, ABatchGivesEachSampleItsOwnResult) {
  const Graph single =
      Check(Compile(Example(), "int8", {"quantize.io=integer"}));
  const Graph batched =
      Check(RunPasses(single, "partition", {"partition.mla.batch_size=3"}));
  const Tensor x = RandomInputs(batched)[0];
  ASSERT_THAT(x.shape(), ElementsAre(3, 1, 28, 28));
  const Tensor y = Tuned(batched, {x})[0];
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(
        y.View(single.output_types()[0], i * 10),
        Reference(single, {x.View(InputTypes(single)[0], i * 28 * 28)})[0]);
  }
}

TEST(Mla, ABatchIsRefusedWhereSamplesWouldMix) {
  for (const char* node :
       {"softmax(%x) {axis = 0}", "transpose(%x) {permutation = [1, 0, 2]}",
        "reshape(%x) {shape = [4]}"}) {
    const Graph graph = Parse(absl::StrCat(
        "%x = placeholder() : float32[1,1,4] %y = ", node, " return %y"));
    EXPECT_THAT(
        ErrorOf(RunPasses(graph, "partition", {"partition.mla.batch_size=2"})),
        HasSubstr("batch_size 2 does not suit"));
  }
}

}  // namespace
}  // namespace qmill::test
