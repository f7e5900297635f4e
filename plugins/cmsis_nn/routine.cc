#include "routine.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "builtin.h"
#include "library.h"
#include "qmill/analysis/liveness.h"
#include "qmill/ir/rewriter.h"

namespace qmill::cmsis_nn {
namespace {

const char* WayOut(const Node& node) {
  return IsHalfFloat(node.scalar()) ? "compile the float model with -p cortex-m"
                                    : "cut the model before it with --outputs";
}

// What the C calls each of so many inputs or outputs.
std::vector<std::string> NamesOf(size_t count, const char* stem,
                                 const std::vector<State>& states,
                                 int64_t State::* end) {
  std::vector<std::string> names;
  for (int64_t i = 0, plain = 0; names.size() < count; ++i) {
    const auto state = std::ranges::find(states, i, end);
    names.push_back(state == states.end()
                        ? absl::StrCat(stem, plain++)
                        : absl::StrCat("state->state", state - states.begin()));
  }
  return names;
}

bool IsState(const std::string& name) { return name.starts_with("state"); }

std::string InArena(ScalarType type, int64_t offset) {
  return absl::StrCat("(", CType(type), " *)(void *)(memory + ", offset, ")");
}

std::string Copy(const std::string& to, const std::string& from,
                 int64_t bytes) {
  return absl::StrCat("  memcpy(", to, ", ", from, ", ", bytes, ");\n");
}

}  // namespace

Routine::Routine(Graph flat, std::vector<State> states)
    : graph_(std::move(flat)),
      states_(std::move(states)),
      inputs_(NamesOf(graph_.inputs().size(), "in", states_, &State::input)),
      outputs_(NamesOf(graph_.output_types().size(), "out", states_,
                       &State::output)) {}

absl::StatusOr<std::unique_ptr<Routine>> Routine::Make(
    Graph flat, std::vector<State> states, Definitions& definitions) {
  std::unique_ptr<Routine> routine(
      new Routine(std::move(flat), std::move(states)));
  for (const Node* node : routine->graph_.nodes()) {
    absl::StatusOr<std::optional<Step>> step = StepOf(*node, definitions);
    if (node->Is(Structure::kScan)) QMILL_RETURN_IF_ERROR(step.status());
    QMILL_REQUIRE(step.ok(), "the C backend cannot take ", node->Describe(),
                  ": ", step.status().message(), "; ", WayOut(*node));
    if (std::optional<Step>& made = *step)
      routine->steps_.push_back(*std::move(made));
  }
  routine->LayOut();
  QMILL_RETURN_IF_ERROR(routine->CheckStates());
  return routine;
}

absl::StatusOr<std::optional<Routine::Step>> Routine::StepOf(
    const Node& node, Definitions& definitions) {
  if (node.Is(Structure::kTuple) || node.Is(Structure::kTupleItem))
    return std::nullopt;
  if (node.Is(Structure::kPlaceholder) || node.Is(Structure::kConstant)) {
    QMILL_REQUIRE(!node.type().is_tuple(), "it is a tuple");
    QMILL_RETURN_IF_ERROR(CheckTensor(node.tensor()));
    return std::nullopt;
  }
  Step step{&node};
  if (node.Is(Structure::kScan)) {
    QMILL_ASSIGN_OR_RETURN(Graph body, InlineRegions(node.graph()));
    QMILL_ASSIGN_OR_RETURN(step.body, Make(std::move(body), {}, definitions));
    return step;
  }
  QMILL_RETURN_IF_ERROR(CheckBuiltin(node));
  if (SharesOperandBuffers(node) || node.tensor().elements() == 0) {
    return std::nullopt;
  }
  step.layer = std::make_unique<Layer>(node);
  ++definitions.layers;
  if (definitions.library_builds != 0 && IsLibraryOperator(node) &&
      !IsFloat(node.scalar()) && !Emit(node).ok()) {
    const absl::Status status =
        WriteLibraryCall(*step.layer, definitions.library_builds);
    if (status.ok()) {
      ++definitions.library_layers;
      return step;
    }
    definitions.remarks.push_back(absl::StrCat(
        node.Describe(),
        " uses a builtin kernel, not CMSIS-NN: ", status.message()));
  }
  WriteBuiltin(*step.layer);
  return step;
}

Ints Routine::ScratchOf(const Step& loop) {
  const int64_t alignment = loop.body->alignment_;
  Ints offsets = {loop.body->footprint_.arena};
  for (int64_t i = 0; i < Scan::Of(*loop.node).carried; ++i)
    offsets.push_back(
        offsets.back() +
        RoundUp(loop.node->operand(i).tensor().bytes(), alignment));
  return offsets;
}

int64_t Routine::ScratchBytes(const Step& step) {
  return step.layer != nullptr ? step.layer->scratch_bytes()
                               : ScratchOf(step).back();
}

MemoryRules Routine::Rules(int library_builds) const {
  MemoryRules rules{.alignment = alignment_};
  rules.scratch = [library_builds](const Node& node) -> int64_t {
    Definitions unused;
    unused.library_builds = library_builds;
    const std::optional<Step> step =
        StepOf(node, unused).value_or(std::nullopt);
    return step ? ScratchBytes(*step) : 0;
  };
  // A state is copied once all that reads the old one is done.
  for (const State& state : states_) rules.kept_outputs.push_back(state.output);
  return rules;
}

void Routine::LayOut() {
  std::map<const Node*, int64_t> scratch;
  for (const Step& step : steps_) {
    scratch[step.node] = ScratchBytes(step);
    if (step.body != nullptr)
      alignment_ = std::max(alignment_, step.body->alignment_);
    for (const TensorType& type : step.node->type().elements())
      alignment_ = std::max<int64_t>(alignment_, SizeOf(type.scalar));
  }
  for (const TensorType& type : graph_.output_types())
    alignment_ = std::max<int64_t>(alignment_, SizeOf(type.scalar));
  MemoryRules rules = Rules(0);
  rules.scratch = [&](const Node& node) { return scratch[&node]; };
  layout_ = LayOutArena(graph_, rules);
  // Callers declare an array of this size, which cannot be empty.
  footprint_.arena = std::max(layout_.bytes, alignment_);
  footprint_.peak = layout_.peak_bytes;
  footprint_.peak_node = layout_.peak_node;
  for (const Node* input : graph_.inputs())
    footprint_.inputs_and_outputs += input->tensor().bytes();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!IsState(outputs_[i]))
      footprint_.inputs_and_outputs += graph_.output_types()[i].bytes();
  }
}

