#ifndef QMILL_BACKENDS_BACKEND_H_
#define QMILL_BACKENDS_BACKEND_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"
#include "qmill/ir/options.h"

namespace qmill {

// The layout in which a tensor crosses into or out of a backend's regions.
struct BoundaryLayout {
  // Nodes without operands. Unpacking what was packed gives the tensor back.
  NodeSpec pack;
  NodeSpec unpack;
  // The backend that packs and unpacks on the far side.
  std::string helper;
};

// A processor that `partition` can place nodes on. Its options are given to
// that pass under the backend's name. Only `accepts` is required.
struct BackendDef {
  static constexpr char kKey[] = "backend/1";

  std::string name;
  std::string summary;
  std::vector<OptionSpec> options;
  // Checks the options, and may change the whole flat graph, before placement.
  std::function<absl::Status(Graph&, const Options&)> prepare;
  // OK, or why the backend does not take the node.
  std::function<absl::Status(const Node&, const Options&)> accepts;
  std::function<std::optional<BoundaryLayout>(const TensorType&,
                                              const Options&)>
      boundary;
  // Compiles a region. The bytes, if any, are stored in it as its `program`.
  std::function<absl::StatusOr<std::string>(const Graph&, const Options&)>
      compile;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_BACKEND_H_
