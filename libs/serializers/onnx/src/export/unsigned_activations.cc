#include "export/unsigned_activations.h"

#include <set>

namespace qmill::onnx_export {
namespace {

// The place of the zero point among the inputs of both conversions.
constexpr int kZeroPoint = 2;

std::set<TensorId> OnlyDequantized(const TargetModel& model) {
  std::set<TensorId> found;
  for (const TargetGraph& graph : model.graphs) {
    for (const TargetOp& op : graph.ops) {
      if (op.type != "QuantizeLinear") continue;
      const auto& zero_point = model.tensors[op.inputs[kZeroPoint]].value;
      if (zero_point && zero_point->scalar() == ScalarType::kInt8)
        found.insert(op.outputs[0]);
    }
  }
  for (const TargetGraph& graph : model.graphs) {
    for (const Port& port : graph.outputs) found.erase(port.tensor);
    for (const TargetOp& op : graph.ops) {
      if (op.type == "DequantizeLinear") continue;
      for (const TensorId input : op.inputs) found.erase(input);
    }
  }
  return found;
}

TensorId AddShifted(TensorId zero_point, TargetModel& model) {
  TargetTensor tensor = model.tensors[zero_point];
  Ints values = tensor.value->ToInts();
  for (int64_t& value : values) value += 128;
  tensor.value =
      Tensor::FromInts({ScalarType::kUint8, tensor.value->shape()}, values);
  model.tensors.push_back(std::move(tensor));
  return std::ssize(model.tensors) - 1;
}

}  // namespace

void MakeActivationsUnsigned(TargetModel& model) {
  const std::set<TensorId> stored = OnlyDequantized(model);
  std::map<TensorId, TensorId> shifted;
  for (TargetGraph& graph : model.graphs) {
    for (TargetOp& op : graph.ops) {
      const bool converts =
          (op.type == "QuantizeLinear" && stored.contains(op.outputs[0])) ||
          (op.type == "DequantizeLinear" && stored.contains(op.inputs[0]));
      if (!converts) continue;
      TensorId& zero_point = op.inputs[kZeroPoint];
      const auto [it, is_new] = shifted.try_emplace(zero_point);
      if (is_new) it->second = AddShifted(zero_point, model);
      zero_point = it->second;
    }
  }
}

}  // namespace qmill::onnx_export
