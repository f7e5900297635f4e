#include "quantize/quantizer.h"

#include <algorithm>
#include <cmath>

#include "calibrate/statistics.h"
#include "qmill/ir/lookup_table.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/states.h"
#include "quantize/quantize.h"
#include "quantize/replay.h"

namespace qmill {
namespace {

using Kind = QuantRule::Kind;

// Each value is made once, in the type that its operator gives, and converted
// for each user that wants another.
class Quantizer {
 public:
  Quantizer(const Graph& graph, const Plan& plan, const Givens& givens,
            PassContext& context)
      : graph_(graph),
        plan_(plan),
        givens_(givens),
        context_(context),
        builder_(graph.registry()),
        values_(graph.nodes().size()) {}

  absl::StatusOr<Graph> Run() {
    if (std::ranges::any_of(plan_.nodes, Replays)) {
      QMILL_ASSIGN_OR_RETURN(
          replay_, TwinReplay::Start(graph_, givens_.fit_samples, context_));
    }
    for (const Node* node : graph_.nodes()) builder_.ReserveName(node->name());
    for (const Node* node : graph_.nodes()) {
      if (node == &graph_.result() && node->Is(Structure::kTuple)) break;
      if (context_.cancelled()) return absl::CancelledError("cancelled");
      const NodeOr built = Build(*node);
      if (!built.ok()) return InContext(built.status(), node->Describe());
      values_[node->index()].node = *built;
      if (replay_) replay_->Pair(*node, **built);
    }
    QMILL_ASSIGN_OR_RETURN(Graph quantized,
                           builder_.Finish(Result(), graph_.output_names()));
    quantized.RemoveDeadNodes();
    return quantized;
  }

 private:
  struct Value {
    const Node* node = nullptr;
    std::optional<Requantization> folded;
    // Conversions of a narrow or float value, which its users share.
    std::vector<const Node*> conversions;
  };

  static bool Replays(const NodePlan& plan) {
    return plan.rule != nullptr && plan.rule->kind == Kind::kAccumulate &&
           plan.scheme.replays_data();
  }

  static bool IsConvertible(const Node& value) {
    return !value.type().is_tuple() && value.scalar() == ScalarType::kFloat32;
  }

  // The scheme in which a value is narrowed for a float user, or an output.
  const Scheme& OwnScheme(const Node& value) const {
    const Scheme& scheme = plan_[value].scheme;
    return scheme.is_integer() ? scheme : plan_.base;
  }

  // The narrow type in which `user` takes a wide value; null is an output.
  absl::StatusOr<TensorType> NarrowType(const Node& value,
                                        const Node* user) const {
    if (user == nullptr || plan_[*user].rule == nullptr) {
      return OwnScheme(value).TypeOf(value);
    }
    const NodePlan& plan = plan_[*user];
    QMILL_ASSIGN_OR_RETURN(
        TensorType type,
        plan.scheme.TypeOf(plan.rule->kind == Kind::kUnifyInputs ? *user
                                                                 : value));
    type.shape = value.shape();
    return type;
  }

  NodeOr Requantized(const Node& value, const TensorType& type) {
    const Value& made = values_[value.index()];
    const NodePlan& plan = plan_[value];
    const bool wide = IsWide(made.node->scalar());
    std::optional<Requantization> stage = made.folded;
    if (!stage) {
      const int64_t divisor = wide && plan.rule != nullptr && plan.rule->divisor
                                  ? plan.rule->divisor(value)
                                  : 1;
      QMILL_ASSIGN_OR_RETURN(
          stage, Requantization::Between(made.node->tensor(), type,
                                         plan.scheme.method, divisor));
    }
    NodeSpec spec{.op = wide ? "requantize" : "rescale",
                  .operands = {made.node}};
    if (wide) {
      stage->clamp = QuantizeBounds(ClipOf(value), type);
      spec.name = value.name();
    }
    stage->AttachTo(spec);
    return builder_.Add(std::move(spec));
  }

