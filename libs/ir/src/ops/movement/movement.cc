#include "ops/movement/movement.h"

#include <algorithm>

namespace qmill {

OpDef& AddMove(Registrar& registrar, const char* name, QuantRule rule) {
  return registrar.AddOp(name)
      .Input("x")
      .Traits(kPure | kMovesData)
      .Attach(std::move(rule));
}

absl::StatusOr<Type> Reshaped(const Node& node, Shape shape) {
  TensorType type = node.operand(0).tensor();
  QMILL_REQUIRE(!type.quantization.per_channel(),
                "cannot move data that has a scale for each channel");
  type.shape = std::move(shape);
  QMILL_RETURN_IF_ERROR(type.Validate());
  return type;
}

absl::Status CheckPerAxis(const Node& node,
                          std::initializer_list<const char*> names) {
  const int64_t rank = node.operand(0).tensor().rank();
  for (const char* name : names) {
    const Ints& list = node.IntList(name);
    const auto is_sane = [](int64_t n) {
      return n > -INT32_MAX && n < INT32_MAX;
    };
    QMILL_REQUIRE(
        std::ssize(list) == rank && std::ranges::all_of(list, is_sane), "'",
        name, "' must have a 32-bit entry for each of ", rank, " axes");
  }
  return absl::OkStatus();
}

absl::Status Collect(const Tensor& x, const Placement& from, Tensor& out) {
  StridedCopy(out.shape(), SizeOf(x.scalar()), x.data(), from,
              out.mutable_data(), {0, DenseStrides(out.shape())});
  return absl::OkStatus();
}

void Place(const Tensor& x, const Placement& to, Tensor& out) {
  StridedCopy(x.shape(), SizeOf(x.scalar()), x.data(),
              {0, DenseStrides(x.shape())}, out.mutable_data(), to);
}

}  // namespace qmill
