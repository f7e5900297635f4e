#include "absl/strings/str_replace.h"
#include "backends/kernel_tester.h"

namespace qmill::test {
namespace {

// The rows give sums of both signs, from 2^28 to far past 32 bits.
TEST_P(Kernels, Int16DenseSaturatesPast32Bits) {
  constexpr int64_t kRows = 32;
  constexpr int64_t kDepth = 2048;
  Ints x;
  for (int64_t row = 0; row < kRows; ++row)
    x.insert(x.end(), kDepth, (row - kRows / 2) * 2048 + 1023);
  for (const int shift : {29, 34}) {
    const Graph graph =
        Parse(absl::StrReplaceAll(R"(
        %x = placeholder() : int16[32, 2048]
        %w = constant() {value = int8[32, 2048] [127]}
        %b = constant() {value = int48[32] [-5]}
        %y = dense(%x, %w, %b) {to = "int16", method = "single_round", multiplier = [20000], shift = [$S]}
        return %y)",
                                  {{"$S", absl::StrCat(shift)}}));
    const std::vector inputs = {Tensor::FromInts({kInt16, {kRows, kDepth}}, x)};
    EXPECT_EQ(Tuned(graph, inputs, GetParam()), Reference(graph, inputs));
  }
}

TEST_P(Kernels, Dense) {
  CheckRandom(200, 1, [&] {
    // Deep enough for int16 sums to leave 32 bits.
    const int64_t depth = OneOf({Between(1, 70), Between(1000, 3000)});
    return Accumulator(
        "dense",
        Input(AnyType(),
              {Between(1, 2), OneOf<int64_t>({1, Between(1, 15)}), depth}),
        {Between(1, 40), depth});
  });
}

TEST_P(Kernels, RowDense) {
  CheckRandom(200, 1, [&] {
    const int64_t depth = OneOf({Between(1, 70), Between(300, 500)});
    const int64_t filters = Between(1, 150);
    Ints weights(filters * depth);
    const int64_t largest = OneOf({63, 127});
    for (int64_t& weight : weights) weight = Between(-largest, largest);
    Quantization scales{Floats(filters), Ints(filters), 0};
    for (double& scale : scales.scales) scale = Between(1, 99) * 1e-5;
    return NodeSpec{
        "row_dense",
        {Input(kFloat32,
               {OneOf<int64_t>({1, Between(2, 15), Between(90, 200)}), depth}),
         Constant(Tensor::FromInts({kInt8, {filters, depth}, scales}, weights)),
         Constant(RandomTensor({kFloat32, {filters}}, random_))}};
  });
}

TEST_P(Kernels, FloatAttention) {
  CheckRandom(200, 1, [&] {
    const int64_t batch = Between(1, 2);
    const int64_t key_heads = Between(1, 2);
    const int64_t heads = key_heads * Between(1, 2);
    const int64_t queries = OneOf({Between(1, 9), Between(95, 110)});
    const int64_t keys = Between(1, 40);
    const int64_t size = Between(1, 20);
    NodeSpec spec{"attention",
                  {Input(kFloat32, {batch, heads, queries, size}),
                   Input(kFloat32, {batch, key_heads, keys, size}),
                   Input(kFloat32, {batch, key_heads, keys, Between(1, 20)})},
                  {{"scale", OneOf({0.3, 1.0, 9.0})},
                   {"causal", Between(0, 1)},
                   {"past_keys", Between(0, keys)},
                   {"guarded", 1}}};
    for (int64_t masks = Between(0, 2); masks > 0; --masks) {
      Shape shape = {batch, heads, queries, keys};
      for (int axis = 0; axis < 3; ++axis)
        shape[axis] = OneOf<int64_t>({1, shape[axis]});
      shape.erase(shape.begin(), shape.begin() + Between(0, 3));
      spec.operands.push_back(Input(OneOf({kFloat32, kBool}), shape));
    }
    return spec;
  });
}

TEST_P(Kernels, Matmul) {
  CheckRandom(200, 1, [&] {
    const ScalarType type = AnyType();
    const int64_t depth = Between(1, 40);
    return NodeSpec{
        "matmul",
        {Input(type, {OneOf({1, 3}), Between(1, 20), depth}),
         Input(type, {OneOf({1, 3}), depth, Between(1, 40)})},
        {{"input_zero_points", Ints{ZeroPoint(type), ZeroPoint(type)}}}};
  });
}

TEST_P(Kernels, Int16MatmulOnBothSidesOf32Bits) {
  CheckRandom(300, 1, [&] {
    const int64_t depth = Between(1, 70);
    // The largest sums come to about 2^28 to 2^34.
    const int64_t largest =
        std::min<int64_t>((int64_t{1} << Between(15, 21)) / depth, INT16_MAX);
    const TensorType type{kInt16, {OneOf({1, 3}), depth, Between(1, 40)}};
    Ints values(type.elements());
    for (int64_t& value : values) value = Between(-largest, largest);
    return NodeSpec{"matmul",
                    {Input(kInt16, {OneOf({1, 3}), Between(1, 20), depth}),
                     Constant(Tensor::FromInts(type, values))}};
  });
}

}  // namespace
}  // namespace qmill::test
