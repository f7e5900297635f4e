#include "program.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "qmill/analysis/counts.h"
#include "qmill/backends/fit.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/text.h"

namespace qmill::mla {
namespace {

// Annotations of a program's nodes. The first two are offsets in the memory: of
// the result, unless that lies outside, and of the node's tables.
constexpr char kAt[] = "at";
constexpr char kTablesAt[] = "tables_at";
// On an input: the name of a constant of the region, and an offset in that.
constexpr char kConstant[] = "constant";
constexpr char kFrom[] = "from";

// Lookup tables, and an int32 for each multiplier and shift of a channel.
int64_t TableBytes(const Node& node) {
  const int64_t ratios = std::ssize(node.IntList("shift"));
  return node.TensorAttr("table").type().bytes() +
         (ratios > 1 ? 8 * ratios : 0);
}

const int64_t* OffsetOf(const Node& node) {
  return node.Annotation<int64_t>(kAt);
}

// The annotations of the input that stands for a part of a constant.
Attributes OriginOf(const Tensor& part, const Graph& region) {
  const auto address = [](const Tensor& tensor) {
    return reinterpret_cast<intptr_t>(tensor.data());
  };
  for (const Node* node : region.nodes()) {
    if (node->constant() == nullptr) continue;
    const int64_t from = address(part) - address(*node->constant());
    if (from >= 0 && from + part.type().bytes() <= node->tensor().bytes())
      return {{kConstant, node->name()}, {kFrom, from}};
  }
  return {};
}

absl::StatusOr<Graph> WithAddresses(const Graph& fitted,
                                    const ArenaLayout& layout,
                                    const Graph& region) {
  GraphBuilder builder(fitted.registry());
  std::vector<const Node*> copies;
  for (const Node* node : fitted.nodes()) {
    NodeSpec spec = node->spec();
    spec.annotations.clear();
    spec.sources.clear();
    spec.backend.clear();
    for (const Node*& operand : spec.operands)
      operand = copies[operand->index()];
    const NodeLayout& place = layout.nodes[node->index()];
    if (const Tensor* constant = node->constant()) {
      spec = {.op = "placeholder",
              .type = node->type(),
              .name = node->name(),
              .annotations = OriginOf(*constant, region)};
    } else if (!node->type().is_tuple() &&
               place.results[0].base == Address::Base::kArena) {
      spec.annotations[kAt] = place.results[0].offset;
      if (TableBytes(*node) > 0) spec.annotations[kTablesAt] = place.scratch;
    }
    QMILL_ASSIGN_OR_RETURN(copies.emplace_back(), builder.Add(std::move(spec)));
  }
  return builder.Finish(copies[fitted.result().index()]);
}

absl::StatusOr<int64_t> MemoryOf(const Graph& program) {
  int64_t bytes = 0;
  for (const Node* node : program.nodes()) {
    const int64_t* at = OffsetOf(*node);
    if (at == nullptr) continue;
    QMILL_REQUIRE(!node->type().is_tuple() && *at >= 0 &&
                      *at <= kMaxTensorBytes &&
                      *at % SizeOf(node->scalar()) == 0,
                  "its program puts ", node->Describe(), " at ", *at);
    bytes = std::max(bytes, *at + node->tensor().bytes());
    if (const auto* tables = node->Annotation<int64_t>(kTablesAt))
      bytes = std::max(bytes,
                       std::min(*tables, kMaxTensorBytes) + TableBytes(*node));
  }
  QMILL_REQUIRE(bytes <= kMaxTensorBytes, "its program needs ", bytes,
                " bytes");
  return bytes;
}

class ModelledRegion : public LoadedRegion {
 public:
  explicit ModelledRegion(Graph program) : program_(std::move(program)) {}

  absl::Status Load(const Graph& region) {
    QMILL_ASSIGN_OR_RETURN(const int64_t bytes, MemoryOf(program_));
    const Tensor memory({ScalarType::kUint8, {bytes}});
    std::vector<Type> types;
    for (const Node* node : program_.nodes()) {
      std::vector<Tensor>& value = values_.emplace_back();
      if (const auto* name = node->Annotation<std::string>(kConstant)) {
        QMILL_ASSIGN_OR_RETURN(value.emplace_back(),
                               PartOf(region, *name, *node));
        continue;
      }
      for (const TensorType& type : node->type().elements())
        value.push_back(OffsetOf(*node) != nullptr
                            ? memory.View(type, *OffsetOf(*node))
                            : Tensor(type));
      if (!node->Is(Structure::kPlaceholder)) continue;
      types.push_back(node->type());
      inputs_.insert(inputs_.end(), value.begin(), value.end());
    }
    QMILL_REQUIRE(
        std::ranges::equal(types, region.inputs(), {}, {}, &Node::type) &&
            program_.output_types() == region.output_types(),
        "its program is that of another region");
    return absl::OkStatus();
  }

