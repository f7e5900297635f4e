#include "export/exporter.h"

#include "absl/strings/str_join.h"
#include "export/target_node.h"
#include "flatbuffers/flexbuffers.h"
#include "qmill/ir/file.h"
#include "qmill/ir/pass.h"

namespace qmill::tflite_export {
namespace {

constexpr char kFormat[] = "tflite";
constexpr char kInFloat[] =
    "TFLite has no integer kernel like it, so it runs in float; results may "
    "differ by one step";

// Whether a node takes NCHW to NHWC, or with `back` the other way.
bool ChangesLayout(const Node& node, bool back) {
  if (node.operands().size() != 1 || node.operand(0).tensor().rank() != 4) {
    return false;
  }
  const Ints order = back ? Ints{0, 3, 1, 2} : Ints{0, 2, 3, 1};
  if (node.Is("transpose")) return node.IntList("permutation") == order;
  const Shape& x = node.operand(0).shape();
  return node.Is("reshape") && TransposeKeepsOrder(x, order) &&
         node.shape() == Shape{x[0], x[order[1]], x[order[2]], x[order[3]]};
}

// By node index: whether it is NCHW, going by what is later done to it.
std::vector<bool> ReadAsChannelsFirst(const Graph& graph) {
  std::vector<bool> first(graph.nodes().size());
  for (size_t i = first.size(); i-- > 0;) {
    const Node& node = *graph.nodes()[i];
    const bool keeps_axes =
        node.op().Has(kElementwise) || node.op().Has(kPermutable);
    for (const Node* operand : node.operands()) {
      if (operand->tensor().rank() == 4 &&
          (ChangesLayout(node, false) || (keeps_axes && first[i]))) {
        first[operand->index()] = true;
      }
    }
  }
  return first;
}

// The same, going by where it came from. A pixel shuffle to one channel ends in
// a reshape of six axes.
bool IsMadeChannelsFirst(const Node* node) {
  while (node->tensor().rank() == 4 && !node->operands().empty() &&
         (node->op().Has(kElementwise) || node->op().Has(kPermutable))) {
    node = &node->operand(0);
  }
  return ChangesLayout(*node, true) ||
         (node->Is("reshape") && node->tensor().rank() == 4 &&
          node->shape()[1] == 1 && node->operand(0).tensor().rank() == 6 &&
          node->operand(0).tensor().channels() == 1);
}

// Transposes beyond a conversion, which cancel-transposes does not cross.
NodeOr SinkPastConversion(const Node& node, Rewriter& rewriter) {
  if (!node.op().Has(kConverts) || !node.operand(0).Is("transpose") ||
      node.tensor().quantization.per_channel() ||
      node.operand(0).tensor().quantization.per_channel() ||
      !node.operand(0).spec().quantization.empty() ||
      node.IntList("shift").size() > 1) {
    return nullptr;
  }
  NodeSpec spec = Rewriter::Like(node);
  spec.operands = node.operand(0).operands();
  return rewriter.Transpose(rewriter.Add(std::move(spec)),
                            node.operand(0).IntList("permutation"));
}

absl::StatusOr<Graph> WithChannelsLast(const Graph& graph,
                                       const WriteRequest& request) {
  const std::string which = request.options.String("channels_last");
  const std::vector<bool> is_first = ReadAsChannelsFirst(graph);
  GraphBuilder builder(graph.registry());
  for (const Node* node : graph.nodes()) builder.ReserveName(node->name());
  std::vector<const Node*> copies;
  for (const Node* node : graph.nodes()) {
    NodeSpec spec = node->spec();
    for (const Node*& operand : spec.operands)
      operand = copies[operand->index()];
    const bool turns = node->Is(Structure::kPlaceholder) &&
                       which != "outputs" && is_first[node->index()];
    if (turns) {
      TensorType type = node->tensor();
      std::rotate(type.shape.begin() + 1, type.shape.begin() + 2,
                  type.shape.end());
      request.messages.print(absl::StrCat("input '", node->name(), "' is ",
                                          ToString(type.shape), "\n"));
      spec.type = std::move(type);
    }
    const NodeOr copy = builder.Add(std::move(spec));
    QMILL_ASSIGN_OR_RETURN(
        copies.emplace_back(),
        turns ? builder.Transpose(copy, {0, 3, 1, 2}) : copy);
  }
  const Node* result = copies[graph.result().index()];
  std::vector<const Node*> outputs =
      result->Is(Structure::kTuple) ? result->operands() : std::vector{result};
  for (size_t i = 0; which != "inputs" && i < outputs.size(); ++i) {
    if (!IsMadeChannelsFirst(outputs[i])) continue;
    QMILL_ASSIGN_OR_RETURN(outputs[i],
                           builder.Transpose(outputs[i], {0, 2, 3, 1}));
    request.messages.print(absl::StrCat("output ", i, " is ",
                                        ToString(outputs[i]->shape()), "\n"));
  }
  if (builder.size() == std::ssize(graph.nodes())) {
    request.messages.warn("--channels-last found no NCHW image to change");
  }
  QMILL_ASSIGN_OR_RETURN(Graph turned, builder.Finish(builder.Tuple(outputs),
                                                      graph.output_names()));
  turned.RemoveDeadNodes();
  PassContext context;
  for (bool changed = true; changed;) {
    QMILL_RETURN_IF_ERROR(
        RunPass("cancel-transposes", turned, context).status());
    QMILL_ASSIGN_OR_RETURN(changed,
                           Rewriter::Apply(turned, SinkPastConversion));
  }
  return turned;
}

// As a table may, unlike a sum.
bool GivesPlainIntegers(const Node& node) {
  return node.op().Find<FloatForm>() != nullptr &&
         node.tensor().quantization.empty();
}

absl::Status CheckType(const Node& node) {
  const TensorType& type = node.tensor();
  QMILL_REQUIRE(!IsHalfFloat(type.scalar), "TFLite has no kernels for ",
                NameOf(type.scalar), "; set quantize.activations to int8");
  QMILL_REQUIRE(type.elements() > 0,
                "TFLite's kernels take no empty tensors; cut the model before "
                "it with --outputs");
  if (node.Is(Structure::kConstant)) return absl::OkStatus();
  const bool is_sum = SumsIntegers(node) || !type.quantization.empty();
  QMILL_REQUIRE(
      type.scalar != ScalarType::kInt4 && type.scalar != ScalarType::kInt48 &&
          !(is_sum && IsWide(type.scalar) && !GivesPlainIntegers(node)) &&
          !type.quantization.per_channel(),
      "TFLite's activations have 8 or 16 bits and one scale, and this is ",
      NameOf(type.scalar),
      type.quantization.per_channel() ? " per channel" : "",
      "; compile the float model with -p tflite");
  const bool computes = node.Is("add") || node.Is("sub") || node.Is("mul") ||
                        node.Is("reduce_sum") || node.Is("reduce_product");
  QMILL_REQUIRE(
      !computes || !IsNarrow(type.scalar) || !type.quantization.empty(),
      "TFLite computes on ", NameOf(type.scalar),
      " only with scales; cut the model before it with --outputs");
  QMILL_REQUIRE(type.scalar != ScalarType::kInt16 || ZeroPointOf(node) == 0,
                "TFLite's int16 has no zero point; cut the model before it "
                "with --outputs");
  return absl::OkStatus();
}

absl::Status CheckStage(const Node& node) {
  const std::optional<Requantization> stage = Requantization::Of(node);
  // A function is looked up, with its stage in the table.
  if (!stage || node.op().Find<FloatForm>() != nullptr) {
    return absl::OkStatus();
  }
  const ScalarType x = node.operand(0).scalar();
  const bool from_int48 =
      x == ScalarType::kInt16 && node.op().Find<CountMacs>() != nullptr;
  QMILL_REQUIRE(from_int48 || stage->method == RequantizeMethod::kDoubleRound,
                "TFLite cannot requantize by ", NameOf(stage->method),
                "; compile with --set quantize.requantization=double_round");
  QMILL_REQUIRE(node.Is("rescale") || stage->to == x, "TFLite's kernel gives ",
                NameOf(x), " as it takes, not ", NameOf(stage->to),
                "; give the next layer that type too in quantize.overrides");
  return absl::OkStatus();
}

// A plugin's operator, with its attributes as a FlexBuffers map.
absl::StatusOr<TensorId> Custom(TargetNode& target, const std::string& name) {
  QMILL_REQUIRE(
      !target.node.type().is_tuple(),
      "it has several results; cut the model before it with --outputs");
  flexbuffers::Builder options;
  const size_t map = options.StartMap();
  for (const auto& [key, value] : target.node.spec().attributes) {
    QMILL_REQUIRE(!std::holds_alternative<Tensor>(value), "attribute '", key,
                  "' is a tensor, which custom options cannot hold");
    options.Key(key);
    std::visit(
        [&]<typename Kind>(const Kind& item) {
          if constexpr (!std::is_same_v<Kind, Tensor>) options.Add(item);
        },
        value);
  }
  options.EndMap(map);
  options.Finish();
  return target.model.CustomOp(name, target.inputs, target.node.tensor(),
                               options.GetBuffer());
}

bool IsCall(const Node& node) {
  return node.Is(Structure::kIf) || node.Is(Structure::kWhile);
}

class Exporter {
 public:
  Exporter() {
    AddArithmeticConverters(converters_);
    AddTensorConverters(converters_);
    converters_["placeholder"] = [](TargetNode& target) {
      return target.model.Input(target.node.tensor());
    };
    converters_["constant"] = [](TargetNode& target) {
      return target.model.Constant(*target.node.constant());
    };
  }

