#include <set>

#include "qmill/ir/facets.h"
#include "qmill/ir/requantization.h"
#include "qmill/ir/rewriter.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum ScalarType;

std::string ParseError(const std::string& body) {
  return ErrorOf(ParseText("graph {" + body + "\n}", Everything()));
}

TEST(Builder, GivesFullTypesThatFlowThroughTuples) {
  GraphBuilder b(Everything());
  const Node* x = Check(b.Placeholder("x", TensorType{kFloat32, {1, 2}}));
  const Node* narrow =
      Check(b.Quantize(x, kInt8, Quantization::PerTensor(0.5, 3)));
  const Node* channels = Check(
      b.Quantize(x, kInt16, {{0.5, 0.25}, {0, 0}, 1}, {.backend = "cpu"}));
  const auto items = Check(b.TupleItems(b.Tuple({narrow, channels})));
  ASSERT_EQ(items.size(), 2);
  EXPECT_EQ(ToString(items[0]->type()), "int8[1,2]<0.5:3>");
  EXPECT_EQ(ToString(items[1]->type()), "int16[1,2]<axis 1 0.5, 0.25>");

  const Node* wide = Check(b.Cast(items[0], kInt32));
  EXPECT_EQ(ToString(wide->type()), "int32[1,2]<0.5:3>");
  const TensorType target{kInt16, {1, 2}, Quantization::PerTensor(0.125)};
  const Node* again = Check(b.Requantize(
      wide, Check(Requantization::Between(wide->tensor(), target))));
  EXPECT_EQ(again->type(), Type(target));
  const Node* real = Check(b.Dequantize(again, kBfloat16));
  EXPECT_EQ(ToString(real->type()), "bfloat16[1,2]");
  EXPECT_THAT(
      (std::vector{narrow->backend(), channels->backend(), real->backend()}),
      ElementsAre("ev", "cpu", "ev"));
  EXPECT_EQ(x->status(), NodeStatus::kFloat);
  EXPECT_EQ(narrow->status(), NodeStatus::kQuantized);

  const Graph graph =
      Check(b.Finish(b.Tuple({real, Check(b.Dequantize(items[1]))})));
  Check(Verify(graph));
  const auto out =
      Reference(graph, {Tensor::FromFloats(x->tensor(), {1.3, -0.8})});
  EXPECT_THAT(out[0].ToFloats(), ElementsAre(1.5, -1));
  EXPECT_THAT(out[1].ToFloats(), ElementsAre(1.5, -0.75));
}

TEST(Builder, QuantizeMayUseFewerBits) {
  GraphBuilder b(Everything());
  const TensorType type{kFloat32, {3}};
  const Graph graph = Check(b.Finish(
      b.Quantize(b.Placeholder("x", type), kInt8, Quantization::PerTensor(1),
                 {.bits = 4, .ties = Ties::kAwayFromZero})));
  EXPECT_THAT(Reference(graph, {Tensor::FromFloats(type, {100, -100, 2.5})})[0]
                  .ToInts(),
              ElementsAre(7, -8, 3));
}

TEST(Builder, NamesAreUnique) {
  GraphBuilder b(Everything());
  b.ReserveName("x_1");
  std::set<std::string> names;
  for (const char* wish : {"x", "x", "x_2", "x_1", "", ""}) {
    names.insert(Check(b.Placeholder(wish, TensorType{}))->name());
  }
  EXPECT_THAT(names, ElementsAre("placeholder_1", "placeholder_2", "x", "x_1",
                                 "x_2", "x_2_1"));
}

TEST(Builder, PassesErrorsOnAndRefusesForeignNodes) {
  GraphBuilder b(Everything());
  GraphBuilder other(Everything());
  const NodeOr x = b.Placeholder("x", TensorType{kFloat32, {4}});
  EXPECT_THAT(ErrorOf(b.Finish(b.Cast(b.Reshape(x, {5}), kInt8))),
              HasSubstr("cannot reshape [4] to [5]"));
  EXPECT_THAT(ErrorOf(other.Cast(x, kInt8)),
              HasSubstr("not a node of this graph"));
  EXPECT_THAT(ErrorOf(b.Cast(nullptr, kInt8)),
              HasSubstr("not a node of this graph"));
  EXPECT_THAT(ErrorOf(b.Placeholder(
                  "y", TensorType{kFloat32, {1 << 30, 1 << 30, 1 << 30}})),
              HasSubstr("over the limit"));
}

