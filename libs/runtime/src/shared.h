#ifndef QMILL_RUNTIME_SHARED_H_
#define QMILL_RUNTIME_SHARED_H_

#include <memory>
#include <vector>

#include "entry_runner.h"
#include "qmill/runtime/model.h"

namespace qmill {

struct Model::Shared {
  // First, so that it outlives the others.
  std::shared_ptr<const Registry> registry;
  std::vector<Graph> entries;
  ModelOrigin origin;
  std::vector<Port> inputs = InputsOf(entries[0]);
  std::vector<Port> outputs = OutputsOf(entries[0]);
  std::vector<Port> states = StatePortsOf(entries[0]);
  Programs programs;
  LoadOptions load;
};

}  // namespace qmill

#endif  // QMILL_RUNTIME_SHARED_H_
