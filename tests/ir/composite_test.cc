// Every operator that has pieces, against those pieces.

#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/legalize.h"
#include "qmill/ir/pass.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::HasSubstr;
using ::testing::IsSupersetOf;

constexpr char kOperands[] = R"(
    %input = placeholder() : float32[2,4,3,4]
    %k = placeholder() : float32[2,2,5,4]
    %v = placeholder() : float32[2,2,5,3]
    %mask = placeholder() : float32[3,5]
    %allowed = constant() {value = bool[5] [1, 0, 1, 1, 0]}
    %gain = constant() {value = float32[4] [1, -2, 0.5, 3]}
    %bias = constant() {value = float32[4] [0.25, 4, 1, 0.5]}
    %pairs = constant() {value = int32[2,2] [1, -1, 0, 2]}
    %places = constant() {value = int64[1,1,2,2] [3, 0, -2, 1]}
    %first = constant() {value = int32[1] [2]}
    %order = constant() {value = int32[2] [1, 0]}
    %plane = placeholder() : float32[3,4]
    %three = constant() {value = float32[] [3]}
    %x = mul(%input, %three)
    %best = arg_max(%input) {axis = 1}
    %few = placeholder() : float32[1,1,2,2]
    %blocks = placeholder() : float32[2,3,4]
    )";

// A graph that has these counts as quantized, so only their readers get them.
constexpr char kSteps[] = R"(
    %steps = constant() {value = int8[4,4]<axis 0 0.5, 1, 2, 0.25>
        [1, -7, 127, 0, 9, 9, -128, 3, 0, 0, 0, 0, 5, -50, 21, 88]}
    )";

// Only their readers get these too: 32 filters of 32 weights, packed.
std::string PanelOperands() {
  std::mt19937 random(1);
  const auto constant = [&](const char* name, const TensorType& type) {
    return absl::StrCat(name, " = constant() {value = ",
                        ToString(Attribute(RandomTensor(type, random))), "}\n");
  };
  return absl::StrCat(
      constant("%panels",
               {ScalarType::kInt8, {1, 8, 32, 4}, Quantization::PerTensor(1)}),
      "%scales = constant() {value = float32[32] [0.25]}\n"
      "%rows = reshape(%x) {shape = [3, 32]}\n");
}

constexpr char kRunningSum[] = R"( graph {
    %sum = placeholder() : float32[3,4]
    %row = placeholder() : float32[3,4]
    %next = add(%sum, %row)
    %both = tuple(%next, %next)
    return %both
  }
  %item = tuple_get_item(%y) {index = 1})";

