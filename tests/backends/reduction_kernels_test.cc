#include "backends/kernel_tester.h"

namespace qmill::test {
namespace {

TEST_P(Kernels, Pooling) {
  CheckRandom(300, 1, [&] {
    const Ints window = {Between(1, 5), Between(1, 5)};
    NodeSpec spec{.op = OneOf({"max_pool", "avg_pool"}),
                  .attributes = {{"window", window}}};
    spec.operands = {
        WindowInput(AnyType(), window, Between(1, 20), spec.attributes)};
    return spec;
  });
}

TEST_P(Kernels, Mean) {
  CheckRandom(200, 0.9, [&] {
    const Node* x = Input(AnyType(), AnyShape(12));
    const int64_t axis = Between(0, x->tensor().rank() - 1);
    return NodeSpec{"mean",
                    {x},
                    {{"axes", Ints{axis, std::max<int64_t>(axis - 1, 0)}},
                     {"input_zero_point", ZeroPoint(x->scalar())}}};
  });
}

TEST_P(Kernels, IntegerSoftmax) {
  CheckRandom(200, 1, [&] {
    const ScalarType type = OneOf({kInt8, kUint8, kInt16});
    // From logits that are all alike to those of which one wins.
    const int64_t shift = type == kInt16 ? Between(28, 45) : Between(2, 20);
    return NodeSpec{
        "softmax",
        {Input(type, {Between(1, 5), OneOf<int64_t>({2, Between(1, 20),
                                                     Between(100, 3000)})})},
        {{"axis", 1},
         {"input_multiplier", Between(1 << 30, INT32_MAX)},
         {"input_shift", shift}}};
  });
}

TEST_P(Kernels, Norms) {
  CheckRandom(400, 0.9, [&] {
    const ScalarType type = AnyType();
    // Rows of two have exact ties.
    const int64_t size =
        OneOf<int64_t>({2, Between(1, 20), Between(100, 1100)});
    const bool is_rms = Between(0, 1) == 0;
    const auto parameter = [&](const Shape& shape) {
      if (IsFloat(type)) return Constant(RandomTensor({type, shape}, random_));
      Ints values(Product(shape));
      for (int64_t& value : values) value = Between(-(1 << 22), 1 << 22);
      return Constant(Tensor::FromInts({kInt32, shape}, values));
    };
    const Shape shape = is_rms && Between(0, 1) == 0 ? Shape{} : Shape{size};
    NodeSpec spec{
        is_rms ? "rms_norm" : "layer_norm",
        {Input(type, {Between(1, 9), size}), parameter(shape),
         parameter(shape)},
        {{"epsilon_steps", OneOf<int64_t>({0, Between(1, 1 << 30)})}}};
    if (is_rms)
      spec.attributes.insert(
          {{"axes", Ints{1}}, {"input_zero_point", ZeroPoint(type)}});
    return spec;
  });
}

TEST_P(Kernels, Rotate) {
  CheckRandom(200, 0.8, [&] {
    const ScalarType type = OneOf({kFloat32, kInt8, kInt16});
    const int64_t block = 2 << Between(0, 7);
    return NodeSpec{"rotate",
                    {Input(type, {Between(1, 9), block * Between(1, 5)})},
                    {{"block", block}, {"input_zero_point", ZeroPoint(type)}}};
  });
}

}  // namespace
}  // namespace qmill::test
