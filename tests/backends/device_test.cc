#include "qmill/backends/device.h"

#include "qmill/analysis/counts.h"
#include "qmill/backends/session.h"
#include "qmill/ir/registry.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kTwoRegions[] = R"(
    %x = placeholder() : int8[2,4]
    %a = clip(%x) {min = -9}
    %flipped = transpose(%a) {permutation = [1, 0]}
    %b = reshape(%flipped) {shape = [2, 4]}
    %c = clip(%x) {max = 9}
    %y = concat(%a, %b, %c) {axis = 1}
    return %y)";

// Sees each region's results, and may change them or fail.
using Tamper = std::function<absl::Status(const Node& region, Outputs)>;

class Evaluated : public LoadedRegion {
 public:
  Evaluated(const Node& region, Tamper tamper)
      : region_(region), tamper_(std::move(tamper)) {}

  absl::Status Run(Inputs inputs, Outputs outputs) override {
    QMILL_ASSIGN_OR_RETURN(const auto results,
                           EvaluateGraph(region_.graph(), inputs));
    for (size_t i = 0; i < results.size(); ++i) outputs[i].Assign(results[i]);
    return tamper_(region_, outputs);
  }

 private:
  const Node& region_;
  Tamper tamper_;
};

DeviceDef Mock(const Tamper& tamper) {
  return {.name = "mock",
          .backends = {"mla"},
          .load = [tamper](const Node& region) {
            return std::make_unique<Evaluated>(region, tamper);
          }};
}

class Device : public ::testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<Executor>> Open(const DeviceDef& device) {
    QMILL_ASSIGN_OR_RETURN(
        const auto program,
        CompileForDevice(graph_, device, [&](absl::string_view text) {
          warnings_.emplace_back(text);
        }));
    return program->NewSession(2);
  }

  absl::Status RunOn(const DeviceDef& device) {
    QMILL_ASSIGN_OR_RETURN(const auto session, Open(device));
    QMILL_RETURN_IF_ERROR(session->Run(inputs_));
    EXPECT_EQ(session->outputs()[0], Reference(graph_, inputs_)[0]);
    return absl::OkStatus();
  }

  DeviceDef Counting() {
    return Mock([&](const Node& region, Outputs) {
      ran_.push_back(region.name());
      return absl::OkStatus();
    });
  }

  Graph graph_ = Check(RunPasses(Parse(kTwoRegions), "partition"));
  std::vector<Tensor> inputs_ = RandomInputs(graph_);
  std::vector<std::string> warnings_;
  std::vector<std::string> ran_;
};

