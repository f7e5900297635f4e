#include "qmill/backends/fit.h"

#include "qmill/analysis/counts.h"
#include "qmill/backends/device.h"
#include "qmill/backends/session.h"
#include "qmill/ir/registry.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::HasSubstr;

// An int8 network of layers with any windows, branches, and a second output.
Graph RandomNetwork(uint32_t seed) {
  std::mt19937 random(seed);
  const auto pick = [&](int64_t least, int64_t most) -> int64_t {
    return least + random() % (most - least + 1);
  };
  GraphBuilder builder(Everything());
  const auto weights = [&](Shape shape) {
    return builder.Constant(RandomTensor({.shape = std::move(shape)}, random));
  };
  const auto window = [&](int64_t taps, int64_t stride) {
    const int64_t dilation = pick(1, 2);
    const int64_t pads = (taps - 1) * dilation;
    const int64_t top = pick(0, pads);
    // Some windows lie wholly in the padding.
    const int64_t more = stride == 3 ? 7 : 0;
    return Attributes{{"strides", Ints{stride, 1}},
                      {"dilations", Ints{dilation, 1}},
                      {"pads", Ints{top + more, pads - top + more, 1, 1}}};
  };
  const auto convolve = [&](const Node* x, int64_t filters, int64_t stride) {
    const int64_t taps = pick(1, 4);
    return Check(builder.Op(
        "conv2d",
        {x, weights({filters, taps, 3, x->shape()[3]}), weights({filters})},
        window(taps, stride)));
  };
  std::vector<const Node*> values{Check(builder.Transpose(
      builder.Placeholder("x", TensorType{.shape = {1, 3, pick(14, 26), 6}}),
      {0, 2, 3, 1}))};
  for (int layer = 0; layer < 6; ++layer) {
    const Node* x = values.back();
    const int64_t channels = x->shape()[3];
    Attributes pool = window(2, pick(1, 2));
    pool["window"] = Ints{2, 3};
    const std::function<NodeOr()> kinds[] = {
        [&] { return convolve(x, pick(4, 24), pick(1, 3)); },
        [&] {
          return builder.Op("add",
                            {x, convolve(convolve(x, 12, 1), channels, 1)});
        },
        [&] {
          return builder.Op("concat", {convolve(x, 4, 1), x}, {{"axis", 3}});
        },
        [&] {
          return builder.Op(pick(0, 1) == 0 ? "avg_pool" : "max_pool", {x},
                            pool);
        },
        [&] {
          return builder.Op(
              "mul", {x, builder.Op("mean", {x}, {{"axes", Ints{1, 2}}})});
        },
        [&] {
          return builder.Op("tanh",
                            {builder.Op("dense", {x, weights({16, channels}),
                                                  weights({16})})});
        },
        [&] {
          return builder.Op("pad", {x},
                            {{"before", Ints{0, pick(0, 5), 1, 0}},
                             {"after", Ints{0, pick(0, 5), 0, 0}},
                             {"fill", Tensor(TensorType())}});
        }};
    values.push_back(Check(kinds[layer == 0 ? 0 : pick(0, 6)]()));
  }
  const Graph graph =
      Check(builder.Finish(builder.Tuple({values.back(), values[pick(3, 6)]})));
  return Check(RunPasses(graph,
                         "calibrate,quantize,hoist-requantize,fuse-requantize",
                         {"quantize.io=integer"}));
}

// Runs a graph with every tensor where the layout puts it.
std::vector<Tensor> RunInArena(const Graph& graph, const ArenaLayout& layout,
                               const std::vector<Tensor>& inputs) {
  const Tensor arena({ScalarType::kUint8, {layout.bytes}});
  const std::vector<Tensor> outputs(graph.output_types().begin(),
                                    graph.output_types().end());
  const auto view = [&](const Address& at, const TensorType& type) {
    using enum Address::Base;
    const Tensor& base =
        at.base == kArena ? arena
        : at.base == kConstant
            ? *at.constant
            : (at.base == kInput ? inputs : outputs)[at.position];
    EXPECT_LE(at.offset + type.bytes(), base.type().bytes());
    return base.View(type, at.offset);
  };
  for (const Node* node : graph.nodes()) {
    const NodeLayout& own = layout.nodes[node->index()];
    for (const auto& [from, to, bytes] :
         own.copies.value_or(std::vector<ByteCopy>()))
      view(to, {ScalarType::kUint8, {bytes}})
          .Assign(view(from, {ScalarType::kUint8, {bytes}}));
    if (own.copies) continue;
    // A kernel may write before it has read.
    Tensor result = view(own.results[0], node->tensor());
    result.Assign(Tensor(node->tensor()));
    std::vector<Tensor> operands;
    for (const Node* x : node->operands())
      operands.push_back(
          view(layout.nodes[x->index()].results[0], x->tensor()));
    Check(EvaluateNode(*node, operands, {&result, 1}));
  }
  std::vector<Tensor> results;
  for (const Address& at : layout.nodes[graph.result().index()].results)
    results.push_back(view(at, graph.output_types()[results.size()]));
  return results;
}