TEST(Text, ErrorsGiveTheLineAndTheCause) {
  const std::string x = "\n%x = placeholder() : float32[2]\n";
  EXPECT_EQ(ParseError(x + "%y = sigmiod(%x)\nreturn %y"),
            "line 3: unknown operator 'sigmiod'; did you mean 'sigmoid'?");
  EXPECT_EQ(ParseError(x + "%y = exp(%z)"), "line 3: %z is not defined above");
  EXPECT_THAT(ParseError(x + "%y = exp(%x) : float32[3] return %y"),
              HasSubstr("but is float32[2]"));
  EXPECT_THAT(ParseError(x + "%y = add(%x) return %y"),
              HasSubstr("operands (a, b), but got 1"));
  EXPECT_THAT(ParseError(x + "%y = softmax(%x) return %y"),
              HasSubstr("'axis' is missing"));
  EXPECT_THAT(ParseError(x + "%y = softmax(%x) {axis = 0.5} return %y"),
              HasSubstr("must be an integer"));
  EXPECT_THAT(ParseError(x + "%x = exp(%x) return %x"),
              HasSubstr("not a new name"));
  EXPECT_THAT(
      ParseError(x + "%y = constant() {value = int8[1] [128]} return %y"),
      HasSubstr("128 does not fit int8"));
}

TEST(Builder, RefusesScalesThatInliningWouldLose) {
  const std::string x =
      "%x = placeholder() : int8[1]<1:0> %pair = tuple(%x, %x)";
  EXPECT_THAT(
      ParseError(
          x +
          "%y = tuple_get_item(%pair) {index = 0} : int8[1]<2:0> return %y"),
      HasSubstr("but is int8[1]<1"));
  EXPECT_THAT(ParseError(x + R"(%y = region(%x) : int8[1]<2:0> graph {
                  %in = placeholder() : int8[1]<1:0> return %in } return %y)"),
              HasSubstr("but is int8[1]<1"));

  GraphBuilder b(Everything());
  const Node* input = Check(b.Placeholder("x", TensorType{kInt8, {1}}));
  EXPECT_THAT(
      ErrorOf(b.Op("tuple_get_item", {b.Tuple({input})},
                   {{"index", int64_t{0}}}, Quantization::PerTensor(2, 0))),
      HasSubstr("cannot change scales"));
}

