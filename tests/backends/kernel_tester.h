#ifndef QMILL_TESTS_BACKENDS_KERNEL_TESTER_H_
#define QMILL_TESTS_BACKENDS_KERNEL_TESTER_H_

#include <cmath>

#include "qmill/backends/kernel.h"
#include "qmill/backends/session.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"
#include "support/support.h"

// Checks kernels against their Evaluate facets, on seeded random nodes.
namespace qmill::test {

using enum ScalarType;

// Runs a node's kernel in `parts`, on dirty scratch and with guard bytes
// around its result.
inline Tensor RunKernel(const HostKernel& kernel, const Node& node,
                        const std::vector<Tensor>& operands, int parts) {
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
    Tensor scratch = guarded(kernel.scratch_bytes());
    kernel.Run(
        {operands, {&result, 1}, scratch.mutable_data() + kGuard, part, parts});
    EXPECT_TRUE(guards_hold(scratch));
  }
  EXPECT_TRUE(guards_hold(memory));
  return result;
}

inline std::vector<std::string> VectorIsas() {
  std::vector<std::string> isas = AvailableIsas();
  isas.pop_back();
  return isas;
}

class Kernels : public testing::TestWithParam<std::string> {
 protected:
  virtual std::unique_ptr<HostKernel> KernelFor(const Node& node) {
    return node.op().Find<Kernel>()->make(node, GetParam());
  }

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
      const auto kernel = KernelFor(graph.result());
      if (kernel == nullptr) continue;
      const Tensor actual =
          RunKernel(*kernel, graph.result(), operands, 1 + i % 3);
      ++taken;
      const Tensor expected = Reference(graph, inputs)[0];
      const bool is_exact =
          !IsFloat(expected.scalar()) || graph.result().op().Has(kMovesData) ||
          (graph.result().op().Has(kElementwise) && !takes_exponentials_);
      EXPECT_TRUE(is_exact ? actual == expected : SqnrDb(expected, actual) > 90)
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

  NodeSpec AnyConvolution(ScalarType type) {
    const int64_t groups = OneOf<int64_t>({1, 1, 2, Between(3, 37)});
    const int64_t depth = groups > 2 ? 1 : Between(1, 19);
    const int64_t filters =
        groups * (groups > 2 ? OneOf({1, 1, 2}) : Between(1, 35));
    const Ints kernel = {Between(1, 4), Between(1, 4)};
    Attributes window = {{"groups", groups}};
    const Node* x = WindowInput(type, kernel, groups * depth, window);
    NodeSpec spec =
        Accumulator("conv2d", x, {filters, kernel[0], kernel[1], depth});
    spec.attributes.merge(window);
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

  bool takes_exponentials_ = false;
  std::mt19937 random_;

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

  GraphBuilder builder_{Everything()};
};

}  // namespace qmill::test

#endif  // QMILL_TESTS_BACKENDS_KERNEL_TESTER_H_