// Calls on those, and on random weights %w and %grouped. A function of one
// value needs none.
std::vector<std::string> SamplesOf(const OpDef& op) {
  const std::map<std::string, std::vector<std::string>> samples = {
      {"attention",
       {"(%x, %k, %v)", "(%x, %k, %v, %mask) {scale = 0.5}",
        "(%x, %k, %v, %mask) {guarded = 1}",
        "(%x, %k, %v, %allowed) {causal = 1, past_keys = 2}",
        "(%x, %k, %v) {soft_cap = 2, scale = 0.5}"}},
      {"avg_pool",
       {"(%x) {window = [2, 2], pads = [1, 0, 1, 1], dilations = [2, 1], "
        "strides = [1, 2]}"}},
      {"max_pool",
       {"(%x) {window = [2, 2], pads = [1, 0, 1, 1], dilations = [2, 1], "
        "strides = [1, 2]}"}},
      {"batch_norm", {"(%x, %gain, %bias, %gain, %bias) {axis = 1}"}},
      {"conv2d_transpose",
       {"(%x, %w, %bias) {strides = [2, 2]}",
        R"((%x, %w, %bias) {strides = [3, 2], pads = [1, -2, 2, 1], clip = [0, 4]})",
        R"((%x, %w, %bias) {strides = [2, 4], dilations = [2, 1], pads = [-1, 0, 0, 3]})",
        R"((%x, %grouped, %bias) {strides = [2, 3], groups = 2, pads = [0, 1, 1, 0]})",
        "(%x, %w, %bias) {pads = [1, 0, 0, 1]}"}},
      {"gather_elements",
       {"(%x, %places) {axis = 3}", "(%x, %best) {axis = 1}"}},
      {"gather_nd", {"(%x, %pairs)"}},
      {"hypot", {"(%x, %input)"}},
      {"panel_dense", {"(%rows, %panels, %scales, %scales)"}},
      {"panel_gather", {"(%best, %panels, %scales)"}},
      {"positions", {"(%first) {count = 3, capacity = 9}"}},
      {"rotary", {"(%x, %gain, %bias)"}},
      {"scan",
       {absl::StrCat("(%plane, %blocks) {carried = 1}", kRunningSum),
        absl::StrCat("(%plane, %blocks) {carried = 1, reverse = 1}",
                     kRunningSum)}},
      {"write_at", {"(%input, %input, %order) {axis = 0}"}},
      {"micro.rsqrt", {"(%bias)"}},
      {"micro.squared_difference", {"(%x, %input)"}},
      {"scatter_elements", {"(%x, %places, %few) {axis = 3}"}},
      {"scatter_nd", {"(%x, %pairs, %blocks)"}},
      {"group_norm",
       {"(%x, %gain, %bias) {axis = 3, axes = [1, 2], groups = 2}",
        R"((%x, %three, %three) {axis = 1, axes = [3], groups = 2, clip = [0, 4]})"}},
      {"instance_norm", {"(%x, %gain, %bias) {axes = [1, 2]}"}},
      {"l2_norm", {"(%x) {axes = [1]}", "(%x) {axes = [3], floor = 0.00001}"}},
      {"layer_norm", {"(%x, %gain, %bias) {epsilon = 0.5}"}},
      {"log_softmax", {"(%x) {axis = 1}"}},
      {"prelu", {"(%x, %gain)"}},
      {"resize",
       {R"((%x) {mode = "nearest", size = [6, 7], steps = [2, 3], offsets = [1, 0], denominators = [3, 7]})",
        R"((%x) {mode = "linear", size = [6, 7], steps = [2, 3], offsets = [-1, 0], denominators = [3, 7]})"}},
      {"rms_norm",
       {"(%x, %gain, %bias) {axes = [3]}",
        "(%x, %gain, %bias) {axes = [2, 3], epsilon = 1}"}},
      {"rotate", {"(%x) {block = 2}", "(%x) {block = 4, clip = [-1, 5]}"}},
      {"row_dense",
       {"(%x, %steps, %bias)", "(%x, %steps, %bias) {clip = [0, 99]}"}},
      {"softmax", {"(%x) {axis = 2}"}}};
  if (samples.contains(op.name())) return samples.at(op.name());
  if (op.inputs().size() != 1 || !op.Has(kElementwise)) return {};
  // Positive, for those that need it.
  if (op.name() == "log1p") return {"(%bias)"};
  if (op.FindAttribute("beta") != nullptr)
    return {"(%x) {alpha = 0.7, beta = 0.4}"};
  return {op.FindAttribute("alpha") != nullptr ? "(%x) {alpha = 0.7}" : "(%x)"};
}

Graph SampleGraph(const std::string& call) {
  std::mt19937 random(1);
  const auto weights = [&](const char* name, const Shape& shape) {
    return absl::StrCat(
        name, " = constant() {value = ",
        ToString(Attribute(RandomTensor({.shape = shape}, random))), "}\n");
  };
  const std::string plain = weights("%w", {4, 3, 3, 4});
  return Parse(absl::StrCat(
      plain, weights("%grouped", {4, 2, 5, 2}), kOperands,
      absl::StrContains(call, "%steps") ? kSteps : "",
      absl::StrContains(call, "%panels") ? PanelOperands() : "", call,
      absl::StrContains(call, "%item") ? " return %item" : " return %y"));
}

// The graph with each node of `op` in one of its forms, if that form takes any.
std::optional<Graph> Opened(const Graph& graph, const OpDef& op,
                            const Decompose& form) {
  Graph opened = graph.Clone();
  const bool changed =
      Check(Rewriter::Apply(opened, [&](const Node& node, Rewriter& rewriter) {
        return &node.op() == &op ? form.build(node, rewriter) : nullptr;
      }));
  return changed ? std::optional(std::move(opened)) : std::nullopt;
}

const Node* FindNodeOf(const Graph& graph, const OpDef& op) {
  for (const Node* node : graph.nodes()) {
    if (&node->op() == &op) return node;
  }
  return nullptr;
}

