// Joins the code of nodes into kernels. A light node with one reader is
// computed inside that reader, so a chain of them is one loop and takes no
// memory.

#include "program.h"

#include <algorithm>
#include <map>
#include <utility>
#include <variant>

#include "absl/strings/match.h"
#include "code.h"
#include "qmill/analysis/liveness.h"
#include "qmill/backends/memory_plan.h"

namespace qmill::opencl {
namespace {

using absl::StrAppend;
using absl::StrCat;
using absl::Substitute;

// Deeper chains gain little, and compilers inline them slowly.
constexpr int kMostFused = 24;

using Code = std::variant<ElementCode, ItemCode>;

absl::StatusOr<Code> CodeOf(const Node& node) {
  std::vector<const Node*> values = node.operands();
  values.push_back(&node);
  for (const Node* value : values) {
    QMILL_REQUIRE(!value->type().is_tuple(), "it takes no tuple");
    QMILL_REQUIRE(!IsHalfFloat(value->scalar()), "it has no ",
                  NameOf(value->scalar()));
    QMILL_REQUIRE(value->tensor().elements() > 0, "it takes no empty tensor");
  }
  if (node.op().Find<EmitOpenCl>() == nullptr) {
    for (const auto write : {FiltersCode, RowsCode}) {
      if (std::optional<ItemCode> code = write(node)) return *std::move(code);
    }
  }
  return ElementCodeOf(node);
}

bool Computes(const Node& node) { return !node.op().Has(kStructural); }

class Writer {
 public:
  explicit Writer(const Graph& graph)
      : graph_(graph), codes_(graph.nodes().size()), is_fused_(codes_.size()) {}

  absl::StatusOr<Program> Run() {
    for (const Node* node : graph_.nodes()) {
      if (!Computes(*node)) continue;
      QMILL_ASSIGN_OR_RETURN(codes_[node->index()], CodeOf(*node));
    }
    ChooseFused();
    PlanArena();
    program_.source = kPrelude;
    for (const Node* node : graph_.nodes()) {
      if (Computes(*node) && !is_fused_[node->index()] &&
          !node->op().Has(kView))
        AddLaunch(*node);
    }
    for (const Node* input : graph_.inputs()) {
      for (const TensorPlace& place : plan_.places[input->index()])
        program_.inputs.push_back(kSlack + place.offset);
    }
    for (const TensorPlace& place : plan_.places[graph_.result().index()]) {
      if (place.constant != nullptr)
        return Refusal("one of its results is a constant");
      program_.outputs.push_back(kSlack + place.offset);
    }
    program_.constants.append(kSlack, '\0');
    return std::move(program_);
  }

 private:
  const ElementCode* ElementsOf(const Node& node) const {
    return Computes(node) ? std::get_if<ElementCode>(&codes_[node.index()])
                          : nullptr;
  }

  void ChooseFused() {
    const std::vector<int> uses = CountUses(graph_);
    std::vector<int> sizes(codes_.size(), 1);
    std::vector<const Node*> reader(codes_.size());
    for (const Node* node : graph_.nodes()) {
      for (const Node* operand : node->operands())
        reader[operand->index()] = node;
    }
    // A view costs nothing alone, so it joins a chain only to let that go on.
    const auto takes_fused = [&](const Node* node) {
      while (node != nullptr && node->op().Has(kView) &&
             uses[node->index()] == 1)
        node = reader[node->index()];
      return node != nullptr && !node->op().Has(kView) &&
             ElementsOf(*node) != nullptr && ElementsOf(*node)->reads_once;
    };
    for (const Node* node : graph_.nodes()) {
      const int64_t i = node->index();
      // Broadcasting would compute each element again and again.
      const auto is_spread = [&] {
        return reader[i]->op().Has(kElementwise) &&
               reader[i]->tensor().elements() > node->tensor().elements();
      };
      const bool views_fused =
          node->op().Has(kView) && is_fused_[node->operand(0).index()];
      is_fused_[i] = views_fused ||
                     (ElementsOf(*node) != nullptr && !node->op().Has(kView) &&
                      uses[i] == 1 && takes_fused(reader[i]) && !is_spread() &&
                      sizes[i] + sizes[reader[i]->index()] <= kMostFused);
      if (is_fused_[i]) sizes[reader[i]->index()] += sizes[i];
    }
  }

