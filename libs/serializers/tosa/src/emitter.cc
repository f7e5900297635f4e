#include "emitter.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/unique_names.h"
#include "manifest.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/rewriter.h"

namespace qmill::tosa {
namespace {

using enum ScalarType;

// The most operands of one operator at level 8K.
constexpr size_t kMaxOperands = 64;

Shape WithRank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

}  // namespace

Shape AroundAxis(const Shape& shape, int64_t axis) {
  const auto sizes = absl::MakeConstSpan(shape);
  return {Product(sizes.first(axis)), shape[axis],
          Product(sizes.subspan(axis + 1))};
}

void Emitter::SetOrigin(const Node& node) {
  stem_ = node.name();
  origin_ = node.Describe();
}

void Emitter::Name(Value value, const std::string& name) {
  slots_[value->index].name = name;
}

Value Emitter::WithReach(Value value, Ints reach) {
  slots_[value->index].reach = std::move(reach);
  return value;
}

Slot& Emitter::NewSlot(TensorType type, absl::string_view role) {
  Slot& slot = slots_.emplace_back();
  slot.name = absl::StrCat(stem_, "/", absl::AsciiStrToLower(role));
  slot.type = {type.scalar, std::move(type.shape)};
  slot.index = slots_.size() - 1;
  return slot;
}

Value Emitter::Input(TensorType type) {
  return inputs_.emplace_back(&NewSlot(std::move(type), "input"));
}

Value Emitter::Constant(const Tensor& data) {
  Slot& slot = NewSlot(data.type(), "const");
  slot.data = data.View(slot.type);
  return &slot;
}

Value Emitter::Constant(ScalarType scalar, Shape shape, const Ints& numbers) {
  return Constant(Tensor::FromInts({scalar, std::move(shape)}, numbers));
}

Values Emitter::Op(const char* op, const Values& inputs,
                   const std::vector<TensorType>& results,
                   Attributes attributes) {
  Values outputs;
  for (const TensorType& type : results) outputs.push_back(&NewSlot(type, op));
  calls_.push_back({op, inputs, outputs, std::move(attributes), origin_});
  return outputs;
}

Value Emitter::Op(const char* op, const Values& inputs, TensorType result,
                  Attributes attributes) {
  return Op(op, inputs, std::vector{std::move(result)},
            std::move(attributes))[0];
}

Value Emitter::Fold(const char* op, Value x, Attributes attributes) {
  GraphBuilder builder(registry_);
  const NodeOr folded = Folded(
      builder.Op(op, {builder.Constant(*x->data)}, std::move(attributes)),
      builder);
  status_.Update(InContext(folded.status(), origin_));
  return folded.ok() ? Constant(*(*folded)->constant()) : x;
}

Value Emitter::Map(const char* op, std::initializer_list<Term> terms,
                   Attributes attributes) {
  TensorType result;
  for (const Term& term : terms) {
    if (term.value == nullptr) continue;
    const auto shape = BroadcastShapes(result.shape, term.value->shape());
    status_.Update(InContext(shape.status(), origin_));
    result = {term.value->scalar(), shape.value_or(term.value->shape())};
  }
  Values inputs;
  for (const auto& [value, number] : terms) {
    Value input = value;
    if (input == nullptr && IsFloat(result.scalar)) {
      input = Constant(
          Tensor::FromFloats({result.scalar}, {static_cast<float>(number)}));
    } else if (input == nullptr) {
      input = Constant(result.scalar, {}, {static_cast<int64_t>(number)});
    }
    inputs.push_back(
        Reshape(input, WithRank(input->shape(), result.shape.size())));
  }
  if (absl::EndsWith(op, "EQUAL") || absl::StartsWith(op, "GREATER")) {
    result.scalar = kBool;
  }
  return Op(op, inputs, std::move(result), std::move(attributes));
}

Value Emitter::RoundedShift(Value x, Term bits) {
  return Map("ARITHMETIC_RIGHT_SHIFT", {x, bits}, {{"round", 1}});
}

Value Emitter::Reduce(const char* op, Value x, const Ints& axes) {
  for (const int64_t axis : axes) {
    TensorType type = x->type;
    if (std::exchange(type.shape[axis], 1) == 1) continue;
    x = Op(op, {x}, std::move(type), {{"axis", axis}});
  }
  return x;
}

Value Emitter::Cast(Value x, ScalarType to) {
  if (x->scalar() == to) return x;
  if (x->data && !IsFloat(x->scalar()) && to == kInt32) {
    return Fold("cast", x, {{"to", "int32"}});
  }
  return Op("CAST", {x}, {to, x->shape()});
}

Value Emitter::Recenter(Value x, int64_t from_zero, ScalarType to,
                        int64_t to_zero) {
  if (to == kInt32 && x->scalar() != kInt48 && (from_zero == 0 || x->data)) {
    if (!x->data) return Cast(x, to);
    Ints numbers = x->data->ToInts();
    for (int64_t& number : numbers) number -= from_zero;
    return Constant(to, x->shape(), numbers);
  }
  const bool scale32 = x->scalar() != kInt48;
  const int64_t shift = scale32 ? 30 : 14;
  return Op("RESCALE", {x}, {to, x->shape()},
            {{"input_zp", from_zero},
             {"output_zp", to_zero},
             {"multiplier", Ints{int64_t{1} << shift}},
             {"shift", Ints{shift}},
             {"scale32", int64_t{scale32}},
             {"input_unsigned", int64_t{x->scalar() == kUint8}},
             {"output_unsigned", int64_t{to == kUint8}}});
}

Value Emitter::Reshape(Value x, const Shape& shape) {
  if (x->shape() == shape) return x;
  if (x->data) {
    const Value moved = Constant(x->data->View({x->scalar(), shape}));
    Name(moved, x->name);
    return moved;
  }
  if (x->unshaped != nullptr) return Reshape(x->unshaped, shape);
  const Value result =
      Op("RESHAPE", {x}, {x->scalar(), shape}, {{"new_shape", shape}});
  slots_[result->index].unshaped = x;
  return result;
}

Value Emitter::Transpose(Value x, const Ints& permutation) {
  Shape shape;
  Ints moved;
  for (const int64_t axis : permutation) {
    shape.push_back(x->shape()[axis]);
    if (shape.back() != 1) moved.push_back(axis);
  }
  if (std::ranges::is_sorted(moved)) return Reshape(x, shape);
  if (x->data) return Fold("transpose", x, {{"permutation", permutation}});
  if (shape.size() > 4 && moved.size() < shape.size()) {
    // Targets limit ranks, so axes of size 1 are left out.
    Shape squeezed = x->shape();
    std::erase(squeezed, 1);
    Ints order = moved;
    for (int64_t& axis : order) {
      axis = std::ranges::count_if(moved,
                                   [&](int64_t other) { return other < axis; });
    }
    return Reshape(Transpose(Reshape(x, squeezed), order), shape);
  }
  return Op("TRANSPOSE", {x}, {x->scalar(), shape}, {{"perms", permutation}});
}

Value Emitter::Slice(Value x, const Ints& start, const Shape& size) {
  if (x->shape() == size) return x;
  if (x->data) {
    return Fold(
        "slice", x,
        {{"begin", start}, {"steps", Ints(size.size(), 1)}, {"shape", size}});
  }
  return Op("SLICE", {x}, {x->scalar(), size},
            {{"start", start}, {"size", size}});
}

Value Emitter::SliceAxis(Value x, int64_t axis, int64_t start, int64_t size) {
  Shape shape = x->shape();
  Ints starts(shape.size());
  starts[axis] = start;
  shape[axis] = size;
  return Slice(x, starts, shape);
}

Value Emitter::Pad(Value x, const Ints& before, const Ints& after,
                   const Tensor& fill) {
  Shape shape = x->shape();
  Ints padding;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] += before[axis] + after[axis];
    padding.insert(padding.end(), {before[axis], after[axis]});
  }
  if (shape == x->shape()) return x;
  return Op("PAD", {x}, {x->scalar(), shape},
            {{"padding", padding}, {"fill", fill.View({x->scalar()})}});
}