  absl::StatusOr<std::string> Run(const Graph& source,
                                  const WriteRequest& request) {
    const auto has = [&](const Node& node) {
      return (converters_.contains(node.op().name()) &&
              IsWithin(limits_, node)) ||
             node.Is(Structure::kTuple) || node.Is(Structure::kTupleItem) ||
             IsCall(node) || node.Is("requantize");
    };
    const FloatFallback fallback{
        Ties::kAwayFromZero, [&](const Node& node) {
          caveats_[kInFloat].push_back(node.Describe());
        }};
    QMILL_ASSIGN_OR_RETURN(Graph graph,
                           InOperatorsOf(kFormat, source, has, fallback));
    // TFLite has no wide tensors.
    QMILL_RETURN_IF_ERROR(Rewriter::Apply(graph, FuseRequantize).status());
    if (request.options.String("channels_last") != "none") {
      QMILL_ASSIGN_OR_RETURN(graph, WithChannelsLast(graph, request));
    }
    QMILL_ASSIGN_OR_RETURN(const ModelBuilder model, Build(graph));
    for (const auto& [caveat, nodes] : caveats_) {
      request.messages.warn(
          absl::StrCat(absl::StrJoin(nodes, ", "), ": ", caveat));
    }
    for (const auto& [kernel, tensor] : model.BeyondMicro()) {
      request.messages.warn(
          absl::StrCat("'", tensor, "' needs ", kernel,
                       ", which LiteRT has and TFLite Micro lacks"));
    }
    return model.Serialize(NotesOf(source));
  }

