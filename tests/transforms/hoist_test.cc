#include <set>

#include "qmill/analysis/counts.h"
#include "qmill/analysis/needs.h"
#include "qmill/ir/rewriter.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::HasSubstr;
using enum ScalarType;

// Replaces @A and @B with the attributes of two requantizations.
Graph ParseWithStages(std::string body) {
  for (const auto& [mark, to] :
       {std::pair("@A", "int8"), std::pair("@B", "int16")}) {
    for (size_t at = body.find(mark); at != std::string::npos;
         at = body.find(mark)) {
      body.replace(
          at, 2,
          absl::StrCat("{to = \"", to, "\", multiplier = [3], shift = [9]}"));
    }
  }
  return Parse(body);
}

constexpr char kAcrossRegions[] = R"(
    %x = placeholder() : int8[4]
    %unused = placeholder() : int32[4]
    %first = region(%x) on mla graph {
      %x = placeholder() : int8[4]
      %square = mul(%x, %x) {input_zero_points = [0, 0]}
      %other = mul(%x, %x) {input_zero_points = [1, 2]}
      %both = tuple(%square, %other)
      return %both
    }
    %sum = tuple_get_item(%first) {index = 0}
    %early = requantize(%sum) @A
    %second = region(%sum) on ev graph {
      %wide = placeholder() : int32[4]
      %fine = requantize(%wide) @B
      %again = requantize(%wide) @A
      %pair = tuple(%fine, %again)
      return %pair
    }
    %fine = tuple_get_item(%second) {index = 0}
    %again = tuple_get_item(%second) {index = 1}
    %y = tuple(%early, %fine, %again)
    return %y)";

TEST(Needs, PassThroughTuplesAndRegionsInFirstSeenOrder) {
  const Graph graph = ParseWithStages(kAcrossRegions);
  const Needs needs = Needs::Analyze(graph);
  const Node& first = NodeNamed(graph, "first");
  const NeedList& square =
      needs.Inside(first).Of(NodeNamed(graph, "square"))[0];
  ASSERT_EQ(square.size(), 2);
  EXPECT_EQ(square[0].requantization->to, kInt8);
  EXPECT_EQ(square[1].requantization->to, kInt16);
  EXPECT_EQ(needs.Of(first), (std::vector<NeedList>{square, {}}));
  EXPECT_EQ(needs.Of(NodeNamed(graph, "x"))[0], NeedList(1));
  const std::string text = needs.ToString(graph);
  EXPECT_THAT(text, HasSubstr("%unused: none\n"));
  EXPECT_THAT(text, HasSubstr("%first[1]: none\n"));
  EXPECT_THAT(text, HasSubstr("  %wide: int8(double_round 3/2^9, zero point 0, "
                              "clamp -128..127); int16("));
}

TEST(Hoist, ChangesTheSignaturesOfRegions) {
  const Graph graph =
      Check(RunPasses(ParseWithStages(kAcrossRegions), "hoist-requantize"));
  EXPECT_EQ(ToString(NodeNamed(graph, "first").type()), "(int16[4], int8[4])");
  EXPECT_EQ(CountOps(NodeNamed(graph, "first").graph())["requantize"], 2);
  EXPECT_EQ(CountOps(graph)["requantize"], 2);
  EXPECT_EQ(CountOps(graph)["mul"], 1);
}

TEST(Hoist, StopsAtIfAndAtArithmetic) {
  const Graph graph = Check(RunPasses(ParseWithStages(R"(
      %c = placeholder() : bool[]
      %x = placeholder() : int32[4]
      %twice = add(%x, %x)
      %r = if(%c, %twice) graph {
        %x = placeholder() : int32[4]
        return %x
      } graph {
        %x = placeholder() : int32[4]
        return %x
      }
      %a = requantize(%r) @A
      %b = requantize(%r) @A
      %y = tuple(%a, %b)
      return %y)"),
                                      "hoist-requantize,fuse-requantize"));
  EXPECT_EQ(OpsOf(graph), "add if requantize tuple");
}

TEST(Hoist, ARequantizeCannotFeedAnother) {
  EXPECT_THROW(ParseWithStages(R"(
      %x = placeholder() : int32[4]
      %a = requantize(%x) @B
      %y = requantize(%a) @A
      return %y)"),
               std::runtime_error);
}

