#include "kernels/kernels.h"

#include <sstream>

#include "absl/strings/str_replace.h"
#include "backends/kernel_tester.h"
#include "kernels/float_line.h"
#include "kernels/packed_weights.h"
#include "kernels/self_check.h"

namespace qmill::test {
namespace {

TEST_P(Kernels, Convolution) {
  CheckRandom(500, 1, [&] { return AnyConvolution(AnyType()); });
}

TEST_P(Kernels, Convolution3x3) {
  CheckRandom(120, 1, [&] {
    const int64_t depth = OneOf<int64_t>({8, 16, Between(9, 40)});
    const int64_t largest = OneOf({9, 9, 26});
    const Node* x =
        Input(OneOf({kFloat32, kInt8, kUint8}),
              {Between(1, 2), Between(6, largest), Between(6, largest), depth});
    NodeSpec spec = Accumulator("conv2d", x, {Between(1, 35), 3, 3, depth});
    spec.attributes["pads"] =
        Ints{Between(0, 2), Between(0, 2), Between(0, 2), Between(0, 2)};
    return spec;
  });
}

// Winograd's sums are four times these, which leaves 32 bits above 1,827
// channels.
TEST_P(Kernels, Convolution3x3IsExactAtTheLargestSums) {
  for (const int depth : {1827, 1828, 4000}) {
    const Graph graph =
        Parse(absl::StrReplaceAll(R"(
        %x = constant() {value = int8[1, 6, 6, $D] [127]}
        %w = constant() {value = int8[2, 3, 3, $D] [-128]}
        %b = constant() {value = int32[2] [0, 7]}
        %y = conv2d(%x, %w, %b) {input_zero_point = -128}
        return %y)",
                                  {{"$D", absl::StrCat(depth)}}));
    const Tensor sums = Tuned(graph, {}, GetParam())[0];
    EXPECT_EQ(sums.ToInts()[0], -9 * 255 * 128 * int64_t{depth});
    EXPECT_EQ(sums, Reference(graph, {})[0]);
  }
}

TEST_P(Kernels, Convolution3x3InLargeTiles) {
  const auto layer = [&](int64_t depth, ScalarType type,
                         int64_t least_filters) {
    const Node* x =
        Input(type, {Between(1, 2), Between(18, 23), Between(18, 31), depth});
    NodeSpec spec =
        Accumulator("conv2d", x, {Between(least_filters, 35), 3, 3, depth});
    spec.attributes["pads"] =
        Ints{Between(0, 2), Between(0, 2), Between(0, 2), Between(0, 2)};
    return spec;
  };
  CheckRandom(12, 1, [&] {
    const int64_t depth = Between(16, 40);
    return layer(depth, AnyType(), 1);
  });
  // With a dot product, only wide layers take them.
  CheckRandom(6, 1, [&] {
    const int64_t depth = Between(64, 70);
    return layer(depth, OneOf({kInt8, kUint8}), 32);
  });
}

// Their sums are 64 times these, which leaves 32 bits above 114 channels.
TEST_P(Kernels, LargeTilesAreExactAtTheLargestSums) {
  for (const int depth : {114, 115}) {
    for (const auto& [filters, bias] : {std::pair("2", "0, 7"), {"32", "7"}}) {
      const Graph graph = Parse(absl::StrReplaceAll(
          R"(
        %x = constant() {value = int8[1, 18, 18, $D] [127]}
        %w = constant() {value = int8[$F, 3, 3, $D] [-128]}
        %b = constant() {value = int32[$F] [$B]}
        %y = conv2d(%x, %w, %b) {input_zero_point = -128}
        return %y)",
          {{"$D", absl::StrCat(depth)}, {"$F", filters}, {"$B", bias}}));
      EXPECT_EQ(Tuned(graph, {}, GetParam())[0], Reference(graph, {})[0]);
    }
  }
}