 private:
  absl::StatusOr<ModelBuilder> Build(const Graph& graph) {
    ModelBuilder model;
    // For a tuple, the first of its tensors.
    std::vector<TensorId> tensors(graph.nodes().size());
    for (const Node* node : graph.nodes()) {
      if (node->Is(Structure::kTuple)) continue;
      TargetNode target{*node, graph.registry(), model};
      for (const Node* operand : node->operands()) {
        target.inputs.push_back(tensors[operand->index()]);
      }
      const absl::StatusOr<TensorId> tensor = Convert(target);
      if (!tensor.ok()) return InContext(tensor.status(), node->Describe());
      tensors[node->index()] = *tensor;
      for (const std::string& caveat : target.caveats) {
        caveats_[caveat].push_back(node->Describe());
      }
    }
    const Node& result = graph.result();
    for (size_t i = 0; i < graph.output_types().size(); ++i) {
      model.Output(result.Is(Structure::kTuple)
                       ? tensors[result.operand(i).index()]
                       : tensors[result.index()] + i,
                   graph.OutputName(i));
    }
    return model;
  }

  absl::StatusOr<TensorId> Call(TargetNode& target) {
    std::vector<ModelBuilder> subgraphs;
    for (const auto& nested : target.node.spec().graphs) {
      QMILL_ASSIGN_OR_RETURN(const Graph flat, InlineRegions(*nested));
      QMILL_ASSIGN_OR_RETURN(subgraphs.emplace_back(), Build(flat));
    }
    return target.model.Call(
        target.node.Is(Structure::kIf) ? Builtin::IF : Builtin::WHILE,
        target.inputs, target.node.type().elements(), std::move(subgraphs));
  }

  absl::StatusOr<TensorId> Convert(TargetNode& target) {
    const Node& node = target.node;
    target.model.SetName(node.name());
    QMILL_REQUIRE(!node.type().elements().empty(), "it gives nothing");
    if (node.Is(Structure::kTupleItem))
      return target.inputs[0] + node.Int("index");
    if (IsCall(node)) return Call(target);
    QMILL_RETURN_IF_ERROR(CheckType(node));
    if (const ExportAs* custom = FindExportAs(node, kFormat)) {
      return Custom(target, custom->name);
    }
    const auto converter = converters_.find(node.op().name());
    QMILL_REQUIRE(converter != converters_.end(),
                  "TFLite requantizes only the sum of a layer; cut the model "
                  "before it with --outputs");
    QMILL_RETURN_IF_ERROR(CheckStage(node));
    QMILL_RETURN_IF_ERROR(CheckScales(node));
    QMILL_ASSIGN_OR_RETURN(const TensorId result, converter->second(target));
    // A converter may leave the shape and the label of the scale to this.
    return target.model.View(result, node.tensor());
  }

  Converters converters_;
  const Limits limits_ = AllLimits();
  std::map<std::string, std::vector<std::string>>
      caveats_;  // With their nodes.
};

}  // namespace

absl::Status Export(const Graph& graph, const WriteRequest& request) {
  QMILL_ASSIGN_OR_RETURN(const std::string bytes,
                         Exporter().Run(graph, request));
  return WriteFile(request.path, bytes);
}

std::vector<OptionSpec> ExportOptions() {
  return {{"channels_last",
           OptionKind::kString,
           "none",
           "Which of the model's NCHW images are NHWC in the file",
           {"none", "inputs", "outputs", "both"}}};
}

}  // namespace qmill::tflite_export
