#ifndef QMILL_PLUGINS_CMSIS_NN_DEFINITIONS_H_
#define QMILL_PLUGINS_CMSIS_NN_DEFINITIONS_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "layer.h"

namespace qmill::cmsis_nn {

void AppendArray(const std::string& name, const Tensor& constant,
                 std::string& text);

// All of a C file that comes before its run function. Each is written once.
class Definitions {
 public:
  // These give a name, and define it at its first use.
  std::string NameOf(const Tensor& constant);
  std::string NameOf(const Layer& layer);
  // `definition` starts at the parenthesis after the name.
  std::string AddLoopBody(const Node& loop, const std::string& definition);

  int64_t constant_bytes() const { return constant_bytes_; }
  std::string Text() const;

  // The Builds of CMSIS-NN to allow for.
  int library_builds = 0;
  int64_t layers = 0;
  int64_t library_layers = 0;
  // What computes in float, and why CMSIS-NN was passed over.
  std::vector<std::string> remarks;

 private:
  std::set<std::string> included_;
  std::string kernels_;
  std::vector<Tensor> constants_;
  std::map<std::pair<ScalarType, absl::string_view>, size_t> constant_numbers_;
  int64_t constant_bytes_ = 0;
  std::map<std::string, size_t> function_numbers_;
  int loops_ = 0;
  std::string functions_;
};

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_DEFINITIONS_H_