  void PlanArena() {
    Liveness live = AnalyzeLiveness(graph_);
    // By node index: the node in whose kernel it is computed.
    Ints runs_at(codes_.size());
    for (int64_t i = std::ssize(codes_) - 1; i >= 0; --i) {
      const Node& node = *graph_.nodes()[i];
      if (!is_fused_[i]) runs_at[i] = i;
      if (is_fused_[i]) live.buffers[live.buffers_of[i][0]].bytes = 0;
      for (const Node* operand : node.operands()) {
        runs_at[operand->index()] = runs_at[i];
        for (const int64_t b : live.buffers_of[operand->index()])
          live.buffers[b].last = std::max(live.buffers[b].last, runs_at[i]);
      }
    }
    plan_ = PlaceBuffers(live, /*alignment=*/kSlack, /*slack=*/0);
    program_.arena_bytes = plan_.arena_bytes + 2 * kSlack;
  }

  int64_t AddConstant(absl::string_view bytes) {
    std::string& all = program_.constants;
    all.resize((all.size() + kSlack - 1) / kSlack * kSlack);
    all.append(bytes.data(), bytes.size());
    return std::ssize(all) - std::ssize(bytes);
  }

  // A pointer, for the kernel in hand.
  std::string PointerTo(ScalarType type, const char* base, int64_t offset) {
    offsets_.push_back(offset);
    return Substitute("((global $0$1 *)(qm_$2 + qm_at[$3]))",
                      base == absl::string_view("arena") ? "" : "const ",
                      TypeName(type), base, offsets_.size() - 1);
  }

  std::string PointerTo(const Tensor& table) {
    return PointerTo(table.scalar(), "constants", AddConstant(table.bytes()));
  }

  std::string PointerTo(const Node& node) {
    const TensorPlace& place = plan_.places[node.index()][0];
    if (place.constant == nullptr)
      return PointerTo(node.scalar(), "arena", kSlack + place.offset);
    const auto [stored, is_new] = stored_.try_emplace(place.constant);
    if (is_new) stored->second = AddConstant(place.constant->bytes());
    return PointerTo(node.scalar(), "constants", stored->second);
  }

  // Surrounds code with the macros X0(j)... that read the node's operands.
  std::string WithOperands(const Node& node, const std::string& code) {
    std::string before;
    std::string after;
    for (size_t o = 0; o < node.operands().size(); ++o) {
      const Node& operand = node.operand(o);
      StrAppend(&before, "#define X", o, "(j) ",
                is_fused_[operand.index()]
                    ? AddFunction(operand) + "(ARGUMENTS, j)"
                    : PointerTo(operand) + "[j]",
                "\n");
      StrAppend(&after, "#undef X", o, "\n");
    }
    return StrCat(before, code, after);
  }

  // Gives the name of a function with this text, in which NAME stands for it.
  // Layers that differ only in their weights share one.
  std::string Define(const std::string& text) {
    const auto [function, is_new] =
        names_.try_emplace(text, StrCat("f", names_.size()));
    if (is_new)
      StrAppend(&program_.source, "#define NAME ", function->second, "\n", text,
                "#undef NAME\n");
    return function->second;
  }

  // The function that takes a result and its index through the output stage.
  std::string AddStage(const Node& node) {
    const std::optional<Tensor> ratios = RatiosOf(node);
    return Define(Substitute(
        "$0 NAME(PARAMETERS, int i, $1 x) {\nreturn $2;\n}\n",
        TypeName(node.scalar()), IsFloat(node.scalar()) ? "float" : "long",
        Staged(node, "x", ratios ? PointerTo(*ratios) : "",
               StrCat("i % ", node.tensor().channels()))));
  }