TEST_F(Device, RunsItsRegionsAndTheHostTheRest) {
  Check(RunOn(CheckedAgainstHost(Counting())));
  EXPECT_THAT(ran_, ElementsAre("mla_0", "mla_1"));
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(Device, LeavesARefusedRegionToTheHost) {
  DeviceDef device = Counting();
  device.load = [load = device.load](const Node& region) {
    return region.name() == "mla_0" ? Refusal("too small") : load(region);
  };
  Check(RunOn(device));
  EXPECT_THAT(ran_, ElementsAre("mla_1"));
  EXPECT_THAT(warnings_,
              ElementsAre(AllOf(HasSubstr("'mla_0'"), HasSubstr("too small"))));
}

TEST_F(Device, IsMissingOrFailsToLoad) {
  DeviceDef device = Counting();
  device.load = [](const Node&) -> std::unique_ptr<LoadedRegion> {
    throw std::runtime_error("on fire");
  };
  EXPECT_THAT(ErrorOf(Open(device)),
              HasSubstr("region 'mla_0' on device 'mock': exception: on fire"));
  device.available = [] { return Invalid("no card"); };
  EXPECT_EQ(ErrorOf(Open(device)), "device 'mock' is not available: no card");
}

TEST_F(Device, RunsAgainAfterAFailure) {
  absl::Status next = absl::UnavailableError("bus error");
  const auto session = Check(Open(
      Mock([&](const Node&, Outputs) { return std::exchange(next, {}); })));
  EXPECT_EQ(ErrorOf(session->Run(inputs_)),
            "region 'mla_0' on device 'mock': bus error");
  Check(session->Run(inputs_));
  EXPECT_EQ(session->outputs()[0], Reference(graph_, inputs_)[0]);
}

TEST_F(Device, ACheckNamesTheFirstRegionThatDiffers) {
  const absl::Status status =
      RunOn(CheckedAgainstHost(Mock([](const Node& region, Outputs outputs) {
        if (region.name() == "mla_1") outputs[0].mutable_data<int8_t>()[5] ^= 1;
        return absl::OkStatus();
      })));
  EXPECT_TRUE(absl::IsDataLoss(status));
  EXPECT_THAT(ErrorOf(status),
              AllOf(HasSubstr("'mla_1'"),
                    HasSubstr("1 of 24 elements are wrong; element 5")));
}

// A backend that takes every node, and leaves regions to `compile`.
class Picky : public ::testing::Test {
 protected:
  absl::StatusOr<Graph> Partitioned(
      const std::function<absl::Status(const Graph&)>& judge) {
    RegisterLibraries(registry_);
    Check(registry_.Register({"picky", "1.0.0"}, [&](Registrar& registrar) {
      registrar.Add(BackendDef{
          .name = "picky",
          .accepts = [](const Node&,
                        const Options&) { return absl::OkStatus(); },
          .compile = [judge](const Graph& region,
                             const Options&) -> absl::StatusOr<std::string> {
            QMILL_RETURN_IF_ERROR(judge(region));
            return "program";
          },
          .figures =
              [](const Graph&, absl::string_view) {
                return std::map<std::string, int64_t>{{"cycles", 7}};
              }});
      return absl::OkStatus();
    }));
    const Graph source = Check(Parse(R"(
        %x = placeholder() : int8[4,4]
        %a = clip(%x) {min = -90}
        %b = clip(%a) {min = -80}
        %c = reduce_max(%b) {axes = [0]}
        %d = broadcast(%c) {shape = [4, 4]}
        %e = transpose(%d) {permutation = [1, 0]}
        %f = reshape(%e) {shape = [4, 4]}
        %g = maximum(%f, %x)
        return %g)")
                                   .CloneFor(registry_));
    Graph graph = source.Clone();
    QMILL_RETURN_IF_ERROR(RunPass("partition", graph, context_).status());
    const auto inputs = RandomInputs(source);
    EXPECT_EQ(Reference(graph, inputs), Reference(source, inputs));
    return graph;
  }

  Registry registry_;
  std::vector<std::string> warnings_;
  PassContext context_{
      .warn = [this](absl::string_view text) { warnings_.emplace_back(text); }};
};

TEST_F(Picky, ARefusedRegionIsCutWhereItIsNarrow) {
  const Graph graph = Check(Partitioned([](const Graph& region) {
    return CountGraph(region).nodes_by_backend.begin()->second > 4
               ? Refusal("too long")
               : absl::OkStatus();
  }));
  EXPECT_EQ(
      OpsOf(graph),
      "picky(clip clip reduce_max) picky(broadcast transpose reshape maximum)");
}

TEST_F(Picky, ANodeThatIsRefusedAloneFallsBack) {
  const Graph graph = Check(Partitioned([](const Graph& region) {
    return CountOps(region).contains("broadcast") ? Refusal("out of gates")
                                                  : absl::OkStatus();
  }));
  EXPECT_EQ(
      OpsOf(graph),
      "picky(clip clip reduce_max) broadcast picky(transpose reshape maximum)");
  EXPECT_EQ(
      *NodeNamed(graph, "d").Annotation<std::string>(annotation::kWhyFallback),
      "picky: out of gates");
}

TEST_F(Picky, AnyOtherErrorEndsTheWork) {
  EXPECT_THAT(
      ErrorOf(Partitioned([](const Graph&) { return Invalid("no licence"); })),
      HasSubstr("region 'picky_0': no licence"));
}

TEST_F(Picky, APassThatDropsAProgramWarns) {
  Graph graph =
      Check(Partitioned([](const Graph&) { return absl::OkStatus(); }));
  Check(RunPass("fuse-requantize", graph, context_));
  Check(RunPass("partition", graph, context_));
  EXPECT_THAT(warnings_, IsEmpty());
  EXPECT_NE(graph.result().Annotation<int64_t>("cycles"), nullptr);
  Check(RunPass("simplify", graph, context_));
  EXPECT_EQ(graph.result().Annotation<int64_t>("cycles"), nullptr);
  EXPECT_THAT(warnings_,
              ElementsAre(HasSubstr("drops the program of region 'picky_0'")));
}

}  // namespace
}  // namespace qmill::test
