#ifndef QMILL_IR_ROW_FLOW_H_
#define QMILL_IR_ROW_FLOW_H_

namespace qmill {

// The facet of an operator whose result can be computed a few rows at a time,
// from rows of its first operand, or of all if it is variadic. A row is an
// index of axis 1. An elementwise operator needs none.
struct RowFlow {
  static constexpr char kKey[] = "row_flow/1";
  // Whether it reads the rows under its Window, and has the attribute `pads`.
  // Else each row reads its own, where PassesAxis says so.
  bool has_window = false;
};

}  // namespace qmill

#endif  // QMILL_IR_ROW_FLOW_H_
