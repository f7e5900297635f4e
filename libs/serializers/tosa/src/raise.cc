// Walks the blocks of a program, and checks each result against its type.

#include "raise.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/match.h"
#include "custom.h"
#include "qmill/ir/requantization.h"

namespace qmill::tosa {
namespace {

using enum ScalarType;
using Nodes = std::vector<const Node*>;

// The IR's operators let a NaN through. So each NaN becomes the value that
// never wins, and a second call finds the results that had no number to pick.
NodeOr IgnoringNan(const Raiser& raiser, const Call& call) {
  GraphBuilder& b = call.b;
  const float losing = absl::StrContains(call.op.op, "MIN") ? 1 : -1;
  const auto number = [&](float value) {
    return b.Constant(Tensor::FromFloats({call.x()->scalar()}, {value}));
  };
  Call cleaned = call;
  Call marked = call;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Node* x = call.inputs[i];
    const NodeOr is_number = b.Op("equal", {x, x});
    QMILL_ASSIGN_OR_RETURN(
        cleaned.inputs[i],
        b.Op("where", {is_number, x, number(losing * INFINITY)}));
    QMILL_ASSIGN_OR_RETURN(
        marked.inputs[i],
        b.Op("where", {is_number, number(0), number(losing)}));
  }
  const bool gives_number = call.op.op == "CLAMP" || call.op.op == "ARGMAX";
  if (gives_number) return raiser.raise(cleaned);
  return b.Op("where", {b.Op("equal", {raiser.raise(marked), number(0)}),
                        raiser.raise(cleaned), number(NAN)});
}

class Walker {
 public:
  Walker(const Program& program, const Scales& scales, const Registry& registry)
      : scales_(scales), registry_(registry) {
    for (size_t i = 1; i < program.blocks.size(); ++i) {
      unused_blocks_.emplace(program.blocks[i].name, &program.blocks[i]);
    }
  }

  absl::StatusOr<Graph> RaiseBlock(const Block& block, int depth) {
    QMILL_REQUIRE(depth <= kMaxNesting, "graphs nest more than ", kMaxNesting,
                  " deep");
    Scope scope(block, registry_);
    GraphBuilder& b = scope.builder;
    const bool is_main = depth == 0;
    for (const std::string& name : block.inputs) {
      const TensorType& declared = scope.tensors.at(name)->type;
      const TensorType type = is_main ? OuterType(scope, name) : declared;
      const NodeOr input = WithScales(b.Placeholder(name, type), {}, b);
      QMILL_ASSIGN_OR_RETURN(scope.values[name], As(input, declared.scalar, b));
    }
    for (const Operator& op : block.operators) {
      QMILL_RETURN_IF_ERROR(
          InContext(RaiseOperator(op, scope, depth), op.origin));
    }
    Nodes outputs;
    for (const std::string& name : block.outputs) {
      NodeOr output = scope.Find(name);
      if (is_main) {
        const TensorType type = OuterType(scope, name);
        output = WithScales(As(output, type.scalar, b), type.quantization, b);
      }
      QMILL_ASSIGN_OR_RETURN(outputs.emplace_back(), output);
    }
    QMILL_ASSIGN_OR_RETURN(
        Graph graph,
        b.Finish(outputs.size() == 1 ? outputs[0] : b.Tuple(outputs),
                 block.outputs));
    graph.RemoveDeadNodes();
    return graph;
  }

 private:
  struct Scope {
    Scope(const Block& block, const Registry& registry) : builder(registry) {
      for (const Declaration& tensor : block.tensors) {
        tensors[tensor.name] = &tensor;
        builder.ReserveName(tensor.name);
      }
      for (const std::string& name : block.outputs) ++uses[name];
      for (const Operator& op : block.operators) {
        for (const std::string& name : op.inputs) ++uses[name];
        if (op.Int("input_unsigned") != 0) {
          unsigned_names.insert(op.inputs.begin(), op.inputs.end());
        }
        if (op.Int("output_unsigned") != 0) {
          unsigned_names.insert(op.outputs.begin(), op.outputs.end());
        }
      }
    }

    NodeOr Find(const std::string& name) {
      const Node*& value = values[name];
      if (value != nullptr) return value;
      const std::optional<Tensor>& data = tensors.at(name)->data;
      QMILL_REQUIRE(data.has_value(), "tensor '", name,
                    "' is read before anything gives it");
      QMILL_ASSIGN_OR_RETURN(value, builder.Constant(*data));
      builder.Label(*value, name, {});
      return value;
    }

    GraphBuilder builder;
    std::map<std::string, const Declaration*> tensors;
    std::map<std::string, const Node*> values;
    std::map<std::string, int> uses;
    // The bytes that a RESCALE takes or gives as unsigned.
    std::set<std::string> unsigned_names;
  };

  static NodeOr As(const NodeOr& x, ScalarType scalar, GraphBuilder& builder) {
    return x.ok() && (*x)->scalar() == scalar ? x : builder.Cast(x, scalar);
  }

  // The type of an input or output of the model.
  TensorType OuterType(const Scope& scope, const std::string& name) const {
    TensorType type = scope.tensors.at(name)->type;
    if (type.scalar == kInt8 && scope.unsigned_names.contains(name)) {
      type.scalar = kUint8;
    }
    const auto it = scales_.find(name);
    if (it != scales_.end() && IsNarrow(type.scalar)) {
      type.quantization = it->second;
    }
    return type;
  }