Value Emitter::PadAxis(Value x, int64_t axis, int64_t before, int64_t after,
                       int fill) {
  Ints befores(x->shape().size());
  Ints afters(x->shape().size());
  befores[axis] = before;
  afters[axis] = after;
  return Pad(x, befores, afters, Tensor::FromInts({x->scalar()}, {fill}));
}

Value Emitter::Reverse(Value x, int64_t axis) {
  if (x->shape()[axis] == 1) return x;
  if (!x->data) return Op("REVERSE", {x}, x->type, {{"axis", axis}});
  Ints begin(x->shape().size());
  Ints steps(x->shape().size(), 1);
  begin[axis] = x->shape()[axis] - 1;
  steps[axis] = -1;
  return Fold("slice", x,
              {{"begin", begin}, {"steps", steps}, {"shape", x->shape()}});
}

Value Emitter::Broadcast(Value x, const Shape& shape) {
  x = Reshape(x, WithRank(x->shape(), shape.size()));
  if (x->shape() == shape) return x;
  Ints multiples(shape.size());
  std::ranges::transform(shape, x->shape(), multiples.begin(),
                         std::divides<>());
  return Op("TILE", {x}, {x->scalar(), shape}, {{"multiples", multiples}});
}

Value Emitter::Concat(Values parts, int64_t axis) {
  while (parts.size() > 1) {
    Values joined;
    for (size_t first = 0; first < parts.size(); first += kMaxOperands) {
      const auto some = absl::MakeSpan(parts).subspan(first, kMaxOperands);
      TensorType type = some[0]->type;
      for (const Value part : some.subspan(1)) {
        type.shape[axis] += part->shape()[axis];
      }
      joined.push_back(some.size() == 1
                           ? some[0]
                           : Op("CONCAT", {some.begin(), some.end()}, type,
                                {{"axis", axis}}));
    }
    parts = std::move(joined);
  }
  return parts[0];
}

