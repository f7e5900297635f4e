// Walks a graph: constants, boundaries, control flow and custom operators.

#include "lower.h"

#include <algorithm>

#include "common/legal_form.h"
#include "common/unique_names.h"
#include "custom.h"
#include "manifest.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/rewriter.h"
#include "qmill/ir/version.h"

namespace qmill::tosa {
namespace {

using enum ScalarType;

// The limits of level 8K that a graph is likely to meet.
constexpr int64_t kLevelRank = 6;
constexpr int64_t kLevelWindow = 8192;

TensorType CarrierTypeOf(const TensorType& type) {
  return {CarrierOf(type.scalar), type.shape};
}

// Unsigned bytes enter and leave a model, or a custom operator, as they are.
TensorType OuterTypeOf(const TensorType& type) {
  return type.scalar == kUint8 ? type : CarrierTypeOf(type);
}

Value FromOuter(Emitter& e, Value x) {
  return x->scalar() == kUint8 ? e.Recenter(x, 128, kInt8) : x;
}

Value ToOuter(Emitter& e, Value x, const TensorType& type) {
  return type.scalar == kUint8 ? e.Recenter(x, 0, kUint8, 128) : x;
}

bool TakesPool(const Node& node) {
  const Window window = Window::Of(node);
  return window.rows.span() * window.columns.span() == window.taps();
}

class Walker {
 public:
  Walker(Version version, const WriteMessages& messages)
      : program_{version}, messages_(messages) {
    for (const auto add :
         {AddLayerConverters, AddMathConverters, AddMovementConverters,
          AddNormConverters, AddScalingConverters}) {
      add(converters_);
    }
  }

  absl::StatusOr<Program> Run(const Graph& source) {
    Graph graph = source.Clone();
    QMILL_RETURN_IF_ERROR(RecognizeOperators(graph, [&](const OpDef& op) {
                            return converters_.contains(op.name());
                          }).status());
    const auto warn = [&](const Node& node) {
      messages_.warn(
          absl::StrCat(node.Describe(),
                       ": TOSA cannot express its integer form, so it runs in "
                       "float; results may differ by one step"));
    };
    QMILL_RETURN_IF_ERROR(LegalizeForFormat(
        graph, std::bind_front(&Walker::Accepts, this), {.report = warn}));
    QMILL_RETURN_IF_ERROR(LowerGraph(graph, "main").status());
    WarnOfInt64(graph);
    WarnOfLevel();
    return std::move(program_);
  }

 private:
  absl::Status Accepts(const Node& node) const {
    const OpDef& op = node.op();
    if ((converters_.contains(op.name()) && IsWithin(limits_, node)) ||
        op.Has(kStructural) ||
        (op.nested_graphs() > 0 && !node.Is(Structure::kScan)) ||
        ExportNameOf(op) != nullptr) {
      return absl::OkStatus();
    }
    QMILL_REQUIRE(op.owner() != kIrLibrary.name && !op.Find<Decompose>(),
                  "TOSA has no such operator; ",
                  op.Find<QuantRule>() != nullptr
                      ? "compile the model with -p tosa, which makes it a table"
                      : kCutOrSplit);
    return absl::OkStatus();
  }

  // Adds a block, and gives its name.
  absl::StatusOr<std::string> LowerGraph(const Graph& source,
                                         const std::string& wish) {
    QMILL_ASSIGN_OR_RETURN(const Graph graph, InlineRegions(source));
    const size_t place = program_.blocks.size();
    program_.blocks.emplace_back();
    const bool is_main = place == 0;
    std::string name = block_names_.Claim(wish);

    Emitter e(graph.registry());
    std::vector<Values> values(graph.nodes().size());
    for (const Node* node : graph.nodes()) {
      e.SetOrigin(*node);
      const auto lowered = node->Is(Structure::kPlaceholder)
                               ? Inputs(*node, is_main, e)
                               : LowerNode(*node, values, e);
      if (!lowered.ok()) return InContext(lowered.status(), node->Describe());
      values[node->index()] = *lowered;
    }
    Values outputs = values[graph.result().index()];
    for (size_t i = 0; is_main && i < outputs.size(); ++i) {
      outputs[i] = ToOuter(e, outputs[i], graph.output_types()[i]);
    }
    QMILL_ASSIGN_OR_RETURN(Block block,
                           e.Finish(outputs, OutputNamesOf(source)));
    block.name = name;
    program_.blocks[place] = std::move(block);
    return name;
  }