TEST(Fit, TheLeastMemoryKeepsEveryByteAndRepeatsNoWork) {
  int64_t whole = 0;
  int64_t fitted = 0;
  for (uint32_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomNetwork(seed);
    const MemoryRules rules{.loads = seed % 2 == 1};
    const int64_t least = Check(FindLeastMemory(graph, rules)).bytes;
    const std::optional<Graph> small = Check(FitMemory(graph, rules, least));
    if (!small) FAIL();
    const ArenaLayout layout = LayOutArena(*small, rules, least);
    EXPECT_LE(layout.bytes, least);
    EXPECT_FALSE(Check(FitMemory(graph, rules, least - 1)));
    EXPECT_LE(CountGraph(*small).macs, CountGraph(graph).macs);
    const auto inputs = RandomInputs(graph);
    EXPECT_EQ(RunInArena(*small, layout, inputs), Reference(graph, inputs));
    if (rules.loads) continue;
    whole += LayOutArena(graph, rules).bytes;
    fitted += least;
  }
  EXPECT_LT(fitted, 0.7 * whole);
}

TEST(Fit, ALayerWritesOverItsInput) {
  const Graph graph = Parse(R"(
      %x = placeholder() : int8[1,1,16,4]
      %a = broadcast(%x) {shape = [1, 32, 16, 4]}
      %b = max_pool(%a) {window = [3, 3], pads = [1, 1, 1, 1]}
      %y = reduce_max(%b) {axes = [1]}
      return %y)");
  EXPECT_EQ(LayOutArena(graph, {}).bytes, 2 * 32 * 64);
  EXPECT_EQ(Check(FindLeastMemory(graph, {})).bytes, (32 + 2) * 64);
}

TEST(Fit, ALayerThatMixesRowsStaysWhole) {
  const Graph graph = Parse(R"(
      %x = placeholder() : float32[1,1,4]
      %a = broadcast(%x) {shape = [1, 32, 4]}
      %b = softmax(%a) {axis = 1}
      %y = reduce_max(%b) {axes = [1]}
      return %y)");
  EXPECT_EQ(Check(FindLeastMemory(graph, {})).bytes,
            LayOutArena(graph, {}).bytes);
}

TEST(Fit, MlaRunsItsProgramsInItsMemory) {
  const DeviceDef& device = *Check(Everything().Find<DeviceDef>("mla"));
  for (uint32_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    const Graph source = RandomNetwork(seed);
    const int64_t limit = 700 << seed % 4;
    const Graph graph = Check(
        RunPasses(source, "partition",
                  {absl::StrCat("partition.mla.target.memory_bytes=", limit)}));
    const GraphCounts counts = CountGraph(graph);
    for (const RegionCounts& region : counts.regions) {
      EXPECT_LE(*region.region->Annotation<int64_t>("memory_bytes"), limit);
      EXPECT_GE(*region.region->Annotation<int64_t>("moved_bytes"),
                region.output_bytes +
                    CountGraph(region.region->graph()).weight_bytes / 2);
    }
    for (const Node* node : counts.fallbacks)
      EXPECT_THAT(*node->Annotation<std::string>(annotation::kWhyFallback),
                  HasSubstr("memory_bytes"));
    const auto program = Check(CompileForDevice(graph, device));
    EXPECT_EQ(program->device_regions().size(), counts.regions.size());
    const auto inputs = RandomInputs(source);
    const auto session = Check(program->NewSession(1));
    Check(session->Run(inputs));
    EXPECT_THAT(session->outputs(),
                ::testing::ElementsAreArray(Reference(source, inputs)));
  }
}

}  // namespace
}  // namespace qmill::test
