// If, Loop and Scan. What is known at import is inlined, so that the passes see
// through it; the rest becomes `if` and `while`.

#include <algorithm>
#include <memory>
#include <optional>

#include "source_node.h"

namespace qmill::onnx_import {
namespace {

// A longer loop becomes `while`, unless it has scan outputs.
constexpr int64_t kMostUnrolledTrips = 256;
constexpr int64_t kMostScanSteps = 1 << 14;

absl::StatusOr<const Subgraph*> GraphNamed(const SourceNode& node,
                                           const std::string& name) {
  const auto it = node.extras().graphs.find(name);
  QMILL_REQUIRE(it != node.extras().graphs.end(), "graph '", name,
                "' is missing");
  return &it->second;
}

// Absent unless the value is one constant number.
std::optional<int64_t> Known(const Node* value) {
  const Tensor* tensor = value->constant();
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return tensor->ToInts()[0];
}

// The captures that a nested graph takes as operands. It copies constants, so
// that they still fold.
Values VariableCaptures(const SourceNode& node) {
  Values captures = node.extras().captures;
  std::erase_if(captures, [](const Node* value) {
    return value == nullptr || value->constant() != nullptr;
  });
  return captures;
}

// Builds a nested graph that takes `state`, and then the variable captures.
class NestedBuilder {
 public:
  explicit NestedBuilder(SourceNode& node)
      : outer_(node), builder_(node.builder().registry()) {}

  absl::Status Open(const Values& state) {
    for (const Node* value : state) {
      QMILL_ASSIGN_OR_RETURN(
          state_.emplace_back(),
          builder_.Placeholder(value->name(), value->type()));
    }
    for (const Node* value : outer_.extras().captures) {
      const Node*& inner = captures_.emplace_back();
      if (value == nullptr) continue;
      QMILL_ASSIGN_OR_RETURN(
          inner, value->constant() != nullptr
                     ? builder_.Copy(*value, {})
                     : builder_.Placeholder(value->name(), value->type()));
      if (value->constant() == nullptr) passed_.push_back(inner);
    }
    return absl::OkStatus();
  }

  GraphBuilder& builder() { return builder_; }
  const Values& state() const { return state_; }
  const Values& passed_captures() const { return passed_; }
  absl::StatusOr<Values> Import(const Subgraph& graph, const Values& inputs) {
    return graph.import(builder_, inputs, captures_);
  }
  absl::StatusOr<std::shared_ptr<const Graph>> Finish(const NodeOr& result) {
    QMILL_ASSIGN_OR_RETURN(Graph graph, builder_.Finish(result));
    graph.RemoveDeadNodes();
    return std::make_shared<const Graph>(std::move(graph));
  }

