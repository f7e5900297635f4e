#ifndef QMILL_IR_OPS_PIECES_H_
#define QMILL_IR_OPS_PIECES_H_

#include <initializer_list>
#include <variant>

#include "ops/common.h"

namespace qmill {

// Writes the formulas of Decompose facets, as in p("add", {p("exp", {x}), 1}).
// What it builds from constants alone is folded.
class Pieces {
 public:
  // An operand: a node, or a number that becomes a float32 constant.
  struct Term {
    // NOLINTBEGIN(google-explicit-constructor): to be written as operands are.
    Term(NodeOr node) : value(std::move(node)) {}
    Term(const Node* node) : value(NodeOr(node)) {}
    Term(double number) : value(number) {}
    // NOLINTEND(google-explicit-constructor)

    std::variant<NodeOr, double> value;
  };

  explicit Pieces(GraphBuilder& builder) : builder_(builder) {}

  NodeOr operator()(const char* op, std::initializer_list<Term> terms,
                    Attributes attributes = {}) const;

  // These give `x` itself if they would change nothing.
  NodeOr Clip(const NodeOr& x, Range bounds) const;
  NodeOr Reshape(const NodeOr& x, Shape shape) const;
  // Merges with a transpose that made `x`.
  NodeOr Transpose(const NodeOr& x, Ints permutation) const;
  NodeOr Slice(const NodeOr& x, int64_t axis, int64_t begin, int64_t size,
               int64_t step = 1) const;
  NodeOr Reverse(const NodeOr& x, int64_t axis) const;
  // Adds elements that store `fill` at the end of each axis.
  NodeOr PadAfter(const NodeOr& x, const Ints& after, int64_t fill) const;

 private:
  GraphBuilder& builder_;
};

}  // namespace qmill

#endif  // QMILL_IR_OPS_PIECES_H_
