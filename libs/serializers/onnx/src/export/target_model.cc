#include "export/target_model.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <set>

#include "common/unique_names.h"

namespace qmill::onnx_export {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

void WriteTensor(const Tensor& tensor, TensorProto& proto) {
  proto.set_data_type(ElementOf(tensor.scalar()));
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
  if (tensor.scalar() != ScalarType::kInt4) {
    proto.set_raw_data(std::string(tensor.bytes()));
    return;
  }
  std::string nibbles((tensor.size() + 1) / 2, '\0');
  for (int64_t i = 0; i < tensor.size(); ++i) {
    nibbles[i / 2] |= (tensor.data<int8_t>()[i] & 15) << (i % 2 * 4);
  }
  proto.set_raw_data(std::move(nibbles));
}

struct AttributeWriter {
  AttributeProto& proto;

  void operator()(int64_t value) const {
    proto.set_type(AttributeProto::INT);
    proto.set_i(value);
  }
  void operator()(double value) const {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(value);
  }
  void operator()(const std::string& value) const {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(value);
  }
  void operator()(const Ints& values) const {
    proto.set_type(AttributeProto::INTS);
    for (const int64_t value : values) proto.add_ints(value);
  }
  void operator()(const Floats& values) const {
    proto.set_type(AttributeProto::FLOATS);
    for (const double value : values) proto.add_floats(value);
  }
  void operator()(const Tensor& value) const {
    proto.set_type(AttributeProto::TENSOR);
    WriteTensor(value, *proto.mutable_t());
  }
};

// The first with a scale for each channel.
constexpr int64_t kLowestOpset = 13;

int64_t OpsetFor(const TargetOp& op, const TargetModel& model) {
  constexpr std::pair<std::string_view, int64_t> kSince[] = {
      {"BitwiseAnd", 18},         {"BitwiseOr", 18},
      {"BitwiseXor", 18},         {"Gelu", 20},
      {"GridSample", 20},         {"HardSwish", 14},
      {"LayerNormalization", 17}, {"Mish", 18}};
  for (const auto& [type, opset] : kSince) {
    if (op.type == type) return opset;
  }
  if (op.type.ends_with("uantizeLinear")) {
    const int bits = BitsOf(model.tensors[op.inputs[2]].value->scalar());
    return bits == 4 || bits == 16 ? 21 : kLowestOpset;
  }
  if (op.attributes.contains("reduction")) return 18;
  return op.attributes.contains("allowzero") ? 14 : kLowestOpset;
}

int64_t OpsetFor(const TargetModel& model) {
  int64_t opset = kLowestOpset;
  for (const TargetGraph& graph : model.graphs) {
    for (const TargetOp& op : graph.ops) {
      opset = std::max({opset, OpsetFor(op, model), op.least_opset});
    }
  }
  return opset;
}

class ProtoWriter {
 public:
  explicit ProtoWriter(const TargetModel& model)
      : model_(model), opset_(OpsetFor(model)), names_(model.tensors.size()) {}

  absl::StatusOr<std::string> Write() {
    const TargetGraph& main = model_.graphs.front();
    for (const Port& port : main.inputs) Name(port.tensor);
    onnx::ModelProto file;
    WriteGraph(main, *file.mutable_graph());
    for (size_t id = 0; id < names_.size(); ++id) {
      const std::optional<Tensor>& value = model_.tensors[id].value;
      if (!value || names_[id].empty()) continue;
      TensorProto& initializer = *file.mutable_graph()->add_initializer();
      initializer.set_name(names_[id]);
      WriteTensor(*value, initializer);
    }
    file.set_ir_version(opset_ < 15   ? 7
                        : opset_ < 19 ? 8
                        : opset_ < 21 ? 9
                                      : 10);
    for (const auto& [key, value] : model_.metadata) {
      onnx::StringStringEntryProto& entry = *file.add_metadata_props();
      entry.set_key(key);
      entry.set_value(value);
    }
    file.set_producer_name("qmill");
    for (const std::string& domain : domains_) {
      onnx::OperatorSetIdProto& opset = *file.add_opset_import();
      opset.set_domain(domain);
      opset.set_version(domain.empty() ? opset_ : 1);
    }
    QMILL_REQUIRE(file.ByteSizeLong() < INT32_MAX,
                  "the model is over ONNX's limit of 2 GiB");
    return file.SerializeAsString();
  }

