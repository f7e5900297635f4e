// What the ONNX node tests cannot reach in the operators that they import to:
// bad operands, edge values and integer forms.

#include <cmath>

#include "qmill/ir/executor.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

Tensor Int64s(Shape shape, const Ints& values) {
  return Tensor::FromInts({ScalarType::kInt64, std::move(shape)}, values);
}

Tensor Reals(Shape shape, const std::vector<float>& values = {}) {
  return Tensor::FromFloats({.shape = std::move(shape)}, values);
}

absl::StatusOr<Graph> OneNode(const std::string& op,
                              const std::vector<Tensor>& operands,
                              Attributes attributes = {}) {
  GraphBuilder builder(Everything());
  NodeSpec spec{.op = op, .attributes = std::move(attributes)};
  for (const Tensor& operand : operands) {
    spec.operands.push_back(Check(builder.Placeholder("", operand.type())));
  }
  return builder.Finish(builder.Add(std::move(spec)));
}

absl::StatusOr<Tensor> Apply(const std::string& op,
                             const std::vector<Tensor>& operands,
                             Attributes attributes = {}) {
  QMILL_ASSIGN_OR_RETURN(const Graph graph,
                         OneNode(op, operands, std::move(attributes)));
  QMILL_ASSIGN_OR_RETURN(const auto results, EvaluateGraph(graph, operands));
  return results[0];
}

TEST(Indexing, RefusesAnIndexOutsideItsAxis) {
  const Tensor x = Reals({3});
  for (const int64_t index : {int64_t{3}, int64_t{-4}, INT64_MIN, INT64_MAX}) {
    const Tensor element = Int64s({1}, {index});
    const Tensor tuple = Int64s({1, 1}, {index});
    for (const auto& result :
         {Apply("gather_elements", {x, element}, {{"axis", 0}}),
          Apply("scatter_elements", {x, element, Reals({1})}, {{"axis", 0}}),
          Apply("gather_nd", {x, tuple}),
          Apply("scatter_nd", {x, tuple, Reals({1})})}) {
      EXPECT_THAT(ErrorOf(result), HasSubstr("is outside an axis of 3"));
    }
  }
}

TEST(Indexing, RefusesShapesThatWouldLeaveTheData) {
  const Tensor x = Reals({2, 3});
  EXPECT_THAT(ErrorOf(OneNode("gather_elements", {x, Int64s({1, 4}, {})},
                              {{"axis", 0}})),
              HasSubstr("do not suit"));
  EXPECT_THAT(ErrorOf(OneNode("gather_nd", {x, Int64s({3}, {})})),
              HasSubstr("do not suit"));
  EXPECT_THAT(ErrorOf(OneNode("gather_nd", {x, Int64s({5, 1}, {})},
                              {{"batch_axes", 1}})),
              HasSubstr("do not suit"));
  EXPECT_THAT(ErrorOf(OneNode("scatter_nd", {x, Int64s({1}, {}), Reals({2})})),
              HasSubstr("expected updates of float32[3]"));
}

TEST(Ranking, NeedsEnoughElements) {
  EXPECT_THAT(ErrorOf(OneNode("arg_max", {Reals({0})}, {{"axis", 0}})),
              HasSubstr("cannot take 1 from an axis of 0"));
  EXPECT_THAT(
      ErrorOf(OneNode("arg_top_k", {Reals({2})}, {{"axis", 0}, {"k", 3}})),
      HasSubstr("cannot take 3 from an axis of 2"));
}

TEST(Ranking, PutsNanFirstAndTiesInOrder) {
  const Tensor x = Reals({5}, {1, 7, NAN, 7, 1});
  EXPECT_THAT(Check(Apply("arg_top_k", {x}, {{"axis", 0}, {"k", 4}})).ToInts(),
              ElementsAre(2, 1, 3, 0));
}

TEST(IntegerArithmetic, IsDefinedForEveryOperand) {
  const Tensor a = Int64s({4}, {INT64_MIN, -7, -1, 2});
  const Tensor b = Int64s({4}, {-1, 0, -3, 64});
  EXPECT_THAT(Check(Apply("mod", {a, b})).ToInts(), ElementsAre(0, 0, -1, 2));
  EXPECT_THAT(Check(Apply("pow", {a, b})).ToInts(), ElementsAre(0, 1, -1, 0));
  EXPECT_THAT(Check(Apply("shift_left", {a, b})).ToInts(),
              ElementsAre(0, -7, 0, 0));
  EXPECT_THAT(Check(Apply("shift_right", {a, b})).ToInts(),
              ElementsAre(-1, -7, -1, 0));
}

TEST(GridSample, TakesPointsThatAreNotFinite) {
  const Tensor image = Reals({1, 2, 2, 1}, {5, 5, 5, 5});
  const Tensor grid = Reals({1, 1, 2, 2}, {NAN, 0, HUGE_VALF, -HUGE_VALF});
  EXPECT_THAT(Check(Apply("grid_sample", {image, grid})).ToFloats(),
              ElementsAre(0, 0));
  EXPECT_THAT(
      Check(Apply("grid_sample", {image, grid}, {{"padding", "reflection"}}))
          .ToFloats(),
      ElementsAre(5, 5));
}

TEST(IntegerForms, StayCloseToFloat) {
  const Tensor x = Reals({1, 8, 64});
  const Attributes axes = {{"axes", Ints{1}}};
  std::vector<Graph> graphs;
  for (const char* op : {"gelu", "gelu_tanh", "silu", "erf", "mish"}) {
    graphs.push_back(Check(OneNode(op, {x})));
  }
  for (const char* op : {"maximum", "minimum"})
    graphs.push_back(Check(OneNode(op, {x, x})));
  for (const char* op : {"reduce_sum", "reduce_max", "reduce_min"}) {
    graphs.push_back(Check(OneNode(op, {x}, axes)));
  }
  for (const Graph& graph : graphs) {
    SCOPED_TRACE(OpsOf(graph));
    const Graph quantized = Check(RunPasses(graph, "calibrate,quantize"));
    EXPECT_THAT(OpsOf(quantized), HasSubstr("dequantize"));
    EXPECT_THAT(PrintText(quantized), Not(HasSubstr("why_float")));
    const std::vector<Tensor> inputs = RandomInputs(graph, 3);
    EXPECT_GT(SqnrDb(Reference(graph, inputs)[0], Tuned(quantized, inputs)[0]),
              30);
  }
}

}  // namespace
}  // namespace qmill::test
