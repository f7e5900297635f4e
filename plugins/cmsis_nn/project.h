#ifndef QMILL_PLUGINS_CMSIS_NN_PROJECT_H_
#define QMILL_PLUGINS_CMSIS_NN_PROJECT_H_

#include <filesystem>
#include <string>

#include "qmill/ir/graph.h"

// The files that go beside a model's C.
namespace qmill::cmsis_nn {

// The same for any model: it makes a library of each one in its folder.
absl::string_view CMakeLists();
// False for a file that someone else wrote.
bool MayReplaceCMakeLists(const std::filesystem::path& path);

// Defines NAME_self_test, with a random input and the host's outputs for it.
absl::StatusOr<std::string> SelfTest(const Graph& graph,
                                     const std::string& name,
                                     bool computes_in_float);

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_PROJECT_H_
