#include "qmill/ir/op_def.h"

#include "qmill/ir/graph.h"

namespace qmill {

absl::StatusOr<Type> SameTypeAsInput(const Node& node) {
  QMILL_REQUIRE(!node.operands().empty(), "expected an operand");
  return node.operand(0).type();
}

OpDef& OpDef::Summary(std::string text) {
  summary_ = std::move(text);
  return *this;
}

OpDef& OpDef::Input(std::string name) {
  inputs_.push_back(std::move(name));
  return *this;
}

OpDef& OpDef::VariadicInput(std::string name) {
  variadic_ = true;
  return Input(std::move(name));
}

OpDef& OpDef::TakesTuples() {
  takes_tuples_ = true;
  return *this;
}

OpDef& OpDef::NestedGraphs(int count) {
  nested_graphs_ = count;
  return *this;
}

OpDef& OpDef::Attr(std::string name, Attribute default_value,
                   AttributeRole role) {
  attributes_.push_back(
      {std::move(name), std::move(default_value), false, role});
  return *this;
}

OpDef& OpDef::RequiredAttr(std::string name, Attribute kind,
                           AttributeRole role) {
  attributes_.push_back({std::move(name), std::move(kind), true, role});
  return *this;
}

OpDef& OpDef::Traits(uint32_t traits) {
  if ((traits & ~traits_ & kOutputStage) != 0) {
    Attr("clip", Floats{});
    Attr("to", "").Attr("method", "double_round");
    Attr("multiplier", Ints{}).Attr("shift", Ints{}).Attr("clamp", Ints{});
    Attr("source_zero_point", 0).Attr("output_zero_point", 0);
  }
  traits_ |= traits;
  return *this;
}

OpDef& OpDef::Infer(InferFunction infer) {
  infer_ = std::move(infer);
  return *this;
}

const AttributeSpec* OpDef::FindAttribute(absl::string_view name) const {
  for (const AttributeSpec& spec : attributes_) {
    if (spec.name == name) return &spec;
  }
  return nullptr;
}

}  // namespace qmill
