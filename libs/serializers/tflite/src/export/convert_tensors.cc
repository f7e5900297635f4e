// Operators that move or compare stored numbers, and those that only have a
// float form.

#include <numeric>

#include "export/target_node.h"

namespace qmill::tflite_export {
namespace {

using enum Builtin;
using Result = absl::StatusOr<TensorId>;

// Every kernel takes this many axes.
constexpr int64_t kUsualRank = 4;

// [what comes before an axis, the axis, what comes after it]
Shape AroundAxis(absl::Span<const int64_t> shape, size_t axis) {
  return {Product(shape.subspan(0, axis)), shape[axis],
          Product(shape.subspan(axis + 1))};
}

absl::Status CheckRank(const TargetNode& target, int64_t most) {
  QMILL_REQUIRE(target.node.tensor().rank() <= most, "TFLite's kernel takes ",
                most, " axes at most; cut the model before it with --outputs");
  return absl::OkStatus();
}

Result Reshape(TargetNode& target) { return target.inputs[0]; }

// A pixel shuffle is a transpose of six axes, which has a name of its own.
Result Transpose(TargetNode& target) {
  const Ints& permutation = target.node.IntList("permutation");
  const Shape& x = target.node.operand(0).shape();
  const TensorId input = target.inputs[0];
  if (permutation == Ints{0, 1, 3, 2, 4, 5} && x[3] == x[4] &&
      target.node.scalar() != ScalarType::kInt16) {
    const TensorId deep =
        target.model.Reshape(input, {x[0], x[1], x[2], x[3] * x[4] * x[5]});
    return target.Like(DEPTH_TO_SPACE, {deep},
                       {x[0], x[1] * x[3], x[2] * x[4], x[5]},
                       OptionsTable(schema::CreateDepthToSpace, x[3]));
  }
  return target.Transpose(input, permutation);
}

Result Slice(TargetNode& target) {
  const Node& node = target.node;
  Ints steps = node.IntList("steps");
  for (size_t i = 0; i < steps.size(); ++i) {
    if (node.shape()[i] == 1) steps[i] = 1;
    QMILL_REQUIRE(steps[i] != 0,
                  "TFLite has no slice with a step of 0; cut the model before "
                  "it with --outputs");
  }
  return target.Slice(target.inputs[0], node.IntList("begin"), steps,
                      node.shape());
}

Result Pad(TargetNode& target) {
  const Node& node = target.node;
  const TensorType fill{
      node.scalar(), {}, node.operand(0).tensor().quantization};
  return target.Pad(target.inputs[0], node.IntList("before"),
                    node.IntList("after"),
                    target.model.Constant(node.TensorAttr("fill").View(fill)));
}

Result Concat(TargetNode& target) {
  // TFLite Micro joins no more.
  constexpr size_t kMostParts = 10;
  const int64_t axis = target.node.Int("axis");
  std::vector<TensorId> parts = target.inputs;
  while (parts.size() > 1) {
    std::vector<TensorId> joined;
    for (size_t first = 0; first < parts.size(); first += kMostParts) {
      const auto group = absl::MakeSpan(parts).subspan(first, kMostParts);
      Shape shape = target.node.shape();
      shape[axis] = 0;
      for (const TensorId part : group)
        shape[axis] += target.type(part).shape[axis];
      joined.push_back(
          group.size() == 1
              ? group[0]
              : target.Like(CONCATENATION, {group.begin(), group.end()}, shape,
                            OptionsTable(schema::CreateConcatenation, axis,
                                         schema::Activation::NONE)));
    }
    parts = std::move(joined);
  }
  return parts[0];
}

Result Broadcast(TargetNode& target) {
  const Shape& shape = target.node.shape();
  return target.Like(BROADCAST_TO,
                     {target.inputs[0], target.model.Int32s(shape)}, shape);
}

// TFLite has no negative indices.
Result Gather(TargetNode& target) {
  const int64_t axis = target.node.Int("axis");
  const int64_t size = target.node.operand(0).shape()[axis];
  if (const Tensor* fixed = target.node.operand(1).constant()) {
    Ints indices = fixed->ToInts();
    for (int64_t& index : indices) {
      QMILL_REQUIRE(index >= -size && index < size, "index ", index,
                    " is outside an axis of ", size);
      index = (index + size) % size;
    }
    return target.Gather(target.inputs[0], axis, indices);
  }
  const TensorId given = target.Cast(target.inputs[1], ScalarType::kInt32);
  const TensorId is_negative =
      target.model.Op(LESS, {given, target.Scalar(given, 0)},
                      {ScalarType::kBool, target.type(given).shape});
  const TensorId indices = target.Binary(
      ADD, given,
      target.Binary(MUL, target.Cast(is_negative, ScalarType::kInt32),
                    target.Scalar(given, size)));
  return target.Like(GATHER, {target.inputs[0], indices}, target.node.shape(),
                     OptionsTable(schema::CreateGather, axis, 0));
}

Result Cast(TargetNode& target) {
  return target.Cast(target.inputs[0], target.node.scalar());
}

Result Clip(TargetNode& target) {
  return target.Clamp(target.inputs[0],
                      {target.node.Float("min"), target.node.Float("max")});
}

Result Reduce(Builtin code, TargetNode& target) {
  if (target.node.scalar() == ScalarType::kBool) {
    code = code == REDUCE_MAX || code == SUM ? REDUCE_ANY : REDUCE_ALL;
  }
  const TensorId axes = target.model.Int32s(target.node.IntList("axes"));
  return target.Like(code, {target.inputs[0], axes}, target.node.shape(),
                     OptionsTable(schema::CreateReducer, true));
}

Result IndexOfExtreme(TargetNode& target) {
  const Node& node = target.node;
  QMILL_REQUIRE(node.Int("last") == 0,
                "TFLite picks only the first of equals; cut the model before "
                "it with --outputs");
  const bool largest = node.Is("arg_max");
  TensorType type = node.tensor();
  type.shape.erase(type.shape.begin() + node.Int("axis"));
  constexpr schema::Element kIndex = schema::Element::INT64;
  return target.model.Op(
      largest ? ARG_MAX : ARG_MIN,
      {target.inputs[0], target.model.Int32s({node.Int("axis")})}, type,
      largest ? OptionsTable(schema::CreateArgMax, kIndex)
              : OptionsTable(schema::CreateArgMin, kIndex));
}

Result CumulativeSum(TargetNode& target) {
  const Node& node = target.node;
  return target.Like(
      CUMSUM, {target.inputs[0], target.model.Int32s({node.Int("axis")})},
      node.shape(),
      OptionsTable(schema::CreateCumulativeSum, node.Int("exclusive") != 0,
                   node.Int("reverse") != 0));
}

// An elementwise operator with the same operands, for the types that it takes.
Converter Elementwise(Builtin code, bool (*takes)(ScalarType) = nullptr) {
  return [=](TargetNode& target) -> Result {
    const ScalarType type = target.node.operand(0).scalar();
    QMILL_REQUIRE(takes == nullptr || takes(type), "TFLite has none for ",
                  NameOf(type), "; cut the model before it with --outputs");
    TensorType result = target.node.tensor();
    const bool compares = result.scalar == ScalarType::kBool;
    QMILL_RETURN_IF_ERROR(CheckRank(target, kUsualRank + (compares ? 0 : 1)));
    // Its kernels compare narrow types only after a rescaling that loses steps.
    for (TensorId& x : target.inputs) {
      if (compares && IsNarrow(type)) x = target.Cast(x, ScalarType::kInt32);
    }
    return target.model.Op(code, target.inputs, std::move(result));
  };
}

bool IsBool(ScalarType type) { return type == ScalarType::kBool; }
bool IsSigned(ScalarType type) { return RangeOf(type).min < 0; }
bool IsFloatOrInt32(ScalarType type) {
  return IsFloat(type) || type == ScalarType::kInt32;
}

Result Gelu(bool approximate, TargetNode& target) {
  return target.Unary(GELU, target.inputs[0],
                      OptionsTable(schema::CreateGelu, approximate));
}

Result LeakyRelu(TargetNode& target) {
  return target.Unary(
      LEAKY_RELU, target.inputs[0],
      OptionsTable(schema::CreateLeakyRelu, target.node.Float("alpha")));
}

}  // namespace

TensorId TargetNode::Like(Builtin code, std::vector<TensorId> operands,
                          Shape shape, OptionsTable options) {
  TensorType result = type(operands[0]);
  result.shape = std::move(shape);
  return model.Op(code, std::move(operands), std::move(result),
                  std::move(options));
}

TensorId TargetNode::Unary(Builtin code, TensorId x, OptionsTable options) {
  return Like(code, {x}, type(x).shape, std::move(options));
}

TensorId TargetNode::Binary(Builtin code, TensorId a, TensorId b) {
  return Like(code, {a, b},
              BroadcastShapes(type(a).shape, type(b).shape).value_or(Shape{}));
}

TensorId TargetNode::Scalar(TensorId like, double value) {
  const TensorType one{type(like).scalar, {}, type(like).quantization};
  return model.Constant(
      IsFloat(one.scalar)
          ? Tensor::FromFloats(one, {static_cast<float>(value)})
          : Tensor::FromInts(one, {static_cast<int64_t>(value)}));
}

TensorId TargetNode::Cast(TensorId x, ScalarType to) {
  return type(x).scalar == to ? x : model.Op(CAST, {x}, {to, type(x).shape});
}

TensorId TargetNode::Gather(TensorId x, int64_t axis, const Ints& indices) {
  Shape shape = type(x).shape;
  shape[axis] = std::ssize(indices);
  return Like(GATHER, {x, model.Int32s(indices)}, std::move(shape),
              OptionsTable(schema::CreateGather, axis, 0));
}

TensorId TargetNode::Clamp(TensorId x, Range bounds) {
  const ScalarType scalar = type(x).scalar;
  const Range all = RangeOf(scalar);
  if (IsFloat(scalar) && bounds == Range{0, 6}) return Unary(RELU6, x);
  const Quantization& q = type(x).quantization;
  if ((IsFloat(scalar) || !q.empty()) && bounds.min == q.zero_point()) {
    if (bounds.min > all.min) x = Unary(RELU, x);
  } else if (bounds.min > all.min) {
    x = Binary(MAXIMUM, x, Scalar(x, std::min(bounds.min, all.max)));
  }
  if (bounds.max >= all.max) return x;
  return Binary(MINIMUM, x, Scalar(x, std::max(bounds.max, all.min)));
}

TensorId TargetNode::Pad(TensorId x, const Ints& before, const Ints& after,
                         TensorId fill) {
  Shape shape = type(x).shape;
  Ints pads;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (std::ssize(shape) > kUsualRank && before[i] + after[i] > 0) {
      x = Pad(model.Reshape(x, AroundAxis(shape, i)), {0, before[i], 0},
              {0, after[i], 0}, fill);
    }
    shape[i] += before[i] + after[i];
    pads.insert(pads.end(), {before[i], after[i]});
  }
  if (std::ssize(shape) > kUsualRank || pads == Ints(pads.size())) {
    return model.Reshape(x, std::move(shape));
  }
  const TensorId table = model.Reshape(model.Int32s(pads), {type(x).rank(), 2});
  return model.constant(fill)->Real()[0] == 0
             ? Like(PAD, {x, table}, std::move(shape))
             : Like(PADV2, {x, table, fill}, std::move(shape));
}