 private:
  const SourceNode& outer_;
  GraphBuilder builder_;
  Values state_;
  Values captures_;
  Values passed_;
};

void Append(Values& values, const Values& more) {
  values.insert(values.end(), more.begin(), more.end());
}

NodeOr If(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Subgraph* yes, GraphNamed(node, "then_branch"));
  QMILL_ASSIGN_OR_RETURN(const Subgraph* no, GraphNamed(node, "else_branch"));
  if (const std::optional<int64_t> condition = Known(node.input(0))) {
    QMILL_ASSIGN_OR_RETURN(
        Values results,
        (*condition != 0 ? yes : no)
            ->import(node.builder(), {}, node.extras().captures));
    return node.builder().Tuple(std::move(results));
  }
  NodeSpec spec{.op = "if", .operands = {node.input(0)}};
  Append(spec.operands, VariableCaptures(node));
  for (const Subgraph* branch : {yes, no}) {
    NestedBuilder nested(node);
    QMILL_RETURN_IF_ERROR(nested.Open({}));
    QMILL_ASSIGN_OR_RETURN(Values results, nested.Import(*branch, {}));
    QMILL_ASSIGN_OR_RETURN(
        spec.graphs.emplace_back(),
        nested.Finish(nested.builder().Tuple(std::move(results))));
  }
  return node.Add(std::move(spec));
}

// The rest of a loop, as `while`. `state` is what its body takes: the trip
// number, the condition, and the carried values.
NodeOr While(SourceNode& node, const Subgraph& body, Values state,
             const Node* limit) {
  const size_t body_inputs = state.size();
  state.push_back(limit);
  NodeSpec spec{.op = "while", .operands = state};
  Append(spec.operands, VariableCaptures(node));

  NestedBuilder test(node);
  QMILL_RETURN_IF_ERROR(test.Open(state));
  NodeOr goes_on =
      test.builder().Op("less", {test.state()[0], test.state().back()});
  // Without a condition input, that of the body is ignored.
  if (node.input(1) != nullptr) {
    goes_on = test.builder().Op("bitwise_and", {goes_on, test.state()[1]});
  }
  QMILL_ASSIGN_OR_RETURN(spec.graphs.emplace_back(), test.Finish(goes_on));

  NestedBuilder step(node);
  QMILL_RETURN_IF_ERROR(step.Open(state));
  GraphBuilder& builder = step.builder();
  QMILL_ASSIGN_OR_RETURN(
      Values next,
      step.Import(body, {step.state().begin(), step.state().end() - 1}));
  QMILL_ASSIGN_OR_RETURN(next[0], builder.Reshape(next[0], state[1]->shape()));
  QMILL_ASSIGN_OR_RETURN(
      const Node* trip,
      builder.Op("add", {step.state()[0], builder.Constant(Tensor::FromInts(
                                              {ScalarType::kInt64}, {1}))}));
  next.insert(next.begin(), trip);
  next.push_back(step.state().back());
  Append(next, step.passed_captures());
  QMILL_ASSIGN_OR_RETURN(spec.graphs.emplace_back(),
                         step.Finish(builder.Tuple(next)));

  QMILL_ASSIGN_OR_RETURN(const Values last,
                         node.builder().TupleItems(node.Add(std::move(spec))));
  return node.builder().Tuple({last.begin() + 2, last.begin() + body_inputs});
}

NodeOr Loop(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Subgraph* body, GraphNamed(node, "body"));
  const auto number = [&](int64_t value) {
    return node.Constant(Tensor::FromInts({ScalarType::kInt64}, {value}));
  };
  QMILL_ASSIGN_OR_RETURN(const Node* limit,
                         node.input(0) != nullptr
                             ? node.Reshape(node.input(0), {})
                             : number(INT64_MAX));
  Values state = node.inputs();
  state.resize(std::max<size_t>(state.size(), 2));
  QMILL_ASSIGN_OR_RETURN(state[0], number(0));
  if (state[1] == nullptr) {
    QMILL_ASSIGN_OR_RETURN(state[1], node.Cast(number(1), ScalarType::kBool));
  }
  QMILL_REQUIRE(std::ranges::count(state, nullptr) == 0 &&
                    body->outputs + 1 >= state.size(),
                "the body does not suit the carried values");
  std::vector<Values> scanned(body->outputs + 1 - state.size());
  const int64_t most = scanned.empty() ? kMostUnrolledTrips : kMostScanSteps;
  const std::optional<int64_t> trips = Known(limit);
  for (int64_t trip = 0; !trips || trip < *trips; ++trip) {
    const std::optional<int64_t> goes_on =
        node.input(1) == nullptr ? 1 : Known(state[1]);
    if (goes_on == 0) break;
    if (!trips || !goes_on || trip == most ||
        (node.input(0) != nullptr && *trips > most)) {
      QMILL_REQUIRE(scanned.empty(),
                    "with scan outputs, the condition must be a constant, and "
                    "the trip count a constant of at most ",
                    most);
      return While(node, *body, state, limit);
    }
    QMILL_ASSIGN_OR_RETURN(
        const Values results,
        body->import(node.builder(), state, node.extras().captures));
    QMILL_ASSIGN_OR_RETURN(state[0], number(trip + 1));
    std::copy_n(results.begin(), state.size() - 1, state.begin() + 1);
    for (size_t i = 0; i < scanned.size(); ++i) {
      scanned[i].push_back(results[state.size() - 1 + i]);
    }
  }
  Values outputs(state.begin() + 2, state.end());
  for (const Values& steps : scanned) {
    QMILL_ASSIGN_OR_RETURN(outputs.emplace_back(), node.Stack(steps, 0));
  }
  return node.builder().Tuple(std::move(outputs));
}

