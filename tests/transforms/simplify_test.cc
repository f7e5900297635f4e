#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::ElementsAre;

// Runs the passes, checks that the function stays, and gives the operators.
std::string After(const std::string& passes, const std::string& body) {
  const Graph before = Parse(body);
  const Graph after = Check(RunPasses(before, passes));
  const auto inputs = RandomInputs(before);
  const auto expected = Reference(before, inputs);
  const auto actual = Reference(after, inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(actual[i].type(), expected[i].type());
    EXPECT_GT(SqnrDb(expected[i], actual[i]), 110);
  }
  return OpsOf(after);
}

std::string ConvThen(const std::string& rest) {
  return R"(
      %x = placeholder() : float32[1,2,2,2]
      %w = constant() {value = float32[2,1,1,2] [1, -2, 3, 0.5]}
      %b = constant() {value = float32[2] [0.25, -1]}
      %p = constant() {value = float32[2] [2, 0.5]}
      %c = conv2d(%x, %w, %b) from ["conv"]
      )" +
         rest;
}

std::string TransposeThen(const std::string& rest) {
  return R"(
      %x = placeholder() : float32[1,3,4,5]
      %t = transpose(%x) {permutation = [0, 3, 1, 2]}
      )" +
         rest + R"(
      %back = transpose(%y) {permutation = [0, 2, 3, 1]}
      return %back)";
}

TEST(FoldConstants, FoldsChainsAndNothingElse) {
  EXPECT_EQ(After("fold-constants", R"(
      %x = placeholder() : float32[2]
      %k = constant() {value = float32[2] [1, 2]}
      %e = exp(%k)
      %n = neg(%e)
      %y = add(%x, %n)
      return %y)"),
            "add");
}

TEST(FoldConstants, LeavesAHugeBroadcast) {
  EXPECT_EQ(OpsOf(Check(RunPasses(Parse(R"(
      %k = constant() {value = float32[] [1]}
      %y = broadcast(%k) {shape = [30000, 30000]}
      return %y)"),
                                  "fold-constants"))),
            "broadcast");
}

TEST(RemoveDeadNodes, KeepsInputsAndLooksInsideRegions) {
  EXPECT_EQ(After("remove-dead-nodes", R"(
      %x = placeholder() : float32[2]
      %unused = placeholder() : float32[2]
      %dead = exp(%unused)
      %y = region(%x) on ev graph {
        %x = placeholder() : float32[2]
        %dead = exp(%x)
        %y = neg(%x)
        return %y
      }
      return %y)"),
            "ev(neg)");
}

TEST(FoldBatchNorm, FoldsIntoTheLayerAndKeepsSourceNames) {
  const std::string body = ConvThen(R"(
      %y = batch_norm(%c, %p, %b, %b, %p) {axis = 3} from ["bn"]
      return %y)");
  EXPECT_EQ(After("fold-batch-norm", body), "conv2d");
  EXPECT_THAT(
      Check(RunPasses(Parse(body), "fold-batch-norm")).result().sources(),
      ElementsAre("conv", "bn"));
}

TEST(FoldBatchNorm, LeavesNearMisses) {
  EXPECT_EQ(
      After(
          "fold-batch-norm",
          ConvThen("%y = batch_norm(%c, %p, %b, %b, %p) {axis = 1} return %y")),
      "conv2d mul add");
  EXPECT_EQ(After("fold-batch-norm", ConvThen("%y = sub(%p, %c) return %y")),
            "conv2d sub");
  EXPECT_EQ(After("fold-batch-norm",
                  ConvThen("%m = mul(%c, %p) %y = add(%m, %c) return %y")),
            "conv2d mul add");
  EXPECT_EQ(
      After("simplify",
            ConvThen("%r = clip(%c) {min = 0} %y = add(%r, %p) return %y")),
      "conv2d add");
}

TEST(FuseActivations, ComposesClipsButLeavesASharedProducer) {
  EXPECT_EQ(After("fuse-activations",
                  ConvThen("%r = clip(%c) {min = 0} %y = clip(%r) {min = -1, "
                           "max = 1} return %y")),
            "conv2d");
  EXPECT_EQ(
      After("fuse-activations",
            ConvThen("%r = clip(%c) {min = 0} %y = tuple(%c, %r) return %y")),
      "conv2d clip tuple");
}

TEST(CancelTransposes, SinksThroughOperatorsWithAxes) {
  EXPECT_EQ(After("cancel-transposes", TransposeThen(R"(
      %k = constant() {value = float32[5,1,1] [1, 2, 3, 4, 5]}
      %m = mul(%t, %k)
      %j = concat(%m, %t) {axis = 1}
      %p = pad(%j) {before = [0, 1, 2, 0], after = [0, 0, 0, 3], fill = float32[] [1]}
      %s = slice(%p) {begin = [0, 9, 1, 0], steps = [1, -2, 1, 1], shape = [1, 4, 3, 6]}
      %e = softmax(%s) {axis = 1}
      %y = mean(%e) {axes = [2]})")),
            "mul concat pad slice softmax mean");
}

// `moves` takes %t, which is [1, 6, 2, 3], to %m.
std::string AroundChannelsFirst(const std::string& moves) {
  return After("cancel-transposes", R"(
      %x = placeholder() : float32[1,2,3,6]
      %t = transpose(%x) {permutation = [0, 3, 1, 2]})" +
                                        moves + R"(
      %y = transpose(%m) {permutation = [0, 2, 3, 1]}
      return %y)");
}

