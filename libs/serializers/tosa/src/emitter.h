#ifndef QMILL_SERIALIZERS_TOSA_EMITTER_H_
#define QMILL_SERIALIZERS_TOSA_EMITTER_H_

#include <deque>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

#include "program.h"
#include "qmill/ir/graph.h"

namespace qmill::tosa {

// A tensor of the block that is being built.
struct Slot : Declaration {
  ScalarType scalar() const { return type.scalar; }
  const Shape& shape() const { return type.shape; }

  // What it was reshaped from, if it was.
  const Slot* unshaped = nullptr;
  // If known, the most that its magnitude can be: one number, or one for each
  // index of the last axis.
  Ints reach;
  size_t index = 0;
};
using Value = const Slot*;
using Values = std::vector<Value>;

// An operand of an elementwise operator: a tensor, or a number that takes the
// type of the tensor beside it.
struct Term {
  // NOLINTBEGIN(google-explicit-constructor): to be written as operands are.
  Term(Value tensor) : value(tensor) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Term(Number constant) : number(constant) {}
  // NOLINTEND(google-explicit-constructor)

  Value value = nullptr;
  double number = 0;
};

// Builds one block. What changes nothing is not emitted, constants are moved at
// once, and what no output needs is dropped.
class Emitter {
 public:
  explicit Emitter(const Registry& registry) : registry_(registry) {}

  const Registry& registry() const { return registry_; }

  // The node that what follows is named after.
  void SetOrigin(const Node& node);
  void Name(Value value, const std::string& name);
  Value WithReach(Value value, Ints reach);

  Value Input(TensorType type);
  Value Constant(const Tensor& data);
  Value Constant(ScalarType scalar, Shape shape, const Ints& numbers);
  Value Op(const char* op, const Values& inputs, TensorType result,
           Attributes attributes = {});
  Values Op(const char* op, const Values& inputs,
            const std::vector<TensorType>& results, Attributes attributes);

  // An elementwise operator. Operands are brought to one rank.
  Value Map(const char* op, std::initializer_list<Term> terms,
            Attributes attributes = {});
  // x / 2^bits, with ties upward.
  Value RoundedShift(Value x, Term bits);
  Value Reduce(const char* op, Value x, const Ints& axes);
  Value Cast(Value x, ScalarType to);
  // x - from_zero + to_zero, saturated.
  Value Recenter(Value x, int64_t from_zero, ScalarType to,
                 int64_t to_zero = 0);

  Value Reshape(Value x, const Shape& shape);
  Value Transpose(Value x, const Ints& permutation);
  Value Slice(Value x, const Ints& start, const Shape& size);
  Value SliceAxis(Value x, int64_t axis, int64_t start, int64_t size);
  Value PadAxis(Value x, int64_t axis, int64_t before, int64_t after,
                int fill = 0);
  Value Pad(Value x, const Ints& before, const Ints& after, const Tensor& fill);
  Value Reverse(Value x, int64_t axis);
  Value Broadcast(Value x, const Shape& shape);
  Value Concat(Values parts, int64_t axis);
  // Along an axis, by int32 indices that are not negative.
  Value Gather(Value x, int64_t axis, Value indices);

  // The inputs get their names first, then the outputs.
  absl::StatusOr<Block> Finish(const Values& outputs,
                               const std::vector<std::string>& output_names);

 private:
  struct Call {
    const char* op;
    Values inputs;
    Values outputs;
    Attributes attributes;
    std::string origin;
  };

  Slot& NewSlot(TensorType type, absl::string_view role);
  // The constant that an operator of the IR makes of a constant.
  Value Fold(const char* op, Value x, Attributes attributes);
  static absl::Status Check(const Call& call);

  const Registry& registry_;
  std::deque<Slot> slots_;
  std::vector<Call> calls_;
  Values inputs_;
  std::string stem_;
  std::string origin_;
  absl::Status status_;
};

// A shape seen as [outer, size, inner] around one axis.
Shape AroundAxis(const Shape& shape, int64_t axis);

}  // namespace qmill::tosa

#endif  // QMILL_SERIALIZERS_TOSA_EMITTER_H_
