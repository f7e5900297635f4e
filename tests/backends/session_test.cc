#include "qmill/backends/session.h"

#include <atomic>
#include <cstdlib>
#include <thread>

#include "absl/base/config.h"
#include "qmill/analysis/liveness.h"
#include "qmill/backends/memory_plan.h"
#include "support/support.h"
#include "team.h"

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

// Counts every plain allocation of the process. TSan lets none replace its own.
#ifndef ABSL_HAVE_THREAD_SANITIZER
[[gnu::noinline]] void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size == 0 ? 1 : size);
}
[[gnu::noinline]] void* operator new(size_t size,
                                     const std::nothrow_t&) noexcept {
  return operator new(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept {
  std::free(memory);
}
#endif

namespace qmill::test {
namespace {

using ::testing::HasSubstr;

Graph Example() {
  return Check(ReadModel(QMILL_SOURCE_DIR "/examples/fashion_mnist/model.onnx",
                         Everything()));
}

TEST(Session, RunsWithoutAllocating) {
  if (allocations == 0) GTEST_SKIP() << "this build cannot count allocations";
  if (AvailableIsas().size() == 1)
    GTEST_SKIP() << "this CPU has no vector kernels";
  for (const Graph& graph :
       {Check(RunPasses(Example(), "simplify")), Check(Compile(Example())),
        Check(Compile(Example(), "int16")), Check(Compile(Example(), "bf16")),
        Check(Compile(
            Example(), "int8",
            {"quantize.io=integer", "partition.mla.tessellate=true"}))}) {
    const auto session = Check(MakeSession(graph, 2));
    const auto inputs = RandomInputs(graph);
    const int64_t before = allocations;
    const absl::Status status = session->Run(inputs);
    EXPECT_EQ(allocations, before) << OpsOf(graph);
    Check(status);
  }
}

TEST(Session, ManyShareOneProgram) {
  const Graph graph =
      Check(Compile(Example(), "int8", {"quantize.io=integer"}));
  const auto program = Check(CompileForHost(graph));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      const auto inputs = RandomInputs(graph, t);
      const Tensor expected = Reference(graph, inputs)[0];
      const auto session = Check(program->NewSession(1 + t));
      for (int run = 0; run < 10; ++run) {
        Check(session->Run(inputs));
        EXPECT_EQ(session->outputs()[0], expected);
      }
    });
  }
}

// Inputs are read where the caller has them, unless the run would spoil them.
TEST(Session, TakesItsOwnOutputAsInput) {
  const Graph graph = Parse(R"(
      %x = placeholder() : float32[40]
      %a = mul(%x, %x)
      %b = sub(%a, %x)
      %c = mul(%b, %a)
      %y = add(%c, %x)
      return %y)");
  const auto session = Check(MakeSession(graph));
  std::vector<Tensor> expected = RandomInputs(graph);
  std::vector<Tensor> state = expected;
  for (int run = 0; run < 3; ++run) {
    Check(session->Run(state));
    state = {session->outputs()[0]};
    expected = Reference(graph, expected);
    EXPECT_EQ(state, expected);
  }
}

// Its tensors are large enough to be computed in bands.
Graph TallNetwork() {
  GraphBuilder b(Everything());
  std::mt19937 random(1);
  const auto conv = [&](const NodeOr& x, const Shape& weights, int64_t stride) {
    const int64_t groups = Check(x)->tensor().channels() / weights[3];
    return b.Op("conv2d",
                {x, b.Constant(RandomTensor({.shape = weights}, random)),
                 b.Constant(RandomTensor({.shape = {weights[0]}}, random))},
                {{"pads", Ints(4, weights[1] / 2)},
                 {"strides", Ints(2, stride)},
                 {"groups", groups}});
  };
  const NodeOr planes =
      b.Placeholder("x", TensorType{.shape = {1, 2, 1031, 32}});
  const NodeOr first =
      conv(b.Transpose(planes, {0, 2, 3, 1}), {24, 3, 3, 2}, 1);
  NodeOr x = conv(conv(first, {24, 3, 3, 1}, 1), {24, 1, 1, 24}, 1);
  x = b.Op("sigmoid", {b.Op("add", {first, x})});
  x = b.Op("max_pool", {conv(x, {24, 5, 5, 1}, 1)}, {{"window", Ints{2, 1}}});
  return Check(b.Finish(conv(x, {24, 3, 3, 1}, 2)));
}

TEST(Session, ChainsGiveWhatTheirNodesDo) {
  if (AvailableIsas().size() == 1)
    GTEST_SKIP() << "this CPU has no vector kernels";
  const Graph source = TallNetwork();
  MemoryData data = MemoryData::Random(source, 1);
  for (const Graph& graph :
       {source.Clone(), Check(Compile(source, "int8", {}, &data)),
        Check(Compile(source, "int16", {}, &data))}) {
    const auto inputs = RandomInputs(graph);
    const auto program = Check(CompileForHost(graph));
    EXPECT_THAT(Check(program->Profile(inputs, 1, 0)),
                testing::Contains(testing::Field(
                    &StepTime::ops, testing::SizeIs(testing::Ge(6)))));
    const auto observed = Check(program->NewSession(1));
    int64_t sums = 0;
    Check(observed->Run(inputs, [&](const Node& node, const Tensor&) {
      sums += node.Is("add");
    }));
    EXPECT_EQ(sums, 1);
    for (const int threads : {1, 3}) {
      EXPECT_TRUE(Tuned(graph, inputs, "", threads)[0] ==
                  observed->outputs()[0]);
    }
  }
}

TEST(Session, NearestResizeStartsAChain) {
  if (AvailableIsas().size() == 1)
    GTEST_SKIP() << "this CPU has no vector kernels";
  const Graph graph = Parse(R"(
      %x = placeholder() : float32[1, 70, 41, 7]
      %up = resize(%x) {mode = "nearest", size = [301, 97], steps = [70, 41],
                        offsets = [0, 0], denominators = [301, 97]}
      %y = max_pool(%up) {window = [3, 3]}
      return %y)");
  const auto inputs = RandomInputs(graph);
  EXPECT_THAT(Check(Check(CompileForHost(graph))->Profile(inputs, 1, 0)),
              testing::SizeIs(1));
  EXPECT_EQ(Tuned(graph, inputs, "", 3), Reference(graph, inputs));
}

TEST(Session, ObserversSeeSubnormalProducts) {
  const Graph graph = Parse(R"(
      %x = constant() {value = float32[1, 1] [1e-20]}
      %b = constant() {value = float32[1] [0]}
      %y = dense(%x, %x, %b)
      return %y)");
  const auto session = Check(MakeSession(graph));
  Check(session->Run({}));
  Check(session->Run({}, [](const Node&, const Tensor&) {}));
  EXPECT_GT(session->outputs()[0].ToFloats()[0], 0);
}

TEST(Team, EndsEachStepBeforeTheNextWithMoreThreadsThanCores) {
  Team team(9);
  const Ints parts = {9, 0, 1, 4, 9, 1, 1, 2};
  for (int run = 0; run < 20; ++run) {
    std::vector<std::atomic<int64_t>> done(parts.size());
    team.Run(parts, [&](int64_t step, int64_t part) {
      for (int64_t before = 0; before < step; ++before) {
        EXPECT_EQ(done[before], (1 << parts[before]) - 1);
      }
      done[step] += 1 << part;
    });
    EXPECT_EQ(done.back(), 0b11);
  }
}

TEST(Session, RefusesWrongInputsAndUnknownIsas) {
  const Graph graph = Parse("%x = placeholder() : float32[2] return %x");
  const auto session = Check(MakeSession(graph));
  EXPECT_THAT(ErrorOf(session->Run({})), HasSubstr("has 1 inputs"));
  EXPECT_EQ(ErrorOf(session->Run({Tensor({.shape = {3}})})),
            "input 'x' is float32[2], but was given float32[3]");
  EXPECT_THAT(ErrorOf(CompileForHost(graph, "mmx")), HasSubstr("scalar"));
}

TEST(MemoryPlan, ReusesDeadBuffersAndKeepsViewsAlive) {
  const Graph graph = Parse(R"(
      %x = placeholder() : float32[64]
      %view = reshape(%x) {shape = [1, 64]}
      %a = tanh(%x)
      %b = tanh(%a)
      %c = tanh(%b)
      %y = add(%c, %view)
      return %y)");
  EXPECT_EQ(PlanMemory(graph).arena_bytes, 3 * 256);
  EXPECT_EQ(Tuned(graph, RandomInputs(graph)),
            Reference(graph, RandomInputs(graph)));
}

TEST(MemoryPlan, LiveTensorsNeverOverlap) {
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    GraphBuilder builder(Everything());
    std::vector<const Node*> nodes = {
        Check(builder.Placeholder("x", TensorType{.shape = {50}}))};
    for (int i = 0; i < 40; ++i) {
      const Node* x = nodes[nodes.size() - 1 -
                            random() % std::min<size_t>(nodes.size(), 6)];
      const auto size = static_cast<int64_t>(1 + random() % 200);
      nodes.push_back(Check(builder.Op(
          "slice", {x},
          {{"begin", Ints{0}}, {"steps", Ints{0}}, {"shape", Ints{size}}})));
    }
    const Graph graph = Check(builder.Finish(nodes.back()));
    const Liveness live = AnalyzeLiveness(graph);
    const int64_t slack = round % 2 * 64;
    const MemoryPlan plan = PlanMemory(graph, 64, slack);
    for (size_t a = 0; a < nodes.size(); ++a) {
      const int64_t start = plan.places[a][0].offset;
      ASSERT_LE(start + live.buffers[a].bytes, plan.arena_bytes);
      for (int64_t b = a + 1;
           b <= std::min(live.buffers[a].last, std::ssize(nodes) - 1); ++b) {
        const int64_t other = plan.places[b][0].offset;
        ASSERT_TRUE(start + live.buffers[a].bytes + slack <= other ||
                    other + live.buffers[b].bytes + slack <= start);
      }
    }
  }
}

}  // namespace
}  // namespace qmill::test
