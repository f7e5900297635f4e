#ifndef QMILL_BACKENDS_BACKEND_H_
#define QMILL_BACKENDS_BACKEND_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"
#include "qmill/ir/options.h"

namespace qmill {

// The answer of a backend or a device that leaves a region to another. Any
// other error ends the work.
template <typename... Parts>
absl::Status Refusal(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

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
  // After a Refusal the region is split, and a single node goes elsewhere.
  std::function<absl::StatusOr<std::string>(const Graph&, const Options&)>
      compile;
  // Figures of a region and its program, for `inspect` and the report.
  std::function<absl::StatusOr<std::map<std::string, int64_t>>(
      const Graph&, absl::string_view program)>
      figures;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_BACKEND_H_