  NodeOr Convert(const Node& value, const TensorType& type) {
    const Node* made = values_[value.index()].node;
    if (const Tensor* constant = value.constant()) {
      // The largest float32, as masks hold it, would round to an infinity.
      const float largest =
          RangeOf(IsFloat(type.scalar) ? type.scalar : ScalarType::kFloat32)
              .max;
      std::vector<float> values = constant->ToFloats();
      for (float& x : values)
        x = std::isinf(x) ? x : std::clamp(x, -largest, largest);
      return builder_.Constant(Tensor::FromReal(type, values));
    }
    if (IsFloat(made->scalar())) {
      return IsFloat(type.scalar)
                 ? builder_.Cast(made, type.scalar)
                 : builder_.Quantize(made, type.scalar, type.quantization);
    }
    const bool changes_type = plan_[value].scheme.keeps_type &&
                              IsWide(made->scalar()) &&
                              type.scalar != OwnScheme(value).activations;
    if (!IsFloat(type.scalar) && !changes_type) return Requantized(value, type);
    // Only narrow data may leave an accelerator.
    if (IsWide(made->scalar())) {
      QMILL_ASSIGN_OR_RETURN(const TensorType narrow,
                             NarrowType(value, nullptr));
      QMILL_ASSIGN_OR_RETURN(made, Requantized(value, narrow));
    }
    if (IsFloat(type.scalar)) return builder_.Dequantize(made, type.scalar);
    QMILL_ASSIGN_OR_RETURN(const Requantization stage,
                           Requantization::Between(made->tensor(), type,
                                                   plan_[value].scheme.method));
    return builder_.Requantize(made, stage);
  }

  NodeOr In(const TensorType& type, const Node& value) {
    Value& made = values_[value.index()];
    if (made.node->tensor() == type) return made.node;
    for (const Node* conversion : made.conversions) {
      if (conversion->tensor() == type) return conversion;
    }
    builder_.SetSources(value.sources());
    QMILL_ASSIGN_OR_RETURN(const Node* converted, Convert(value, type));
    // Each use gets a requantize of its own; hoisting merges them.
    if (!converted->Is("requantize")) made.conversions.push_back(converted);
    return converted;
  }

  NodeOr IntegerOperand(const Node& value, const Node& user) {
    const NodePlan& plan = plan_[user];
    const TensorType& made = values_[value.index()].node->tensor();
    const bool suits =
        made.scalar == plan.scheme.activations &&
        plan.rule->kind != Kind::kUnifyInputs &&
        (!plan.scheme.is_symmetric() || made.quantization.zero_point() == 0);
    if (suits) return In(made, value);
    QMILL_ASSIGN_OR_RETURN(const TensorType type, NarrowType(value, &user));
    return In(type, value);
  }

  NodeOr Operand(const Node& user, size_t i) {
    const Node& value = user.operand(i);
    const NodePlan& plan = plan_[user];
    const auto* rule = user.op().Find<QuantRule>();
    // Weights are quantized with their layer, and a float bias stays float32.
    const bool is_parameter = rule != nullptr &&
                              rule->kind == Kind::kAccumulate &&
                              i >= (plan.rule != nullptr ? 1 : 2);
    if (!IsConvertible(value)) return values_[value.index()].node;
    if (is_parameter) return In(value.tensor(), value);
    if (plan.rule != nullptr) return IntegerOperand(value, user);
    return In({plan.scheme.activations, value.shape()}, value);
  }

  // The one type in which all users take the node's wide result, if there is
  // one.
  absl::StatusOr<std::optional<TensorType>> OnlyNeed(const Node& node) const {
    std::vector<const Node*> users = plan_[node].users;
    if (&node == &graph_.result()) users.push_back(nullptr);
    std::optional<TensorType> only;
    for (const Node* user : users) {
      QMILL_ASSIGN_OR_RETURN(const TensorType type, NarrowType(node, user));
      if (only && type != *only) return std::nullopt;
      only = type;
    }
    return only;
  }

  NodeOr BuildAccumulator(const Node& node, const Node* x) {
    const Scheme& scheme = plan_[node].scheme;
    AccumulatorSetting setting{.input = x->tensor(),
                               .threads = context_.threads};
    if (scheme.method == RequantizeMethod::kArithFolded &&
        scheme.activations == ScalarType::kInt8) {
      QMILL_ASSIGN_OR_RETURN(setting.fold_for, OnlyNeed(node));
    }
    const auto given = givens_.layers.find(&node);
    const bool is_given = given != givens_.layers.end() && !setting.fold_for &&
                          given->second.input == x->tensor().quantization;
    if (scheme.replays_data() && !is_given) {
      QMILL_ASSIGN_OR_RETURN(setting.seen, replay_->InputsOf(node, *x));
    }
    QMILL_ASSIGN_OR_RETURN(Accumulator parts,
                           is_given
                               ? given->second.parts
                               : QuantizeAccumulator(node, scheme, setting));
    values_[node.index()].folded = std::move(parts.folded);
    Attributes attributes = node.spec().attributes;
    attributes.erase("clip");
    if (const int64_t zero_point = x->tensor().quantization.zero_point()) {
      attributes["input_zero_point"] = zero_point;
    }
    return builder_.Op(
        node.op().name(),
        {x, builder_.Constant(parts.weights), builder_.Constant(parts.bias)},
        std::move(attributes), std::move(parts.sum));
  }

