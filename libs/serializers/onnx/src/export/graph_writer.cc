#include "export/graph_writer.h"

#include <numeric>

#include "export/converters.h"
#include "export/unsigned_activations.h"
#include "qmill/ir/file.h"
#include "qmill/ir/model_notes.h"

namespace qmill::onnx_export {
namespace {

constexpr char kFormat[] = "onnx";

bool IsSum(const TensorType& type) {
  return IsWide(type.scalar) && !type.quantization.empty();
}

bool IsEncoded(const TensorType& type) {
  return IsHalfFloat(type.scalar) ||
         (IsNarrow(type.scalar) && !type.quantization.empty());
}

// The type whose steps a result is rounded to. A node that only passes numbers
// on may then give them another scale.
TensorType GridOf(const Node& node) {
  TensorType type = node.tensor();
  const bool passes_on = !node.op().Has(kOutputStage) &&
                         !node.op().Has(kConverts) && !node.Is("softmax") &&
                         !FindExportAs(node, kFormat);
  if (passes_on && !node.spec().quantization.empty()) {
    type.quantization = node.operand(node.Is("where")).tensor().quantization;
  }
  return type;
}

// What the node limits its result to, in real numbers.
Range RealBounds(const Node& node) {
  const bool is_quantize = node.Is("quantize");
  if (!is_quantize && !Requantization::Of(node)) return ClipOf(node);
  const IntegerRange all = IntegerRangeOf(node.scalar());
  const IntegerRange clamp =
      is_quantize ? IntegerRangeOf(node.scalar(), node.Int("bits"))
                  : Requantization::Of(node)->clamp;
  const auto real = [&](int64_t q) -> double {
    return DequantizeValue(q, ScaleOf(node), ZeroPointOf(node));
  };
  return {clamp.min == all.min ? -HUGE_VAL : real(clamp.min),
          clamp.max == all.max ? HUGE_VAL : real(clamp.max)};
}

absl::Status CheckStorable(const std::vector<TensorType>& types) {
  for (const TensorType& type : types) {
    QMILL_REQUIRE(!IsSum(type), "QDQ cannot store the wide sum ",
                  NameOf(type.scalar), ToString(type.shape),
                  "; cut the model at a requantized tensor with --outputs");
  }
  return absl::OkStatus();
}

// ONNX Runtime turns a MatMul and an Add into a Gemm between reshapes, with
// conversions that it then rejects. So integer layers are written as that Gemm.
NodeOr AsMatrixLayer(const Node& node, Rewriter& rewriter) {
  const Node& layer = node.Is("requantize") ? node.operand(0) : node;
  if (!layer.Is("dense") || layer.tensor().rank() == 2 ||
      !IsNarrow(node.scalar()) || node.tensor().elements() == 0)
    return nullptr;
  NodeSpec spec = Rewriter::Like(layer);
  if (&layer != &node) Requantization::Of(node)->AttachTo(spec);
  const int64_t rows = node.tensor().elements() / node.tensor().channels();
  QMILL_ASSIGN_OR_RETURN(
      spec.operands[0],
      rewriter.Reshape(spec.operands[0],
                       {rows, spec.operands[0]->tensor().channels()}));
  return rewriter.Reshape(rewriter.Add(std::move(spec)), node.shape());
}

bool IsWritable(const Converters& converters, const Limits& limits,
                const Node& node) {
  if (node.Is(Structure::kScan)) return false;
  return !node.Is(Structure::kNone) || node.Is("cast") ||
         node.Is("transpose") ||
         (converters.contains(node.op().name()) && IsWithin(limits, node));
}

}  // namespace

Layout PlainLayout(int64_t rank) {
  Layout layout(rank);
  std::iota(layout.begin(), layout.end(), 0);
  return layout;
}

Ints InLayout(const Ints& per_axis, const Layout& layout) {
  Ints picked;
  for (const int64_t axis : layout) picked.push_back(per_axis[axis]);
  return picked;
}

int64_t AxisIn(const Layout& layout, int64_t axis) {
  return std::ranges::find(layout, axis) - layout.begin();
}

TensorId GraphWriter::NewTensor(const std::string& suffix) {
  model_.tensors.push_back({name_ + suffix});
  return std::ssize(model_.tensors) - 1;
}

std::vector<TensorId> GraphWriter::Op(TargetOp op, size_t outputs) {
  while (op.outputs.size() < outputs) {
    op.outputs.push_back(NewTensor("/" + op.type));
  }
  return target_.ops.emplace_back(std::move(op)).outputs;
}

TensorId GraphWriter::Op(std::string type, std::vector<TensorId> inputs,
                         Attributes attributes) {
  return Op({std::move(type), std::move(inputs), {}, std::move(attributes)},
            1)[0];
}

TensorId GraphWriter::Constant(const Tensor& value) {
  const TensorId id = NewTensor("/constant");
  model_.tensors[id].value = value;
  return id;
}

TensorId GraphWriter::Int64s(const Ints& values) {
  return Constant(
      Tensor::FromInts({ScalarType::kInt64, {std::ssize(values)}}, values));
}

TensorId GraphWriter::Float(double value) {
  return Constant(Tensor::FromFloats({}, {static_cast<float>(value)}));
}

TensorId GraphWriter::Reshape(TensorId x, const Shape& shape) {
  return Op("Reshape", {x, Int64s(shape)},
            Product(shape) == 0 ? Attributes{{"allowzero", 1}} : Attributes{});
}

TensorId GraphWriter::Cast(TensorId x, ScalarType to) {
  return Op("Cast", {x}, {{"to", ElementOf(to)}});
}

TensorId GraphWriter::Clip(TensorId x, Range bounds) {
  if (bounds == Range{-HUGE_VAL, HUGE_VAL}) return x;
  if (bounds == Range{0, HUGE_VAL}) return Op("Relu", {x});
  return Op("Clip", {x, Float(bounds.min), Float(bounds.max)});
}

TensorId GraphWriter::Convert(const char* op, TensorId x,
                              const TensorType& type, const Layout& layout) {
  const Quantization& q = type.quantization;
  const auto [it, is_new] =
      parameters_.try_emplace(ToString(TensorType{type.scalar, {}, q}));
  auto& [scale, zero_point] = it->second;
  if (is_new) {
    const Shape shape = q.per_channel() ? Shape{std::ssize(q.scales)} : Shape{};
    scale = Constant(Tensor::FromFloats(
        {.shape = shape},
        std::vector<float>(q.scales.begin(), q.scales.end())));
    zero_point =
        Constant(Tensor::FromInts({type.scalar, shape}, q.zero_points));
    model_.tensors[scale].name = name_ + "/scale";
    model_.tensors[zero_point].name = name_ + "/zero_point";
  }
  return Op(op, {x, scale, zero_point},
            q.per_channel() ? Attributes{{"axis", AxisIn(layout, q.axis)}}
                            : Attributes{});
}

TensorId GraphWriter::Encode(TensorId real, const TensorType& type,
                             const Layout& layout) {
  if (!IsEncoded(type)) return real;
  return IsFloat(type.scalar) ? Cast(real, type.scalar)
                              : Convert("QuantizeLinear", real, type, layout);
}

TensorId GraphWriter::Decode(TensorId stored, const TensorType& type,
                             const Layout& layout) {
  if (!IsEncoded(type)) return stored;
  if (IsFloat(type.scalar)) return Cast(stored, ScalarType::kFloat32);
  const TensorId real = Convert("DequantizeLinear", stored, type, layout);
  if (!type.quantization.per_channel()) dequantized_from_[real] = type;
  return real;
}

TensorId GraphWriter::RealConstant(const Tensor& value, const Layout& layout) {
  const Tensor moved = Transposed(value, layout, registry_);
  TensorType type = moved.type();
  const Layout plain = PlainLayout(type.rank());
  if (!IsSum(type)) return Decode(Constant(moved), type, plain);
  // A bias is int32 without a zero point, or else float.
  Ints& zero_points = type.quantization.zero_points;
  Ints steps = moved.ToInts();
  bool fits = type.rank() == 1 || !type.quantization.per_channel();
  for (size_t i = 0; fits && i < steps.size(); ++i) {
    steps[i] -= type.quantization.zero_point(i);
    fits = IntegerRangeOf(ScalarType::kInt32).Contains(steps[i]);
  }
  if (!fits)
    return Constant(Tensor::FromFloats({.shape = type.shape}, moved.Real()));
  type.scalar = ScalarType::kInt32;
  std::ranges::fill(zero_points, 0);
  return Convert("DequantizeLinear", Constant(Tensor::FromInts(type, steps)),
                 type, plain);
}

// On x86 without VNNI, the kernels of ONNX Runtime and OpenVINO for int8
// weights saturate. Those for uint8 do not.
TensorId GraphWriter::Weights(const Node& node, const Layout& layout) {
  if (!model_.shifts_weights || node.constant() == nullptr ||
      node.scalar() != ScalarType::kInt8 || !IsEncoded(node.tensor()))
    return Real(node, layout);
  const auto [it, is_new] = weights_.try_emplace({&node, layout});
  if (!is_new) return it->second;
  TensorType type = node.tensor();
  type.scalar = ScalarType::kUint8;
  for (int64_t& zero_point : type.quantization.zero_points) zero_point += 128;
  Tensor shifted = node.constant()->Clone().View(type);
  for (int64_t i = 0; i < shifted.size(); ++i)
    shifted.mutable_data<uint8_t>()[i] ^= 128;
  return it->second = RealConstant(shifted, layout);
}

TensorId GraphWriter::Broadcastable(const Node& constant,
                                    const Layout& layout) {
  TensorType type = constant.tensor();
  if (type.rank() == 0) return Real(constant);
  const int64_t added = std::ssize(layout) - type.rank();
  type.shape.insert(type.shape.begin(), added, 1);
  if (type.quantization.per_channel()) type.quantization.axis += added;
  return RealConstant(constant.constant()->View(type), layout);
}

const Layout& GraphWriter::LayoutOf(const Node& node) const {
  return values_.at(&node).layout;
}

// From the layout at hand to another.
TensorId GraphWriter::Moved(TensorId x, const Node& node,
                            const Layout& layout) {
  Ints permutation;
  for (const int64_t axis : layout) {
    permutation.push_back(AxisIn(LayoutOf(node), axis));
  }
  const Shape from = InLayout(node.shape(), LayoutOf(node));
  const Shape to = InLayout(node.shape(), layout);
  if (!TransposeKeepsOrder(from, permutation)) {
    return Op("Transpose", {x}, {{"perm", permutation}});
  }
  return from == to ? x : Reshape(x, to);
}

TensorId GraphWriter::Stored(const Node& node, const Layout& layout) {
  const auto [it, is_new] = forms_.try_emplace({&node, layout, false});
  if (!is_new) return it->second;
  if (const Tensor* value = node.constant()) {
    return it->second = Constant(Transposed(*value, layout, registry_));
  }
  const Value& value = values_.at(&node);
  // Runtimes expect even a move between DequantizeLinear and QuantizeLinear.
  const TensorId real = Decode(value.tensor, node.tensor(), value.layout);
  TensorId moved = Moved(real, node, layout);
  // Else ONNX Runtime adds this pair itself, in a form that it then rejects.
  if (const auto from = dequantized_from_.find(value.tensor);
      moved != real && from != dequantized_from_.end() &&
      !IsEncoded(node.tensor())) {
    moved = Decode(Encode(moved, from->second, layout), from->second, layout);
  }
  const bool stays =
      moved == real &&
      (layout == value.layout || !node.tensor().quantization.per_channel());
  return it->second =
             stays ? value.tensor : Encode(moved, node.tensor(), layout);
}

TensorId GraphWriter::Real(const Node& node, const Layout& layout) {
  const auto [it, is_new] = forms_.try_emplace({&node, layout, true});
  if (!is_new) return it->second;
  return it->second = node.constant() != nullptr
                          ? RealConstant(*node.constant(), layout)
                          : Decode(Stored(node, layout), node.tensor(), layout);
}

TensorId GraphWriter::Real(const Node& node) {
  return Real(node, PlainLayout(node.tensor().rank()));
}

void GraphWriter::AddOutputs(const Tensors& tensors,
                             const std::vector<TensorType>& types) {
  // A nested graph must make its outputs itself.
  for (size_t i = 0; i < tensors.size(); ++i) {
    target_.outputs.push_back({Op("Identity", {tensors[i]}), types[i]});
  }
}

absl::StatusOr<GraphWriter::Tensors> GraphWriter::WriteIf(
    const Node& node, const Tensors& operands) {
  TargetOp op{"If", {operands[0]}};
  for (const int i : {0, 1}) {
    GraphWriter branch(registry_, converters_, model_);
    QMILL_ASSIGN_OR_RETURN(
        const Tensors results,
        branch.WriteNodes(node.graph(i),
                          {operands.begin() + 1, operands.end()}));
    branch.AddOutputs(results, node.type().elements());
    op.graphs.emplace_back(i == 0 ? "then_branch" : "else_branch",
                           &branch.target_);
  }
  return Op(std::move(op), node.type().elements().size());
}

absl::StatusOr<TensorId> GraphWriter::WriteTest(const Graph& test,
                                                const Tensors& state) {
  QMILL_ASSIGN_OR_RETURN(const Tensors result, WriteNodes(test, state));
  // Loops may share the graph.
  std::erase_if(forms_, [&](const auto& form) {
    return test.Owns(std::get<0>(form.first));
  });
  return Reshape(result[0], {});
}

// A Loop tests before its first trip, and at the end of each.
absl::StatusOr<GraphWriter::Tensors> GraphWriter::WriteLoop(
    const Node& node, const Tensors& operands) {
  const TensorType flag{ScalarType::kBool};
  GraphWriter body(registry_, converters_, model_);
  body.target_.inputs = {{NewTensor("/trip"), {ScalarType::kInt64}},
                         {NewTensor("/continues"), flag}};
  Tensors state;
  for (const TensorType& type : node.type().elements()) {
    body.target_.inputs.push_back(
        {state.emplace_back(NewTensor("/state")), type});
  }
  QMILL_ASSIGN_OR_RETURN(state, body.WriteNodes(node.graph(1), state));
  QMILL_ASSIGN_OR_RETURN(const TensorId again,
                         body.WriteTest(node.graph(0), state));
  body.AddOutputs({again}, {flag});
  body.AddOutputs(state, node.type().elements());
  QMILL_ASSIGN_OR_RETURN(const TensorId starts,
                         WriteTest(node.graph(0), operands));
  TargetOp op{.type = "Loop",
              .inputs = {kAbsent, starts},
              .graphs = {{"body", &body.target_}}};
  op.inputs.insert(op.inputs.end(), operands.begin(), operands.end());
  return Op(std::move(op), operands.size());
}

absl::StatusOr<Value> GraphWriter::Compute(const Node& node) {
  if (const ExportAs* custom = FindExportAs(node, kFormat)) {
    QMILL_REQUIRE(
        !node.type().is_tuple(),
        "it has several results; cut the model before it with --outputs");
    Tensors inputs;
    for (const Node* operand : node.operands())
      inputs.push_back(Real(*operand));
    return Value{Op(custom->name, inputs, node.spec().attributes),
                 PlainLayout(node.tensor().rank())};
  }
  QMILL_RETURN_IF_ERROR(CheckScales(node));
  return converters_.at(node.op().name())(node, *this);
}

absl::Status GraphWriter::WriteNode(const Node& node) {
  Value& value = values_[&node];
  if (node.Is(Structure::kTuple) || node.Is(Structure::kIf) ||
      node.Is(Structure::kWhile)) {
    Tensors& tensors = tuples_[&node] = {};
    for (const Node* operand : node.operands()) {
      QMILL_RETURN_IF_ERROR(CheckStorable({operand->tensor()}));
      tensors.push_back(
          Stored(*operand, PlainLayout(operand->tensor().rank())));
    }
    if (node.Is(Structure::kTuple)) return absl::OkStatus();
    QMILL_ASSIGN_OR_RETURN(tensors, node.Is(Structure::kIf)
                                        ? WriteIf(node, tensors)
                                        : WriteLoop(node, tensors));
    if (!node.type().is_tuple()) {
      value = {tensors[0], PlainLayout(node.tensor().rank())};
    }
  } else if (node.Is(Structure::kConstant)) {
    value = {kAbsent, PlainLayout(node.tensor().rank())};
  } else if (node.Is(Structure::kTupleItem)) {
    value = {tuples_.at(&node.operand(0))[node.Int("index")],
             PlainLayout(node.tensor().rank())};
  } else if (node.Is("transpose")) {
    const Node& x = node.operand(0);
    const Layout& layout = LayoutOf(x);
    value = {IsSum(x.tensor()) ? Real(x, layout) : Stored(x, layout)};
    for (const int64_t axis : layout) {
      value.layout.push_back(AxisIn(node.IntList("permutation"), axis));
    }
  } else if (node.Is("cast")) {
    const Node& x = node.operand(0);
    QMILL_RETURN_IF_ERROR(CheckStorable({x.tensor(), node.tensor()}));
    value = {Cast(Stored(x, LayoutOf(x)), node.scalar()), LayoutOf(x)};
  } else {
    const TensorType grid = GridOf(node);
    QMILL_REQUIRE(
        grid.quantization.empty() == node.tensor().quantization.empty() &&
            (!IsSum(grid) || grid == node.tensor()),
        "QDQ cannot give plain integers a scale, or a sum another; cut the "
        "model before it with --outputs");
    QMILL_ASSIGN_OR_RETURN(value, Compute(node));
    // Arithmetic on plain integers of 8 and 16 bits came later.
    if (IsNarrow(node.scalar()) && !IsEncoded(grid) && !target_.ops.empty())
      target_.ops.back().least_opset = 14;
    value.tensor =
        Encode(Clip(value.tensor, RealBounds(node)), grid, value.layout);
  }
  return absl::OkStatus();
}

absl::StatusOr<GraphWriter::Tensors> GraphWriter::WriteNodes(
    const Graph& graph, const Tensors& inputs) {
  size_t next_input = 0;
  for (const Node* node : graph.nodes()) {
    name_ = node->name();
    absl::Status status;
    if (node->Is(Structure::kPlaceholder)) {
      status = CheckStorable(node->type().elements());
      values_[node] = {inputs[next_input++],
                       PlainLayout(node->tensor().rank())};
    } else {
      status = WriteNode(*node);
    }
    if (status.ok() && node == &graph.result()) {
      status = CheckStorable(graph.output_types());
    }
    QMILL_RETURN_IF_ERROR(InContext(status, node->Describe()));
  }
  const Node& result = graph.result();
  if (result.type().is_tuple()) return tuples_.at(&result);
  return Tensors{Stored(result, PlainLayout(result.tensor().rank()))};
}

absl::Status GraphWriter::WriteOutermost(const Graph& graph) {
  Tensors inputs;
  for (const Node* input : graph.inputs()) {
    name_ = input->name();
    target_.inputs.push_back(
        {inputs.emplace_back(NewTensor("")), input->tensor()});
  }
  QMILL_ASSIGN_OR_RETURN(Tensors outputs, WriteNodes(graph, inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = graph.OutputName(i);
    // A tensor has one name, so an output may need one of its own.
    TensorId& id = outputs[i];
    const bool is_named = std::ranges::count(inputs, id) > 0 ||
                          std::count(outputs.data(), &id, id) > 0;
    if (model_.tensors[id].value ||
        (is_named && model_.tensors[id].name != name)) {
      id = Op("Identity", {id});
    }
    model_.tensors[id].name = name;
    target_.outputs.push_back({id, graph.output_types()[i]});
  }
  return absl::OkStatus();
}

absl::Status Export(const Graph& graph, const WriteRequest& request) {
  Converters converters;
  Limits limits;
  AddElementwise(converters, limits);
  AddLayers(converters, limits);
  AddTensorOperators(converters);
  QMILL_ASSIGN_OR_RETURN(
      Graph flat,
      InOperatorsOf(kFormat, graph,
                    std::bind_front(IsWritable, std::cref(converters),
                                    std::cref(limits))));
  QMILL_RETURN_IF_ERROR(Rewriter::Apply(flat, AsMatrixLayer).status());
  TargetModel model{.shifts_weights =
                        request.options.String("weights") == "uint8"};
  for (auto& [key, value] : NotesOf(graph).metadata) {
    if (value.find('\0') == value.npos) {
      model.metadata[key] = std::move(value);
    } else {
      request.messages.warn(absl::StrCat(
          "the metadata '", key, "' is left out, as ONNX holds only text"));
    }
  }
  QMILL_RETURN_IF_ERROR(
      GraphWriter(graph.registry(), converters, model).WriteOutermost(flat));
  if (request.options.String("activations") == "uint8")
    MakeActivationsUnsigned(model);
  QMILL_ASSIGN_OR_RETURN(const std::string bytes, Serialize(model));
  QMILL_RETURN_IF_ERROR(WriteFile(request.path, bytes));
  WalkNodes(graph, [&](const Node& node) {
    const bool is_function = node.Is("table") || node.Is("softmax") ||
                             node.op().name().starts_with("micro.");
    if (is_function && node.operand(0).scalar() == ScalarType::kInt16) {
      request.messages.warn(
          absl::StrCat(node.Describe(),
                       ": qmill interpolates 16-bit functions, so ONNX's "
                       "results may differ by several steps"));
    }
  });
  // The scales of integer inputs and outputs, which a caller needs.
  const auto print = [&](const char* kind, const std::string& name,
                         const TensorType& type) {
    if (type.quantization.empty()) return;
    request.messages.print(
        absl::StrCat(kind, " '", name, "' is ", ToString(type), "\n"));
  };
  for (const Port& port : model.graphs[0].inputs) {
    print("input", model.tensors[port.tensor].name, port.type);
  }
  for (const Port& port : model.graphs[0].outputs) {
    print("output", model.tensors[port.tensor].name, port.type);
  }
  return absl::OkStatus();
}

std::vector<OptionSpec> ExportOptions() {
  return {{"weights",
           OptionKind::kString,
           "uint8",
           "How int8 weights are stored; as int8 they saturate on some CPUs",
           {"uint8", "int8"}},
          {"activations",
           OptionKind::kString,
           "uint8",
           "How int8 activations are stored; OpenVINO needs uint8",
           {"uint8", "int8"}}};
}

}  // namespace qmill::onnx_export