void ExpectSame(const Graph& a, const Graph& b, bool exactly) {
  const std::vector<Tensor> inputs = RandomInputs(a, 7);
  const Tensor expected = Reference(a, inputs)[0];
  if (exactly) {
    EXPECT_EQ(Reference(b, inputs)[0], expected);
  } else {
    EXPECT_GT(SqnrDb(expected, Reference(b, inputs)[0]), 110);
  }
}

class Walk {
 public:
  void CheckSample(const OpDef& op, const Graph& graph) {
    const Node* whole = FindNodeOf(graph, op);
    if (whole == nullptr) return;
    const bool is_integer = !IsFloat(whole->operand(0).scalar());
    const std::vector<const Decompose*> forms = op.FindAll<Decompose>();
    for (const Decompose* form : forms) {
      std::optional<Graph> pieces = Opened(graph, op, *form);
      if (!pieces) continue;
      used_.insert(form);
      if (is_integer) integer_ops_.insert(op.name());
      EXPECT_EQ(FindNodeOf(*pieces, op), nullptr);
      ExpectSame(graph, *pieces, is_integer);
      // The last form is the general one. Without strides, that of a transposed
      // convolution is a plain one.
      if (op.Find<Recognizer>() == nullptr || form != forms.back() ||
          (op.FindAttribute("strides") != nullptr && !whole->Has("strides"))) {
        continue;
      }
      Check(RecognizeOperators(
          *pieces, [&](const OpDef& other) { return &other == &op; }));
      EXPECT_NE(FindNodeOf(*pieces, op), nullptr) << OpsOf(*pieces);
      ExpectSame(graph, *pieces, is_integer);
    }
  }

  bool Used(const Decompose* form) const { return used_.contains(form); }
  const std::set<std::string>& integer_ops() const { return integer_ops_; }

 private:
  std::set<const Decompose*> used_;
  std::set<std::string> integer_ops_;
};

TEST(Composites, EqualTheirPiecesAndAreFoundInThem) {
  Walk walk;
  for (const OpDef* op : Everything().ops()) {
    SCOPED_TRACE(op->name());
    if (op->Find<Decompose>() == nullptr) {
      EXPECT_EQ(op->Find<Recognizer>(), nullptr);
      continue;
    }
    for (const std::string& call : SamplesOf(*op)) {
      SCOPED_TRACE(call);
      const Graph source = SampleGraph(absl::StrCat("%y = ", op->name(), call));
      walk.CheckSample(*op, source);
      for (const char* type : {"int8", "int16"}) {
        SCOPED_TRACE(type);
        const Graph integer = Check(RunPasses(
            source, "calibrate,quantize,hoist-requantize,fuse-requantize",
            {absl::StrCat("quantize.activations=", type),
             "quantize.io=integer"}));
        walk.CheckSample(*op, integer);
      }
    }
    for (const Decompose* form : op->FindAll<Decompose>()) {
      EXPECT_TRUE(walk.Used(form)) << "SamplesOf needs a node that it takes";
    }
  }
  EXPECT_THAT(walk.integer_ops(), IsSupersetOf({"attention", "conv2d_transpose",
                                                "resize", "rotate"}));
}

std::string Explained(const std::string& nodes) {
  Graph graph = SampleGraph(nodes);
  std::string text;
  PassContext context{
      .print = [&](absl::string_view line) { absl::StrAppend(&text, line); }};
  Check(RunPass("simplify", graph, context,
                {.items = {OptionText::Scalar("explain", "true")}}));
  return text;
}

TEST(Recognizers, SayWhyANearMissIsNone) {
  const std::string root =
      "%s = mul(%x, %x) %m = mean(%s) {axes = [3]} %r = sqrt(%m) ";
  EXPECT_EQ(Explained(root + "%y = div(%x, %r)"), "");
  EXPECT_EQ(Explained(root + "%e = add(%r, %three) %y = div(%x, %e)"),
            "div 'y' nearly ends rms_norm, but it adds its epsilon after the "
            "square root\n");
  EXPECT_THAT(Explained(root + "%y = div(%input, %r)"),
              HasSubstr("the size of another tensor"));
  EXPECT_THAT(
      Explained(R"(%t = transpose(%x) {permutation = [0, 1, 3, 2]}
      %s = matmul(%x, %t) %p = softmax(%s) {axis = 2} %y = matmul(%p, %x))"),
      HasSubstr("nearly ends attention, but its softmax is not over the keys"));
}

}  // namespace
}  // namespace qmill::test
