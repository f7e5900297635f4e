#ifndef QMILL_SERIALIZERS_TOSA_MANIFEST_H_
#define QMILL_SERIALIZERS_TOSA_MANIFEST_H_

#include <map>
#include <string>
#include <vector>

#include "program.h"
#include "qmill/ir/graph.h"

// The JSON that says what TOSA cannot: scales, and how regions are wired.
namespace qmill::tosa {

// A tensor that enters or leaves a file, or a part of the model.
struct Port {
  std::string name;
  TensorType type;
};

// One part of a split model.
struct Step {
  std::string name;
  std::string backend;
  std::string file;  // Empty if it stays on the host.
  std::vector<std::string> operators;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

struct Manifest {
  Version version;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Step> steps;  // In the order to run them; none for a whole model.
};

std::string ToJson(const Manifest& manifest);

// The scales of the inputs and outputs in a manifest that have one, by name.
using Scales = std::map<std::string, Quantization>;
absl::StatusOr<Scales> ParseScales(absl::string_view json);

// A name that JSON and FlatBuffers' readers take: UTF-8 without a null.
std::string ValidText(const std::string& bytes);

// The graph's own, or else those of the nodes that give its outputs.
std::vector<std::string> OutputNamesOf(const Graph& graph);

}  // namespace qmill::tosa

#endif  // QMILL_SERIALIZERS_TOSA_MANIFEST_H_