Value Emitter::Gather(Value x, int64_t axis, Value indices) {
  if (x->scalar() == kBool) {
    return Cast(Gather(Cast(x, kInt8), axis, indices), kBool);
  }
  const Shape split = AroundAxis(x->shape(), axis);
  const int64_t count = indices->type.elements();
  Shape shape = x->shape();
  shape.insert(shape.erase(shape.begin() + axis), indices->shape().begin(),
               indices->shape().end());
  return Reshape(Op("GATHER",
                    {Reshape(x, split), Broadcast(Reshape(indices, {1, count}),
                                                  {split[0], count})},
                    {x->scalar(), {split[0], count, split[2]}}),
                 shape);
}

absl::Status Emitter::Check(const Call& call) {
  const absl::string_view op = call.op;
  const bool takes_int48 = op == "RESCALE" || op == "IDENTITY" ||
                           op == "CUSTOM" || op == "COND_IF" ||
                           op == "WHILE_LOOP";
  QMILL_REQUIRE(takes_int48 || call.inputs[0]->scalar() != kInt48,
                "TOSA has no ", op,
                " of an int48 sum; run hoist-requantize, or set "
                "quantize.activations=int8");
  for (const Values& values : {call.inputs, call.outputs}) {
    for (const Value value : values) {
      QMILL_REQUIRE(
          value->type.elements() > 0 && value->type.elements() <= INT32_MAX,
          "TOSA has no tensor of shape ", ToString(value->shape()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Block> Emitter::Finish(
    const Values& outputs, const std::vector<std::string>& output_names) {
  QMILL_RETURN_IF_ERROR(status_);
  UniqueNames names;
  Block block;
  std::vector<std::string> declared;  // By slot: its name, once it has one.
  const auto declare = [&](const Values& values) {
    declared.resize(slots_.size());
    std::vector<std::string> list;
    for (const Value value : values) {
      std::string& name = declared[value->index];
      if (name.empty()) {
        name = names.Claim(ValidText(value->name));
        block.tensors.push_back({name, value->type, value->data});
      }
      list.push_back(name);
    }
    return list;
  };
  block.inputs = declare(inputs_);
  std::vector<bool> live(slots_.size() + outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Value output = outputs[i];
    declared.resize(slots_.size());
    // An output is the result of an operator, and has a name of its own.
    if (output->data || !declared[output->index].empty()) {
      output = Op("IDENTITY", {output}, output->type);
    }
    Name(output, output_names[i]);
    block.outputs.push_back(declare({output})[0]);
    live[output->index] = true;
  }
  std::vector<const Call*> needed;
  for (auto call = calls_.rbegin(); call != calls_.rend(); ++call) {
    const auto is_live = [&](Value value) -> bool {
      return live[value->index];
    };
    if (std::ranges::none_of(call->outputs, is_live)) continue;
    for (const Value input : call->inputs) live[input->index] = true;
    needed.push_back(&*call);
  }
  std::ranges::reverse(needed);
  for (const Call* call : needed) {
    QMILL_RETURN_IF_ERROR(InContext(Check(*call), call->origin));
    block.operators.push_back({call->op, declare(call->inputs),
                               declare(call->outputs), call->attributes,
                               call->origin});
  }
  return block;
}

}  // namespace qmill::tosa
