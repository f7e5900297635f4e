#ifndef QMILL_SERIALIZERS_TOSA_CUSTOM_H_
#define QMILL_SERIALIZERS_TOSA_CUSTOM_H_

#include <string>
#include <vector>

#include "program.h"
#include "qmill/ir/builder.h"

// The operators of plugins, as CUSTOM. Its implementation_attrs hold the node
// as a graph in text IR, which gives its attributes, types and scales.
namespace qmill::tosa {

// The name from the operator's ExportAs facet for TOSA, or null.
const std::string* ExportNameOf(const OpDef& op);

absl::StatusOr<Attributes> CustomAttributesOf(const Node& node,
                                              const Registry& registry);

NodeOr RaiseCustom(const Operator& op, std::vector<const Node*> operands,
                   GraphBuilder& builder);

}  // namespace qmill::tosa

#endif  // QMILL_SERIALIZERS_TOSA_CUSTOM_H_