  NodeOr ControlFlow(const Operator& op, Nodes operands, GraphBuilder& builder,
                     int depth) {
    const bool is_if = op.op == "COND_IF";
    NodeSpec spec{.op = is_if ? "if" : "while",
                  .operands = std::move(operands)};
    for (const char* role : {is_if ? "then_graph" : "cond_graph",
                             is_if ? "else_graph" : "body_graph"}) {
      const std::string name = op.Text(role);
      const auto block = unused_blocks_.extract(name);
      QMILL_REQUIRE(!block.empty(), "block '", name,
                    "' is missing, or is used twice");
      QMILL_ASSIGN_OR_RETURN(Graph graph,
                             RaiseBlock(*block.mapped(), depth + 1));
      spec.graphs.push_back(std::make_shared<const Graph>(std::move(graph)));
    }
    return builder.Add(std::move(spec));
  }

  NodeOr Convert(const Operator& op, Nodes inputs, Scope& scope, int depth) {
    GraphBuilder& b = scope.builder;
    if (op.op == "CUSTOM") return RaiseCustom(op, std::move(inputs), b);
    if (op.op == "COND_IF" || op.op == "WHILE_LOOP") {
      return ControlFlow(op, std::move(inputs), b, depth);
    }
    const auto it = raisers_.find(op.op);
    QMILL_REQUIRE(it != raisers_.end(), "the operator is not supported");
    QMILL_REQUIRE(inputs.size() >= it->second.inputs && op.outputs.size() == 1,
                  "expected ", it->second.inputs, " operands and one result");
    // A node that has a tensor's name is known by no other.
    const bool owns_input =
        scope.uses[op.inputs[0]] == 1 && inputs[0]->name() == op.inputs[0];
    const Call call{op, std::move(inputs),
                    scope.tensors.at(op.outputs[0])->type, owns_input, b};
    const bool ignores_nan =
        op.Text("nan_mode") == "IGNORE" && IsFloat(call.x()->scalar());
    return ignores_nan ? IgnoringNan(it->second, call) : it->second.raise(call);
  }

  absl::Status RaiseOperator(const Operator& op, Scope& scope, int depth) {
    GraphBuilder& b = scope.builder;
    Nodes inputs;
    for (const std::string& name : op.inputs) {
      QMILL_ASSIGN_OR_RETURN(inputs.emplace_back(), scope.Find(name));
    }
    b.SetSources(op.outputs);
    const int64_t first_new = b.size();
    QMILL_ASSIGN_OR_RETURN(const Node* node,
                           Convert(op, std::move(inputs), scope, depth));
    Nodes results = {node};
    if (node->type().is_tuple()) {
      QMILL_ASSIGN_OR_RETURN(results, b.TupleItems(node));
    }
    QMILL_REQUIRE(results.size() == op.outputs.size(), "it gives ",
                  results.size(), " results, but the file lists ",
                  op.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorType& declared = scope.tensors.at(op.outputs[i])->type;
      NodeOr result = WithScales(results[i], {}, b);
      // The IR has types that TOSA 1.0 stores as others.
      const ScalarType scalar = results[i]->scalar();
      if ((scalar == kUint8 && declared.scalar == kInt8) || scalar == kInt64) {
        result = As(result, declared.scalar, b);
      }
      QMILL_ASSIGN_OR_RETURN(const Node* value, result);
      QMILL_REQUIRE(value->tensor() == declared, "it gives ",
                    ToString(value->tensor()), ", but the file says ",
                    ToString(declared));
      if (value->index() >= first_new) b.Label(*value, op.outputs[i], {});
      scope.values[op.outputs[i]] = value;
    }
    return absl::OkStatus();
  }

  const Scales& scales_;
  const Registry& registry_;
  const Raisers raisers_ = MakeRaisers();
  std::map<std::string, const Block*> unused_blocks_;
};

}  // namespace

NodeOr WithScales(const NodeOr& x, const Quantization& scales,
                  GraphBuilder& builder) {
  if (!x.ok() || (*x)->tensor().quantization == scales) return x;
  if (!scales.empty()) {
    return builder.Op("reshape", {x}, {{"shape", (*x)->shape()}}, scales);
  }
  // Every other operator hands its operand's scales on.
  return builder.Requantize(x, {.to = (*x)->scalar(),
                                .multipliers = {1 << 30},
                                .shifts = {30},
                                .clamp = IntegerRangeOf((*x)->scalar())});
}

absl::StatusOr<Ints> Call::List(const char* name, size_t length) const {
  Ints list = op.Get<Ints>(name);
  QMILL_REQUIRE(
      list.size() == length &&
          std::ranges::all_of(
              list, [](int64_t n) { return n >= INT32_MIN && n <= INT32_MAX; }),
      "its ", name, " must be ", length, " numbers of 32 bits");
  return list;
}

absl::StatusOr<Graph> Raise(const Program& program, const Scales& scales,
                            const Registry& registry) {
  return Walker(program, scales, registry).RaiseBlock(program.blocks[0], 0);
}

}  // namespace qmill::tosa