TEST(Text, RefusesDeepNestingAndNewerVersions) {
  std::string text;
  for (int i = 0; i < 10'000; ++i) text += "%r = region() graph {";
  EXPECT_THAT(ParseError(text), HasSubstr("nest more than 32 deep"));
  EXPECT_THAT(ErrorOf(ParseText("qmir 2 graph {}", Everything())),
              HasSubstr("newer qmill"));
}

TEST(Graph, LongChainsNeedNoDeepStack) {
  GraphBuilder b(Everything());
  NodeOr x = b.Placeholder("x", TensorType{kFloat32, {1}});
  for (int i = 0; i < 50'000; ++i) x = b.Op("neg", {x});
  const Graph graph = Check(RunPasses(Check(b.Finish(x)), "partition"));
  const Tensor one = Tensor::FromFloats({kFloat32, {1}}, {1});
  EXPECT_EQ(Tuned(graph, {one})[0], one);
}

TEST(Registry, TakesAllOrNothingAndNamesBothOwners) {
  Registry registry;
  Check(RegisterIr(registry));
  const absl::Status status =
      registry.Register({"acme", "1.0.0"}, [](Registrar& r) {
        r.AddOp("acme.new").Input("x").Infer(SameTypeAsInput);
        r.AddOp("add").Input("x").Infer(SameTypeAsInput);
        return absl::OkStatus();
      });
  EXPECT_EQ(ErrorOf(status),
            "operator 'add' is registered by both 'qmill.ir' and 'acme'");
  EXPECT_FALSE(registry.FindOp("acme.new").ok());
  EXPECT_EQ(registry.VersionOf("acme"), nullptr);
}

constexpr char kBatchNorm[] = R"(
    %x = placeholder() : float32[2,3]
    %p = constant() {value = float32[3] [1, 2, 3]}
    %y = batch_norm(%x, %p, %p, %p, %p) {axis = 1} from ["bn"]
    return %y)";

TEST(Legalize, DecomposesWhatIsRefused) {
  const Graph source = Parse(kBatchNorm);
  Graph graph = source.Clone();
  EXPECT_TRUE(Check(Legalize(graph, [](const Node& node) {
    return node.Is("batch_norm") ? Invalid("no") : absl::OkStatus();
  })));
  EXPECT_EQ(OpsOf(graph), "mul add");
  EXPECT_THAT(NodeNamed(graph, "y").sources(), ElementsAre("bn"));
  const auto inputs = RandomInputs(graph);
  EXPECT_GT(SqnrDb(Reference(source, inputs)[0], Reference(graph, inputs)[0]),
            120);
}

TEST(Legalize, LeavesTheGraphAloneIfItFails) {
  Graph graph = Parse(kBatchNorm);
  const auto only_constants = [](const Node& node) {
    return node.op().Has(kStructural) ? absl::OkStatus()
                                      : Invalid("not on this target");
  };
  EXPECT_EQ(ErrorOf(Legalize(graph, only_constants)),
            "mul 'bn': not on this target");
  EXPECT_EQ(OpsOf(graph), "batch_norm");
}

TEST(Pass, IsNamedWhenItBreaksTheGraphOrThrows) {
  Graph graph = Parse(kBatchNorm);
  PassContext context;
  const PassDef throws{"throws", "",
                       [](Graph&, const Options&, PassContext&) -> bool {
                         throw std::runtime_error("oops");
                       }};
  EXPECT_EQ(ErrorOf(RunPass(throws, graph, {}, context)),
            "throws: exception: oops");
  const PassDef steals{"steals", "",
                       [](Graph& victim, const Options&, PassContext&) {
                         const Graph taken = std::move(victim);
                         return true;
                       }};
  EXPECT_THAT(ErrorOf(RunPass(steals, graph, {}, context)),
              HasSubstr("'steals' broke the graph"));
}

TEST(SelectOutputs, CutsAtNamesAndSourceNames) {
  const Graph graph = Parse(R"(
      %x = placeholder() : float32[2]
      %a = exp(%x) from ["layer/exp"]
      %b = neg(%a)
      %c = tanh(%b)
      return %c)");
  EXPECT_EQ(OpsOf(Check(SelectOutputs(graph, {"layer/exp", "b"}))),
            "exp neg tuple");
  EXPECT_THAT(ErrorOf(SelectOutputs(graph, {"layer/epx"})),
              AllOf(HasSubstr("unknown output"), HasSubstr("'layer/exp'")));
}

constexpr char kThreeCurves[] = R"(
    %x = placeholder() : float32[2]
    %a = exp(%x)
    %dead = tanh(%x)
    %b = tanh(%a)
    %c = neg(%b)
    return %c)";

TEST(Rewriter, CopiesNoNodeUntilOneChanges) {
  Graph graph = Parse(kThreeCurves);
  std::vector<const Node*> seen;
  EXPECT_FALSE(Check(Rewriter::Apply(graph, [&](const Node& node, Rewriter&) {
    seen.push_back(&node);
    return nullptr;
  })));
  EXPECT_EQ(seen, graph.nodes());
}

TEST(Rewriter, AnErrorAfterAReplacementLeavesTheGraph) {
  Graph graph = Parse(kThreeCurves);
  const std::string before = PrintText(graph);
  const auto pattern = [](const Node& node, Rewriter& rewriter) -> NodeOr {
    if (node.Is("neg")) return Invalid("no");
    return node.Is("exp") ? rewriter.Op("sigmoid", {&node.operand(0)})
                          : nullptr;
  };
  EXPECT_FALSE(Rewriter::Apply(graph, pattern).ok());
  EXPECT_EQ(PrintText(graph), before);
}

TEST(Graph, ASnapshotOutlastsChanges) {
  Graph graph = Parse(kThreeCurves);
  const Graph snapshot = graph.Snapshot();
  const auto inputs = RandomInputs(graph);
  const auto expected = Reference(graph, inputs);
  EXPECT_TRUE(graph.RemoveDeadNodes());
  Check(Rewriter::Apply(
      graph, [](const Node& node, Rewriter& rewriter) -> NodeOr {
        return node.Is("exp") ? rewriter.Op("sigmoid", {&node.operand(0)})
                              : nullptr;
      }));
  Check(Verify(graph));
  Check(Verify(snapshot));
  EXPECT_EQ(OpsOf(graph), "sigmoid tanh neg");
  EXPECT_EQ(Reference(snapshot, inputs), expected);
}

}  // namespace
}  // namespace qmill::test