  absl::Status Run(Inputs inputs, Outputs outputs) override {
    for (size_t i = 0; i < inputs.size(); ++i) inputs_[i].Assign(inputs[i]);
    for (const Node* node : program_.nodes()) {
      if (node->operands().empty()) continue;
      std::vector<Tensor> operands;
      for (const Node* operand : node->operands())
        std::ranges::copy(values_[operand->index()],
                          std::back_inserter(operands));
      // A view lies on its operand, which Evaluate does not allow for.
      std::vector<Tensor> results(node->type().elements().begin(),
                                  node->type().elements().end());
      QMILL_RETURN_IF_ERROR(
          EvaluateNode(*node, operands, absl::MakeSpan(results)));
      for (size_t e = 0; e < results.size(); ++e)
        values_[node->index()][e].Assign(results[e]);
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i].Assign(values_[program_.result().index()][i]);
    return absl::OkStatus();
  }

 private:
  static absl::StatusOr<Tensor> PartOf(const Graph& region,
                                       const std::string& name,
                                       const Node& part) {
    const auto whole = std::ranges::find(region.nodes(), name, &Node::name);
    const auto* from = part.Annotation<int64_t>(kFrom);
    QMILL_REQUIRE(
        whole != region.nodes().end() && (*whole)->constant() != nullptr &&
            part.Is(Structure::kPlaceholder) && !part.type().is_tuple() &&
            from != nullptr && *from >= 0 &&
            *from % SizeOf(part.scalar()) == 0 &&
            *from <= (*whole)->tensor().bytes() - part.tensor().bytes(),
        "its program reads a constant '", name, "' that the region lacks");
    return (*whole)->constant()->View(part.tensor(), *from);
  }

  Graph program_;
  // By node index.
  std::vector<std::vector<Tensor>> values_;
  std::vector<Tensor> inputs_;
};

absl::StatusOr<std::unique_ptr<LoadedRegion>> Load(const Node& region) {
  if (ProgramOf(region).empty())
    return Refusal("it has no program, as its target has no memory_bytes");
  QMILL_ASSIGN_OR_RETURN(Graph program,
                         ParseText(ProgramOf(region), region.op().registry()));
  auto loaded = std::make_unique<ModelledRegion>(std::move(program));
  QMILL_RETURN_IF_ERROR(loaded->Load(region.graph()));
  return loaded;
}

}  // namespace

absl::StatusOr<std::string> WriteProgram(const Graph& region,
                                         int64_t memory_bytes) {
  const MemoryRules rules{
      .alignment = 16, .loads = true, .scratch = TableBytes};
  QMILL_ASSIGN_OR_RETURN(const std::optional<Graph> fitted,
                         FitMemory(region, rules, memory_bytes));
  if (!fitted)
    return Refusal("it does not fit, as the target's memory_bytes is ",
                   memory_bytes);
  QMILL_ASSIGN_OR_RETURN(
      const Graph program,
      WithAddresses(*fitted, LayOutArena(*fitted, rules, memory_bytes),
                    region));
  return PrintText(program);
}

absl::StatusOr<std::map<std::string, int64_t>> FiguresOf(
    const Graph& region, absl::string_view program) {
  std::map<std::string, int64_t> figures;
  if (program.empty()) return figures;
  QMILL_ASSIGN_OR_RETURN(const Graph schedule,
                         ParseText(program, region.registry()));
  QMILL_ASSIGN_OR_RETURN(figures["memory_bytes"], MemoryOf(schedule));
  figures["repeated_macs"] =
      std::max<int64_t>(CountGraph(schedule).macs - CountGraph(region).macs, 0);
  int64_t& moved = figures["moved_bytes"];
  for (const Node* node : schedule.nodes()) {
    moved += TableBytes(*node);
    if ((node->op().Has(kConverts) || node->op().Has(kMovesData)) &&
        (OffsetOf(*node) == nullptr) != (OffsetOf(node->operand(0)) == nullptr))
      moved += node->tensor().bytes();
  }
  return figures;
}

DeviceDef MemoryModel() {
  return {.name = "mla",
          .summary =
              "Runs the programs of mla on the host, in a memory of the "
              "target's size",
          .backends = {"mla"},
          .load = Load};
}

}  // namespace qmill::mla