absl::Status Routine::CheckStates() const {
  for (size_t i = 0;
       const Address& source : LayoutOf(graph_.result()).results) {
    const auto earlier = absl::MakeSpan(outputs_).first(i++);
    QMILL_REQUIRE(
        source.base != Address::Base::kInput ||
            std::ranges::count(earlier, inputs_[source.position]) == 0,
        "the C backend cannot give a state as it was after it has "
        "given the new one; reorder the outputs");
  }
  return absl::OkStatus();
}

std::string Routine::PointerTo(const Address& address, ScalarType type,
                               Definitions& definitions) {
  using enum Address::Base;
  if (address.base == kArena) return InArena(type, address.offset);
  const std::string start =
      address.base == kConstant
          ? definitions.NameOf(*address.constant)
          : *used_
                 .insert((address.base == kInput ? inputs_
                                                 : outputs_)[address.position])
                 .first;
  return address.offset == 0
             ? start
             : absl::StrCat(start, " + ", address.offset / SizeOf(type));
}

std::string Routine::CallLayer(const Step& step, Definitions& definitions) {
  const Layer& layer = *step.layer;
  const NodeLayout& own = LayoutOf(*step.node);
  const ScalarType type = step.node->scalar();
  if (own.copies) {
    std::string calls;
    for (const auto& [from, to, bytes] : *own.copies) {
      const std::string target = PointerTo(to, type, definitions);
      calls += Copy(target, PointerTo(from, type, definitions), bytes);
    }
    return calls;
  }
  std::vector<std::string> arguments;
  for (const Layer::Parameter& parameter : layer.parameters()) {
    arguments.push_back(parameter.operand == nullptr
                            ? definitions.NameOf(parameter.table)
                            : PointerTo(LayoutOf(*parameter.operand).results[0],
                                        parameter.type, definitions));
  }
  arguments.push_back(PointerTo(own.results[0], type, definitions));
  if (layer.scratch_bytes() > 0)
    arguments.push_back(absl::StrCat("memory + ", own.scratch));
  return absl::StrCat(
      "  ", layer.can_fail() ? "status = " : "", definitions.NameOf(layer), "(",
      absl::StrJoin(arguments, ", "), ");\n",
      layer.can_fail() ? "  if (status != 0) return status;\n" : "");
}

