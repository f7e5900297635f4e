#ifndef QMILL_PLUGINS_EV_EV_H_
#define QMILL_PLUGINS_EV_EV_H_

#include "qmill/ir/pass.h"
#include "qmill/ir/registry.h"

namespace qmill::ev {

void AddTessellationOps(Registrar& registrar);
void AddPreprocessOp(Registrar& registrar);
PassDef AddPreprocessingPass();

}  // namespace qmill::ev

#endif  // QMILL_PLUGINS_EV_EV_H_