TensorId TargetNode::Slice(TensorId x, const Ints& begin, const Ints& steps,
                           const Shape& shape) {
  Shape now = type(x).shape;
  if (now == shape && steps == Ints(shape.size(), 1)) return x;
  if (std::ssize(shape) > kUsualRank) {
    for (size_t i = 0; i < shape.size(); ++i) {
      x = model.Reshape(x, AroundAxis(now, i));
      now[i] = shape[i];
      x = Slice(x, {0, begin[i], 0}, {1, steps[i], 1}, AroundAxis(now, i));
    }
    return model.Reshape(x, shape);
  }
  Ints end;
  int open_ends = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t last = begin[i] + (shape[i] - 1) * steps[i];
    end.push_back(last + (steps[i] > 0 ? 1 : -1));
    // An end of -1 would count from the other side.
    if (end[i] < 0) open_ends |= 1 << i;
  }
  return Like(
      STRIDED_SLICE,
      {x, model.Int32s(begin), model.Int32s(end), model.Int32s(steps)}, shape,
      OptionsTable(schema::CreateStridedSlice, 0, open_ends, 0, 0, 0, false));
}

Result TargetNode::Transpose(TensorId x, const Ints& permutation) {
  if (const Tensor* value = model.constant(x)) {
    return model.Constant(Transposed(*value, permutation, registry));
  }
  const Shape& from = type(x).shape;
  Shape shape;
  for (const int64_t axis : permutation) shape.push_back(from[axis]);
  if (TransposeKeepsOrder(from, permutation))
    return model.Reshape(x, std::move(shape));
  // TFLite Micro takes no more.
  constexpr size_t kMostAxes = 5;
  if (shape.size() <= kMostAxes)
    return Like(TRANSPOSE, {x, model.Int32s(permutation)}, std::move(shape));
  // Each run of axes that stay together moves to its place in turn.
  Shape now = from;
  Ints axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  for (size_t done = 0, run = 0; done < axes.size(); done += run) {
    const size_t at = std::ranges::find(axes, permutation[done]) - axes.begin();
    run =
        std::mismatch(axes.begin() + at, axes.end(), permutation.begin() + done)
            .first -
        axes.begin() - at;
    const auto sizes = absl::MakeSpan(now);
    const Shape parts = {
        Product(sizes.first(done)), Product(sizes.subspan(done, at - done)),
        Product(sizes.subspan(at, run)), Product(sizes.subspan(at + run))};
    QMILL_ASSIGN_OR_RETURN(x, Transpose(model.Reshape(x, parts), {0, 2, 1, 3}));
    for (Ints* list : {&now, &axes})
      std::rotate(list->begin() + done, list->begin() + at,
                  list->begin() + at + run);
  }
  return model.Reshape(x, std::move(shape));
}