TEST_P(Kernels, PointwiseConvolution) {
  CheckRandom(100, 1, [&] {
    const int64_t depth = Between(1, 33);
    const int64_t groups = OneOf<int64_t>({1, 1, depth});
    const Node* x = Input(
        AnyType(), {Between(1, 2), Between(1, 20), Between(1, 20), depth});
    NodeSpec spec = Accumulator(
        "conv2d", x,
        {groups > 1 ? depth : Between(1, 40), 1, 1, depth / groups});
    spec.attributes["groups"] = groups;
    return spec;
  });
}

// Widths that pixels fold in, and few channels or whole cache lines of them.
TEST_P(Kernels, ConvolutionInEachForm) {
  CheckRandom(300, 1, [&] {
    const int64_t channels = OneOf({1, 2, 3, 8, 12, 24, 64});
    const int64_t groups =
        OneOf<int64_t>({1, 1, channels, channels % 2 == 0 ? 2 : 1});
    const int64_t filters = groups == channels && groups > 1
                                ? channels
                                : groups * OneOf({1, 4, 9, 16, 40});
    const int64_t size = OneOf({1, 3, 3, 5});
    const int64_t stride = OneOf({1, 1, 2});
    const int64_t dilation = OneOf({1, 1, 1, 2});
    const Node* x = Input(AnyType(), {Between(1, 2), OneOf({1, 2, 7}),
                                      stride * OneOf({7, 16, 24}), channels});
    NodeSpec spec =
        Accumulator("conv2d", x, {filters, size, size, channels / groups});
    if (x->scalar() == kUint8) spec.attributes["weight_zero_point"] = 128;
    spec.attributes.insert({{"groups", groups},
                            {"pads", Ints(4, size / 2 * dilation)},
                            {"dilations", Ints(2, dilation)},
                            {"strides", Ints(2, stride)}});
    return spec;
  });
}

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

// The table of this instruction set, with a plain loop for the dot product of
// VNNI. It checks all that surrounds that instruction, on any CPU.
class QuadKernels : public Kernels {
 protected:
  std::unique_ptr<HostKernel> KernelFor(const Node& node) override {
    for (const Simd* simd : SupportedSimd()) {
      if (GetParam() == simd->isa) table_ = *simd;
    }
    table_.multiply[static_cast<int>(Packing::kTiles)] = nullptr;
    const bool is_signed = table_.quad_element == Element::kInt8;
    table_.multiply[static_cast<int>(Packing::kQuads)] =
        is_signed           ? Multiply<int8_t, 4>
        : table_.lanes == 4 ? Multiply<uint8_t, 4>
        : table_.lanes == 8 ? Multiply<uint8_t, 8>
                            : Multiply<uint8_t, 16>;
    PackedWeights unshared;
    return MakeConvolution(unshared, node, table_);
  }

 private:
  template <typename T, int64_t Lanes>
  static void Multiply(const PanelProduct& product) {
    const int64_t width = product.vectors * Lanes;
    for (int64_t at = 0; at < product.rows * width; ++at) {
      const int64_t row = at / width;
      const int64_t f = at % width;
      uint32_t sum = static_cast<const uint32_t*>(product.bias)[f];
      const auto* weights =
          reinterpret_cast<const int8_t*>(product.weights) + 4 * f;
      for (const Segment& segment :
           absl::MakeSpan(product.segments, product.segment_count)) {
        const T* x = reinterpret_cast<const T*>(
            product.input + product.row_offsets[row] + segment.offset);
        for (int64_t i = 0; i < 4 * segment.steps; ++i) {
          sum += x[i] * weights[i / 4 * 4 * width + i % 4];
        }
        weights += 4 * width * segment.steps;
      }
      static_cast<uint32_t*>(product.sums)[row * 2 * Lanes + f] = sum;
    }
    if (product.tile != nullptr) table_.store(*product.epilogue, *product.tile);
  }

  static inline Simd table_;
};