std::string Routine::CallLoop(const Step& step, Definitions& definitions) {
  const Node& node = *step.node;
  const Scan scan = Scan::Of(node);
  const std::string calls = step.body->WriteCalls(definitions);
  const std::string name = definitions.AddLoopBody(
      node,
      absl::StrCat("(", step.body->Parameters(),
                   "uint8_t *memory) {\n  int status = 0;\n  (void)memory;\n",
                   calls, "  return status;\n}\n"));
  const auto element = [&](const std::string& sequence,
                           const TensorType& type) {
    return absl::StrCat(
        sequence, " + ",
        scan.reverse ? absl::StrCat("(", scan.steps - 1, " - i)") : "i", " * ",
        type.elements() / scan.steps);
  };
  std::vector<std::string> inputs;
  for (const Node* x : node.operands())
    inputs.push_back(
        PointerTo(LayoutOf(*x).results[0], x->scalar(), definitions));
  for (size_t i = scan.carried; i < inputs.size(); ++i)
    inputs[i] = element(inputs[i], node.operand(i).tensor());
  const Ints scratch = ScratchOf(step);
  std::vector<std::string> outputs;
  std::string before;
  std::string after;
  for (int64_t i = 0; const TensorType& type : node.type().elements()) {
    const std::string result =
        PointerTo(LayoutOf(node).results[i], type.scalar, definitions);
    outputs.push_back(
        i < scan.carried
            ? InArena(type.scalar, LayoutOf(node).scratch + scratch[i])
            : element(result, type));
    if (i < scan.carried) {
      before += Copy(result, std::exchange(inputs[i], result), type.bytes());
      after += "  " + Copy(result, outputs[i], type.bytes());
    }
    ++i;
  }
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  return absl::Substitute(
      "$0  for (int32_t i = 0; i < $1; ++i) {\n    status = $2($3, memory + "
      "$4);\n"
      "    if (status != 0) return status;\n$5  }\n",
      before, scan.steps, name, absl::StrJoin(inputs, ", "),
      LayoutOf(node).scratch, after);
}

std::string Routine::WriteCalls(Definitions& definitions) {
  std::string calls;
  for (const Step& step : steps_) {
    const std::string call = step.layer != nullptr
                                 ? CallLayer(step, definitions)
                                 : CallLoop(step, definitions);
    if (!call.empty())
      absl::StrAppend(&calls, "  ", Comment(step.node->Describe()), "\n", call);
  }
  // What is an input, a constant or an earlier output has no layer to write it.
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const TensorType& type = graph_.output_types()[i];
    const std::string source = PointerTo(LayoutOf(graph_.result()).results[i],
                                         type.scalar, definitions);
    if (source != outputs_[i]) {
      calls += Copy(outputs_[i], source, type.bytes());
    } else if (type.elements() == 0 || IsState(source)) {
      absl::StrAppend(&calls, "  (void)", source, ";\n");
    }
  }
  for (const std::string& name : inputs_) {
    if (!used_.contains(name)) absl::StrAppend(&calls, "  (void)", name, ";\n");
  }
  return calls;
}

std::string Routine::Parameters() const {
  std::string text;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!IsState(inputs_[i]))
      absl::StrAppend(&text, "const ", CType(graph_.inputs()[i]->scalar()),
                      " *", inputs_[i], ", ");
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!IsState(outputs_[i]))
      absl::StrAppend(&text, CType(graph_.output_types()[i].scalar), " *",
                      outputs_[i], ", ");
  }
  return text;
}

}  // namespace qmill::cmsis_nn
