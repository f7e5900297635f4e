#include "qmill/ir/facets.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The result of a graph without inputs, which every host path must give.
Tensor Value(const std::string& body) {
  const Graph graph = Parse(body + " return %y");
  const Tensor result = Reference(graph, {})[0];
  EXPECT_EQ(Tuned(graph, {})[0], result);
  return result;
}

TEST(Ops, AllAreDocumentedAndCanBeEvaluated) {
  for (const OpDef* op : Everything().ops()) {
    EXPECT_FALSE(op->summary().empty()) << op->name();
    EXPECT_TRUE(op->Has(kStructural) || CanEvaluate(*op)) << op->name();
  }
}

TEST(Ops, ConvolutionPadsWithTheZeroPoint) {
  EXPECT_THAT(Value(R"(
      %x = constant() {value = int8[1,2,2,1] [11, 12, 13, 14]}
      %w = constant() {value = int8[1,2,2,1] [2, 3, 4, 5]}
      %b = constant() {value = int32[1] [100]}
      %y = conv2d(%x, %w, %b) {pads = [0, 1, 0, 1], input_zero_point = 10, weight_zero_point = 1})")
                  .ToInts(),
              ElementsAre(130, 114, 111, 104));
}

TEST(Ops, IntegerAverageRoundsHalfAwayFromZero) {
  EXPECT_THAT(Value(R"(
      %x = constant() {value = int8[1,2,2,2] [1, -1, 2, -2, 2, -2, 2, -2]}
      %y = avg_pool(%x) {window = [2, 2]})")
                  .ToInts(),
              ElementsAre(2, -2));
  EXPECT_THAT(Value(R"(
      %x = constant() {value = int8[1,1,2,2] [1, -1, 2, -2]}
      %y = avg_pool(%x) {window = [1, 2]})")
                  .ToInts(),
              ElementsAre(2, -2));
  EXPECT_THAT(Value(R"(
      %x = constant() {value = int16[1,17,17,1] [32767]}
      %y = avg_pool(%x) {window = [17, 17]})")
                  .ToInts(),
              ElementsAre(32767));
}

