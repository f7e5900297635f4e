#ifndef QMILL_COMPILER_SHARE_CONSTANTS_H_
#define QMILL_COMPILER_SHARE_CONSTANTS_H_

#include <string_view>
#include <unordered_map>
#include <vector>

#include "qmill/ir/rewriter.h"

namespace qmill::compiler {

// Makes equal constants of the entry points one in memory, as in a file.
inline absl::Status ShareConstants(std::vector<Graph>& entries) {
  if (entries.size() < 2) return absl::OkStatus();
  std::unordered_map<std::string_view, Tensor> first_seen;
  const auto share = [&](const Node& node, Rewriter& rewriter) -> NodeOr {
    const Tensor* value = node.constant();
    if (value == nullptr) return nullptr;
    const Tensor& first =
        first_seen
            .try_emplace({value->data<char>(), value->bytes().size()}, *value)
            .first->second;
    if (first.data() == value->data()) return nullptr;
    NodeSpec spec = Rewriter::Like(node);
    spec.attributes["value"] = first.View(value->type());
    return rewriter.Add(std::move(spec));
  };
  for (Graph& entry : entries) {
    // A backend's program would be dropped with the constants of its region.
    bool has_programs = false;
    WalkNodes(entry, [&](const Node& node) {
      has_programs |=
          node.Has("program") && node.TensorAttr("program").size() > 0;
    });
    if (!has_programs)
      QMILL_RETURN_IF_ERROR(Rewriter::Apply(entry, share).status());
  }
  return absl::OkStatus();
}

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_SHARE_CONSTANTS_H_
