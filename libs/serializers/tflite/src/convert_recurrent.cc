// The layers that keep variables. Integers follow TFLite Micro step by step.

#include <cmath>

#include "common/scan_body.h"
#include "integer_forms.h"
#include "qmill/ir/requantization.h"

namespace qmill::tflite_import {
namespace {

using enum ScalarType;
constexpr schema::Activation kNone = schema::Activation::NONE;

// The inputs of an LSTM. Each kind has the gates input, forget, cell and
// output.
constexpr size_t kWeights = 1;
constexpr size_t kRecurrence = 5;
constexpr size_t kBiases = 12;
constexpr size_t kHidden = 18;
constexpr size_t kCell = 19;
constexpr size_t kGates = 4;

TensorType Int16In(int exponent) {
  return {kInt16, {}, Quantization::PerTensor(std::ldexp(1.0, exponent))};
}

// Those of all gates as one constant, with a scale for each row.
absl::StatusOr<Tensor> JoinGates(const SourceNode& node, size_t first,
                                 bool as_floats) {
  std::vector<float> reals;
  Ints integers;
  TensorType type{as_floats ? kFloat32 : node.input(first)->scalar(),
                  node.shape(first)};
  QMILL_REQUIRE(type.rank() > 0, "input ", first,
                " must have a row for each unit");
  for (size_t i = first; i < first + kGates; ++i) {
    const Tensor* gate = node.input(i)->constant();
    QMILL_REQUIRE(gate != nullptr && gate->shape() == node.shape(first) &&
                      gate->scalar() == node.input(first)->scalar() &&
                      !node.quantization(i).per_channel() &&
                      node.quantization(i).zero_point() == 0,
                  "the gates must have constants of one type, each with one "
                  "scale and no zero point");
    std::ranges::copy(gate->Real(), std::back_inserter(reals));
    std::ranges::copy(gate->ToInts(), std::back_inserter(integers));
    if (as_floats || !HasScale(gate->type())) continue;
    Floats& scales = type.quantization.scales;
    scales.insert(scales.end(), type.shape[0], node.quantization(i).scale());
    type.quantization = {scales, Ints(scales.size()), 0};
  }
  type.shape[0] *= kGates;
  QMILL_RETURN_IF_ERROR(type.Validate());
  return as_floats ? Tensor::FromFloats(type, reals)
                   : Tensor::FromInts(type, integers);
}

// The arithmetic of a cell, on floats or on integers. Results have the type
// that is named if they are integers.
class Cell {
 public:
  Cell(const SourceNode& node, GraphBuilder& builder)
      : node_(node),
        builder_(builder),
        is_float_(IsFloat(node.input(0)->scalar())) {}

  NodeOr Gates(const NodeOr& x, size_t weights, bool has_bias) {
    SourceNode on = Giving(Int16In(-12));
    NodeSpec dense{.op = "dense", .operands = {nullptr, nullptr, nullptr}};
    QMILL_ASSIGN_OR_RETURN(dense.operands[0], x);
    QMILL_ASSIGN_OR_RETURN(const Tensor joined,
                           JoinGates(node_, weights, is_float_));
    QMILL_ASSIGN_OR_RETURN(dense.operands[1], on.Constant(joined));
    if (has_bias || is_float_) {
      QMILL_ASSIGN_OR_RETURN(const Tensor bias,
                             JoinGates(node_, kBiases, is_float_));
      QMILL_ASSIGN_OR_RETURN(
          dense.operands[2],
          on.Constant(has_bias ? bias : Tensor(bias.type())));
    }
    return is_float_ ? on.Add(std::move(dense))
                     : IntegerLayer(on, std::move(dense), kNone,
                                    /*float_product=*/true);
  }