TEST(Ops, Int16SumsHaveFortyEightBits) {
  EXPECT_THAT(Value(R"(
      %x = constant() {value = int16[1,1024] [32767]}
      %w = constant() {value = int8[1,1024] [127]}
      %b = constant() {value = int48[1] [0]}
      %y = dense(%x, %w, %b))")
                  .ToInts(),
              ElementsAre(4'261'282'816));
}

TEST(Ops, ByteProductsDoNotSaturateInPairs) {
  EXPECT_THAT(Value(R"(
      %x = constant() {value = int8[7,64] [127]}
      %w = constant() {value = int8[16,64] [-128]}
      %b = constant() {value = int32[16] [0]}
      %y = dense(%x, %w, %b) {input_zero_point = -128})")
                  .ToInts(),
              Each(64 * 255 * -128));
}

TEST(Ops, Int16TableInterpolates) {
  std::string entries = "0";
  for (int i = 1; i < 513; ++i) absl::StrAppend(&entries, ", ", 3 * i);
  EXPECT_THAT(Value(R"(
      %x = constant() {value = int16[3] [-32768, -32767, 32767]}
      %y = table(%x) {table = int16[513] [)" +
                    entries + "]}")
                  .ToInts(),
              ElementsAre(0, 3, 3 * 65535));
}

TEST(Ops, Bfloat16RoundsOnceAfterSummingInFloat32) {
  EXPECT_THAT(Value(R"(
      %x = constant() {value = bfloat16[1,5] [256, 1, 1, 1, 1]}
      %w = constant() {value = bfloat16[1,5] [1]}
      %b = constant() {value = float32[1] [0]}
      %y = dense(%x, %w, %b))")
                  .ToFloats(),
              ElementsAre(260));
}

TEST(Ops, WhileAndIf) {
  EXPECT_THAT(Value(R"(
      %n = constant() {value = int32[] [5]}
      %one = constant() {value = int32[] [1]}
      %loop = while(%n, %one) graph {
        %n = placeholder() : int32[]
        %product = placeholder() : int32[]
        %more = cast(%n) {to = "bool"}
        return %more
      } graph {
        %n = placeholder() : int32[]
        %product = placeholder() : int32[]
        %one = constant() {value = int32[] [1]}
        %less = sub(%n, %one)
        %next = mul(%product, %n)
        %state = tuple(%less, %next)
        return %state
      }
      %factorial = tuple_get_item(%loop) {index = 1}
      %no = constant() {value = bool[] [0]}
      %y = if(%no, %factorial) graph {
        %x = placeholder() : int32[]
        return %x
      } graph {
        %x = placeholder() : int32[]
        %twice = add(%x, %x)
        return %twice
      })")
                  .ToInts(),
              ElementsAre(240));
}

TEST(Ops, TessellationLaysOutTilesAndChannelBlocks) {
  const Tensor tiled = Value(R"(
      %x = constant() {value = int8[1,1,3,2] [1, 2, 3, 4, 5, 6]}
      %y = ev.tessellate(%x) {tile = [2, 2]})");
  EXPECT_THAT(tiled.shape(), ElementsAre(1, 1, 2, 1, 1, 2, 16));
  Ints expected(64);
  for (int i = 0; i < 6; ++i) expected[i / 2 * 16 + i % 2] = i + 1;
  EXPECT_EQ(tiled.ToInts(), expected);
}

TEST(Ops, TessellationRoundTripsOnShapesThatDoNotDivide) {
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    TensorType type{std::array{ScalarType::kInt8, ScalarType::kInt16,
                               ScalarType::kFloat32}[i % 3]};
    for (int rank = i % 6; rank > 0; --rank)
      type.shape.push_back(1 + random() % (rank == 1 ? 40 : 7));
    const Ints tile = {static_cast<int64_t>(1 + random() % 5),
                       static_cast<int64_t>(1 + random() % 5)};
    GraphBuilder b(Everything());
    const NodeOr tiled =
        b.Op("ev.tessellate", {b.Placeholder("x", type)}, {{"tile", tile}});
    const Graph graph = Check(b.Finish(b.Op(
        "ev.detessellate", {tiled}, {{"tile", tile}, {"shape", type.shape}})));
    const Tensor x = RandomTensor(type, random);
    ASSERT_EQ(Tuned(graph, {x})[0], x);
  }
}

TEST(Ops, BadAttributesAreErrorsAndNotFaults) {
  const auto error = [](const std::string& node) {
    return ErrorOf(ParseText(R"(graph {
        %x = placeholder() : float32[1,4,4,2]
        %q = placeholder() : int8[4]
        %w = placeholder() : float32[2,3,3,2]
        %b = placeholder() : float32[2]
        %y = )" + node + " return %y }",
                             Everything()));
  };
  EXPECT_THAT(error("conv2d(%x, %w, %b) {strides = [0, 1]}"),
              HasSubstr("'strides' must be"));
  EXPECT_THAT(error("conv2d(%x, %w, %b) {groups = 0}"),
              HasSubstr("in 0 groups"));
  EXPECT_THAT(error("conv2d(%x, %w, %b) {dilations = [9, 9]}"),
              HasSubstr("does not fit"));
  EXPECT_THAT(error("slice(%q) {begin = [2], steps = [1], shape = [3]}"),
              HasSubstr("leaves axis 0"));
  EXPECT_THAT(error("transpose(%x) {permutation = [0, 0, 1, 2]}"),
              HasSubstr("not a permutation"));
  EXPECT_THAT(error("table(%q) {table = int8[255] [0]}"), HasSubstr("256"));
  EXPECT_THAT(
      error(R"(requantize(%q) {to = "int8", multiplier = [1], shift = [2]})"),
      HasSubstr("expected int32 or int48"));
  EXPECT_THAT(
      error(
          R"(rescale(%q) {to = "int8", multiplier = [1, 1], shift = [2, 2]})"),
      HasSubstr("1 or 4 multipliers"));
}

}  // namespace
}  // namespace qmill::test