  static Values Inputs(const Node& node, bool is_main, Emitter& e) {
    Values inputs;
    for (const TensorType& type : node.type().elements()) {
      const Value input =
          e.Input(is_main ? OuterTypeOf(type) : CarrierTypeOf(type));
      e.Name(input, node.name());
      inputs.push_back(FromOuter(e, input));
    }
    return inputs;
  }

  absl::StatusOr<Values> LowerNode(const Node& node,
                                   const std::vector<Values>& values,
                                   Emitter& e) {
    Site site{node, {}, e, program_.version, messages_};
    for (const Node* operand : node.operands()) {
      const Values& elements = values[operand->index()];
      site.operands.insert(site.operands.end(), elements.begin(),
                           elements.end());
    }
    for (const TensorType& type : node.type().elements()) {
      QMILL_REQUIRE(type.elements() > 0, "TOSA has no tensor of shape ",
                    ToString(type.shape));
    }
    if (node.Is(Structure::kTuple)) return site.operands;
    if (node.Is(Structure::kTupleItem))
      return Values{site.operands[node.Int("index")]};
    if (node.Is(Structure::kIf) || node.Is(Structure::kWhile))
      return ControlFlow(site);
    if (const Tensor* data = node.constant()) {
      QMILL_ASSIGN_OR_RETURN(const Tensor carried, Carried(*data));
      const Value constant = e.Constant(carried);
      e.Name(constant, node.name());
      return Values{constant};
    }
    const auto converter = converters_.find(node.op().name());
    if (converter == converters_.end() || !IsWithin(limits_, node))
      return Custom(site);

    const Values given = site.operands;
    const bool widens = WidensHalfFloats(node);
    for (Value& operand : site.operands) {
      if (widens && IsFloat(operand->scalar())) {
        operand = e.Cast(operand, kFloat32);
      }
    }
    QMILL_ASSIGN_OR_RETURN(Value result, converter->second(site));
    if (IsFloat(node.scalar())) result = e.Cast(result, node.scalar());
    result = e.Reshape(result, node.shape());
    if (std::ranges::all_of(given, [&](Value operand) {
          return operand->index < result->index;
        })) {
      e.Name(result, node.name());
    }
    return Values{result};
  }

  absl::StatusOr<Values> ControlFlow(const Site& site) {
    const bool is_if = site.node.Is(Structure::kIf);
    Attributes attributes;
    for (const int i : {0, 1}) {
      const std::string role = is_if    ? (i == 0 ? "then" : "else")
                               : i == 0 ? "cond"
                                        : "body";
      QMILL_ASSIGN_OR_RETURN(attributes[role + "_graph"],
                             LowerGraph(site.node.graph(i), role));
    }
    std::vector<TensorType> results;
    for (const TensorType& type : site.node.type().elements()) {
      results.push_back(CarrierTypeOf(type));
    }
    return site.e.Op(is_if ? "COND_IF" : "WHILE_LOOP", site.operands, results,
                     std::move(attributes));
  }

  static absl::StatusOr<Values> Custom(const Site& site) {
    const Node& node = site.node;
    QMILL_REQUIRE(node.op().nested_graphs() == 0 && !node.op().takes_tuples(),
                  "a CUSTOM operator takes only tensors");
    Values inputs;
    for (size_t i = 0; i < site.operands.size(); ++i) {
      inputs.push_back(
          ToOuter(site.e, site.operands[i], node.operand(i).tensor()));
    }
    std::vector<TensorType> types;
    for (const TensorType& type : node.type().elements()) {
      types.push_back(OuterTypeOf(type));
    }
    QMILL_ASSIGN_OR_RETURN(Attributes attributes,
                           CustomAttributesOf(node, site.e.registry()));
    site.Warn("written as CUSTOM, which the target must implement");
    Values results = site.e.Op("CUSTOM", inputs, types, std::move(attributes));
    for (Value& result : results) result = FromOuter(site.e, result);
    return results;
  }

