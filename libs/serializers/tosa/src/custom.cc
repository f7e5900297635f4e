#include "custom.h"

#include <algorithm>

#include "qmill/ir/facets.h"
#include "qmill/ir/registry.h"
#include "qmill/ir/rewriter.h"
#include "qmill/ir/text.h"
#include "raise.h"

namespace qmill::tosa {
namespace {

constexpr char kFormat[] = "tosa";

// "domain::name". Without a facet, the domain is the plugin.
std::string FullNameOf(const OpDef& op) {
  const std::string* name = ExportNameOf(op);
  if (name != nullptr && name->find("::") != std::string::npos) return *name;
  return absl::StrCat(op.owner(), "::", name != nullptr ? *name : op.name());
}

bool Answers(const OpDef& op, const std::string& full_name) {
  return FullNameOf(op) == full_name ||
         std::ranges::any_of(op.FindAll<ImportAs>(), [&](const ImportAs* as) {
           return as->format == kFormat && as->name == full_name;
         });
}

}  // namespace

const std::string* ExportNameOf(const OpDef& op) {
  for (const ExportAs* facet : op.FindAll<ExportAs>()) {
    if (facet->format == kFormat) return &facet->name;
  }
  return nullptr;
}

absl::StatusOr<Attributes> CustomAttributesOf(const Node& node,
                                              const Registry& registry) {
  GraphBuilder builder(registry);
  NodeSpec spec = Rewriter::Like(node);
  spec.backend.clear();
  for (const Node*& operand : spec.operands) {
    QMILL_ASSIGN_OR_RETURN(operand, builder.Placeholder("x", operand->type()));
  }
  QMILL_ASSIGN_OR_RETURN(const Graph alone,
                         builder.Finish(builder.Add(std::move(spec))));
  const std::string name = FullNameOf(node.op());
  const size_t split = name.find("::");
  return Attributes{{"domain_name", name.substr(0, split)},
                    {"operator_name", name.substr(split + 2)},
                    {"implementation_attrs", PrintText(alone)}};
}

NodeOr RaiseCustom(const Operator& op, std::vector<const Node*> operands,
                   GraphBuilder& builder) {
  const std::string name =
      absl::StrCat(op.Text("domain_name"), "::", op.Text("operator_name"));
  const std::vector<const OpDef*> known = builder.registry().ops();
  const auto found = std::ranges::find_if(
      known, [&](const OpDef* each) { return Answers(*each, name); });
  QMILL_REQUIRE(found != known.end(), "no operator is known as '", name,
                "'; load its plugin with --plugin");
  const std::string text = op.Text("implementation_attrs");
  if (text.empty()) {
    NodeSpec spec{.op = (*found)->name(), .operands = std::move(operands)};
    for (const ImportAs* as : (*found)->FindAll<ImportAs>()) {
      if (as->format != kFormat || as->name != name || !as->convert) continue;
      QMILL_RETURN_IF_ERROR(as->convert(spec, builder));
    }
    return builder.Add(std::move(spec));
  }
  const auto alone = ParseText(text, builder.registry());
  if (!alone.ok()) return InContext(alone.status(), "its implementation_attrs");
  const Node& node = alone->result();
  QMILL_REQUIRE(
      &node.op() == *found && node.operands().size() == operands.size(),
      "its implementation_attrs are of another operator");
  for (size_t i = 0; i < operands.size(); ++i) {
    const TensorType& type = node.operand(i).tensor();
    QMILL_ASSIGN_OR_RETURN(operands[i],
                           WithScales(builder.Cast(operands[i], type.scalar),
                                      type.quantization, builder));
  }
  return builder.Copy(node, std::move(operands));
}

}  // namespace qmill::tosa