  absl::StatusOr<std::vector<NodeOr>> Step(const std::vector<NodeOr>& states,
                                           const Node* row) {
    const TensorType& hidden = node_.input(kHidden)->tensor();
    const TensorType& cell = node_.input(kCell)->tensor();
    const NodeOr sums =
        Binary("add", row, Gates(states[0], kRecurrence, /*has_bias=*/false),
               Int16In(-12));
    const auto gate = [&](int64_t i) {
      const NodeOr sum =
          Giving({}).Slice(sums, 1, i * cell.channels(), cell.channels());
      return i == 2 ? Tanh(sum) : Curve("sigmoid", "micro.logistic", sum);
    };
    const NodeOr kept = Binary("mul", gate(1), states[1], cell);
    const NodeOr input = gate(0);
    const NodeOr next =
        Clipped(Binary("add", kept, Binary("mul", input, gate(2), cell), cell));
    const NodeOr shown = Tanh(next);
    return std::vector{Binary("mul", shown, gate(3), hidden), next};
  }

 private:
  SourceNode Giving(const TensorType& type) const {
    return node_.Step(type, builder_);
  }

  NodeOr Binary(const char* op, const NodeOr& a, const NodeOr& b,
                const TensorType& type) {
    SourceNode on = Giving(type);
    if (is_float_ || !a.ok() || !b.ok()) return on.Op(op, {a, b});
    return Lowered(on, op, {*a, *b}, {});
  }

  NodeOr Curve(const char* on_floats, const char* on_integers,
               const NodeOr& x) {
    SourceNode on = Giving(Int16In(-15));
    return is_float_ || !x.ok() ? on.Op(on_floats, {x})
                                : Micro(on, on_integers, {*x});
  }

  NodeOr Tanh(const NodeOr& x) { return Curve("tanh", "micro.tanh", x); }

  NodeOr Clipped(const NodeOr& cell) {
    double limit = node_.options<schema::SequenceLstm>().cell_clip();
    if (!(limit > 0)) return cell;
    if (!is_float_)
      limit = std::trunc(
          std::min(limit / node_.quantization(kCell).scale(), 32767.0));
    return Giving({}).Op("clip", {cell}, {{"min", -limit}, {"max", limit}});
  }

