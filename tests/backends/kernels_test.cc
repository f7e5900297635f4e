// Random problems for every kernel, on every instruction set, against Evaluate.

#include <cmath>

#include "qmill/backends/kernel.h"
#include "qmill/backends/session.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using enum ScalarType;

// Runs the node's kernel in `parts`, on dirty scratch and with guard bytes
// around its result. Nothing if no kernel takes the node.
std::optional<Tensor> RunKernel(const Node& node,
                                const std::vector<Tensor>& operands,
                                const std::string& isa, int parts) {
  const auto kernel = node.op().Find<Kernel>()->make(node, isa);
  if (kernel == nullptr) return std::nullopt;
  constexpr int64_t kGuard = 128;
  const auto guarded = [](int64_t bytes) {
    Tensor buffer({kUint8, {bytes + 2 * kGuard}});
    std::fill_n(buffer.mutable_data<uint8_t>(), buffer.size(), 0xFF);
    return buffer;
  };
  const auto guards_hold = [](const Tensor& buffer) {
    const absl::string_view bytes = buffer.bytes();
    return bytes.find_first_not_of('\xFF') >= kGuard &&
           bytes.substr(bytes.size() - kGuard).find_first_not_of('\xFF') ==
               bytes.npos;
  };
  const Tensor memory = guarded(node.tensor().bytes());
  Tensor result = memory.View(node.tensor(), kGuard);
  for (int part = parts - 1; part >= 0; --part) {
    Tensor scratch = guarded(kernel->scratch_bytes());
    kernel->Run(
        {operands, {&result, 1}, scratch.mutable_data() + kGuard, part, parts});
    EXPECT_TRUE(guards_hold(scratch));
  }
  EXPECT_TRUE(guards_hold(memory));
  return result;
}

class Kernels : public testing::TestWithParam<std::string> {
 protected:
  // Checks `count` nodes. The kernels must take at least `share` of them.
  void CheckRandom(int count, double share,
                   const std::function<NodeSpec()>& make) {
    int taken = 0;
    for (int i = 0; i < count && !HasFailure(); ++i) {
      random_.seed(i);
      const NodeOr node = builder_.Add(WithStage(make()));
      const Graph graph = Check(builder_.Finish(node));
      const std::vector<Tensor> inputs = RandomInputs(graph, i);
      std::vector<Tensor> operands;
      auto next = inputs.begin();
      for (const Node* x : graph.result().operands()) {
        operands.push_back(x->Is("constant") ? *x->constant() : *next++);
      }
      const auto actual =
          RunKernel(graph.result(), operands, GetParam(), 1 + i % 3);
      if (!actual) continue;
      ++taken;
      const Tensor expected = Reference(graph, inputs)[0];
      const bool is_exact =
          !IsFloat(expected.scalar()) || graph.result().op().Has(kElementwise);
      EXPECT_TRUE(is_exact ? *actual == expected
                           : SqnrDb(expected, *actual) > 90)
          << "case " << i << ": " << PrintText(graph).substr(0, 3000);
    }
    EXPECT_GE(taken, share * count);
  }

