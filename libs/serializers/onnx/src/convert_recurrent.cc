// RNN, GRU and LSTM. A step is matrix products and elementwise operators, which
// are quantized like any other layers. The steps are a `scan`, or else
// unrolled.

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/scan_body.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

constexpr int64_t kMostSteps = 1 << 12;

// The inputs, by position.
constexpr size_t kWeights = 1;
constexpr size_t kRecurrence = 2;
constexpr size_t kBias = 3;
constexpr size_t kLengths = 4;
constexpr size_t kInitialHidden = 5;
constexpr size_t kPeepholes = 7;

// The value is the number of gates.
enum class Cell : uint8_t { kRnn = 1, kGru = 3, kLstm = 4 };

struct Activation {
  const char* onnx_name;  // In lower case.
  const char* op;
  Floats parameters;  // The defaults of alpha and beta, where it takes them.
};

absl::StatusOr<std::vector<Activation>> ReadActivations(const SourceNode& node,
                                                        Cell cell,
                                                        int64_t directions) {
  const std::array<Activation, 11> known = {
      {{"affine", "affine", {1, 0}},
       {"elu", "elu", {1}},
       {"hardsigmoid", "hard_sigmoid", {0.2, 0.5}},
       {"leakyrelu", "leaky_relu", {0.01}},
       {"relu", "relu"},
       {"scaledtanh", "scaled_tanh", {1, 1}},
       {"sigmoid", "sigmoid"},
       {"softplus", "softplus"},
       {"softsign", "softsign"},
       {"tanh", "tanh"},
       {"thresholdedrelu", "thresholded_relu", {1}}}};
  std::string usual = cell == Cell::kRnn   ? "tanh"
                      : cell == Cell::kGru ? "sigmoid,tanh"
                                           : "sigmoid,tanh,tanh";
  if (directions == 2) usual += "," + usual;
  const std::string names =
      absl::AsciiStrToLower(node.Get("activations", usual));
  QMILL_REQUIRE(
      std::ranges::count(names, ',') >= std::ranges::count(usual, ','),
      "there are too few activations");
  // Each activation that takes an alpha or a beta uses up the next one.
  std::array<Floats, 2> given = {node.Get<Floats>("activation_alpha"),
                                 node.Get<Floats>("activation_beta")};
  std::vector<Activation> activations;
  for (const absl::string_view name : absl::StrSplit(names, ',')) {
    const auto found = std::ranges::find_if(
        known, [&](const Activation& a) { return name == a.onnx_name; });
    QMILL_REQUIRE(found != known.end(), "activation '", name,
                  "' is not supported");
    Floats& parameters = activations.emplace_back(*found).parameters;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (given[i].empty()) continue;
      parameters[i] = given[i].front();
      given[i].erase(given[i].begin());
    }
  }
  return activations;
}

// The hidden state, and for an LSTM the cell state: [batch, hidden] each.
using State = std::vector<NodeOr>;

// The cell of one direction.
class Stepper {
 public:
  Stepper(SourceNode& node, Cell cell, int64_t direction,
          absl::Span<const Activation> activations)
      : node_(node),
        cell_(cell),
        direction_(direction),
        hidden_(node.shape(kRecurrence)[2]),
        gates_(static_cast<int64_t>(cell)),
        activations_(activations) {
    // A GRU applies the last of its gates apart from the first two.
    const NodeOr recurrence = Matrix(kRecurrence);
    recurrence_ = Gates(recurrence, 0, cell == Cell::kGru ? 2 : gates_);
    if (cell == Cell::kGru) candidate_recurrence_ = Gates(recurrence, 2);
  }

  // What the inputs of all steps add to the gates.
  NodeOr Project(const NodeOr& x) {
    NodeOr projected = node_.Op("matmul", {x, Matrix(kWeights)});
    if (node_.input(kBias) == nullptr) return projected;
    const NodeOr biases = Own(kBias, {2 * gates_ * hidden_});
    const NodeOr recurrent = SplitRecurrentBias(biases);
    return Add(projected, Add(Gates(biases, 0, gates_), recurrent));
  }

