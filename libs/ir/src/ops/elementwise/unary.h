#ifndef QMILL_IR_OPS_ELEMENTWISE_UNARY_H_
#define QMILL_IR_OPS_ELEMENTWISE_UNARY_H_

#include "ops/common.h"

namespace qmill {

// A function of one float, whose integer form is a table.
struct UnaryOp {
  const char* name;
  const char* summary;
  float (*function)(float x, float alpha, float beta);
  // How many of the attributes `alpha` and `beta` it has.
  int parameters = 0;
};

OpDef& AddUnary(Registrar& registrar, const UnaryOp& unary);

}  // namespace qmill

#endif  // QMILL_IR_OPS_ELEMENTWISE_UNARY_H_
