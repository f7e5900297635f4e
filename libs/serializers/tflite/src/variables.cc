#include "variables.h"

#include <algorithm>

#include "qmill/ir/states.h"

namespace qmill::tflite_import {
namespace {

constexpr char kHasRun[] = "has_run";

}  // namespace

absl::StatusOr<std::string> Variables::NameOf(const SourceModel& model,
                                              int64_t handle) {
  for (const NodeRecord& node : model.nodes) {
    const auto* options = node.table->options_as<schema::VarHandle>();
    if (options != nullptr && node.outputs == Ints{handle})
      return flatbuffers::GetString(options->container()) +
             flatbuffers::GetString(options->name());
  }
  return Invalid("a variable must come from a VAR_HANDLE of the same subgraph");
}

absl::Status Variables::Initialize(const SourceModel& subgraph) {
  for (const NodeRecord& node : subgraph.nodes) {
    if (node.op == "VAR_HANDLE") continue;
    QMILL_REQUIRE(node.op == "ASSIGN_VARIABLE" && node.inputs.size() == 2 &&
                      node.inputs[1] >= 0,
                  "it may only assign constants to variables, but has ",
                  node.op);
    QMILL_ASSIGN_OR_RETURN(const std::string name,
                           NameOf(subgraph, node.inputs[0]));
    QMILL_ASSIGN_OR_RETURN(initial_[name],
                           subgraph.tensors[node.inputs[1]].ReadValue());
  }
  return absl::OkStatus();
}

NodeOr Variables::AddState(const std::string& name, const TensorType& type) {
  QMILL_ASSIGN_OR_RETURN(const Node* input, builder_.Placeholder(name, type));
  builder_.Label(*input, input->name(),
                 {{annotation::kState, input->name() + "_next"}});
  return inputs_.emplace_back(name, input).second;
}

NodeOr Variables::Read(const std::string& name, const TensorType& wanted) {
  if (values_.contains(name)) return values_[name];
  const auto initial = initial_.find(name);
  TensorType type = wanted;
  if (initial != initial_.end()) {
    type.shape = initial->second.shape();
    QMILL_REQUIRE(initial->second.scalar() == type.scalar, "variable '", name,
                  "' starts as another type");
  }
  NodeOr value = AddState(name, type);
  if (value.ok() && initial != initial_.end() &&
      initial->second.bytes() != InitialState(type).bytes()) {
    if (has_run_ == nullptr) {
      const TensorType flag{ScalarType::kBool, {}};
      QMILL_ASSIGN_OR_RETURN(has_run_, AddState(kHasRun, flag));
      QMILL_ASSIGN_OR_RETURN(values_[kHasRun],
                             builder_.Constant(Tensor::FromInts(flag, {1})));
    }
    value = builder_.Op(
        "where",
        {has_run_, value, builder_.Constant(initial->second.View(type))});
  }
  QMILL_ASSIGN_OR_RETURN(values_[name], value);
  return value;
}

absl::Status Variables::AddOutputs(NamedNodes& outputs) {
  for (const auto& [name, input] : inputs_) {
    const Node* value = values_[name];
    QMILL_REQUIRE(
        value->scalar() == input->scalar() && value->shape() == input->shape(),
        "variable '", name, "' is read as ", ToString(input->tensor()),
        ", but set to ", ToString(value->tensor()));
    // A variable holds stored numbers, whatever their scale.
    if (value->tensor() != input->tensor()) {
      QMILL_ASSIGN_OR_RETURN(
          value, builder_.Op("reshape", {value}, {{"shape", input->shape()}},
                             input->tensor().quantization));
    }
    outputs.emplace_back(input->name() + "_next", value);
  }
  return absl::OkStatus();
}

}  // namespace qmill::tflite_import