  const SourceNode& node_;
  GraphBuilder& builder_;
  bool is_float_;
};

NodeOr Lstm(SourceNode& node) {
  const auto& options = node.options<schema::SequenceLstm>();
  for (size_t i = 0; i < std::max(node.inputs().size(), kCell + 1); ++i) {
    const bool is_usual = i < kRecurrence + kGates ||
                          (i >= kBiases && i < kBiases + kGates) ||
                          i == kHidden || i == kCell;
    QMILL_REQUIRE((node.input(i) != nullptr) == is_usual,
                  "only four gates without peepholes, a projection or norms "
                  "are supported");
  }
  QMILL_REQUIRE(options.activation() == schema::Activation::TANH,
                "its activation must be tanh");
  QMILL_REQUIRE(node.rank() == 3 && node.rank(kHidden) == 2 &&
                    node.shape(kCell) == node.shape(kHidden),
                "expected an input of 3 axes, and variables of 2");
  const Ints order = options.time_major() ? Ints{0, 1, 2} : Ints{1, 0, 2};
  const NodeOr rows = Cell(node, node.builder())
                          .Gates(node.Transpose(node.input(0), order), kWeights,
                                 /*has_bias=*/true);
  const auto step = [&](GraphBuilder& body, const std::vector<NodeOr>& states,
                        const Node* row) {
    return Cell(node, body).Step(states, row);
  };
  QMILL_ASSIGN_OR_RETURN(
      auto results,
      BuildRecurrence(rows, {node.input(kHidden), node.input(kCell)},
                      /*reverse=*/false, step, node.builder()));
  QMILL_ASSIGN_OR_RETURN(results[0], node.Transpose(results[0], order));
  return node.builder().Tuple(std::move(results));
}

// The inputs of an SVDF.
constexpr size_t kFeatures = 1;
constexpr size_t kTimes = 2;
constexpr size_t kBias = 3;
constexpr size_t kMemory = 4;

float ScaleOf(const TensorType& type) {
  return static_cast<float>(type.quantization.scale());
}

// The newest value of each filter, in the type of the memory.
NodeOr Features(SourceNode& node) {
  const TensorType& memory = node.input(kMemory)->tensor();
  if (IsFloat(memory.scalar))
    return node.Op("matmul", {node.input(0),
                              node.Transpose(node.Real(kFeatures), {1, 0})});
  const double x = ScaleOf(node.input(0)->tensor());
  const float ratio = ScaleOf(node.input(0)->tensor()) *
                      ScaleOf(node.input(kFeatures)->tensor()) /
                      ScaleOf(memory);
  QMILL_ASSIGN_OR_RETURN(
      const Node* weights,
      node.Relabel(
          node.input(kFeatures),
          Quantization::PerTensor(ratio * double{ScaleOf(memory)} / x)));
  SourceNode on = node.Step(memory, node.builder());
  return IntegerLayer(on, {"dense", {node.input(0), weights, nullptr}}, kNone,
                      /*float_product=*/false);
}

NodeOr Svdf(SourceNode& node) {
  const auto& options = node.options<schema::Svdf>();
  QMILL_REQUIRE(
      node.rank() == 2 && node.rank(kTimes) == 2 &&
          node.input(kMemory) != nullptr && options.rank() > 0 &&
          node.shape(kTimes)[0] % options.rank() == 0 &&
          node.input(kTimes)->tensor().elements() > 0,
      "expected matrices, a variable, and a rank that divides the filters");
  const int64_t batch = node.shape()[0];
  const int64_t filters = node.shape(kTimes)[0];
  const int64_t length = node.shape(kTimes)[1];
  const int64_t units = filters / options.rank();
  const TensorType& type = node.input(kMemory)->tensor();
  const NodeOr older =
      node.Slice(node.Reshape(node.input(kMemory), {batch, filters, length}), 2,
                 1, length - 1);
  const NodeOr memory = node.Op(
      "concat", {older, node.Reshape(Features(node), {batch, filters, 1})},
      {{"axis", 2}});
  const NodeOr products =
      IsFloat(type.scalar)
          ? node.Op("mul", {memory, node.Real(kTimes)})
          : node.Op("mul", {memory, node.input(kTimes)},
                    {{"input_zero_points",
                      Ints{type.quantization.zero_point(), 0}}});
  NodeOr sums = node.Reshape(
      node.Op("reduce_sum",
              {node.Reshape(products, {batch, units, options.rank() * length})},
              {{"axes", Ints{2}}}),
      {batch, units});
  if (node.input(kBias) != nullptr)
    sums = node.Op("add", {sums, node.input(kBias)});
  if (IsFloat(type.scalar)) {
    sums = Activated(node, sums, options.activation());
  } else {
    // That kernel leaves its activation to the range of the output.
    const float ratio = ScaleOf(type) * ScaleOf(node.input(kTimes)->tensor()) /
                        ScaleOf(node.output());
    const TensorType wide{
        kInt32,
        {},
        Quantization::PerTensor(ratio * double{ScaleOf(node.output())})};
    QMILL_ASSIGN_OR_RETURN(const Requantization stage,
                           Requantization::Between(wide, node.output()));
    sums =
        node.builder().Requantize(node.Relabel(sums, wide.quantization), stage);
  }
  return node.builder().Op("tuple", {sums, node.Reshape(memory, type.shape)});
}

}  // namespace

void AddRecurrentConverters(Converters& converters) {
  converters.insert(
      {{"SVDF", {3, Svdf, {kMemory}}},
       {"UNIDIRECTIONAL_SEQUENCE_LSTM", {1, Lstm, {kHidden, kCell}}}});
}

}  // namespace qmill::tflite_import