  // In place of Project, for a stepper whose inputs another has projected.
  void TakeBias() {
    if (node_.input(kBias) != nullptr)
      SplitRecurrentBias(Own(kBias, {2 * gates_ * hidden_})).IgnoreError();
  }

  State Step(const NodeOr& projected, const State& state) {
    const NodeOr recurrent = node_.Op("matmul", {state[0], recurrence_});
    if (cell_ == Cell::kGru) return {GruStep(projected, recurrent, state[0])};
    const NodeOr gates = Add(projected, recurrent);
    if (cell_ == Cell::kRnn) return {Activate(0, gates)};
    return LstmStep(gates, state[1]);
  }

 private:
  bool ResetsLast() const {
    return cell_ == Cell::kGru && node_.Int("linear_before_reset") != 0;
  }
  // Gives the part that can be added to the projection.
  NodeOr SplitRecurrentBias(const NodeOr& biases) {
    NodeOr recurrent = Gates(biases, gates_, gates_);
    if (!ResetsLast()) return recurrent;
    candidate_bias_ = Gates(recurrent, 2);
    return node_.Pad(Gates(recurrent, 0, 2), {0}, {hidden_});
  }
  NodeOr Add(const NodeOr& a, const NodeOr& b) {
    return node_.Op("add", {a, b});
  }
  NodeOr Mul(const NodeOr& a, const NodeOr& b) {
    return node_.Op("mul", {a, b});
  }
  NodeOr Complement(const NodeOr& x) {
    return node_.Op("sub", {node_.Scalar(1), x});
  }
  NodeOr Gates(const NodeOr& x, int64_t first, int64_t count = 1) {
    return node_.Slice(x, -1, first * hidden_, count * hidden_);
  }
  // This direction's part of an input.
  NodeOr Own(size_t input, Shape shape) {
    return node_.Reshape(node_.Slice(node_.input(input), 0, direction_, 1),
                         std::move(shape));
  }
  NodeOr Matrix(size_t input) {
    return node_.Transpose(
        Own(input, {gates_ * hidden_, node_.shape(input)[2]}), {1, 0});
  }

  NodeOr Activate(size_t which, NodeOr x, bool clips = true) {
    if (const double clip = node_.Get("clip", 0.0); clips && clip > 0) {
      x = node_.Op("clip", {x}, {{"min", -clip}, {"max", clip}});
    }
    const std::string op = activations_[which].op;
    const Floats& parameters = activations_[which].parameters;
    const auto parameter = [&](size_t i) {
      return node_.Scalar(parameters[i]);
    };
    if (op == "relu") return node_.Op("clip", {x}, {{"min", 0.0}});
    if (op == "affine") return Add(Mul(x, parameter(0)), parameter(1));
    if (op == "scaled_tanh")
      return Mul(node_.Op("tanh", {Mul(x, parameter(1))}), parameter(0));
    Attributes attributes;
    for (size_t i = 0; i < parameters.size(); ++i) {
      attributes[i == 0 ? "alpha" : "beta"] = parameters[i];
    }
    return node_.Op(op, {x}, std::move(attributes));
  }

  NodeOr GruStep(const NodeOr& projected, const NodeOr& recurrent,
                 const NodeOr& hidden) {
    const NodeOr both = Activate(0, Add(Gates(projected, 0, 2), recurrent));
    const NodeOr update = Gates(both, 0);
    const NodeOr reset = Gates(both, 1);
    NodeOr kept = node_.Op(
        "matmul",
        {ResetsLast() ? hidden : Mul(reset, hidden), candidate_recurrence_});
    if (ResetsLast()) {
      kept =
          Mul(reset, node_.input(kBias) != nullptr ? Add(kept, candidate_bias_)
                                                   : kept);
    }
    const NodeOr candidate = Activate(1, Add(Gates(projected, 2), kept));
    const NodeOr fresh = Mul(Complement(update), candidate);
    return Add(fresh, Mul(update, hidden));
  }

