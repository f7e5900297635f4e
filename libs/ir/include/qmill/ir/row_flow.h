#ifndef QMILL_IR_ROW_FLOW_H_
#define QMILL_IR_ROW_FLOW_H_

#include <cstdint>
#include <functional>

#include "qmill/ir/operators.h"

namespace qmill {

// The facet of an operator whose result can be computed a few rows at a time,
// from rows of its first operand, or of all if it is variadic. A row is an
// index of axis 1. An elementwise operator needs none. With no member set, each
// row reads its own, where PassesAxis says so.
struct RowFlow {
  static constexpr char kKey[] = "row_flow/1";

  // For an operator with a Window and the attribute `pads`.
  static RowFlow OfWindow() {
    return {[](const Node& node) { return Window::Of(node).rows; },
            [](NodeSpec& spec, int64_t above, int64_t below) {
              Ints& pads = std::get<Ints>(
                  spec.attributes.try_emplace("pads", Ints(4)).first->second);
              pads[0] = above;
              pads[1] = below;
            }};
  }

  // These two go together: the rows that it reads, and how to give a copy of
  // the node other padding.
  std::function<WindowAxis(const Node&)> window = nullptr;
  std::function<void(NodeSpec&, int64_t above, int64_t below)> pad = nullptr;
  // Or else the axis of its one operand that becomes the rows.
  std::function<int64_t(const Node&)> source_axis = nullptr;
};

}  // namespace qmill

#endif  // QMILL_IR_ROW_FLOW_H_
