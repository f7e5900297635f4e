#ifndef QMILL_PLUGINS_CMSIS_NN_PROGRAM_H_
#define QMILL_PLUGINS_CMSIS_NN_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "definitions.h"
#include "routine.h"

namespace qmill::cmsis_nn {

// A model as C: a function for each layer, constants, and a planned arena.
class Program {
 public:
  // `library_builds` holds the Builds of CMSIS-NN to allow for. With none, all
  // layers use the builtin kernels. An arena over `budget` is rescheduled.
  static absl::StatusOr<Program> Make(const Graph& graph, int library_builds,
                                      int64_t budget = INT64_MAX);

  // `name` is a C identifier: the prefix, and the stem of both files.
  std::string Header(const std::string& name) const;
  std::string Source(const std::string& name) const;

  const Footprint& footprint() const { return footprint_; }
  // What the arena would be with every layer whole.
  int64_t whole_arena() const { return whole_arena_; }
  bool computes_in_float() const { return computes_in_float_; }
  int64_t layers() const { return definitions_.layers; }
  int64_t library_layers() const { return definitions_.library_layers; }
  const std::vector<std::string>& remarks() const {
    return definitions_.remarks;
  }

 private:
  Program() = default;

  absl::Status Fit(int64_t budget);
  std::string Prototype(const std::string& name) const;

  Definitions definitions_;
  std::unique_ptr<Routine> run_;
  std::string calls_;
  Footprint footprint_;
  int64_t whole_arena_ = 0;
  bool computes_in_float_ = false;
};

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_PROGRAM_H_
