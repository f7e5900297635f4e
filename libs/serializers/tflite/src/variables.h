#ifndef QMILL_SERIALIZERS_TFLITE_VARIABLES_H_
#define QMILL_SERIALIZERS_TFLITE_VARIABLES_H_

#include <map>
#include <string>
#include <vector>

#include "qmill/ir/rewriter.h"
#include "source_model.h"

namespace qmill::tflite_import {

// What a model keeps from one run to the next, as states: for each an input
// with its name, and an output with "_next" after that.
class Variables {
 public:
  explicit Variables(GraphBuilder& builder) : builder_(builder) {}

  // Takes the initial values from a subgraph that CALL_ONCE names.
  absl::Status Initialize(const SourceModel& subgraph);
  // The name of the variable that a VAR_HANDLE stands for.
  static absl::StatusOr<std::string> NameOf(const SourceModel& model,
                                            int64_t handle);

  NodeOr Read(const std::string& name, const TensorType& type);
  void Write(const std::string& name, const Node* value) {
    values_[name] = value;
  }
  absl::Status AddOutputs(NamedNodes& outputs);

 private:
  NodeOr AddState(const std::string& name, const TensorType& type);

  GraphBuilder& builder_;
  std::map<std::string, Tensor> initial_;
  std::map<std::string, const Node*> values_;
  // By variable, its input.
  NamedNodes inputs_;
  // A state that is 1 after the first run, for variables that do not start at
  // 0.
  const Node* has_run_ = nullptr;
};

}  // namespace qmill::tflite_import

#endif  // QMILL_SERIALIZERS_TFLITE_VARIABLES_H_
