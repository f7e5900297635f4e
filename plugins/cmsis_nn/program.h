#ifndef QMILL_PLUGINS_CMSIS_NN_PROGRAM_H_
#define QMILL_PLUGINS_CMSIS_NN_PROGRAM_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "arena.h"
#include "layer.h"
#include "qmill/analysis/liveness.h"

namespace qmill::cmsis_nn {

// Memory in bytes. Code and stack depend on the C compiler, and are not here.
struct Footprint {
  int64_t constants = 0;
  int64_t arena = 0;
  // The caller's buffers.
  int64_t inputs_and_outputs = 0;
  // The most that tensors and scratch need at once, and the node that does.
  int64_t peak = 0;
  const Node* peak_node = nullptr;
};

// A model as C: a function for each layer, constants, and a planned arena.
class Program {
 public:
  // `library_builds` holds the Builds of CMSIS-NN to allow for. With none, all
  // layers use the builtin kernels.
  static absl::StatusOr<Program> Make(const Graph& graph, int library_builds);

  // `name` is a C identifier: the prefix, and the stem of both files.
  std::string Header(const std::string& name) const;
  std::string Source(const std::string& name) const;

  const Footprint& footprint() const { return footprint_; }
  int64_t layers() const { return std::ssize(layers_); }
  int64_t library_layers() const { return library_layers_; }
  // What computes in float, and why CMSIS-NN was passed over.
  const std::vector<std::string>& remarks() const { return remarks_; }

 private:
  explicit Program(Graph flat);

  absl::Status AddLayer(const Node& node, int library_builds);
  void PlaceBuffers();
  void AddCalls();
  // Expressions for pointers. The first use of a constant defines it.
  std::string PointerTo(const Tensor& constant);
  std::string PointerTo(int64_t buffer, ScalarType type);
  std::string Prototype(const std::string& name) const;
  int64_t BufferOf(const Node& node) const;

  Graph graph_;
  Liveness live_;
  std::vector<Layer> layers_;
  // By buffer, the parameter of the run function that holds it, or its offset
  // in the arena. By node index, the offset of scratch.
  std::map<int64_t, std::string> parameters_;
  std::map<int64_t, int64_t> offsets_;
  std::map<int64_t, int64_t> scratch_offsets_;
  int64_t alignment_ = 4;
  std::vector<Tensor> constants_;
  std::map<std::pair<ScalarType, absl::string_view>, size_t> constant_numbers_;
  std::string functions_;
  std::string calls_;
  Footprint footprint_;
  int64_t library_layers_ = 0;
  std::vector<std::string> remarks_;
};

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_PROGRAM_H_