TEST(CancelTransposes, SplitsAndShufflesChannelsLast) {
  EXPECT_EQ(AroundChannelsFirst(R"(
      %g = reshape(%t) {shape = [1, 2, 3, 2, 3]}
      %s = transpose(%g) {permutation = [0, 2, 1, 3, 4]}
      %m = reshape(%s) {shape = [1, 6, 2, 3]})"),
            "reshape transpose reshape");
  EXPECT_EQ(AroundChannelsFirst(R"(
      %g = reshape(%t) {shape = [3, 2, 6]}
      %s = transpose(%g) {permutation = [1, 0, 2]}
      %h = reshape(%s) {shape = [2, 1, 3, 2, 3]}
      %odd = constant() {value = int64[] [1]}
      %m = gather(%h, %odd) {axis = 0})"),
            "slice");
}

TEST(CancelTransposes, LeavesAShuffleThatMovesPixels) {
  EXPECT_EQ(AroundChannelsFirst(R"(
      %g = reshape(%t) {shape = [1, 2, 3, 2, 3]}
      %s = transpose(%g) {permutation = [0, 2, 1, 4, 3]}
      %m = reshape(%s) {shape = [1, 6, 2, 3]})"),
            "transpose reshape transpose reshape transpose");
}

TEST(CancelTransposes, DoesNotAddAny) {
  EXPECT_EQ(After("cancel-transposes", TransposeThen(R"(
      %other = placeholder() : float32[1,5,3,4]
      %y = add(%t, %other))")),
            "transpose add transpose");
  EXPECT_EQ(After("cancel-transposes",
                  TransposeThen("%y = reshape(%t) {shape = [1, 5, 4, 3]}")),
            "transpose reshape transpose");
}

TEST(CancelTransposes, OnlyAxesOfSizeOneMoveForFree) {
  const auto flatten = [](const std::string& shape) {
    return After("simplify", "%x = placeholder() : float32" + shape + R"(
        %t = transpose(%x) {permutation = [0, 3, 1, 2]}
        %y = reshape(%t) {shape = [1, 64]}
        return %y)");
  };
  EXPECT_EQ(flatten("[1,1,1,64]"), "reshape");
  EXPECT_EQ(flatten("[1,4,4,4]"), "transpose reshape");
}

TEST(Canonicalize, OnlyARealZeroPadMergesIntoAConvolution) {
  const auto padded_with = [](const std::string& fill) {
    return After("canonicalize", R"(
        %x = placeholder() : float32[1,3,3,1]
        %p = pad(%x) {before = [0, 1, 0, 0], after = [0, 0, 2, 0], fill = float32[] [)" +
                                     fill + R"(]}
        %w = constant() {value = float32[1,3,3,1] [1]}
        %b = constant() {value = float32[1] [0]}
        %y = conv2d(%p, %w, %b) {pads = [1, 1, 1, 0]}
        return %y)");
  };
  EXPECT_EQ(padded_with("0"), "conv2d");
  EXPECT_EQ(padded_with("1.5"), "pad conv2d");
}

TEST(Canonicalize, PicksOperatorsAndLeavesNearMisses) {
  const auto after = [](const std::string& node) {
    return After("canonicalize", R"(
        %x = placeholder() : float32[1,2,2,2]
        %k = constant() {value = float32[2,2] [1, 2, 3, 4]}
        %y = )" + node + " return %y");
  };
  EXPECT_EQ(after("matmul(%x, %k)"), "dense");
  EXPECT_EQ(after("matmul(%k, %x)"), "matmul");
  EXPECT_EQ(after("avg_pool(%x) {window = [2, 2]}"), "mean");
  EXPECT_EQ(after("avg_pool(%x) {window = [2, 2], pads = [1, 0, 0, 0]}"),
            "avg_pool");
  EXPECT_EQ(after("div(%x, %k)"), "mul");
  EXPECT_EQ(after("div(%k, %x)"), "div");
  EXPECT_EQ(after("slice(%x) {begin = [0, 0, 0, 0], steps = [1, 1, 1, 1], "
                  "shape = [1, 2, 2, 2]}"),
            "");
  EXPECT_EQ(after("slice(%x) {begin = [0, 1, 0, 0], steps = [1, -1, 1, 1], "
                  "shape = [1, 2, 2, 2]}"),
            "slice");
}

}  // namespace
}  // namespace qmill::test
