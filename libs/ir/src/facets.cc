#include "qmill/ir/facets.h"

namespace qmill {

bool PassesAxis(const Node& node, int64_t axis) {
  for (const AxisFlow* flow : node.op().FindAll<AxisFlow>()) {
    if (flow->passes) return flow->passes(node, axis);
  }
  return std::ranges::none_of(
      node.op().attributes(), [&](const AttributeSpec& spec) {
        return spec.role == AttributeRole::kAxes && node.Has(spec.name) &&
               (std::holds_alternative<Ints>(spec.default_value)
                    ? std::ranges::count(node.IntList(spec.name), axis) > 0
                    : node.Int(spec.name) == axis);
      });
}

void ResizeAxis(const OpDef& op, NodeSpec& spec, int64_t axis, int64_t size) {
  for (const AxisFlow* flow : op.FindAll<AxisFlow>()) {
    if (flow->resize) return flow->resize(spec, axis, size);
  }
  const auto it = spec.attributes.find("shape");
  if (it == spec.attributes.end()) return;
  Ints* shape = std::get_if<Ints>(&it->second);
  if (shape != nullptr && axis < std::ssize(*shape)) (*shape)[axis] = size;
}

std::optional<NodeSpec> FloatFormOf(const Node& node) {
  const auto* facet = node.op().Find<FloatForm>();
  if (facet == nullptr || node.operands().empty() ||
      IsFloat(node.operand(0).scalar())) {
    return std::nullopt;
  }
  return facet->of(node);
}

}  // namespace qmill