  NodeOr BuildInteger(const Node& node,
                      const std::vector<const Node*>& operands) {
    const NodePlan& plan = plan_[node];
    if (plan.rule->kind == Kind::kAccumulate) {
      return BuildAccumulator(node, operands[0]);
    }
    if (plan.rule->kind == Kind::kLookupTable) {
      QMILL_ASSIGN_OR_RETURN(const TensorType result, plan.scheme.TypeOf(node));
      return BuildLookupTable(node, operands[0], result, builder_);
    }
    if (plan.rule->lower) return plan.rule->lower(node, operands, builder_);
    NodeSpec spec = Rewriter::Like(node);
    spec.operands = operands;
    return builder_.Add(std::move(spec));
  }

  // Only the weights of a product that is taken in integers need headroom.
  NodeOr IntegerWeights(const Node& node, size_t i) {
    const NodePlan& plan = plan_[node];
    Scheme scheme = plan.scheme;
    if (plan.stores_integers || node.op().Find<CountMacs>() == nullptr)
      scheme.headroom = Headroom::kNone;
    QMILL_ASSIGN_OR_RETURN(
        Tensor weights,
        QuantizeWeights(*node.operand(i).constant(), scheme, context_.threads));
    const NodeOr stored = builder_.Constant(std::move(weights));
    return plan.stores_integers
               ? builder_.Dequantize(stored, scheme.activations, /*backend=*/"")
               : stored;
  }

  // A conversion that the model came with lies between integers now, if the
  // layer beside it has become one. Null for any other node.
  NodeOr BuildConversion(const Node& node) {
    if (!node.op().Has(kConverts) || node.operands().size() != 1)
      return nullptr;
    const Node* x = values_[node.operand(0).index()].node;
    const auto is_activation = [](const TensorType& type) {
      return IsWide(type.scalar) ? !type.quantization.empty()
                                 : type.quantization.scales.size() == 1;
    };
    if (x->constant() != nullptr || !is_activation(x->tensor())) return nullptr;
    if (node.Is("dequantize") && IsConvertible(node)) {
      // A sum that only floats read is not narrowed for them.
      const bool is_wanted = std::ranges::any_of(
          plan_[node].users,
          [&](const Node* user) { return plan_[*user].rule != nullptr; });
      return is_wanted || plan_.integer_io ? x : nullptr;
    }
    if (!IsConvertible(node.operand(0)) || !IsNarrow(node.scalar()) ||
        !is_activation(node.tensor()) || node.Int("bits") != 0)
      return nullptr;
    return In(node.tensor(), node.operand(0));
  }

  // The body takes its sequences as they come, and says how what it carries
  // must.
  NodeOr BuildLoop(const Node& node) {
    QMILL_ASSIGN_OR_RETURN(const Graph prepared,
                           PrepareToQuantize(node.graph()));
    Scheme scheme = plan_[node].scheme;
    scheme.activations = kLoopType;
    scheme.fit_weights = false;
    scheme.bias_correction =
        std::min(scheme.bias_correction, BiasCorrection::kPlain);
    NodeSpec spec = node.spec();
    Givens givens;
    const int64_t carried = Scan::Of(node).carried;
    for (int64_t i = carried; i < std::ssize(spec.operands); ++i) {
      QMILL_ASSIGN_OR_RETURN(spec.operands[i], Operand(node, i));
      TensorType& type = givens.input_types[prepared.inputs()[i]] =
          spec.operands[i]->tensor();
      type.shape.erase(type.shape.begin());
    }
    const Plan plan = Plan::Make(prepared, scheme, /*integer_io=*/true, {});
    QMILL_ASSIGN_OR_RETURN(Graph body,
                           BuildQuantized(prepared, plan, givens, context_));
    QMILL_RETURN_IF_ERROR(FuseRequantizations(body, context_));
    for (int64_t i = 0; i < carried; ++i) {
      QMILL_ASSIGN_OR_RETURN(spec.operands[i],
                             In(body.inputs()[i]->tensor(), node.operand(i)));
    }
    spec.graphs = {std::make_shared<const Graph>(std::move(body))};
    return builder_.Add(std::move(spec));
  }

