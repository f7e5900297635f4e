#include "internal/excerpt.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_replace.h"
#include "qmill/ir/builder.h"

namespace qmill {

absl::StatusOr<Excerpt> Excerpt::Cut(
    const Registry& registry, absl::Span<const Node* const> results,
    const std::function<bool(const Node&)>& is_given) {
  struct Part {
    const Node* node;
    bool is_input;
    const Node* copy = nullptr;
  };
  std::map<int64_t, Part> parts;
  std::vector<const Node*> open;
  const auto reach = [&](const Node* node, bool given) {
    const bool is_input = given || node->Is(Structure::kPlaceholder);
    if (parts.try_emplace(node->index(), Part{node, is_input}).second &&
        !is_input) {
      open.push_back(node);
    }
  };
  for (const Node* result : results) reach(result, false);
  while (!open.empty()) {
    const Node* node = open.back();
    open.pop_back();
    for (const Node* operand : node->operands()) {
      reach(operand, is_given(*operand));
    }
  }

  GraphBuilder builder(registry);
  const auto copies_of = [&](absl::Span<const Node* const> nodes) {
    std::vector<const Node*> copies;
    for (const Node* node : nodes)
      copies.push_back(parts.at(node->index()).copy);
    return copies;
  };
  std::vector<const Node*> inputs;
  for (auto& [index, part] : parts) {
    const Node& node = *part.node;
    if (part.is_input) inputs.push_back(&node);
    QMILL_ASSIGN_OR_RETURN(
        part.copy, part.is_input
                       ? builder.Placeholder(node.name(), node.type())
                       : builder.Copy(node, copies_of(node.operands())));
  }
  QMILL_ASSIGN_OR_RETURN(Graph graph,
                         builder.Finish(builder.Tuple(copies_of(results))));
  return Excerpt{std::move(graph), std::move(inputs)};
}

bool MatchesGlob(const Node& node, const std::string& glob) {
  const auto matches = [&](const std::string& name) {
    return name == glob || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  };
  return matches(node.name()) || std::ranges::any_of(node.sources(), matches);
}

std::vector<std::string> GlobsOfNodes(const Graph& graph) {
  // Null for a name that several nodes answer to.
  std::map<absl::string_view, const Node*> owners;
  for (const Node* node : graph.nodes()) {
    if (node->Is(Structure::kConstant)) continue;
    const auto claim = [&](const std::string& name) {
      const Node*& owner = owners.try_emplace(name, node).first->second;
      if (owner != node) owner = nullptr;
    };
    claim(node->name());
    std::ranges::for_each(node->sources(), claim);
  }
  std::vector<std::string> globs;
  for (const Node* node : graph.nodes()) {
    const auto own =
        std::ranges::find_if(node->sources(), [&](const std::string& name) {
          return !name.empty() && owners[name] == node;
        });
    globs.push_back(absl::StrReplaceAll(
        own != node->sources().end() ? *own : node->name(),
        {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}}));
  }
  return globs;
}

}  // namespace qmill
