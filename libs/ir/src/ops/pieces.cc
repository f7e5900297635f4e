#include "ops/pieces.h"

#include <algorithm>

namespace qmill {

NodeOr Pieces::operator()(const char* op, std::initializer_list<Term> terms,
                          Attributes attributes) const {
  NodeSpec spec{.op = op, .attributes = std::move(attributes)};
  for (const Term& term : terms) {
    const auto* number = std::get_if<double>(&term.value);
    QMILL_ASSIGN_OR_RETURN(spec.operands.emplace_back(),
                           number != nullptr
                               ? builder_.Constant(Tensor::FromFloats(
                                     {}, {static_cast<float>(*number)}))
                               : std::get<NodeOr>(term.value));
  }
  return Folded(builder_.Add(std::move(spec)), builder_);
}

NodeOr Pieces::Clip(const NodeOr& x, Range bounds) const {
  if (bounds == BoundsOf(Activation::kNone)) return x;
  return (*this)("clip", {x}, {{"min", bounds.min}, {"max", bounds.max}});
}

NodeOr Pieces::Reshape(const NodeOr& x, Shape shape) const {
  if (!x.ok() || (*x)->shape() == shape) return x;
  return (*this)("reshape", {x}, {{"shape", std::move(shape)}});
}

NodeOr Pieces::Transpose(const NodeOr& x, Ints permutation) const {
  QMILL_ASSIGN_OR_RETURN(const Node* source, NodeOr(x));
  if (source->Is("transpose") && source->spec().quantization.empty()) {
    for (int64_t& axis : permutation) {
      axis = source->IntList("permutation")[axis];
    }
    source = &source->operand(0);
  }
  if (std::ranges::is_sorted(permutation)) return source;
  return (*this)("transpose", {source},
                 {{"permutation", std::move(permutation)}});
}

NodeOr Pieces::Slice(const NodeOr& x, int64_t axis, int64_t begin, int64_t size,
                     int64_t step) const {
  if (!x.ok()) return x;
  Shape shape = (*x)->shape();
  if (begin == 0 && size == shape[axis]) return x;
  Ints begins(shape.size());
  Ints steps(shape.size(), 1);
  begins[axis] = begin;
  steps[axis] = step;
  shape[axis] = size;
  return (*this)("slice", {x},
                 {{"begin", begins}, {"steps", steps}, {"shape", shape}});
}

NodeOr Pieces::Reverse(const NodeOr& x, int64_t axis) const {
  if (!x.ok()) return x;
  const int64_t size = (*x)->shape()[axis];
  return Slice(x, axis, size - 1, size, -1);
}

NodeOr Pieces::PadAfter(const NodeOr& x, const Ints& after,
                        int64_t fill) const {
  const Ints none(after.size());
  if (!x.ok() || after == none) return x;
  return (*this)("pad", {x},
                 {{"before", none},
                  {"after", after},
                  {"fill", Tensor::FromInts({(*x)->scalar()}, {fill})}});
}

}  // namespace qmill
