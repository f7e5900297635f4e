#include "qmill/ir/pass.h"

#include "qmill/ir/registry.h"

namespace qmill {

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
  const absl::StatusOr<bool> changed =
      Guarded([&] { return pass.run(graph, options, context); });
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
