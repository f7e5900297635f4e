#include "qmill/ir/upgrade.h"

#include <cmath>

#include "qmill/ir/lookup_table.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/rewriter.h"
#include "table_points.h"

namespace qmill {
namespace {

// The functions that a table is likely to have been built from.
absl::StatusOr<Graph> UsualFunctions(const Registry& registry) {
  GraphBuilder builder(registry);
  const NodeOr x = builder.Placeholder("x", TensorType{});
  NodeOr last = x;
  const auto add = [&](const char* op, Attributes attributes = {}) {
    if (last.ok()) last = builder.Op(op, {x}, std::move(attributes));
  };
  for (const char* op :
       {"sigmoid", "tanh", "hard_swish", "silu", "gelu", "gelu_tanh", "mish",
        "softplus", "exp", "erf", "abs", "neg"}) {
    add(op);
  }
  add("elu", {{"alpha", 1.0}});
  for (const double alpha : {0.2F, 1.0F / 6}) {
    add("hard_sigmoid", {{"alpha", alpha}, {"beta", 0.5}});
  }
  add("leaky_relu", {{"alpha", 0.125}});
  for (int percent = 1; percent <= 50; ++percent) {
    add("leaky_relu", {{"alpha", double{static_cast<float>(percent / 100.0)}}});
  }
  return builder.Finish(last);
}

// How many of every `skip` entries differ from the function's by a step, as
// TFLite's own tables do. Nothing if one differs by more.
std::optional<int> Differences(const Node& table, const Node& function,
                               int64_t skip) {
  const TensorType& x = table.operand(0).tensor();
  const Ints entries = table.TensorAttr("table").ToInts();
  const int64_t spacing = x.scalar == ScalarType::kInt16 ? 128 : 1;
  const auto values = SampleForTable(function, x, skip);
  if (!values.ok()) return {};
  const double step = static_cast<float>(StepBeforeStage(table) * spacing);
  const int64_t zero_point = table.Has("to")
                                 ? table.Int("source_zero_point")
                                 : table.tensor().quantization.zero_point();
  const IntegerRange range = IntegerRangeOf(table.TensorAttr("table").scalar());
  int count = 0;
  for (int64_t i = 0; i < std::ssize(*values); ++i) {
    const int64_t miss =
        std::abs(QuantizeValue((*values)[i], step, zero_point, range) -
                 entries[i * skip]);
    if (miss > 1) return {};
    count += miss;
  }
  return count;
}

bool HasOneScale(const Node& node) {
  return node.tensor().quantization.scales.size() == 1;
}

// The notes that a node lacks.
Attributes GuessMeaning(const Node& node, const Graph& functions) {
  if (node.operands().size() != 1 || !HasOneScale(node) ||
      !HasOneScale(node.operand(0)) || !MeaningOf(node).empty()) {
    return {};
  }
  // The scale of a mean is that of its operand over a count of 2 or more.
  if (DivisorOf(node) > 1 &&
      StepBeforeStage(node) >
          0.75 * node.operand(0).tensor().quantization.scale()) {
    return {{annotation::kSum, 1}};
  }
  if (!node.Is("table")) return {};
  const Node* nearest = nullptr;
  int fewest = INT32_MAX;
  for (const Node* function : absl::MakeSpan(functions.nodes()).subspan(1)) {
    // A few entries rule out most.
    if (fewest == 0 || !Differences(node, *function, 64)) continue;
    const int count = Differences(node, *function, 1).value_or(INT32_MAX);
    if (count < fewest) std::tie(nearest, fewest) = std::pair(function, count);
  }
  return nearest != nullptr ? FunctionNotes(nearest->spec()) : Attributes();
}

// Unlike a Rewriter, this leaves a region its program, which notes do not
// change.
absl::StatusOr<bool> NoteMeanings(Graph& graph, const Graph& functions) {
  bool noted = false;
  std::map<const Node*, NodeSpec> around;
  for (const Node* node : graph.nodes()) {
    for (auto& [key, value] : GuessMeaning(*node, functions)) {
      graph.Annotate(*node, key, std::move(value));
      noted = true;
    }
    if (node->spec().graphs.empty()) continue;
    NodeSpec spec = node->spec();
    QMILL_ASSIGN_OR_RETURN(const bool inside,
                           TransformNestedGraphs(spec, [&](Graph& nested) {
                             return NoteMeanings(nested, functions);
                           }));
    spec.attributes = node->spec().attributes;
    if (inside) around[node] = std::move(spec);
  }
  if (around.empty()) return noted;
  GraphBuilder builder(graph.registry());
  for (const Node* node : graph.nodes()) {
    NodeSpec spec = around.contains(node) ? around[node] : node->spec();
    for (const Node*& x : spec.operands) x = builder.nodes()[x->index()];
    QMILL_RETURN_IF_ERROR(builder.Add(std::move(spec)).status());
  }
  QMILL_ASSIGN_OR_RETURN(graph,
                         builder.Finish(builder.nodes()[graph.result().index()],
                                        graph.output_names()));
  return true;
}

}  // namespace

absl::Status UpgradeGraph(Graph& graph) {
  bool lacks_notes = false;
  bool stuffs_zeros = false;
  bool has_programs = false;
  WalkNodes(graph, [&](const Node& node) {
    lacks_notes |= (node.Is("table") || node.Is("mean")) && HasOneScale(node) &&
                   MeaningOf(node).empty();
    stuffs_zeros |=
        node.Is("pad") && node.tensor().rank() == 6 && !IsFloat(node.scalar());
    has_programs |= node.Has("program");
  });
  // Float graphs stay as they are, for their statistics to suit them.
  if (stuffs_zeros && !has_programs) {
    QMILL_RETURN_IF_ERROR(RecognizeOperators(graph, [](const OpDef& op) {
                            return op.name() == "conv2d_transpose";
                          }).status());
  }
  if (!lacks_notes) return absl::OkStatus();
  QMILL_ASSIGN_OR_RETURN(const Graph functions,
                         UsualFunctions(graph.registry()));
  return NoteMeanings(graph, functions).status();
}

}  // namespace qmill