int64_t EntryOf(const SourceNode& node, const char* list, size_t i) {
  const Ints entries = node.Get<Ints>(list);
  return i < entries.size() ? entries[i] : 0;
}

// The slices of scanned input `i`, in the order that the body sees them.
absl::StatusOr<Values> Unstack(SourceNode& node, const Node* x, size_t i) {
  Shape shape = x->shape();
  QMILL_ASSIGN_OR_RETURN(
      const int64_t axis,
      NormalizeAxis(EntryOf(node, "scan_input_axes", i), std::ssize(shape)));
  QMILL_REQUIRE(shape[axis] <= kMostScanSteps, "a scan may have at most ",
                kMostScanSteps, " steps");
  Values slices(shape[axis]);
  shape.erase(shape.begin() + axis);
  for (size_t step = 0; step < slices.size(); ++step) {
    QMILL_ASSIGN_OR_RETURN(slices[step],
                           node.Reshape(node.Slice(x, axis, step, 1), shape));
  }
  if (EntryOf(node, "scan_input_directions", i) != 0)
    std::ranges::reverse(slices);
  return slices;
}

NodeOr Scan(SourceNode& node) {
  QMILL_REQUIRE(node.opset() >= 9, "Scan is supported from opset 9 on");
  QMILL_ASSIGN_OR_RETURN(const Subgraph* body, GraphNamed(node, "body"));
  const int64_t count = node.Int("num_scan_inputs");
  QMILL_REQUIRE(count > 0 && count <= std::ssize(node.inputs()) &&
                    std::ranges::count(node.inputs(), nullptr) == 0 &&
                    body->outputs + count >= node.inputs().size(),
                "num_scan_inputs does not suit the inputs and the body");
  Values state(node.inputs().begin(), node.inputs().end() - count);
  std::vector<Values> slices(count);
  for (int64_t i = 0; i < count; ++i) {
    QMILL_ASSIGN_OR_RETURN(slices[i],
                           Unstack(node, node.input(state.size() + i), i));
    QMILL_REQUIRE(slices[i].size() == slices[0].size(),
                  "the scanned inputs differ in length");
  }
  std::vector<Values> scanned(body->outputs - state.size());
  for (size_t step = 0; step < slices[0].size(); ++step) {
    Values inputs = state;
    for (const Values& input : slices) inputs.push_back(input[step]);
    QMILL_ASSIGN_OR_RETURN(
        const Values results,
        body->import(node.builder(), inputs, node.extras().captures));
    std::copy_n(results.begin(), state.size(), state.begin());
    for (size_t i = 0; i < scanned.size(); ++i) {
      scanned[i].push_back(results[state.size() + i]);
    }
  }
  for (size_t i = 0; i < scanned.size(); ++i) {
    if (EntryOf(node, "scan_output_directions", i) != 0)
      std::ranges::reverse(scanned[i]);
    QMILL_ASSIGN_OR_RETURN(
        state.emplace_back(),
        node.Stack(scanned[i], EntryOf(node, "scan_output_axes", i)));
  }
  return node.builder().Tuple(std::move(state));
}

}  // namespace

void AddControlConverters(Converters& converters) {
  converters.insert(
      {{"If", {1, If}}, {"Loop", {0, Loop}}, {"Scan", {0, Scan}}});
}

}  // namespace qmill::onnx_import