  // The gates are input, output, forget and candidate, in this order.
  State LstmStep(const NodeOr& gates, const NodeOr& cell) {
    const auto gate = [&](int64_t i, const NodeOr& seen) {
      const NodeOr sum = Gates(gates, i);
      if (node_.input(kPeepholes) == nullptr) return Activate(0, sum);
      return Activate(
          0, Add(sum, Mul(seen, Gates(Own(kPeepholes, {3 * hidden_}), i))));
    };
    const NodeOr input = gate(0, cell);
    const NodeOr forget =
        node_.Int("input_forget") != 0 ? Complement(input) : gate(2, cell);
    const NodeOr fresh = Mul(input, Activate(1, Gates(gates, 3)));
    const NodeOr next = Add(fresh, Mul(forget, cell));
    const NodeOr output = gate(1, next);
    return {Mul(output, Activate(2, next, /*clips=*/false)), next};
  }

  SourceNode& node_;
  Cell cell_;
  int64_t direction_;
  int64_t hidden_;
  int64_t gates_;
  absl::Span<const Activation> activations_;
  NodeOr recurrence_;
  NodeOr candidate_recurrence_;
  NodeOr candidate_bias_;
};

bool IsBatchFirst(const SourceNode& node) { return node.Int("layout") != 0; }

// Null if each sequence has all the steps of x[steps, batch, size].
const Node* UnequalLengths(const SourceNode& node, const Node& x) {
  const Node* lengths = node.input(kLengths);
  const bool are_whole =
      lengths != nullptr && lengths->constant() != nullptr &&
      lengths->constant()->ToInts() == Ints(x.shape()[1], x.shape()[0]);
  return are_whole ? nullptr : lengths;
}

bool CanLoop(const SourceNode& node, const Node& x) {
  const auto is_fixed = [&](size_t i) {
    return node.input(i) == nullptr || node.input(i)->constant() != nullptr;
  };
  return node.extras().keeps_loops && x.shape()[0] > 1 &&
         x.constant() == nullptr && UnequalLengths(node, x) == nullptr &&
         is_fixed(kRecurrence) && is_fixed(kBias) && is_fixed(kPeepholes);
}

// Runs one direction over x[steps, batch, size]. Gives the hidden state of all
// steps, and then the last states.
absl::StatusOr<Values> Unroll(SourceNode& node, Stepper stepper, const Node* x,
                              State state, bool backward) {
  const int64_t steps = x->shape()[0];
  const int64_t batch = x->shape()[1];
  QMILL_ASSIGN_OR_RETURN(
      const Node* projected,
      stepper.Project(node.Reshape(x, {steps * batch, x->shape()[2]})));
  const Node* lengths = UnequalLengths(node, *x);
  Values history(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t time = backward ? steps - 1 - i : i;
    State next =
        stepper.Step(node.Slice(projected, 0, time * batch, batch), state);
    NodeOr shown = next[0];
    if (lengths != nullptr) {
      const NodeOr runs = node.Op("less", {node.ScalarLike(lengths, time),
                                           node.Reshape(lengths, {batch, 1})});
      shown = node.Op("where", {runs, next[0], node.Scalar(0)});
      for (size_t s = 0; s < next.size(); ++s) {
        next[s] = node.Op("where", {runs, next[s], state[s]});
      }
    }
    QMILL_ASSIGN_OR_RETURN(history[time], shown);
    state = std::move(next);
  }
  Values results(1);
  QMILL_ASSIGN_OR_RETURN(results[0],
                         node.Stack(history, IsBatchFirst(node) ? 1 : 0));
  for (const NodeOr& last : state) {
    QMILL_ASSIGN_OR_RETURN(results.emplace_back(), last);
  }
  return results;
}

