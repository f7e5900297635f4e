#include "qmill/ir/pass.h"

#include <algorithm>
#include <set>

#include "qmill/ir/registry.h"

namespace qmill {
namespace {

bool IsUncalibratedFloat(const Graph& graph) {
  return std::ranges::all_of(graph.nodes(), [](const Node* node) {
    return node->status() == NodeStatus::kFloat;
  });
}

std::shared_ptr<const PassHistory> Extended(
    const std::shared_ptr<const PassHistory>& history, const PassDef& pass,
    const Options& options, const Graph& result) {
  const auto registered = result.registry().Find<PassDef>(pass.name);
  if (history == nullptr || registered.value_or(nullptr) != &pass ||
      !IsUncalibratedFloat(result)) {
    return nullptr;
  }
  auto longer = std::make_shared<PassHistory>(*history);
  longer->passes.emplace_back(pass.name, options);
  return longer;
}

struct StoredProgram {
  std::string region;
  std::string backend;
  Tensor bytes;
};

std::vector<StoredProgram> ProgramsOf(const Graph& graph) {
  std::vector<StoredProgram> programs;
  for (const Node* node : graph.nodes()) {
    if (node->Is(Structure::kRegion) && node->Has("program"))
      programs.push_back(
          {node->name(), node->backend(), node->TensorAttr("program")});
  }
  return programs;
}

// A backend that has compiled anything anew has lost nothing.
void WarnOfLostPrograms(const std::vector<StoredProgram>& before,
                        const Graph& graph, const PassDef& pass,
                        const PassContext& context) {
  std::map<const void*, const StoredProgram*> lost;
  for (const StoredProgram& old : before) lost[old.bytes.data()] = &old;
  std::set<std::string> compiled;
  for (const StoredProgram& program : ProgramsOf(graph)) {
    if (lost.erase(program.bytes.data()) == 0) compiled.insert(program.backend);
  }
  for (const StoredProgram& old : before) {
    if (!lost.contains(old.bytes.data()) || compiled.contains(old.backend))
      continue;
    context.warn(absl::StrCat(
        "pass '", pass.name, "' drops the program of region '", old.region,
        "'; run partition after it, with the backend ", old.backend));
  }
}

}  // namespace

std::vector<OptionSpec> PassDef::AllOptions(const Registry& registry) const {
  std::vector<OptionSpec> all = options;
  if (more_options) {
    for (OptionSpec& spec : more_options(registry)) {
      all.push_back(std::move(spec));
    }
  }
  return all;
}

absl::StatusOr<bool> RunPass(const PassDef& pass, Graph& graph,
                             const Options& options, PassContext& context) {
  // The pass that the user named answers for those that it runs.
  thread_local int depth = 0;
  ++depth;
  const auto changed = Guarded([&]() -> absl::StatusOr<bool> {
    const auto programs =
        depth == 1 ? ProgramsOf(graph) : std::vector<StoredProgram>();
    if (context.cancelled()) return absl::CancelledError("cancelled");
    if (context.keeps_history && graph.history() == nullptr &&
        IsUncalibratedFloat(graph)) {
      graph.set_history(std::make_shared<const PassHistory>(
          PassHistory{std::make_shared<const Graph>(graph.Clone())}));
    }
    const std::shared_ptr<const PassHistory> before = graph.history();
    absl::StatusOr<bool> result = pass.run(graph, options, context);
    if (result.ok() && !programs.empty())
      WarnOfLostPrograms(programs, graph, pass, context);
    graph.set_history(result.ok() ? Extended(before, pass, options, graph)
                                  : before);
    return result;
  });
  --depth;
  if (!changed.ok()) return InContext(changed.status(), pass.name);
  if (*changed) {
    QMILL_RETURN_IF_ERROR(
        InContext(Verify(graph), "pass '", pass.name, "' broke the graph"));
  }
  return *changed;
}

absl::StatusOr<bool> RunPass(absl::string_view name, Graph& graph,
                             PassContext& context, const OptionText& options) {
  const Registry& registry = graph.registry();
  QMILL_ASSIGN_OR_RETURN(const PassDef* pass, registry.Find<PassDef>(name));
  QMILL_ASSIGN_OR_RETURN(const Options parsed,
                         Options::Parse(pass->AllOptions(registry), options));
  return RunPass(*pass, graph, parsed, context);
}

}  // namespace qmill