Range TargetNode::Bounds() const {
  const std::optional<Requantization> stage = Requantization::Of(node);
  if (!stage) return ClipOf(node);
  return {static_cast<double>(stage->clamp.min),
          static_cast<double>(stage->clamp.max)};
}

void AddTensorConverters(Converters& converters) {
  converters.insert({
      {"arg_max", IndexOfExtreme},
      {"arg_min", IndexOfExtreme},
      {"bitwise_and", Elementwise(LOGICAL_AND, IsBool)},
      {"bitwise_or", Elementwise(LOGICAL_OR, IsBool)},
      {"bitwise_xor", Elementwise(NOT_EQUAL, IsBool)},
      {"broadcast", Broadcast},
      {"cast", Cast},
      {"clip", Clip},
      {"concat", Concat},
      {"cumulative_sum", CumulativeSum},
      {"div", Elementwise(DIV, IsFloatOrInt32)},
      {"equal", Elementwise(EQUAL)},
      {"gather", Gather},
      {"gelu", std::bind_front(Gelu, false)},
      {"gelu_tanh", std::bind_front(Gelu, true)},
      {"leaky_relu", LeakyRelu},
      {"less", Elementwise(LESS)},
      {"less_equal", Elementwise(LESS_EQUAL)},
      {"maximum", Elementwise(MAXIMUM)},
      {"minimum", Elementwise(MINIMUM)},
      {"mod", Elementwise(FLOOR_MOD, IsSigned)},
      {"pad", Pad},
      {"pow", Elementwise(POW, IsFloat)},
      {"reduce_max", std::bind_front(Reduce, REDUCE_MAX)},
      {"reduce_min", std::bind_front(Reduce, REDUCE_MIN)},
      {"reduce_product", std::bind_front(Reduce, REDUCE_PROD)},
      {"reduce_sum", std::bind_front(Reduce, SUM)},
      {"reshape", Reshape},
      {"slice", Slice},
      {"transpose", Transpose},
      {"where", Elementwise(SELECT_V2)},
  });
  for (const auto& [name, code] :
       std::initializer_list<std::pair<const char*, Builtin>>{
           {"abs", ABS},
           {"ceil", CEIL},
           {"cos", COS},
           {"elu", ELU},
           {"exp", EXP},
           {"floor", FLOOR},
           {"hard_swish", HARD_SWISH},
           {"log", LOG},
           {"neg", NEG},
           {"round", ROUND},
           {"sigmoid", LOGISTIC},
           {"sign", SIGN},
           {"sin", SIN},
           {"sqrt", SQRT},
           {"tanh", TANH}}) {
    converters[name] = [code](TargetNode& target) {
      return target.Unary(code, target.inputs[0]);
    };
  }
}

}  // namespace qmill::tflite_export