std::string Fused(const std::string& body) {
  const Graph graph = ParseWithStages(body);
  const Graph fused = Check(RunPasses(graph, "fuse-requantize"));
  EXPECT_EQ(Reference(fused, RandomInputs(graph)),
            Reference(graph, RandomInputs(graph)));
  return OpsOf(fused);
}

TEST(Fuse, FoldsIntoConstantsTablesAndMeans) {
  EXPECT_EQ(Fused("%k = constant() {value = int32[2] [999, -70000]} %y = "
                  "requantize(%k) @A return %y"),
            "");
  const std::string x = "%x = placeholder() : int8[8,4] ";
  EXPECT_EQ(Fused(x + "%t = table(%x) {table = int32[256] [7777]} %y = "
                      "requantize(%t) @A return %y"),
            "table");
  EXPECT_EQ(
      Fused(x + "%m = mean(%x) {axes = [0]} %y = requantize(%m) @A return %y"),
      "mean");
}

TEST(Fuse, FoldsIntoQuantizeOnlyWhenExact) {
  const auto with_multiplier = [](const std::string& multiplier) {
    return Fused(R"(
        %x = placeholder() : float32[64]
        %q = quantize(%x) {to = "int32"} : int32[64]<0.005>
        %y = requantize(%q) {to = "int8", multiplier = [)" +
                 multiplier + R"(], shift = [30],
                             output_zero_point = 3} : int8[64]<0.005:3>
        return %y)");
  };
  EXPECT_EQ(with_multiplier("1073741824"), "quantize");
  EXPECT_EQ(with_multiplier("536870912"), "quantize requantize");
}

TEST(Fuse, DropsOnlyIdentities) {
  const auto rescale = [](const std::string& more) {
    return Fused(R"(%x = placeholder() : int8[64]
        %y = rescale(%x) {to = "int8", multiplier = [4], shift = [2])" +
                 more + "} return %y");
  };
  EXPECT_EQ(rescale(""), "");
  EXPECT_EQ(rescale(", clamp = [0, 127]"), "rescale");
  EXPECT_EQ(rescale(", output_zero_point = 1"), "rescale");
}

// Graphs of int8, int16, int32 and int48 vectors, with fan-out, tuples, and
// regions that take and give any of them.
class RandomGraph {
 public:
  RandomGraph(std::mt19937& random, const std::vector<Type>& inputs, int depth)
      : random_(random), builder_(Everything()), depth_(depth) {
    for (const Type& type : inputs)
      values_.push_back(Check(builder_.Placeholder("", type)));
  }

  Graph Build() {
    for (int steps = 4 + random_() % (depth_ == 0 ? 30 : 8); steps > 0;
         --steps) {
      if (const Node* node = Check(Step())) values_.push_back(node);
    }
    std::vector<const Node*> results = Tensors(1 + random_() % 4);
    return Check(builder_.Finish(
        results.size() == 1 ? results[0] : builder_.Tuple(results)));
  }

 private:
  // Null if there is none. Recent values are likelier, which makes chains.
  template <typename Predicate>
  const Node* Pick(Predicate wanted) {
    const Node* found = nullptr;
    for (const Node* value : values_) {
      if (wanted(*value) && (found == nullptr || random_() % 5 < 2))
        found = value;
    }
    return found;
  }

  const Node* PickTensor(bool (*wanted)(ScalarType)) {
    return Pick([&](const Node& n) {
      return !n.type().is_tuple() && wanted(n.scalar());
    });
  }

  std::vector<const Node*> Tensors(int count) {
    std::vector<const Node*> tensors(count);
    for (const Node*& tensor : tensors) {
      tensor = Pick([](const Node&) { return true; });
      if (tensor->type().is_tuple()) tensor = Check(Element(tensor));
    }
    return tensors;
  }

  NodeOr Element(const Node* tuple) {
    return builder_.TupleGetItem(tuple,
                                 random_() % tuple->type().elements().size());
  }

  NodeOr Producer(const Node* x) {
    if (random_() % 2 == 0)
      return builder_.Op("mul", {x, x}, {{"input_zero_points", Ints{0, 0}}});
    const ScalarType sum = x->scalar() == kInt16 ? kInt48 : kInt32;
    return builder_.Op(
        "dense", {x, builder_.Constant(RandomTensor({kInt8, {4, 4}}, random_)),
                  builder_.Constant(Tensor({sum, {4}}))});
  }

