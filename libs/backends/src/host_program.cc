#include "host_program.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "kernels/simd.h"
#include "qmill/analysis/counts.h"
#include "qmill/ir/legalize.h"
#include "qmill/ir/regions.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

// Spells out how 16-bit floats are computed, so that float32 kernels do it.
NodeOr WidenHalfFloats(const Node& node, Rewriter& rewriter) {
  if (!WidensHalfFloats(node) || node.type().is_tuple()) return nullptr;
  NodeSpec spec = Rewriter::Like(node);
  for (const Node*& operand : spec.operands) {
    if (!IsHalfFloat(operand->scalar())) continue;
    QMILL_ASSIGN_OR_RETURN(
        operand,
        Folded(rewriter.Cast(operand, ScalarType::kFloat32), rewriter));
  }
  // An operator with half floats among its attributes may not take this.
  const NodeOr wide = rewriter.Add(std::move(spec));
  if (!wide.ok()) return nullptr;
  return IsHalfFloat(node.scalar()) ? rewriter.Cast(wide, node.scalar()) : wide;
}

// Kernels want the operands and the weights of a float layer as float32.
absl::Status InFloat32(Graph& flat) {
  const auto gives_floats = [](const Node& node) {
    return node.op().Has(kConverts) && IsFloat(node.scalar());
  };
  // Most graphs need nothing, and a sweep would copy them to find that out.
  if (std::ranges::none_of(flat.nodes(), [&](const Node* node) {
        return WidensHalfFloats(*node) ||
               (gives_floats(*node) && !node->operands().empty() &&
                node->operand(0).constant() != nullptr);
      }))
    return absl::OkStatus();
  return Rewriter::Apply(flat,
                         [&](const Node& node, Rewriter& rewriter) {
                           return gives_floats(node)
                                      ? FoldConstant(node, rewriter)
                                      : WidenHalfFloats(node, rewriter);
                         })
      .status();
}

std::unique_ptr<HostKernel> ChooseKernel(const Node& node,
                                         const std::string& isa) {
  const auto is_empty = [](const Node* n) {
    return n->tensor().elements() == 0;
  };
  if (is_empty(&node) || std::ranges::any_of(node.operands(), is_empty)) {
    return nullptr;
  }
  for (const bool preferred : {true, false}) {
    for (const Kernel* facet : node.op().FindAll<Kernel>()) {
      if (facet->preferred != preferred) continue;
      if (auto kernel = facet->make(node, isa)) return kernel;
    }
  }
  return nullptr;
}

bool IsFasterWhole(const OpDef& op) {
  return op.Find<CountMacs>() != nullptr && op.Find<Kernel>() != nullptr;
}

// Without a kernel, a layer is faster in pieces that have them, and so is a
// node that Evaluate would only run in pieces.
// The kernels that it tries go into `tried`, and keep their weights packed.
absl::Status RunsWhole(const Node& node, const std::string& isa,
                       std::vector<std::unique_ptr<HostKernel>>& tried) {
  const OpDef& op = node.op();
  QMILL_REQUIRE(op.Find<Decompose>() == nullptr ||
                    (op.Find<Evaluate>() != nullptr &&
                     (op.Find<CountMacs>() == nullptr || isa == "scalar")) ||
                    tried.emplace_back(ChooseKernel(node, isa)) != nullptr,
                "it has no kernel");
  return absl::OkStatus();
}

absl::Status ChooseIsa(std::string& isa) {
  const std::vector<std::string> available = AvailableIsas();
  if (const char* forced = std::getenv("QMILL_ISA");
      isa.empty() && forced != nullptr) {
    isa = absl::AsciiStrToLower(forced);
  }
  if (isa.empty()) isa = available.front();
  QMILL_REQUIRE(std::ranges::count(available, isa) > 0, "instruction set '",
                isa, "' is not available; set QMILL_ISA to one of ",
                absl::StrJoin(available, ", "));
  return absl::OkStatus();
}

}  // namespace

