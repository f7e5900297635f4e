#ifndef QMILL_IR_FACETS_H_
#define QMILL_IR_FACETS_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "qmill/ir/builder.h"

// The facets that need only the IR. Attach them to an OpDef.
namespace qmill {

using Inputs = absl::Span<const Tensor>;
using Outputs = absl::Span<Tensor>;

// The reference result, also used for constant folding and lookup tables.
// `outputs` are allocated. Take sizes from the tensors, not from the node, if
// the operator is elementwise. 16-bit floats arrive as float32, unless the
// operator has kMovesData or kConverts.
struct Evaluate {
  static constexpr char kKey[] = "evaluate/1";
  std::function<absl::Status(const Node&, Inputs, Outputs)> run;
};

// An Evaluate function that applies `Function` to each float.
template <float (*Function)(float)>
absl::Status MapFloats(const Node&, Inputs inputs, Outputs outputs) {
  QMILL_REQUIRE(inputs[0].scalar() == ScalarType::kFloat32,
                "expected a float operand");
  const float* x = inputs[0].data<float>();
  std::transform(x, x + inputs[0].size(), outputs[0].mutable_data<float>(),
                 Function);
  return absl::OkStatus();
}

// Builds the node's value from simpler operators, on the same operands. Null
// means that this node cannot be decomposed.
struct Decompose {
  static constexpr char kKey[] = "decompose/1";
  std::function<NodeOr(const Node&, GraphBuilder&)> build;
};

// Imports an operator of a format as this one. Operands keep their order, and
// attributes their names. An ONNX name is "Op" or "domain::Op".
struct ImportAs {
  static constexpr char kKey[] = "import_as/1";
  std::string format;
  std::string name;
};

// The inverse: exports this operator as a custom one of a format.
struct ExportAs {
  static constexpr char kKey[] = "export_as/1";
  std::string format;
  std::string name;
};

// Multiply-accumulates in one call.
struct CountMacs {
  static constexpr char kKey[] = "count_macs/1";
  std::function<int64_t(const Node&)> count;
};

// Builds the node with a requantization of its result folded in, for an
// operator without kOutputStage. Null means that this would not be exact.
struct FoldRequantization {
  static constexpr char kKey[] = "fold_requantization/1";
  std::function<NodeOr(const Node&, const Requantization&, GraphBuilder&)> fold;
};

// How the quantizer makes the integer form of a float node.
struct QuantRule {
  static constexpr char kKey[] = "quant_rule/1";

  enum class Kind : uint8_t {
    kKeepParameters,  // The result has the scale of the first operand.
    kUnifyInputs,     // Every operand comes in the scale of the result.
    kAccumulate,      // Operands: x, weights with output channels first, bias.
    kLookupTable,     // A table is built from the Evaluate facet.
    kCustom,          // Operands come in their own scales, to `lower`.
    kStayFloat,
  };
  // Builds the integer node on quantized operands. A wide result is
  // requantized at each use, which also applies the float node's `clip`.
  using Lower = std::function<NodeOr(const Node& float_node,
                                     const std::vector<const Node*>& operands,
                                     GraphBuilder&)>;

  Kind kind = Kind::kStayFloat;
  // Optional for kKeepParameters and kUnifyInputs, which else copy the node.
  Lower lower;
  // Optional: why this node has no form in that type, if it has none.
  std::function<absl::Status(const Node&, ScalarType)> check;
  // Optional: the count that the scale of a wide sum was divided by.
  std::function<int64_t(const Node&)> divisor;
  // With float outputs, the node stays float if it ends the model.
  bool float_at_output = false;

  static QuantRule KeepParameters() { return {Kind::kKeepParameters}; }
  static QuantRule UnifyInputs(Lower lower = nullptr) {
    return {Kind::kUnifyInputs, std::move(lower)};
  }
  static QuantRule Accumulate() { return {Kind::kAccumulate}; }
  static QuantRule LookupTable() { return {Kind::kLookupTable}; }
  static QuantRule Custom(Lower lower) {
    return {Kind::kCustom, std::move(lower)};
  }
  static QuantRule StayFloat() { return {Kind::kStayFloat}; }
};

}  // namespace qmill

#endif  // QMILL_IR_FACETS_H_