  // From a small set, so that needs repeat.
  NodeOr Requantize(const Node* x) {
    const int kind = random_() % 3;
    const ScalarType to = kind == 0 ? kInt16 : kInt8;
    Requantization stage{.to = to,
                         .method = RequantizeMethod::kSingleRound,
                         .multipliers = {12345},
                         .shifts = {kind == 0 ? 18 : 22},
                         .clamp = IntegerRangeOf(to)};
    if (kind == 2) stage.clamp.min = 0;
    return builder_.Requantize(x, stage);
  }

  NodeOr Region() {
    std::vector<const Node*> operands(1 + random_() % 3);
    std::vector<Type> types;
    for (const Node*& operand : operands) {
      operand = Pick([](const Node&) { return true; });
      types.push_back(operand->type());
    }
    return builder_.Region(RandomGraph(random_, types, depth_ + 1).Build(),
                           operands, "npu");
  }

  NodeOr Step() {
    const int choice = random_() % 10;
    const Node* narrow = PickTensor(IsNarrow);
    const Node* wide = PickTensor(IsWide);
    const Node* tuple = Pick([](const Node& n) { return n.type().is_tuple(); });
    if (choice < 2 && narrow != nullptr) return Producer(narrow);
    if (choice < 6 && wide != nullptr) return Requantize(wide);
    if (choice < 8 && tuple != nullptr) return Element(tuple);
    if (choice == 8) return builder_.Tuple(Tensors(1 + random_() % 3));
    return depth_ < 3 && choice == 9 ? Region() : nullptr;
  }

  std::mt19937& random_;
  GraphBuilder builder_;
  int depth_;
  std::vector<const Node*> values_;
};

// With regions opened and tuples gone, each requantize sits on its producer.
// Gives how many there are, and how many distinct ones.
std::pair<size_t, size_t> CountRequantizations(const Graph& graph) {
  const Graph flat = Check(InlineRegions(graph));
  std::multiset<std::tuple<int64_t, ScalarType, Ints>> all;
  for (const Node* node : flat.nodes()) {
    if (!node->Is("requantize")) continue;
    all.emplace(node->operand(0).index(), node->scalar(),
                node->IntList("clamp"));
  }
  return {all.size(), std::set(all.begin(), all.end()).size()};
}

bool Changes(const char* pass, const Graph& graph) {
  Graph copy = graph.Clone();
  PassContext context;
  const bool changed = Check(RunPass(pass, copy, context));
  return changed || PrintText(copy) != PrintText(graph);
}

TEST(Hoist, PropertiesOfRandomGraphs) {
  size_t merged = 0;
  size_t fused_away = 0;
  size_t region_changes = 0;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Graph graph =
        RandomGraph(random,
                    {TensorType{kInt32, {4}}, TensorType{kInt16, {4}},
                     TensorType{kInt8, {4}}},
                    0)
            .Build();
    const Graph hoisted = Check(RunPasses(graph, "hoist-requantize"));
    const Graph fused = Check(RunPasses(hoisted, "fuse-requantize"));

    const auto inputs = RandomInputs(graph, seed);
    const auto expected = Reference(graph, inputs);
    ASSERT_EQ(Reference(hoisted, inputs), expected);
    ASSERT_EQ(Reference(fused, inputs), expected);
    ASSERT_EQ(Tuned(fused, inputs), expected);

    const auto [before, distinct] = CountRequantizations(graph);
    ASSERT_EQ(CountRequantizations(hoisted), std::pair(distinct, distinct));
    WalkNodes(hoisted, [](const Node& node) {
      if (!node.Is("requantize")) return;
      const Node& producer = node.operand(0);
      EXPECT_TRUE(producer.Is("mul") || producer.Is("dense") ||
                  producer.Is("placeholder"));
      EXPECT_LE(node.index() - producer.index(), 3);
    });

    ASSERT_FALSE(Changes("hoist-requantize", hoisted));
    ASSERT_FALSE(Changes("hoist-requantize", fused));
    ASSERT_FALSE(Changes("fuse-requantize", fused));

    merged += before - distinct;
    fused_away += distinct - CountRequantizations(fused).first;
    const auto regions = CountGraph(hoisted).regions;
    region_changes +=
        std::ranges::count_if(regions, [](const RegionCounts& counts) {
          return CountOps(counts.region->graph()).contains("requantize");
        });
  }
  // The graphs must have given the passes work to do.
  EXPECT_GT(merged, 50);
  EXPECT_GT(fused_away, 200);
  EXPECT_GT(region_changes, 20);
}

}  // namespace
}  // namespace qmill::test
