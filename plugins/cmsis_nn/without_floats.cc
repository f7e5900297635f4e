#include "without_floats.h"

#include <algorithm>
#include <numeric>

namespace qmill::cmsis_nn {
namespace {

// Evaluates elementwise nodes on each value of the one 8-bit tensor that they
// all come from.
class Tabulator {
 public:
  explicit Tabulator(const Registry& registry) : builder_(registry) {}

  // A constant of 256 values or one; an error if the node is no such function.
  NodeOr ResultOf(const Node& node) {
    constexpr int kMostNodes = 64;
    QMILL_REQUIRE(++visits_ <= kMostNodes && node.op().Has(kElementwise) &&
                      node.op().Has(kPure) &&
                      !node.tensor().quantization.per_channel(),
                  "it is not a function of one value");
    std::vector<const Node*> operands;
    for (const Node* operand : node.operands()) {
      QMILL_ASSIGN_OR_RETURN(operands.emplace_back(), ValuesOf(*operand));
    }
    return Folded(builder_.Copy(node, std::move(operands)), builder_);
  }

  const Node* source() const { return source_; }

 private:
  NodeOr ValuesOf(const Node& node) {
    TensorType type{node.scalar(), {}, node.tensor().quantization};
    if (node.constant() != nullptr && node.tensor().elements() == 1)
      return builder_.Constant(node.constant()->View(type));
    if (type.quantization.empty() && node.op().Has(kElementwise))
      return ResultOf(node);
    QMILL_REQUIRE(BitsOf(type.scalar) == 8 &&
                      !type.quantization.per_channel() &&
                      (source_ == nullptr || source_ == &node),
                  "it has another source");
    source_ = &node;
    type.shape = {256};
    Ints all(256);
    std::iota(all.begin(), all.end(), IntegerRangeOf(type.scalar).min);
    return builder_.Constant(Tensor::FromInts(type, all));
  }

  GraphBuilder builder_;
  const Node* source_ = nullptr;
  int visits_ = 0;
};

// One scale keeps the order of values.
NodeOr RankStoredNumbers(const Node& node, Rewriter& rewriter) {
  const Node& x = node.operand(0);
  if (!x.Is("dequantize") || !IsNarrow(x.operand(0).scalar()) ||
      x.operand(0).tensor().quantization.per_channel() ||
      IsHalfFloat(x.scalar()))
    return nullptr;
  return rewriter.Copy(node, x.operands());
}

}  // namespace

NodeOr WithoutFloats(const Node& node, Rewriter& rewriter) {
  if (std::ranges::none_of(node.operands(), IsFloat, &Node::scalar))
    return nullptr;
  if (node.op().name().starts_with("arg_"))
    return RankStoredNumbers(node, rewriter);
  const bool is_bool = node.scalar() == ScalarType::kBool;
  if (!is_bool && !IsNarrow(node.scalar())) return nullptr;
  Tabulator tabulator(rewriter.registry());
  const NodeOr values = tabulator.ResultOf(node);
  const Node* x = tabulator.source();
  if (!values.ok() || (*values)->constant() == nullptr || x == nullptr ||
      x->shape() != node.shape())
    return nullptr;
  const TensorType entries{is_bool ? ScalarType::kUint8 : node.scalar(), {256}};
  const NodeOr table = rewriter.Op(
      "table", {x}, {{"table", (*values)->constant()->View(entries)}},
      node.tensor().quantization);
  return is_bool ? rewriter.Cast(table, ScalarType::kBool) : table;
}

}  // namespace qmill::cmsis_nn