  int64_t Between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, choices.size() - 1)];
  }
  ScalarType AnyType() {
    return OneOf({kFloat32, kInt8, kInt8, kUint8, kInt16});
  }
  int64_t ZeroPoint(ScalarType type) {
    const IntegerRange range = IntegerRangeOf(type);
    return BitsOf(type) == 8 ? Between(range.min, range.max) : 0;
  }
  const Node* Input(ScalarType type, Shape shape, Quantization q = {}) {
    return Check(builder_.Placeholder(
        "", TensorType{type, std::move(shape), std::move(q)}));
  }
  const Node* Constant(const Tensor& value) {
    return Check(builder_.Constant(value));
  }
  Shape AnyShape(int64_t largest) {
    Shape shape(Between(1, 4));
    for (int64_t& size : shape) size = Between(1, largest);
    return shape;
  }

  NodeSpec Accumulator(const char* op, const Node* x, const Shape& weights) {
    const ScalarType type = x->scalar();
    const ScalarType weight_type = type == kInt16 ? kInt8 : type;
    Tensor bias =
        RandomTensor({IsFloat(type) ? type : kInt16, {weights[0]}}, random_);
    if (!IsFloat(type))
      bias =
          Tensor::FromInts({AccumulatorOf(type), {weights[0]}}, bias.ToInts());
    NodeSpec spec{op,
                  {x, Constant(RandomTensor({weight_type, weights}, random_)),
                   Constant(bias)}};
    spec.attributes = {
        {"input_zero_point", ZeroPoint(type)},
        {"weight_zero_point", type == kUint8 ? ZeroPoint(type) : 0}};
    return spec;
  }

  // An input that a random window of these sizes fits.
  const Node* WindowInput(ScalarType type, const Ints& kernel, int64_t channels,
                          Attributes& attributes) {
    const Ints dilations = {OneOf({1, 1, 2}), OneOf({1, 1, 3})};
    const bool padded = Between(0, 2) > 0;
    Ints pads(4);
    for (int64_t& pad : pads) pad = padded ? Between(0, 2) : 0;
    attributes.insert({{"strides", Ints{Between(1, 3), Between(1, 2)}},
                       {"dilations", dilations},
                       {"pads", pads}});
    const int64_t extra = OneOf({0, 3, 8, 20});
    return Input(type,
                 {Between(1, 2), kernel[0] * dilations[0] + Between(0, extra),
                  kernel[1] * dilations[1] + Between(0, extra), channels});
  }

 private:
  // Adds a clip, or a requantization that spreads the actual sums over its
  // range.
  NodeSpec WithStage(NodeSpec spec) {
    const bool needs_one = spec.op == "requantize" || spec.op == "rescale";
    if (!Check(Everything().FindOp(spec.op))->Has(kOutputStage) ||
        spec.op == "table" || (!needs_one && Between(0, 5) == 0)) {
      return spec;
    }
    if (IsFloat(spec.operands[0]->scalar())) {
      spec.attributes["clip"] = Floats{-0.5, 0.75};
      return spec;
    }
    const Node* raw = needs_one ? spec.operands[0] : Check(builder_.Add(spec));
    std::vector<Tensor> operands;
    operands.reserve(spec.operands.size());
    for (const Node* x : spec.operands) {
      operands.push_back(x->Is("constant")
                             ? *x->constant()
                             : RandomTensor(x->tensor(), random_));
    }
    Tensor sums = needs_one ? operands[0] : Tensor(raw->tensor());
    if (!needs_one) Check(EvaluateNode(*raw, operands, {&sums, 1}));
    double largest = 1;
    for (const int64_t sum : sums.ToInts())
      largest = std::max<double>(largest, std::abs(sum));
    RandomStage(raw->tensor(), largest, spec.op).AttachTo(spec);
    return spec;
  }

  Requantization RandomStage(const TensorType& source, double largest,
                             const std::string& op) {
    Requantization stage{.to = OneOf({kInt8, kUint8, kInt16})};
    stage.method = source.scalar == kInt48
                       ? RequantizeMethod::kSingleRound
                       : static_cast<RequantizeMethod>(Between(0, 3));
    const bool only_shifts = stage.method == RequantizeMethod::kArithFolded;
    stage.clamp = IntegerRangeOf(stage.to);
    stage.output_zero_point = only_shifts ? 0 : ZeroPoint(stage.to);
    if (op == "rescale") stage.source_zero_point = ZeroPoint(source.scalar);
    if (Between(0, 2) == 0) stage.clamp.min = stage.output_zero_point;
    const bool per_channel =
        (op == "conv2d" || op == "dense" || op == "matmul" ||
         op == "requantize" || op == "rescale") &&
        Between(0, 1) == 1;
    for (int64_t c = 0; c < (per_channel ? source.channels() : 1); ++c) {
      // Powers of two make ties common.
      const double ratio =
          std::exp2(std::round(std::log2(stage.clamp.max / largest)) +
                    Between(-2, 1)) *
          OneOf({1.0, 1 + Between(0, 9999) / 1e4});
      FixedPoint fixed = FixedPoint::FromRatio(ratio);
      if (source.scalar == kInt48) fixed = fixed.To16Bit();
      if (only_shifts) fixed = {1, std::max<int64_t>(fixed.shift - 31, 2)};
      if (stage.method == RequantizeMethod::kFractionalZero &&
          fixed.shift > 52) {
        fixed = {fixed.multiplier >> (fixed.shift - 52), 52};
      }
      stage.multipliers.push_back(fixed.multiplier);
      stage.shifts.push_back(fixed.shift);
    }
    return stage;
  }

  std::mt19937 random_;
  GraphBuilder builder_{Everything()};
};

TEST_P(Kernels, Convolution) {
  CheckRandom(500, 1, [&] {
    const int64_t groups = OneOf<int64_t>({1, 1, 2, Between(3, 37)});
    const int64_t depth = groups > 2 ? 1 : Between(1, 19);
    const int64_t filters =
        groups * (groups > 2 ? OneOf({1, 1, 2}) : Between(1, 35));
    const Ints kernel = {Between(1, 4), Between(1, 4)};
    Attributes window = {{"groups", groups}};
    const Node* x = WindowInput(AnyType(), kernel, groups * depth, window);
    NodeSpec spec =
        Accumulator("conv2d", x, {filters, kernel[0], kernel[1], depth});
    spec.attributes.merge(window);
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
    return Accumulator("dense",
                       Input(AnyType(), {Between(1, 2), Between(1, 15), depth}),
                       {Between(1, 40), depth});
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

TEST_P(Kernels, Requantize) {
  CheckRandom(400, 0.8, [&] {
    const ScalarType type = OneOf({kInt32, kInt8, kUint8, kInt16});
    if (type != kInt32) return NodeSpec{"rescale", {Input(type, AnyShape(13))}};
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

std::vector<std::string> VectorIsas() {
  std::vector<std::string> isas = AvailableIsas();
  isas.pop_back();
  return isas;
}

INSTANTIATE_TEST_SUITE_P(EachIsa, Kernels, testing::ValuesIn(VectorIsas()),
                         [](const auto& isa) { return isa.param; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Kernels);

}  // namespace
}  // namespace qmill::test