  std::string AddFunction(const Node& node) {
    const ElementCode& code = *ElementsOf(node);
    program_.can_fail |= absl::StrContains(code.body, "FAIL()");
    const std::string table =
        code.table.size() == 0
            ? ""
            : Substitute("global const $0 *TABLE = $1;\n",
                         TypeName(code.table.scalar()), PointerTo(code.table));
    const std::string raw = Define(
        WithOperands(node, Substitute("$0 NAME(PARAMETERS, int i) {\n$1$2\n}\n",
                                      IsFloat(node.scalar()) ? "float" : "long",
                                      table, code.body)));
    step_.ops.push_back(node.op().name());
    return Define(
        Substitute("$0 NAME(PARAMETERS, int i) {\nreturn $1(ARGUMENTS, i, "
                   "$2(ARGUMENTS, i));\n}\n",
                   TypeName(node.scalar()), AddStage(node), raw));
  }

  static std::string KernelOf(int64_t items, const std::string& body) {
    constexpr char kKernel[] = R"(kernel void NAME(global uchar *qm_arena,
    global const uchar *restrict qm_constants, uint qm_offsets) {
global const uint *qm_at = (global const uint *)(qm_constants + qm_offsets);
const int i = get_global_id(0);
if (i >= $0) return;
$1
}
)";
    return Substitute(kKernel, items, body);
  }

  std::string ItemKernel(const Node& node, const ItemCode& code) {
    std::string body = Substitute("global $0 *y = $1;\n",
                                  TypeName(node.scalar()), PointerTo(node));
    for (size_t t = 0; t < code.tables.size(); ++t)
      absl::SubstituteAndAppend(&body, "global const $0 *t$1 = $2;\n",
                                TypeName(code.tables[t].scalar()), t,
                                PointerTo(code.tables[t]));
    step_.ops.push_back(node.op().name());
    if (code.reads_x0) {
      absl::SubstituteAndAppend(&body, "global const $0 *x0 = $1;\n",
                                TypeName(node.operand(0).scalar()),
                                PointerTo(node.operand(0)));
      return KernelOf(code.items, body + code.body);
    }
    StrAppend(&body, "#define Y(j, value) y[j] = ", AddStage(node),
              "(ARGUMENTS, j, value)\n", code.body, "\n#undef Y");
    return WithOperands(node, KernelOf(code.items, body));
  }

  void AddLaunch(const Node& node) {
    step_ = {
        .name = node.sources().empty() ? node.name() : node.sources().front(),
        .shape = node.shape()};
    if (const auto* macs = node.op().Find<CountMacs>())
      step_.macs = macs->count(node);
    offsets_.clear();
    Launch launch{.items = node.tensor().elements()};
    if (const auto* code = std::get_if<ItemCode>(&codes_[node.index()])) {
      launch.items = code->items;
      launch.kernel = Define(ItemKernel(node, *code));
      step_.kernel = code->reads_x0 ? "opencl tiles" : "opencl lines";
    } else {
      const std::string function = AddFunction(node);
      launch.kernel =
          Define(KernelOf(launch.items, Substitute("$0[i] = $1(ARGUMENTS, i);",
                                                   PointerTo(node), function)));
      step_.kernel = "opencl elements";
    }
    launch.offsets = AddConstant(IntTable(offsets_).bytes());
    launch.step = std::move(step_);
    program_.launches.push_back(std::move(launch));
  }

  const Graph& graph_;
  // By node index.
  std::vector<Code> codes_;
  std::vector<bool> is_fused_;
  MemoryPlan plan_;
  std::map<const Tensor*, int64_t> stored_;
  std::map<std::string, std::string> names_;
  Program program_;
  // Of the kernel in hand.
  Ints offsets_;
  StepTime step_;
};

}  // namespace

absl::StatusOr<Program> Program::Of(const Graph& region, bool divides_exactly) {
  QMILL_ASSIGN_OR_RETURN(Graph flat, InlineRegions(region));
  const absl::StatusOr<bool> legal = Legalize(flat, [&](const Node& node) {
    if (node.operands().empty() || node.Is(Structure::kTuple))
      return absl::OkStatus();
    QMILL_REQUIRE(divides_exactly || !node.Is("quantize"),
                  "it does not divide floats exactly");
    return CodeOf(node).status();
  });
  if (!legal.ok()) return Refusal(legal.status().message());
  return Writer(flat).Run();
}

}  // namespace qmill::opencl
