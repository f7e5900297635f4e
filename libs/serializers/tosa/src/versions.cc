// Where each version keeps the parameters of an operator.

#include <algorithm>
#include <map>

#include "common/unique_names.h"
#include "program.h"

namespace qmill::tosa {
namespace {

using enum ScalarType;

// An attribute that is a constant operand in 1.0.
struct Parameter {
  enum class Element : uint8_t {
    kOfInput,
    kOfSecondInput,
    kOfOutput,
    kMultiplier,
    kByte,
    kSize,
  };
  enum class Form : uint8_t { kNumber, kList, kTensor };

  const char* name;
  Element element;
  Form form = Form::kNumber;
};

// In the order of the operands, which follow the operator's others.
std::vector<Parameter> ParametersOf(const std::string& op) {
  using enum Parameter::Element;
  using enum Parameter::Form;
  const Parameter input_zp{"input_zp", kOfInput};
  const Parameter output_zp{"output_zp", kOfOutput};
  const auto sizes = [](const char* name) {
    return Parameter{name, kSize, kList};
  };
  if (op.ends_with("CONV2D")) return {input_zp, {"weight_zp", kOfSecondInput}};
  if (op == "AVG_POOL2D" || op == "NEGATE") return {input_zp, output_zp};
  if (op == "MATMUL") return {{"a_zp", kOfInput}, {"b_zp", kOfSecondInput}};
  if (op == "MUL") return {{"shift", kByte}};
  if (op == "TABLE") return {{"entries", kOfInput, kList}};
  if (op == "PAD") return {sizes("padding"), {"fill", kOfInput, kTensor}};
  if (op == "RESHAPE") return {sizes("new_shape")};
  if (op == "SLICE") return {sizes("start"), sizes("size")};
  if (op == "TILE") return {sizes("multiples")};
  if (op == "RESIZE") return {sizes("scale"), sizes("offset"), sizes("border")};
  if (op != "RESCALE") return {};
  return {{"multiplier", kMultiplier, kList},
          {"shift", kByte, kList},
          input_zp,
          output_zp};
}

std::vector<std::string> ScalarAttributesOf(const std::string& op) {
  if (op == "CLAMP") return {"min", "max"};
  if (op == "PAD") return {"fill"};
  return {};
}

using Declarations = std::map<std::string, Declaration>;

Declarations ByName(const Block& block) {
  Declarations tensors;
  for (const Declaration& tensor : block.tensors) tensors[tensor.name] = tensor;
  return tensors;
}

Tensor OperandFor(const Parameter& parameter, const Operator& op,
                  const Declarations& tensors) {
  const auto scalar = [&] {
    switch (parameter.element) {
      case Parameter::Element::kOfInput:
        return tensors.at(op.inputs[0]).type.scalar;
      case Parameter::Element::kOfSecondInput:
        return tensors.at(op.inputs[1]).type.scalar;
      case Parameter::Element::kOfOutput:
        return tensors.at(op.outputs[0]).type.scalar;
      case Parameter::Element::kMultiplier:
        return op.Int("scale32") != 0 ? kInt32 : kInt16;
      case Parameter::Element::kByte:
        return kInt8;
      case Parameter::Element::kSize:
        break;
    }
    return kInt64;
  }();
  if (parameter.form == Parameter::Form::kTensor) {
    return op.Get<Tensor>(parameter.name).View({scalar, {1}});
  }
  const Ints values = parameter.form == Parameter::Form::kList
                          ? op.Get<Ints>(parameter.name)
                          : Ints{op.Int(parameter.name)};
  return Tensor::FromInts({scalar, {std::ssize(values)}}, values);
}

void ToVersion10(Block& block) {
  const Declarations tensors = ByName(block);
  UniqueNames names;
  for (const Declaration& tensor : block.tensors) names.Reserve(tensor.name);
  for (Operator& op : block.operators) {
    for (const Parameter& parameter : ParametersOf(op.op)) {
      const Tensor data = OperandFor(parameter, op, tensors);
      op.inputs.push_back(
          names.Claim(absl::StrCat(op.outputs[0], "/", parameter.name)));
      block.tensors.push_back({op.inputs.back(), data.type(), data});
    }
    for (const std::string& name : ScalarAttributesOf(op.op)) {
      std::string bytes(op.Get<Tensor>(name).bytes());
      bytes.resize(8);
      op.attributes[name + "_bytes"] = bytes;
    }
    op.attributes["nan_mode"] = "PROPAGATE";
    op.attributes["rounding_mode"] =
        op.Int("double_round") != 0 ? "DOUBLE_ROUND" : "SINGLE_ROUND";
  }
}

void ToVersion080(Block& block) {
  for (Operator& op : block.operators) {
    for (const std::string& name : ScalarAttributesOf(op.op)) {
      const auto value = op.Get<Tensor>(name);
      const bool is_float = IsFloat(value.scalar());
      const float real = is_float ? value.ToFloats()[0] : 0;
      op.attributes[name + "_int"] = is_float ? 0 : value.ToInts()[0];
      op.attributes[name + "_fp"] =
          std::string(Tensor::FromFloats({}, {real}).bytes());
    }
  }
}

// One number from the start of a field that may be padded.
absl::StatusOr<Tensor> LeadingNumber(ScalarType scalar, const Operator& op,
                                     const std::string& field) {
  return Tensor::FromBytes({scalar}, op.Text(field).substr(0, SizeOf(scalar)));
}

absl::Status FromVersion10(Operator& op, const Declarations& tensors) {
  const std::vector<Parameter> parameters = ParametersOf(op.op);
  QMILL_REQUIRE(parameters.empty() || op.inputs.size() > parameters.size(),
                "it has too few operands");
  const size_t kept = op.inputs.size() - parameters.size();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, element, form] = parameters[i];
    const std::optional<Tensor>& data = tensors.at(op.inputs[kept + i]).data;
    QMILL_REQUIRE(data.has_value(), "its ", name, " must be a constant");
    QMILL_REQUIRE(form == Parameter::Form::kList || data->size() == 1, "its ",
                  name, " must be one number");
    if (form == Parameter::Form::kTensor) {
      op.attributes[name] = data->View({data->scalar()});
    } else if (form == Parameter::Form::kList) {
      op.attributes[name] = data->ToInts();
    } else {
      op.attributes[name] = data->ToInts()[0];
    }
  }
  op.inputs.resize(kept);
  op.attributes["double_round"] =
      int64_t{op.Text("rounding_mode") == "DOUBLE_ROUND"};
  if (op.op != "CLAMP" || op.inputs.empty()) return absl::OkStatus();
  const ScalarType scalar = tensors.at(op.inputs[0]).type.scalar;
  for (const std::string& name : ScalarAttributesOf(op.op)) {
    QMILL_ASSIGN_OR_RETURN(op.attributes[name],
                           LeadingNumber(scalar, op, name + "_bytes"));
  }
  return absl::OkStatus();
}

