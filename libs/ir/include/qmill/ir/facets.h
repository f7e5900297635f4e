#ifndef QMILL_IR_FACETS_H_
#define QMILL_IR_FACETS_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/rewriter.h"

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

// Runs a node's nested graph of that index. The results last until the next run
// of that graph, and are not to be given to it.
using GraphRunner =
    std::function<absl::StatusOr<Inputs>(int64_t graph, Inputs inputs)>;

// Evaluate for an operator with nested graphs, which the caller runs as fast as
// it can.
struct RunsGraphs {
  static constexpr char kKey[] = "runs_graphs/1";
  std::function<absl::Status(const Node&, Inputs, Outputs, const GraphRunner&)>
      run;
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
// means that this node cannot be decomposed. Integers must come out bit for
// bit. It stands in for type inference, Evaluate and QuantRule where those are
// missing; without type inference, it must not ask for the node's own type.
struct Decompose {
  static constexpr char kKey[] = "decompose/1";
  std::function<NodeOr(const Node&, GraphBuilder&)> build;
};

// The inverse: finds this operator in its pieces, for `simplify`.
struct Recognizer {
  static constexpr char kKey[] = "recognizer/1";
  // The operators that the last piece may have.
  std::vector<std::string> ends;
  // Gets such a node. Gives the whole operator, null, or a NearMiss.
  Rewriter::Pattern find;
};

// Why pieces are not quite an operator, as the end of "it nearly is, but".
template <typename... Parts>
absl::Status NearMiss(const Parts&... parts) {
  return absl::AbortedError(absl::StrCat(parts...));
}

// A pattern that `simplify` tries on each node of this operator.
struct Simplification {
  static constexpr char kKey[] = "simplification/1";
  Rewriter::Pattern apply;
};

// Imports an operator of a format as this one. An ONNX name is "Op" or
// "domain::Op".
struct ImportAs {
  static constexpr char kKey[] = "import_as/1";
  std::string format;
  std::string name;
  // Optional: changes the operands and attributes, which else are the file's.
  // An operand that the file leaves out is null.
  std::function<absl::Status(NodeSpec&, GraphBuilder&)> convert = nullptr;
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

// What passes through an operator untouched. Each member is optional.
struct AxisFlow {
  static constexpr char kKey[] = "axis_flow/1";

  // If channels, the indices of the last axis, are multiplied by positive
  // gains: in which operands, for the result to have the same gains?
  enum class Gains : uint8_t { kNone, kFirst, kAll, kEitherOfTwo };

  // For `equalize`. Without it they pass only an operator with kMovesData.
  std::function<Gains(const Node&)> gains = nullptr;
  // For batching: whether each index of that axis of the result is computed
  // apart from the others. Without it, all are that no attribute names.
  std::function<bool(const Node&, int64_t axis)> passes = nullptr;
  // For batching: changes the attributes that state the size of such an axis.
  // Without it, that is an attribute `shape`.
  std::function<void(NodeSpec&, int64_t axis, int64_t size)> resize = nullptr;
};

// Those answers for any node, with the defaults above.
QMILL_API bool PassesAxis(const Node& node, int64_t axis);
QMILL_API void ResizeAxis(const OpDef& op, NodeSpec& spec, int64_t axis,
                          int64_t size);

// For a layer on x, weights [filters, taps..., channels of a group] and a bias:
// where its taps lie. It lets `equalize` rescale the weights, and `quantize`
// correct and fit them.
struct FilterTaps {
  static constexpr char kKey[] = "filter_taps/1";
  // The pixel of x under a tap, for a pixel of the result; -1 if there is none.
  // A pixel is an index into all axes but the last.
  using Sources = std::function<int64_t(int64_t pixel, int64_t tap)>;

  std::function<Sources(const Node&)> sources;
  // Optional: the share of taps that have a pixel, away from the edges.
  std::function<double(const Node&)> share = nullptr;
};

// Operand 1 multiplies the result and operand 2 is added to it, so a constant
// factor or offset that follows can be folded into them.
struct AbsorbsAffine {
  static constexpr char kKey[] = "absorbs_affine/1";
  // Whether both broadcast to the result. Else their first axis is its last.
  bool broadcasts = false;
};

// What an integer node stands for: a float operator and its attributes, to run
// on its dequantized operands. Formats without the integer form write that.
struct FloatForm {
  static constexpr char kKey[] = "float_form/1";
  std::function<std::optional<NodeSpec>(const Node&)> of;
};

// Nothing for a float node, or if the facet is missing or gives nothing.
QMILL_API std::optional<NodeSpec> FloatFormOf(const Node& node);

// The form of a float node for the option `row_scales`. Its constant weights
// become integers, with a scale for each index of their first axis.
struct RowScaled {
  static constexpr char kKey[] = "row_scaled/1";
  // Which operand the weights are.
  int weights = 1;
  // Whether the node has such a form, with activations of that type.
  std::function<bool(const Node&, ScalarType)> suits;
  // The other operands are as in the float node. Integers may come out wide.
  std::function<NodeOr(const Node& float_node, ScalarType,
                       const std::vector<const Node*>& operands, GraphBuilder&)>
      build;
};

// The C99 that computes one node. It may use <stdint.h> and <string.h>.
struct CFunction {
  // Statements. The operands are the arrays x0, x1... and the result is y. With
  // kOutputStage, QM_STORE(index, sum) takes an int32 through that stage.
  std::string body;
  // Definitions that it needs. Those with the same text are written once.
  std::string helpers = "";
  // Constant arrays that it reads, by name.
  std::map<std::string, Tensor> tables = {};
};

// Writes a node for `export -f c`, in place of any built-in kernel. An error
// says why it cannot take this node.
struct EmitC {
  static constexpr char kKey[] = "emit_c/1";
  std::function<absl::StatusOr<CFunction>(const Node&)> emit;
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