  void WarnOfInt64(const Graph& graph) const {
    const Node* first = nullptr;
    WalkNodes(graph, [&](const Node& node) {
      if (first != nullptr || node.constant() != nullptr) return;
      if (node.scalar() == kInt64) first = &node;
    });
    if (first == nullptr) return;
    messages_.warn(absl::StrCat("TOSA has no int64, so ", first->Describe(),
                                " and any other such tensors are int32"));
  }

  // The most of dilation times kernel, over the axes of a convolution.
  static int64_t ReachOf(const Operator& op, const Block& block) {
    if (!op.op.ends_with("CONV2D")) return 0;
    const Shape& weights =
        std::ranges::find(block.tensors, op.inputs[1], &Declaration::name)
            ->type.shape;
    Ints dilation = op.Get<Ints>("dilation");
    dilation.resize(2, 1);
    const size_t first = op.op == "DEPTHWISE_CONV2D" ? 0 : 1;
    return std::max(dilation[0] * weights[first],
                    dilation[1] * weights[first + 1]);
  }

  void WarnOfLevel() const {
    for (const Block& block : program_.blocks) {
      for (const Declaration& tensor : block.tensors) {
        if (tensor.type.rank() <= kLevelRank) continue;
        return messages_.warn(absl::StrCat("tensor '", tensor.name,
                                           "' has rank ", tensor.type.rank(),
                                           ", which is beyond TOSA level 8K"));
      }
      for (const Operator& op : block.operators) {
        if (ReachOf(op, block) > kLevelWindow) {
          return messages_.warn(absl::StrCat(
              op.origin,
              ": its dilation times its kernel is beyond TOSA level 8K"));
        }
        for (const char* key : {"kernel", "stride", "dilation", "pad"}) {
          for (const int64_t size : op.Get<Ints>(key)) {
            if (size <= kLevelWindow) continue;
            return messages_.warn(absl::StrCat(op.origin, ": its ", key,
                                               " is beyond TOSA level 8K"));
          }
        }
      }
    }
  }

  Program program_;
  const WriteMessages& messages_;
  Converters converters_;
  const Limits limits_ = {
      {"avg_pool", TakesPool},
      {"conv2d_transpose", TakesTransposedConv},
      {"max_pool", TakesPool},
      {"instance_norm", TakesNorm},
      {"layer_norm", TakesNorm},
      {"rms_norm", TakesNorm},
      {"softmax", [](const Node& node) { return !IsFloat(node.scalar()); }}};
  UniqueNames block_names_;
};

}  // namespace

ScalarType CarrierOf(ScalarType scalar) {
  if (scalar == kUint8 || scalar == kInt4) return kInt8;
  return scalar == kInt64 ? kInt32 : scalar;
}

absl::StatusOr<Tensor> Carried(const Tensor& data) {
  const TensorType type = CarrierTypeOf(data.type());
  if (type.scalar == data.scalar()) return data.View(type);
  const IntegerRange range = IntegerRangeOf(type.scalar);
  Ints numbers = data.ToInts();
  for (int64_t& number : numbers) {
    number -= OffsetOf(data.scalar());
    QMILL_REQUIRE(range.Contains(number), "TOSA has no int64, and ", number,
                  " does not fit int32");
  }
  return Tensor::FromInts(type, numbers);
}

Value Site::Number(size_t i, int64_t zero_point) const {
  const Value operand = operands[i];
  if (IsFloat(operand->scalar())) return operand;
  if (operand->scalar() == kInt8) {
    return e.Recenter(operand, Zero(i, zero_point), kInt32);
  }
  const Value wide = e.Cast(operand, kInt32);
  return zero_point == 0 ? wide : e.Map("SUB", {wide, zero_point});
}

Value Site::Stored(Value number) const {
  if (IsFloat(number->scalar())) return number;
  const int64_t offset = OffsetOf(node.scalar());
  return e.Cast(offset == 0 ? number : e.Map("BITWISE_XOR", {number, offset}),
                CarrierOf(node.scalar()));
}

void Site::Warn(absl::string_view message) const {
  messages.warn(absl::StrCat(node.Describe(), ": ", message));
}

absl::StatusOr<Program> Lower(const Graph& graph, Version version,
                              const WriteMessages& messages) {
  return Walker(version, messages).Run(graph);
}

}  // namespace qmill::tosa