PlannedProgram::PlannedProgram(Graph graph, std::string isa,
                               std::optional<Graph> unjoined)
    : graph_(std::move(graph)),
      unjoined_(std::move(unjoined)),
      isa_(std::move(isa)) {
  for (const Node* node : graph_.nodes()) {
    kernels_.push_back(ChooseKernel(*node, isa_));
  }
  plain_ = Schedule::Of(graph_, kernels_, {});
  chains_ = FindChains(graph_, kernels_);
  if (!chains_.empty()) chained_ = Schedule::Of(graph_, kernels_, chains_);
}

const Schedule& PlannedProgram::ScheduleFor(int threads) const {
  // More would repeat too many lines, and their shares fit their caches anyway.
  constexpr int kMostThreadsForChains = 4;
  return chained_ && threads <= kMostThreadsForChains ? *chained_ : plain_;
}

absl::StatusOr<std::shared_ptr<const PlannedProgram>> PlannedProgram::Make(
    const Graph& graph, const std::string& isa, bool joins,
    const std::shared_ptr<DeviceRegions>& device) {
  return Guarded([&]()
                     -> absl::StatusOr<std::shared_ptr<const PlannedProgram>> {
    QMILL_ASSIGN_OR_RETURN(Graph flat,
                           InlineRegionsBut(graph, [&](const Node& region) {
                             return device != nullptr && device->Holds(region);
                           }));
    std::optional<Graph> unjoined;
    if (joins && IsQuantized(flat)) {
      QMILL_ASSIGN_OR_RETURN(const bool joined,
                             RecognizeOperators(flat, IsFasterWhole));
      if (joined) unjoined = graph.Clone();
    }
    std::vector<std::unique_ptr<HostKernel>> tried;
    QMILL_RETURN_IF_ERROR(LegalizeWherePossible(flat, [&](const Node& node) {
                            return RunsWhole(node, isa, tried);
                          }).status());
    QMILL_RETURN_IF_ERROR(InFloat32(flat));
    // Before any kernel is made for such tensors.
    QMILL_REQUIRE(
        PlanMemory(flat, /*alignment=*/64, kTensorSlack).arena_bytes <=
            kMaxWorkingBytes,
        "the live tensors are over the limit of ", kMaxWorkingBytes >> 30,
        " GiB");
    auto program = std::make_shared<PlannedProgram>(std::move(flat), isa,
                                                    std::move(unjoined));
    program->device_ = device;
    for (const Node* node : program->graph().nodes()) {
      auto& nested = program->nested_.emplace_back();
      if (node->op().Find<RunsGraphs>() == nullptr || isa == "scalar") continue;
      for (const auto& inner : node->spec().graphs) {
        QMILL_ASSIGN_OR_RETURN(nested.emplace_back(), Make(*inner, isa, joins));
      }
    }
    return program;
  });
}

std::vector<std::string> AvailableIsas() {
  std::vector<std::string> names;
  for (const Simd* simd : SupportedSimd()) names.emplace_back(simd->isa);
  names.emplace_back("scalar");
  return names;
}

absl::StatusOr<std::shared_ptr<const HostProgram>> CompileForHost(
    const Graph& graph, std::string isa) {
  QMILL_RETURN_IF_ERROR(ChooseIsa(isa));
  return PlannedProgram::Make(graph, isa, /*joins=*/isa != "scalar");
}

absl::StatusOr<std::shared_ptr<const HostProgram>> CompileForDevice(
    const Graph& graph, const DeviceDef& device,
    const std::function<void(absl::string_view)>& warn, std::string isa) {
  QMILL_RETURN_IF_ERROR(ChooseIsa(isa));
  QMILL_ASSIGN_OR_RETURN(const auto regions, Guarded([&] {
                           return DeviceRegions::Load(
                               graph, device, [&](absl::string_view message) {
                                 if (warn) warn(message);
                               });
                         }));
  return PlannedProgram::Make(graph, isa, /*joins=*/isa != "scalar", regions);
}

absl::StatusOr<std::unique_ptr<Executor>> MakeSession(const Graph& graph,
                                                      int threads) {
  QMILL_ASSIGN_OR_RETURN(const auto program, CompileForHost(graph));
  return program->NewSession(threads);
}

}  // namespace qmill
