#ifndef QMILL_IR_OP_DEF_H_
#define QMILL_IR_OP_DEF_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/attribute.h"

namespace qmill {

class Node;
class Registry;

// What passes may assume of an operator without knowing its name.
// NOLINTNEXTLINE(performance-enum-size): room for more traits.
enum Trait : uint32_t {
  // The result depends on operands and attributes alone, so it may be folded.
  kPure = 1 << 0,
  // An output element depends on the same element of each broadcast operand.
  kElementwise = 1 << 1,
  // It only copies elements, so it takes every scalar type as it is.
  kMovesData = 1 << 2,
  // Operands and result share their axes, which may be permuted if attributes
  // are changed as their roles say.
  kPermutable = 1 << 3,
  // It takes a fused `clip` in float, and a fused requantization in integers.
  kOutputStage = 1 << 4,
  // It computes nothing: placeholders, constants, tuples and regions.
  kStructural = 1 << 5,
  // The result is the bytes of the first operand.
  kView = 1 << 6,
  // It converts between scalar types, so it sees 16-bit floats as they are.
  kConverts = 1 << 7,
  // The result is the first operand with a small part changed, so its kernel
  // may be given one buffer for both.
  kUpdatesOperand = 1 << 8,
};

// The operators that give a graph its shape. Whatever walks or rebuilds a graph
// must know these, and no plugin can add one.
enum class Structure : uint8_t {
  kNone,
  kPlaceholder,
  kConstant,
  kTuple,
  kTupleItem,
  kRegion,
  kIf,
  kWhile,
  kScan,
};

enum class AttributeRole : uint8_t {
  kPlain,
  kAxes,     // An axis, or a list of axes.
  kPerAxis,  // A list with an entry for each axis.
};

struct AttributeSpec {
  std::string name;
  Attribute default_value;  // Also gives the attribute's kind.
  bool required = false;
  AttributeRole role = AttributeRole::kPlain;
};

// Checks a node's operands and attributes, and gives the type of its result.
// Evaluation may rely on all that it checks.
using InferFunction = std::function<absl::StatusOr<Type>(const Node&)>;

QMILL_API absl::StatusOr<Type> SameTypeAsInput(const Node& node);

// An operator: a schema, traits, type inference, and facets. A facet is any
// struct with a versioned `static constexpr char kKey[]`.
class QMILL_API OpDef {
 public:
  explicit OpDef(std::string name) : name_(std::move(name)) {}

  OpDef& Summary(std::string text);
  OpDef& Input(std::string name);
  // The last input, repeated any number of times.
  OpDef& VariadicInput(std::string name);
  // Lets operands be tuples.
  OpDef& TakesTuples();
  OpDef& NestedGraphs(int count);
  OpDef& Attr(std::string name, Attribute default_value,
              AttributeRole role = AttributeRole::kPlain);
  OpDef& RequiredAttr(std::string name, Attribute kind,
                      AttributeRole role = AttributeRole::kPlain);
  OpDef& Traits(uint32_t traits);
  // Optional with a Decompose facet, whose pieces then give the type.
  OpDef& Infer(InferFunction infer);
  template <typename Facet>
  OpDef& Attach(Facet facet) {
    facets_.emplace(Facet::kKey, std::make_shared<Facet>(std::move(facet)));
    return *this;
  }

  const std::string& name() const { return name_; }
  const std::string& summary() const { return summary_; }
  // The library or plugin that registered the operator.
  const std::string& owner() const { return owner_; }
  const std::vector<std::string>& inputs() const { return inputs_; }
  bool variadic() const { return variadic_; }
  bool takes_tuples() const { return takes_tuples_; }
  int nested_graphs() const { return nested_graphs_; }
  const std::vector<AttributeSpec>& attributes() const { return attributes_; }
  const AttributeSpec* FindAttribute(absl::string_view name) const;
  bool Has(Trait trait) const { return (traits_ & trait) != 0; }
  const InferFunction& infer() const { return infer_; }
  Structure structure() const { return structure_; }
  // Of an operator that is registered.
  const Registry& registry() const { return *registry_; }

  // Every facet of this kind, in the order attached.
  template <typename Facet>
  std::vector<const Facet*> FindAll() const {
    std::vector<const Facet*> found;
    for (auto [it, end] = facets_.equal_range(Facet::kKey); it != end; ++it) {
      found.push_back(static_cast<const Facet*>(it->second.get()));
    }
    return found;
  }
  // The first of them, or null.
  template <typename Facet>
  const Facet* Find() const {
    const auto [it, end] = facets_.equal_range(Facet::kKey);
    return it == end ? nullptr : static_cast<const Facet*>(it->second.get());
  }

 private:
  friend class Registry;
  friend OpDef& AsStructure(Structure structure, OpDef& op);

  std::string name_;
  std::string summary_;
  std::string owner_;
  std::vector<std::string> inputs_;
  bool variadic_ = false;
  bool takes_tuples_ = false;
  int nested_graphs_ = 0;
  std::vector<AttributeSpec> attributes_;
  uint32_t traits_ = 0;
  InferFunction infer_;
  std::multimap<std::string, std::shared_ptr<const void>, std::less<>> facets_;
  Structure structure_ = Structure::kNone;
  const Registry* registry_ = nullptr;
};

}  // namespace qmill

#endif  // QMILL_IR_OP_DEF_H_
