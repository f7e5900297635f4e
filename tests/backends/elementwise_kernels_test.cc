#include "backends/kernel_tester.h"
#include "kernels/float_line.h"

namespace qmill::test {
namespace {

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

}  // namespace
}  // namespace qmill::test