// The same as a `scan`.
absl::StatusOr<Values> Loop(
    SourceNode& node, const std::function<Stepper(SourceNode&)>& stepper_in,
    const Node* x, const State& state, bool backward) {
  const int64_t steps = x->shape()[0];
  const int64_t batch = x->shape()[1];
  QMILL_ASSIGN_OR_RETURN(const Node* projected,
                         stepper_in(node).Project(
                             node.Reshape(x, {steps * batch, x->shape()[2]})));
  const auto step = [&](GraphBuilder& body, const State& carried,
                        const Node* row) -> absl::StatusOr<State> {
    QMILL_ASSIGN_OR_RETURN(SourceNode inner, node.Within(body));
    Stepper stepper = stepper_in(inner);
    stepper.TakeBias();
    return stepper.Step(row, carried);
  };
  QMILL_ASSIGN_OR_RETURN(
      Values results,
      BuildRecurrence(node.Reshape(projected, {steps, batch,
                                               projected->tensor().channels()}),
                      state, backward, step, node.builder()));
  QMILL_ASSIGN_OR_RETURN(
      results[0], node.MoveAxis(results[0], 0, IsBatchFirst(node) ? 1 : 0));
  return results;
}

NodeOr Recurrent(Cell cell, SourceNode& node) {
  const std::string way = node.Text("direction", "forward");
  QMILL_REQUIRE(way == "forward" || way == "reverse" || way == "bidirectional",
                "direction '", way, "' is not supported");
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  QMILL_REQUIRE(node.rank() == 3 && node.rank(kWeights) == 3 &&
                    node.rank(kRecurrence) == 3,
                "the input and the weights must have 3 axes");
  const int64_t state_axis = IsBatchFirst(node) ? 1 : 0;
  QMILL_ASSIGN_OR_RETURN(const Node* x,
                         node.MoveAxis(node.input(0), state_axis, 0));
  QMILL_REQUIRE(x->shape()[0] <= kMostSteps || CanLoop(node, *x),
                "a sequence may have at most ", kMostSteps,
                " steps; feed a longer one in pieces");
  QMILL_ASSIGN_OR_RETURN(const std::vector<Activation> activations,
                         ReadActivations(node, cell, directions));
  const size_t per_direction = cell == Cell::kRnn   ? 1
                               : cell == Cell::kGru ? 2
                                                    : 3;
  const Shape state_shape = {x->shape()[1], node.shape(kRecurrence)[2]};

  std::vector<Values> by_output(cell == Cell::kLstm ? 3 : 2);
  for (int64_t d = 0; d < directions; ++d) {
    State state;
    for (size_t s = 0; s + 1 < by_output.size(); ++s) {
      const Node* given = node.input(kInitialHidden + s);
      state.push_back(
          given == nullptr
              ? node.Zeros(state_shape)
              : node.Reshape(node.Slice(given, state_axis, d, 1), state_shape));
    }
    const auto stepper_in = [&](SourceNode& where) {
      return Stepper(where, cell, d,
                     absl::MakeSpan(activations).subspan(d * per_direction));
    };
    const bool backward = d == 1 || way == "reverse";
    QMILL_ASSIGN_OR_RETURN(
        const Values results,
        CanLoop(node, *x) ? Loop(node, stepper_in, x, state, backward)
                          : Unroll(node, stepper_in(node), x, state, backward));
    for (size_t i = 0; i < results.size(); ++i)
      by_output[i].push_back(results[i]);
  }
  Values outputs(by_output.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(
        outputs[i], node.Stack(by_output[i], state_axis + (i == 0 ? 1 : 0)));
  }
  return node.builder().Tuple(std::move(outputs));
}

}  // namespace

void AddRecurrentConverters(Converters& converters) {
  converters.insert({
      {"GRU", {3, std::bind_front(Recurrent, Cell::kGru)}},
      {"LSTM", {3, std::bind_front(Recurrent, Cell::kLstm)}},
      {"RNN", {3, std::bind_front(Recurrent, Cell::kRnn)}},
  });
}

}  // namespace qmill::onnx_import
