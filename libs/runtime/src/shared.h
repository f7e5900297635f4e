#ifndef QMILL_RUNTIME_SHARED_H_
#define QMILL_RUNTIME_SHARED_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "qmill/backends/session.h"
#include "qmill/runtime/model.h"

namespace qmill {

struct Model::Shared {
  // First, so that it outlives the others.
  std::shared_ptr<const Registry> registry;
  Graph graph;
  ModelOrigin origin;
  std::vector<Port> inputs = InputsOf(graph);
  std::vector<Port> outputs = OutputsOf(graph);

  std::mutex mutex;
  // By instruction set. The first session packs the weights for all.
  std::map<std::string, std::shared_ptr<const HostProgram>> programs;
};

}  // namespace qmill

#endif  // QMILL_RUNTIME_SHARED_H_
