#include "conversions.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's own.
NB_MODULE(_core, module) {
  module.attr("version") = QMILL_VERSION;
  qmill::python::DefineError(module);
  qmill::python::DefineRunning(module);
  qmill::python::DefineCall(module);
}
