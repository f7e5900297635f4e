// A loop over the steps of sequences, as a recurrent layer is. In its body,
// what is carried from step to step is a state.

#include <cstring>

#include "ops/pieces.h"
#include "ops/structure/calls.h"

namespace qmill {
namespace {

TensorType Stacked(TensorType element, int64_t steps) {
  element.shape.insert(element.shape.begin(), steps);
  return element;
}

absl::StatusOr<Type> InferScan(const Node& node) {
  const Graph& body = node.graph();
  const int64_t carried = node.Int("carried");
  const int64_t count = std::ssize(node.operands());
  QMILL_REQUIRE(carried >= 0 && carried < count &&
                    count == std::ssize(body.inputs()) &&
                    carried <= std::ssize(body.output_types()) &&
                    node.operands().back()->tensor().rank() > 0,
                "it needs a sequence after what is carried, and a body that "
                "takes them all");
  const int64_t steps = Scan::Of(node).steps;
  QMILL_REQUIRE(steps > 0 && steps <= kMaxLoopTrips, "it must have 1 to ",
                kMaxLoopTrips, " steps");
  for (int64_t i = 0; i < count; ++i) {
    const Node& input = *body.inputs()[i];
    const TensorType wanted =
        i < carried ? input.tensor() : Stacked(input.tensor(), steps);
    QMILL_REQUIRE(!input.type().is_tuple() &&
                      !wanted.quantization.per_channel() &&
                      wanted == node.operand(i).tensor(),
                  "the body's '", input.name(), "' needs ", ToString(wanted),
                  ", but gets ", ToString(node.operand(i).tensor()));
    QMILL_REQUIRE(i >= carried || body.output_types()[i] == wanted,
                  "the body must give back what it carries");
  }
  std::vector<TensorType> results = body.output_types();
  for (TensorType& type : absl::MakeSpan(results).subspan(carried)) {
    QMILL_REQUIRE(!type.quantization.per_channel(),
                  "a step's result must have one scale");
    type = Stacked(type, steps);
    QMILL_RETURN_IF_ERROR(type.Validate());
  }
  return Type::Tuple(std::move(results));
}

absl::Status RunScan(const Node& node, Inputs in, Outputs out,
                     const GraphRunner& run) {
  const Scan scan = Scan::Of(node);
  const Outputs carried = out.first(scan.carried);
  std::vector<Tensor> given(carried.begin(), carried.end());
  for (size_t i = scan.carried; i < in.size(); ++i)
    given.emplace_back(node.graph().inputs()[i]->tensor());
  QMILL_RETURN_IF_ERROR(CopyAll(node, in, carried));
  TripCounter trips;
  for (int64_t trip = 0; trip < scan.steps; ++trip) {
    QMILL_RETURN_IF_ERROR(trips.Count());
    const int64_t at = scan.ElementAt(trip);
    for (size_t i = scan.carried; i < in.size(); ++i) {
      const int64_t bytes = given[i].type().bytes();
      std::memcpy(given[i].mutable_data(), in[i].data() + at * bytes, bytes);
    }
    QMILL_ASSIGN_OR_RETURN(const Inputs results, run(0, given));
    QMILL_RETURN_IF_ERROR(CopyAll(node, results, carried));
    for (size_t i = scan.carried; i < out.size(); ++i) {
      const int64_t bytes = results[i].type().bytes();
      std::memcpy(out[i].mutable_data() + at * bytes, results[i].data(), bytes);
    }
  }
  return absl::OkStatus();
}

// The body's results, from a copy of its nodes on these values.
absl::StatusOr<Operands> Step(const Graph& body, const Operands& given,
                              GraphBuilder& builder) {
  QMILL_ASSIGN_OR_RETURN(const Graph flat, InlineRegions(body));
  Operands copies;
  auto next = given.begin();
  for (const Node* node : flat.nodes()) {
    Operands operands = node->operands();
    for (const Node*& x : operands) x = copies[x->index()];
    QMILL_ASSIGN_OR_RETURN(copies.emplace_back(),
                           node->Is(Structure::kPlaceholder)
                               ? *next++
                               : builder.Copy(*node, operands));
  }
  const Node* result = copies[flat.result().index()];
  return result->Is(Structure::kTuple) ? result->operands() : Operands{result};
}

NodeOr Join(const Pieces& p, const NodeOr& a, const NodeOr& b) {
  return p("concat", {a, b}, {{"axis", 0}});
}

NodeOr Unroll(const Node& node, GraphBuilder& builder) {
  const Scan scan = Scan::Of(node);
  const Pieces p(builder);
  Operands given = node.operands();
  Operands results;
  std::vector<Operands> rows(node.type().elements().size(),
                             Operands(scan.steps));
  for (int64_t trip = 0; trip < scan.steps; ++trip) {
    const int64_t at = scan.ElementAt(trip);
    for (size_t i = scan.carried; i < given.size(); ++i) {
      QMILL_ASSIGN_OR_RETURN(given[i],
                             p.Reshape(p.Slice(&node.operand(i), 0, at, 1),
                                       node.graph().inputs()[i]->shape()));
    }
    QMILL_ASSIGN_OR_RETURN(results, Step(node.graph(), given, builder));
    std::copy_n(results.begin(), scan.carried, given.begin());
    for (size_t i = scan.carried; i < results.size(); ++i) {
      QMILL_ASSIGN_OR_RETURN(
          rows[i][at],
          p.Reshape(results[i], Stacked(results[i]->tensor(), 1).shape));
    }
  }
  for (size_t i = scan.carried; i < results.size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(results[i],
                           builder.Add({"concat", rows[i], {{"axis", 0}}}));
  }
  return builder.Tuple(std::move(results));
}

NodeOr Count(int64_t value, GraphBuilder& builder) {
  return builder.Constant(Tensor::FromInts({ScalarType::kInt32, {1}}, {value}));
}

absl::StatusOr<Operands> PlaceholdersFor(const Operands& state,
                                         GraphBuilder& builder) {
  Operands inputs;
  for (const Node* x : state) {
    QMILL_ASSIGN_OR_RETURN(inputs.emplace_back(),
                           builder.Placeholder("", x->type()));
  }
  return inputs;
}

// The state of the `while` is the scan's operands, then its stacked results,
// then the element at hand.
absl::StatusOr<Graph> Condition(const Node& node, const Operands& state) {
  const Scan scan = Scan::Of(node);
  GraphBuilder builder(node.op().registry());
  QMILL_ASSIGN_OR_RETURN(const Operands in, PlaceholdersFor(state, builder));
  const NodeOr end = Count(scan.ElementAt(scan.steps), builder);
  return builder.Finish(scan.reverse ? builder.Op("less", {end, in.back()})
                                     : builder.Op("less", {in.back(), end}));
}

absl::StatusOr<Graph> Trip(const Node& node, const Operands& state) {
  const Scan scan = Scan::Of(node);
  GraphBuilder builder(node.op().registry());
  const Pieces p(builder);
  QMILL_ASSIGN_OR_RETURN(Operands next, PlaceholdersFor(state, builder));
  Operands given(next.begin(), next.begin() + std::ssize(node.operands()));
  for (size_t i = scan.carried; i < given.size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(
        given[i], p.Reshape(p("gather", {given[i], next.back()}, {{"axis", 0}}),
                            node.graph().inputs()[i]->shape()));
  }
  QMILL_ASSIGN_OR_RETURN(const Operands results,
                         Step(node.graph(), given, builder));
  std::copy_n(results.begin(), scan.carried, next.begin());
  // Every format can push a row in at one end, and few can write at an index.
  for (size_t i = scan.carried; i < results.size(); ++i) {
    const Node*& stack = next[given.size() + i - scan.carried];
    const NodeOr row =
        p.Reshape(results[i], Stacked(results[i]->tensor(), 1).shape);
    const NodeOr kept = p.Slice(stack, 0, scan.reverse ? 0 : 1, scan.steps - 1);
    QMILL_ASSIGN_OR_RETURN(
        stack, scan.reverse ? Join(p, row, kept) : Join(p, kept, row));
  }
  QMILL_ASSIGN_OR_RETURN(
      next.back(),
      p("add", {next.back(), Count(scan.reverse ? -1 : 1, builder)}));
  return builder.Finish(builder.Tuple(std::move(next)));
}

NodeOr AsWhile(const Node& node, GraphBuilder& builder) {
  const Scan scan = Scan::Of(node);
  if (scan.steps == 1) return nullptr;
  NodeSpec loop{"while", node.operands()};
  for (const TensorType& type :
       absl::MakeSpan(node.type().elements()).subspan(scan.carried)) {
    // A file then holds one step's zeros, and not all.
    TensorType row = type;
    row.shape[0] = 1;
    QMILL_ASSIGN_OR_RETURN(const Node* zeros, builder.Constant(Tensor(row)));
    QMILL_ASSIGN_OR_RETURN(
        loop.operands.emplace_back(),
        builder.Op("gather",
                   {zeros, builder.Constant(
                               Tensor({ScalarType::kInt32, {scan.steps}}))},
                   {{"axis", 0}}));
  }
  QMILL_ASSIGN_OR_RETURN(loop.operands.emplace_back(),
                         Count(scan.ElementAt(0), builder));
  for (const auto make : {Condition, Trip}) {
    QMILL_ASSIGN_OR_RETURN(Graph graph, make(node, loop.operands));
    loop.graphs.push_back(std::make_shared<const Graph>(std::move(graph)));
  }
  QMILL_ASSIGN_OR_RETURN(Operands results,
                         builder.TupleItems(builder.Add(std::move(loop))));
  results.pop_back();
  results.erase(results.begin() + scan.carried,
                results.begin() + std::ssize(node.operands()));
  return builder.Tuple(std::move(results));
}

}  // namespace

Scan Scan::Of(const Node& node) {
  return {node.Int("carried"), node.operands().back()->shape()[0],
          node.Int("reverse") != 0};
}

void AddScan(Registrar& registrar) {
  AsStructure(Structure::kScan, registrar.AddOp("scan"))
      .Summary(
          "Runs its nested graph on each step of sequences, and carries values "
          "along")
      .VariadicInput("operands")
      .RequiredAttr("carried", 0)
      .Attr("reverse", 0)
      .NestedGraphs(1)
      .Traits(kPure)
      .Infer(InferScan)
      .Attach(RunsGraphs{RunScan})
      .Attach(Plainly(RunScan))
      .Attach(QuantRule::Custom(nullptr))
      .Attach(Decompose{AsWhile})
      .Attach(Decompose{Unroll});
}

}  // namespace qmill
