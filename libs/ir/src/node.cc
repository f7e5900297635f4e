#include <algorithm>

#include "qmill/ir/graph.h"

namespace qmill {
namespace {

bool HoldsQuantized(const Node* node) {
  return std::ranges::any_of(node->type().elements(),
                             [](const TensorType& type) {
                               return !type.quantization.empty() ||
                                      type.scalar == ScalarType::kBfloat16;
                             });
}

}  // namespace

absl::string_view NameOf(NodeStatus status) {
  if (status == NodeStatus::kFloat) return "float";
  return status == NodeStatus::kCalibrated ? "calibrated" : "quantized";
}

template <typename Kind>
const Kind& Node::Get(absl::string_view attribute) const {
  const Kind* value = nullptr;
  if (const auto it = spec_.attributes.find(attribute);
      it != spec_.attributes.end()) {
    value = std::get_if<Kind>(&it->second);
  } else if (const AttributeSpec* spec = op_->FindAttribute(attribute)) {
    value = std::get_if<Kind>(&spec->default_value);
  }
  if (value != nullptr) return *value;
  static const Kind* const kEmpty = new Kind();
  return *kEmpty;
}

bool Node::Has(absl::string_view attribute) const {
  return spec_.attributes.contains(attribute);
}
int64_t Node::Int(absl::string_view attribute) const {
  return Get<int64_t>(attribute);
}
double Node::Float(absl::string_view attribute) const {
  return Get<double>(attribute);
}
const std::string& Node::String(absl::string_view attribute) const {
  return Get<std::string>(attribute);
}
const Ints& Node::IntList(absl::string_view attribute) const {
  return Get<Ints>(attribute);
}
const Floats& Node::FloatList(absl::string_view attribute) const {
  return Get<Floats>(attribute);
}
const Tensor& Node::TensorAttr(absl::string_view attribute) const {
  return Get<Tensor>(attribute);
}

const Tensor* Node::constant() const {
  return Is("constant") ? &TensorAttr("value") : nullptr;
}

NodeStatus Node::status() const {
  if (HoldsQuantized(this) || std::ranges::any_of(operands(), HoldsQuantized)) {
    return NodeStatus::kQuantized;
  }
  return Annotation<Floats>(annotation::kRange) != nullptr
             ? NodeStatus::kCalibrated
             : NodeStatus::kFloat;
}

std::string Node::Describe() const {
  return absl::StrCat(spec_.op, " '",
                      sources().empty() ? name() : sources().front(), "'");
}

}  // namespace qmill