 private:
  // A tensor has a name from when something needs it.
  const std::string& Name(TensorId id) {
    if (names_[id].empty()) names_[id] = unique_.Claim(model_.tensors[id].name);
    return names_[id];
  }

  void WritePort(const Port& port, onnx::ValueInfoProto& proto) {
    proto.set_name(Name(port.tensor));
    auto& type = *proto.mutable_type()->mutable_tensor_type();
    type.set_elem_type(ElementOf(port.type.scalar));
    auto& shape = *type.mutable_shape();
    for (const int64_t size : port.type.shape) {
      shape.add_dim()->set_dim_value(size);
    }
  }

  void WriteOp(TargetOp op, onnx::NodeProto& proto) {
    if (opset_ < 18 && op.type.starts_with("Reduce") &&
        op.type != "ReduceSum") {
      op.attributes["axes"] = model_.tensors[op.inputs[1]].value->ToInts();
      op.inputs.pop_back();
    }
    const size_t colons = op.type.rfind("::");
    if (colons != std::string::npos)
      proto.set_domain(op.type.substr(0, colons));
    proto.set_op_type(
        op.type.substr(colons == std::string::npos ? 0 : colons + 2));
    domains_.insert(proto.domain());
    for (const TensorId id : op.outputs) proto.add_output(Name(id));
    proto.set_name(proto.output(0));
    for (const TensorId id : op.inputs) {
      proto.add_input(id == kAbsent ? "" : Name(id));
    }
    for (const auto& [name, value] : op.attributes) {
      AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      std::visit(AttributeWriter{attribute}, value);
    }
    for (const auto& [name, graph] : op.graphs) {
      AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      attribute.set_type(AttributeProto::GRAPH);
      WriteGraph(*graph, *attribute.mutable_g());
    }
  }

  // From the end, which shows what is needed.
  void WriteGraph(const TargetGraph& graph, onnx::GraphProto& proto) {
    proto.set_name("qmill");
    for (const Port& port : graph.outputs) WritePort(port, *proto.add_output());
    for (auto op = graph.ops.rbegin(); op != graph.ops.rend(); ++op) {
      const auto is_needed = [&](TensorId id) { return !names_[id].empty(); };
      if (std::ranges::any_of(op->outputs, is_needed)) {
        WriteOp(*op, *proto.add_node());
      }
    }
    std::reverse(proto.mutable_node()->pointer_begin(),
                 proto.mutable_node()->pointer_end());
    for (const Port& port : graph.inputs) WritePort(port, *proto.add_input());
  }

  const TargetModel& model_;
  int64_t opset_;
  std::vector<std::string> names_;
  UniqueNames unique_;
  std::set<std::string> domains_ = {""};
};

}  // namespace

int64_t ElementOf(ScalarType type) {
  // Newer than the message classes.
  constexpr int64_t kInt4 = 22;
  // In the order of ScalarType. int48 is as wide as in memory.
  constexpr int64_t kElements[] = {TensorProto::BOOL,    kInt4,
                                   TensorProto::INT8,    TensorProto::UINT8,
                                   TensorProto::INT16,   TensorProto::INT32,
                                   TensorProto::INT64,   TensorProto::INT64,
                                   TensorProto::FLOAT16, TensorProto::BFLOAT16,
                                   TensorProto::FLOAT};
  return kElements[static_cast<int>(type)];
}

absl::StatusOr<std::string> Serialize(const TargetModel& model) {
  return ProtoWriter(model).Write();
}

}  // namespace qmill::onnx_export
