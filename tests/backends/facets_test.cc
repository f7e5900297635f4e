// What the host and `partition` do with operators and kernels of plugins.

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "qmill/backends/backend.h"
#include "qmill/backends/kernel.h"
#include "qmill/backends/session.h"
#include "qmill/ir/pass.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::Each;
using ::testing::Ne;

// It is wrong on purpose, to show where it ran.
class Sevens : public HostKernel {
  void Run(const KernelCall& call) const override {
    std::fill_n(call.outputs[0].mutable_data<float>(), call.outputs[0].size(),
                7);
  }
};

std::vector<float> SigmoidWithKernel(bool preferred) {
  Registry registry;
  RegisterLibraries(registry);
  Check(registry.Register({"acme", "1.0.0"}, [&](Registrar& r) {
    r.Attach("sigmoid", Kernel{[](const Node&, absl::string_view) {
                                 return std::make_unique<Sevens>();
                               },
                               preferred});
    return absl::OkStatus();
  }));
  const Graph graph = Check(ParseText(
      "graph { %x = placeholder() : float32[4] %y = sigmoid(%x) return %y }",
      registry));
  return Tuned(graph, RandomInputs(graph))[0].ToFloats();
}

TEST(Kernels, OnlyAPreferredOneReplacesTheBuiltIn) {
  EXPECT_THAT(SigmoidWithKernel(true), Each(7));
  if (AvailableIsas().size() == 1) GTEST_SKIP() << "no kernel is built in";
  EXPECT_THAT(SigmoidWithKernel(false), Each(Ne(7)));
}

// The operators once a backend that knows only `known` has had its pick.
std::string PartitionedFor(const std::string& known) {
  Registry registry;
  RegisterLibraries(registry);
  Check(registry.Register({"acme", "1.0.0"}, [&](Registrar& r) {
    r.Add(BackendDef{
        .name = "npu", .accepts = [&](const Node& node, const Options&) {
          return absl::StrContains(known, " " + node.op().name() + " ")
                     ? absl::OkStatus()
                     : Invalid("unknown");
        }});
    return absl::OkStatus();
  }));
  const Graph source = Check(ParseText(R"(graph {
      %x = placeholder() : int8[1,3,3,1]
      %w = constant() {value = int8[1,2,2,1] [1, 2, 3, 4]}
      %b = constant() {value = int32[1] [5]}
      %y = conv2d_transpose(%x, %w, %b) {strides = [2, 2]}
      return %y })",
                                       registry));
  Graph graph = source.Clone();
  PassContext context;
  Check(RunPass("partition", graph, context));
  const std::vector<Tensor> inputs = RandomInputs(source);
  EXPECT_EQ(Tuned(graph, inputs), Reference(source, inputs));
  return OpsOf(graph);
}

TEST(Partition, OffersABackendThePiecesOfWhatItDoesNotKnow) {
  EXPECT_EQ(PartitionedFor(" conv2d_transpose conv2d "),
            "npu(conv2d_transpose)");
  EXPECT_EQ(PartitionedFor(" conv2d reshape transpose "),
            "npu(conv2d reshape transpose reshape)");
  EXPECT_EQ(PartitionedFor(" conv2d "),
            "npu(conv2d) reshape transpose reshape");
  EXPECT_EQ(PartitionedFor(" reshape transpose "), "conv2d_transpose");
}

}  // namespace
}  // namespace qmill::test
