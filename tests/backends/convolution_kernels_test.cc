#include "absl/strings/str_replace.h"
#include "backends/kernel_tester.h"
#include "kernels/kernels.h"
#include "kernels/packed_weights.h"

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

INSTANTIATE_TEST_SUITE_P(EachIsa, QuadKernels, testing::ValuesIn(VectorIsas()),
                         [](const auto& isa) { return isa.param; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(QuadKernels);

}  // namespace
}  // namespace qmill::test