  NodeOr Build(const Node& node) {
    if (node.Is(Structure::kScan) && plan_[node].rule != nullptr)
      return BuildLoop(node);
    if (NodeOr conversion = BuildConversion(node);
        !conversion.ok() || *conversion != nullptr)
      return conversion;
    const NodePlan& plan = plan_[node];
    NodeSpec spec = node.spec();
    spec.annotations.erase(kChannelsAnnotation);
    const int weights = plan.row_scaled        ? plan.row_scaled->weights
                        : plan.stores_integers ? 1
                                               : -1;
    for (int i = 0; i < std::ssize(spec.operands); ++i) {
      if (i != weights) {
        QMILL_ASSIGN_OR_RETURN(spec.operands[i], Operand(node, i));
      }
    }
    builder_.SetSources(node.sources());
    if (weights >= 0) {
      QMILL_ASSIGN_OR_RETURN(spec.operands[weights],
                             IntegerWeights(node, weights));
    }
    if (plan.rule != nullptr || plan.row_scaled != nullptr) {
      const int64_t first_new = builder_.size();
      QMILL_ASSIGN_OR_RETURN(
          const Node* made,
          plan.row_scaled
              ? plan.row_scaled->build(node, plan.scheme.activations,
                                       spec.operands, builder_)
              : BuildInteger(node, spec.operands));
      QMILL_REQUIRE(made != nullptr && (plan.rule == nullptr ||
                                        !made->tensor().quantization.empty()),
                    "its quantization rule gave no quantized node");
      // The name of a wide value goes to its first requantization.
      if (made->index() >= first_new) {
        builder_.Label(*made,
                       node.name() + (IsWide(made->scalar()) ? "/sum" : ""),
                       spec.annotations);
      }
      return made;
    }
    if (givens_.input_types.contains(&node)) {
      spec.type = givens_.input_types.at(&node);
    } else if (node.Is(Structure::kPlaceholder) && plan.scheme.is_integer()) {
      QMILL_ASSIGN_OR_RETURN(spec.type, OwnScheme(node).TypeOf(node));
    } else if (IsHalfFloat(plan.scheme.activations)) {
      for (auto& [name, value] : spec.attributes) {
        const auto* tensor = std::get_if<Tensor>(&value);
        if (tensor == nullptr || !IsFloat(tensor->scalar())) continue;
        value = Tensor::FromFloats({plan.scheme.activations, tensor->shape()},
                                   tensor->ToFloats());
      }
    }
    if (!plan.why_float.empty()) {
      spec.annotations[annotation::kWhyFloat] = plan.why_float;
    }
    return builder_.Add(std::move(spec));
  }

  NodeOr Output(const Node& value) {
    const Node* made = values_[value.index()].node;
    if (!IsConvertible(value)) return made;
    if (!plan_.integer_io) return In(value.tensor(), value);
    if (IsNarrow(made->scalar())) return made;
    Scheme scheme = OwnScheme(value);
    if (plan_[value].ends_finely) scheme.activations = ScalarType::kInt16;
    QMILL_ASSIGN_OR_RETURN(const TensorType type, scheme.TypeOf(value));
    return In(type, value);
  }

  NodeOr Result() {
    const Node& result = graph_.result();
    const bool is_tuple = result.Is(Structure::kTuple);
    const std::vector<State> states = StatesOf(graph_);
    std::vector<const Node*> outputs;
    for (const Node* value :
         is_tuple ? result.operands() : std::vector{&result}) {
      const auto state =
          std::ranges::find(states, std::ssize(outputs), &State::output);
      QMILL_ASSIGN_OR_RETURN(
          outputs.emplace_back(),
          state == states.end()
              ? Output(*value)
              : In(values_[graph_.inputs()[state->input]->index()]
                       .node->tensor(),
                   *value));
    }
    return is_tuple ? builder_.Copy(result, std::move(outputs)) : outputs[0];
  }

  const Graph& graph_;
  const Plan& plan_;
  const Givens& givens_;
  PassContext& context_;
  std::unique_ptr<TwinReplay> replay_;
  GraphBuilder builder_;
  std::vector<Value> values_;
};

}  // namespace

absl::StatusOr<Graph> BuildQuantized(const Graph& prepared, const Plan& plan,
                                     const Givens& givens,
                                     PassContext& context) {
  return Quantizer(prepared, plan, givens, context).Run();
}

}  // namespace qmill