TEST_P(QuadKernels, Convolution) {
  CheckRandom(150, 1, [&] {
    const ScalarType type = OneOf({kInt8, kUint8});
    NodeSpec spec = AnyConvolution(type);
    // Other zero points take weights out of a byte.
    if (type == kUint8) spec.attributes["weight_zero_point"] = 128;
    return spec;
  });
}

TEST_P(Kernels, ConvolutionOfSeveralBands) {
  CheckRandom(12, 1, [&] {
    const Node* x = Input(AnyType(), {1, 50, 101, 24});
    const int64_t groups = OneOf({1, 24});
    NodeSpec spec =
        Accumulator("conv2d", x, {groups == 1 ? 3 : 24, 3, 3, 24 / groups});
    spec.attributes.insert({{"groups", groups},
                            {"pads", Ints(4, Between(0, 1))},
                            {"strides", Ints(2, Between(1, 2))}});
    return spec;
  });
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

// Each pair of weights is at the most that a multiply of bytes can take, or
// one past it.
TEST_P(Kernels, PairsOfWeightsNeverSaturate) {
  CheckRandom(200, 1, [&] {
    const ScalarType type = OneOf({kInt8, kUint8});
    NodeSpec spec =
        Between(0, 1) == 0
            ? AnyConvolution(type)
            : Accumulator("dense", Input(type, {Between(1, 15), 38}),
                          {Between(1, 40), 38});
    const int64_t sum = OneOf({128, -128, 129, -129});
    const Shape& shape = spec.operands[1]->shape();
    Ints weights(Product(shape));
    for (size_t i = 0; i < weights.size(); ++i)
      weights[i] =
          i % 2 == 0 ? Between(2, 126) * (sum / 128) : sum - weights[i - 1];
    spec.operands[1] = Constant(Tensor::FromInts({kInt8, shape}, weights));
    spec.attributes["weight_zero_point"] = 0;
    return spec;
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

TEST_P(Kernels, Arithmetic) {
  CheckRandom(600, 0.85, [&] {
    const ScalarType type = AnyType();
    NodeSpec spec{OneOf({"add", "sub", "mul", "prelu"})};
    const ScalarType second =
        spec.op == "prelu" && !IsFloat(type) ? kInt16 : type;
    const Shape whole = AnyShape(11);
    for (int side = 0; side < 2; ++side) {
      Shape shape = whole;
      if (Between(0, 2) == 0)
        shape.erase(shape.begin(), shape.begin() + Between(0, shape.size()));
      if (Between(0, 3) == 0 && !shape.empty())
        shape[Between(0, shape.size() - 1)] = 1;
      spec.operands.push_back(Input(side == 0 ? type : second, shape));
    }
    if (IsFloat(type)) return spec;
    spec.attributes["input_zero_points"] =
        Ints{ZeroPoint(type), ZeroPoint(second)};
    if (spec.op == "mul" || spec.op == "prelu") return spec;
    spec.attributes["input_multipliers"] =
        Ints{1 << 30, Between(1 << 30, INT32_MAX)};
    spec.attributes["input_shifts"] = Ints{31, Between(32, 40)};
    return spec;
  });
}

TEST_P(Kernels, LongInt8Sums) {
  CheckRandom(60, 1, [&] {
    const Shape shape = {Between(100, 200), 67};
    return NodeSpec{
        OneOf({"add", "sub"}),
        {Input(kInt8, shape), Input(kInt8, OneOf({shape, Shape{67}}))},
        {{"input_zero_points", Ints{ZeroPoint(kInt8), ZeroPoint(kInt8)}},
         {"input_multipliers",
          Ints{1 << 30,
               OneOf<int64_t>({1 << 30, Between(1 << 30, INT32_MAX)})}},
         {"input_shifts", Ints{31, Between(32, 34)}}}};
  });
}

TEST_P(Kernels, Requantize) {
  CheckRandom(400, 0.8, [&] {
    const ScalarType type = OneOf({kInt32, kInt48, kInt8, kUint8, kInt16});
    if (!IsWide(type)) return NodeSpec{"rescale", {Input(type, AnyShape(13))}};
    const Shape shape = AnyShape(13);
    const int64_t largest = INT32_MAX >> Between(0, 24);
    Ints sums(Product(shape));
    for (int64_t& sum : sums) sum = Between(-largest, largest);
    return NodeSpec{"requantize",
                    {Constant(Tensor::FromInts({type, shape}, sums))}};
  });
}

TEST_P(Kernels, ConversionsClipsAndTables) {
  CheckRandom(300, 1, [&]() -> NodeSpec {
    const ScalarType type = OneOf({kInt8, kUint8, kInt16});
    const auto q =
        Quantization::PerTensor(OneOf({0x1p-20, 0.003, 0.1}), ZeroPoint(type));
    const Shape shape = AnyShape(13);
    switch (Between(0, 5)) {
      case 0:
        return {"quantize",
                {Input(kFloat32, shape)},
                {{"to", std::string(NameOf(type))}},
                q};
      case 1:
        return {"dequantize", {Input(type, shape, q)}};
      case 2:
        return {"cast", {Input(kFloat32, shape)}, {{"to", "bfloat16"}}};
      case 3:
        return {"cast", {Input(kBfloat16, shape)}, {{"to", "float32"}}};
      case 4:
        return {"clip",
                {Input(AnyType(), shape)},
                {{"min", OneOf({-20.0, 0.0})}, {"max", OneOf({0.5, 1e9})}}};
      default:
        std::mt19937 random(1);
        return {"table",
                {Input(OneOf({kInt8, kUint8}), shape)},
                {{"table", RandomTensor({kInt8, {256}}, random)}}};
    }
  });
}

TEST_P(Kernels, CurvesAndSoftmax) {
  takes_exponentials_ = true;
  CheckRandom(200, 1, [&] {
    const Node* x = Input(kFloat32, AnyShape(13));
    NodeSpec spec{OneOf({"exp", "sigmoid", "silu", "hard_swish", "hard_sigmoid",
                         "gelu", "gelu_tanh", "softmax"}),
                  {x}};
    if (spec.op == "softmax") spec.attributes["axis"] = x->tensor().rank() - 1;
    if (spec.op == "hard_sigmoid")
      spec.attributes = {{"alpha", 0.7}, {"beta", 0.4}};
    return spec;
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

TEST_P(Kernels, Int16Tables) {
  CheckRandom(100, 1, [&] {
    NodeSpec spec{"table",
                  {Input(kInt16, AnyShape(13))},
                  {{"table", RandomTensor({kInt16, {513}}, random_)}}};
    if (Between(0, 3) > 0) {
      Requantization{.to = kInt16,
                     .multipliers = {OneOf<int64_t>(
                         {1 << 30, Between(1 << 30, INT32_MAX)})},
                     .shifts = {Between(35, 40)},
                     .clamp = IntegerRangeOf(kInt16)}
          .AttachTo(spec);
    }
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

TEST_P(Kernels, CurvesAgreeOnOddValues) {
  const Graph graph = Parse(R"(
      %x = constant() {value = float32[7] [nan, inf, -inf, 200, -200, 3e38, -3e38]}
      %e = exp(%x)
      %s = sigmoid(%x)
      %y = concat(%e, %s) {axis = 0}
      return %y)");
  EXPECT_THAT(Tuned(graph, {}, GetParam())[0].ToFloats(),
              testing::Pointwise(testing::NanSensitiveFloatEq(),
                                 Reference(graph, {})[0].ToFloats()));
}

TEST_P(Kernels, Resize) {
  for (const char* mode : {"linear", "nearest"}) {
    CheckRandom(200, 1, [&] {
      const Node* x = Input(AnyType(), {Between(1, 2), Between(1, 9),
                                        Between(1, 9), Between(1, 19)});
      const auto pair = [&](int64_t low, int64_t high) {
        return Ints{Between(low, high), Between(low, high)};
      };
      const int64_t largest = OneOf({4, 20, 360});
      return NodeSpec{"resize",
                      {x},
                      {{"mode", mode},
                       {"size", pair(1, 20)},
                       {"steps", pair(1, largest)},
                       {"offsets", pair(-3, 3)},
                       {"denominators", pair(1, largest)}}};
    });
  }
}

TEST_P(Kernels, TransposesSlicesAndConcats) {
  CheckRandom(900, 0.4, [&] {
    const ScalarType type = OneOf({kInt8, kInt8, kInt16, kFloat32, kInt64});
    Shape shape = {Between(1, 3), Between(1, 90), Between(1, 5),
                   OneOf<int64_t>({2, 3, Between(1, 70)})};
    NodeSpec spec{OneOf({"transpose", "slice", "concat"}),
                  {Input(type, shape)}};
    if (spec.op == "transpose") {
      Ints order = {0, 1, 2, 3};
      for (int i = 1; i < 4; ++i) std::swap(order[i], order[Between(0, i)]);
      spec.attributes["permutation"] = order;
    } else if (spec.op == "concat") {
      const int64_t axis = Between(1, 3);
      spec.attributes["axis"] = axis;
      for (int64_t more = Between(1, 3); more > 0; --more) {
        shape[axis] = Between(1, 20);
        spec.operands.push_back(Input(type, shape));
      }
    } else {
      Ints begin(4);
      Ints steps(4);
      for (int i = 0; i < 4; ++i) {
        steps[i] = OneOf({1, 1, 1, 2, -1});
        const int64_t skipped = Between(0, shape[i] / 2);
        begin[i] = steps[i] > 0 ? skipped : shape[i] - 1 - skipped;
        shape[i] = DivideUp(shape[i] - skipped, std::abs(steps[i]));
      }
      spec.attributes = {{"begin", begin}, {"steps", steps}, {"shape", shape}};
    }
    return spec;
  });
}

TEST_P(Kernels, TransposesOfImages) {
  CheckRandom(100, 1, [&] {
    const ScalarType type = OneOf({kInt8, kInt16, kFloat32});
    const int64_t planes = OneOf<int64_t>({Between(2, 4), Between(16, 50)});
    return NodeSpec{
        "transpose",
        {Input(type, {Between(1, 2), planes, Between(4, 9), Between(4, 30)})},
        {{"permutation", Ints{0, 2, 3, 1}}}};
  });
}

TEST_P(Kernels, Pads) {
  CheckRandom(200, 0.5, [&] {
    const Node* x = Input(AnyType(), AnyShape(9));
    const auto pads = [&] {
      Ints sizes(x->tensor().rank());
      for (int64_t& size : sizes) size = OneOf({0, 0, 1, 3});
      return sizes;
    };
    return NodeSpec{"pad",
                    {x},
                    {{"before", pads()},
                     {"after", pads()},
                     {"fill", RandomTensor({x->scalar(), {}}, random_)}}};
  });
}

// The kernel multiplies by an inverse, which must round as a division does.
TEST_P(Kernels, QuantizeAgreesAroundEachTie) {
  CheckRandom(100, 1, [&] {
    const auto scale = static_cast<float>(
        std::ldexp(Between(1 << 23, (1 << 24) - 1), Between(-50, 0)));
    const ScalarType type = OneOf({kInt8, kInt16});
    std::vector<float> values;
    for (int i = 0; i < 1000; ++i) {
      const IntegerRange range = IntegerRangeOf(type);
      const auto tie =
          static_cast<float>((Between(range.min, range.max) + 0.5) * scale);
      values.insert(values.end(), {std::nextafter(tie, -INFINITY), tie,
                                   std::nextafter(tie, INFINITY)});
    }
    return NodeSpec{"quantize",
                    {Constant(Tensor::FromFloats(
                        {kFloat32, {std::ssize(values)}}, values))},
                    {{"to", std::string(NameOf(type))}},
                    Quantization::PerTensor(scale)};
  });
}

TEST_P(Kernels, ATableThatMultipliesWronglyIsDropped) {
  const Simd* sound = FindSimd(GetParam());
  Simd faulty = *sound;
  faulty.multiply[static_cast<int>(Packing::kQuads)] =
      faulty.multiply[static_cast<int>(Packing::kPairs)];
  std::ostringstream warnings;
  EXPECT_THAT(SoundTables({&faulty, sound}, warnings),
              testing::ElementsAre(sound));
  EXPECT_THAT(warnings.str(),
              testing::HasSubstr("'" + GetParam() + "' gives wrong sums"));
}

TEST_P(Kernels, QuantizeAgreesOnTiesAndOddValues) {
  const Graph graph = Parse(R"(
      %x = constant() {value = float32[11] [0.25, 0.75, -0.25, -1.25, nan, inf, -inf, 3e38, -0.0, 257, 259]}
      %q = quantize(%x) {to = "int8"} : int8[11]<0.5:-3>
      %h = cast(%x) {to = "bfloat16"}
      %y = tuple(%q, %h)
      return %y)");
  EXPECT_EQ(Tuned(graph, {}, GetParam()), Reference(graph, {}));
}

TEST_P(Kernels, Int16ArithmeticAgreesAtTheEndsOfTheRange) {
  const Graph graph = Parse(R"(
      %a = constant() {value = int16[4] [-32768, -32768, 32767, 32767]}
      %b = constant() {value = int16[4] [-32768, 32767, -32768, 32767]}
      %m = mul(%a, %b) {input_zero_points = [0, 0], to = "int16", multiplier = [1500000000], shift = [47]}
      %s = sub(%a, %b) {input_zero_points = [0, 0], input_multipliers = [1073741824, 1073741824],
                        input_shifts = [31, 31], to = "int16", multiplier = [1500000000], shift = [47]}
      %y = tuple(%m, %s)
      return %y)");
  EXPECT_EQ(Tuned(graph, {}, GetParam()), Reference(graph, {}));
}

TEST(FloatLine, EqualsTheIntegerFormulaAtEverySum) {
  std::mt19937 random(1);
  int found = 0;
  for (int i = 0; i < 300; ++i) {
    const int64_t multiplier =
        (1 << 30) + (i % 5 == 0 ? 0 : random() % (1 << 30));
    const int64_t shift = 32 + i % 11;
    const int64_t half = int64_t{1} << (shift - 1);
    const int64_t nudge = i % 2 == 0 ? 1 << 30 : 0;
    const int64_t low = -static_cast<int64_t>(random() % 256);
    const IntegerRange results{low, low + 255};
    const auto line =
        FindFloatLine({multiplier, shift}, {half + nudge, half - nudge},
                      {INT32_MIN, INT32_MAX}, results);
    if (!line) continue;
    ++found;
    const int64_t step = 2 * half / multiplier + 1;
    for (int64_t x = (results.min - 1) * step; x <= (results.max + 1) * step;
         ++x) {
      const float y = std::fma(static_cast<float>(x), line->slope,
                               x < 0 ? -line->intercept : line->intercept);
      const int64_t exact = nudge > 0 ? DoubleRound(x, multiplier, shift)
                                      : SingleRound(x, multiplier, shift);
      if (results.Clamp(static_cast<int64_t>(y)) != results.Clamp(exact)) {
        FAIL() << x << " * " << multiplier << " >> " << shift;
      }
    }
  }
  EXPECT_GT(found, 200);
}

std::vector<std::string> VectorIsas() {
  std::vector<std::string> isas = AvailableIsas();
  isas.pop_back();
  return isas;
}

INSTANTIATE_TEST_SUITE_P(EachIsa, Kernels, testing::ValuesIn(VectorIsas()),
                         [](const auto& isa) { return isa.param; });
INSTANTIATE_TEST_SUITE_P(EachIsa, QuadKernels, testing::ValuesIn(VectorIsas()),
                         [](const auto& isa) { return isa.param; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Kernels);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(QuadKernels);

}  // namespace
}  // namespace qmill::test