absl::Status FromVersion080(Operator& op, const Declarations& tensors) {
  for (const std::string& name : ScalarAttributesOf(op.op)) {
    QMILL_REQUIRE(!op.inputs.empty(), "it has too few operands");
    const ScalarType scalar = tensors.at(op.inputs[0]).type.scalar;
    Tensor value = Tensor::FromInts({scalar}, {op.Int(name + "_int")});
    if (IsFloat(scalar)) {
      QMILL_ASSIGN_OR_RETURN(const Tensor real,
                             LeadingNumber(kFloat32, op, name + "_fp"));
      value.Assign(real);
    }
    op.attributes[name] = value;
  }
  return absl::OkStatus();
}

}  // namespace

void ToFileForm(Version version, Block& block) {
  (version == Version::kV10 ? ToVersion10 : ToVersion080)(block);
  std::vector<Operator> constants;
  for (const Declaration& tensor : block.tensors) {
    if (!tensor.data.has_value()) continue;
    constants.push_back(
        {.op = tensor.type.scalar == kInt64 ? "CONST_SHAPE" : "CONST",
         .outputs = {tensor.name}});
  }
  block.operators.insert(block.operators.begin(), constants.begin(),
                         constants.end());
}

absl::Status FromFileForm(Version version, Block& block) {
  const Declarations tensors = ByName(block);
  const auto check_declared = [&](const std::vector<std::string>& names) {
    const auto it = std::ranges::find_if(names, [&](const std::string& name) {
      return !tensors.contains(name);
    });
    return it == names.end() ? absl::OkStatus()
                             : Invalid("tensor '", *it, "' is not declared");
  };
  QMILL_RETURN_IF_ERROR(check_declared(block.inputs));
  QMILL_RETURN_IF_ERROR(check_declared(block.outputs));
  std::erase_if(block.operators, [](const Operator& op) {
    return op.op == "CONST" || op.op == "CONST_SHAPE";
  });
  const auto convert =
      version == Version::kV10 ? FromVersion10 : FromVersion080;
  for (Operator& op : block.operators) {
    absl::Status status = check_declared(op.inputs);
    status.Update(check_declared(op.outputs));
    if (status.ok()) status = convert(op, tensors);
    if (!status.ok()) return InContext(status, op.origin);
  }
  return absl::OkStatus();
}

}  // namespace qmill::tosa
