#include "routine.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "arena.h"
#include "builtin.h"
#include "library.h"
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
                 const TensorType& type) {
  return absl::StrCat("  memcpy(", to, ", ", from, ", ", type.bytes(), ");\n");
}

}  // namespace

Routine::Routine(Graph flat, std::vector<State> states)
    : graph_(std::move(flat)),
      states_(std::move(states)),
      live_(AnalyzeLiveness(graph_)) {}

absl::StatusOr<std::unique_ptr<Routine>> Routine::Make(
    Graph flat, std::vector<State> states, Definitions& definitions) {
  std::unique_ptr<Routine> routine(
      new Routine(std::move(flat), std::move(states)));
  for (const Node* node : routine->graph_.nodes()) {
    const absl::Status status = routine->AddStep(*node, definitions);
    if (node->Is(Structure::kScan)) QMILL_RETURN_IF_ERROR(status);
    QMILL_REQUIRE(status.ok(), "the C backend cannot take ", node->Describe(),
                  ": ", status.message(), "; ", WayOut(*node));
  }
  QMILL_RETURN_IF_ERROR(routine->NameParameters());
  routine->PlaceBuffers();
  return routine;
}

absl::Status Routine::AddStep(const Node& node, Definitions& definitions) {
  if (node.Is(Structure::kTuple) || node.Is(Structure::kTupleItem))
    return absl::OkStatus();
  if (node.Is(Structure::kPlaceholder) || node.Is(Structure::kConstant)) {
    QMILL_REQUIRE(!node.type().is_tuple(), "it is a tuple");
    return CheckTensor(node.tensor());
  }
  if (node.Is(Structure::kScan)) {
    QMILL_ASSIGN_OR_RETURN(Graph body, InlineRegions(node.graph()));
    QMILL_ASSIGN_OR_RETURN(steps_.emplace_back(Step{&node}).body,
                           Make(std::move(body), {}, definitions));
    alignment_ = std::max(alignment_, steps_.back().body->alignment_);
    return absl::OkStatus();
  }
  QMILL_RETURN_IF_ERROR(CheckBuiltin(node));
  if (SharesOperandBuffers(node) || node.tensor().elements() == 0) {
    return absl::OkStatus();
  }
  Layer& layer =
      *steps_.emplace_back(Step{&node, std::make_unique<Layer>(node)}).layer;
  ++definitions.layers;
  if (definitions.library_builds != 0 && IsLibraryOperator(node) &&
      !IsFloat(node.scalar()) && !Emit(node).ok()) {
    const absl::Status status =
        WriteLibraryCall(layer, definitions.library_builds);
    if (status.ok()) {
      ++definitions.library_layers;
      return status;
    }
    definitions.remarks.push_back(absl::StrCat(
        node.Describe(),
        " uses a builtin kernel, not CMSIS-NN: ", status.message()));
  }
  WriteBuiltin(layer);
  return absl::OkStatus();
}

absl::Status Routine::NameParameters() {
  inputs_ = NamesOf(graph_.inputs().size(), "in", states_, &State::input);
  outputs_ =
      NamesOf(graph_.output_types().size(), "out", states_, &State::output);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    parameters_[BufferOf(*graph_.inputs()[i])] = inputs_[i];
    footprint_.inputs_and_outputs += graph_.inputs()[i]->tensor().bytes();
  }
  const Ints& buffers = live_.buffers_of[graph_.result().index()];
  for (size_t i = 0; i < outputs_.size(); ++i) {
    // A state is copied once all that reads the old one is done.
    if (IsState(outputs_[i])) continue;
    footprint_.inputs_and_outputs += graph_.output_types()[i].bytes();
    if (live_.buffers[buffers[i]].constant == nullptr)
      parameters_.try_emplace(buffers[i], outputs_[i]);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const auto source = parameters_.find(buffers[i]);
    QMILL_REQUIRE(source == parameters_.end() || !IsState(source->second) ||
                      source->second == outputs_[i] ||
                      std::count(outputs_.begin(), outputs_.begin() + i,
                                 source->second) == 0,
                  "the C backend cannot give a state as it was after it has "
                  "given the new one; reorder the outputs");
  }
  return absl::OkStatus();
}

Ints Routine::ScratchOf(const Step& loop) const {
  Ints offsets = {RoundUp(loop.body->footprint_.arena, alignment_)};
  for (int64_t i = 0; i < Scan::Of(*loop.node).carried; ++i)
    offsets.push_back(
        offsets.back() +
        RoundUp(loop.node->operand(i).tensor().bytes(), alignment_));
  return offsets;
}

void Routine::PlaceBuffers() {
  for (const Step& step : steps_) {
    for (size_t e = 0;
         const int64_t buffer : live_.buffers_of[step.node->index()]) {
      const ScalarType type = step.node->type().elements()[e++].scalar;
      if (step.body != nullptr || !parameters_.contains(buffer))
        alignment_ = std::max<int64_t>(alignment_, SizeOf(type));
    }
  }
  std::vector<Block> blocks;
  std::vector<int64_t*> offsets;
  for (Step& step : steps_) {
    const int64_t time = step.node->index();
    for (const int64_t buffer : live_.buffers_of[time]) {
      if (parameters_.contains(buffer)) continue;
      blocks.push_back(
          {live_.buffers[buffer].bytes, time, live_.buffers[buffer].last});
      offsets.push_back(&offsets_[buffer]);
    }
    const int64_t scratch = step.layer != nullptr ? step.layer->scratch_bytes()
                                                  : ScratchOf(step).back();
    if (scratch > 0) {
      blocks.push_back({scratch, time, time});
      offsets.push_back(&step.scratch_offset);
    }
  }
  for (Block& block : blocks) block.bytes = RoundUp(block.bytes, alignment_);
  const Arena arena = LayOut(blocks);
  for (size_t i = 0; i < blocks.size(); ++i) *offsets[i] = arena.offsets[i];
  // Callers declare an array of this size, which cannot be empty.
  footprint_.arena = std::max(arena.bytes, alignment_);
  footprint_.peak = arena.peak_bytes;
  if (!blocks.empty()) footprint_.peak_node = graph_.nodes()[arena.peak_step];
}

std::string Routine::PointerTo(int64_t buffer, ScalarType type,
                               Definitions& definitions) {
  if (const Tensor* constant = live_.buffers[buffer].constant)
    return definitions.NameOf(*constant);
  if (parameters_.contains(buffer))
    return *used_.insert(parameters_[buffer]).first;
  return InArena(type, offsets_[buffer]);
}

std::string Routine::CallLayer(const Step& step, Definitions& definitions) {
  const Layer& layer = *step.layer;
  std::vector<std::string> arguments;
  for (const Layer::Parameter& parameter : layer.parameters()) {
    arguments.push_back(parameter.operand == nullptr
                            ? definitions.NameOf(parameter.table)
                            : PointerTo(BufferOf(*parameter.operand),
                                        parameter.type, definitions));
  }
  arguments.push_back(
      PointerTo(BufferOf(*step.node), step.node->scalar(), definitions));
  if (layer.scratch_bytes() > 0)
    arguments.push_back(absl::StrCat("memory + ", step.scratch_offset));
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
    inputs.push_back(PointerTo(BufferOf(*x), x->scalar(), definitions));
  for (size_t i = scan.carried; i < inputs.size(); ++i)
    inputs[i] = element(inputs[i], node.operand(i).tensor());
  const Ints scratch = ScratchOf(step);
  std::vector<std::string> outputs;
  std::string before;
  std::string after;
  for (int64_t i = 0; const TensorType& type : node.type().elements()) {
    const std::string result =
        PointerTo(live_.buffers_of[node.index()][i], type.scalar, definitions);
    outputs.push_back(
        i < scan.carried
            ? InArena(type.scalar, step.scratch_offset + scratch[i])
            : element(result, type));
    if (i < scan.carried) {
      before += Copy(result, std::exchange(inputs[i], result), type);
      after += "  " + Copy(result, outputs[i], type);
    }
    ++i;
  }
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  return absl::Substitute(
      "$0  for (int32_t i = 0; i < $1; ++i) {\n    status = $2($3, memory + "
      "$4);\n"
      "    if (status != 0) return status;\n$5  }\n",
      before, scan.steps, name, absl::StrJoin(inputs, ", "),
      step.scratch_offset, after);
}

std::string Routine::WriteCalls(Definitions& definitions) {
  std::string calls;
  for (const Step& step : steps_) {
    absl::StrAppend(&calls, "  ", Comment(step.node->Describe()), "\n",
                    step.layer != nullptr ? CallLayer(step, definitions)
                                          : CallLoop(step, definitions));
  }
  // What is an input, a constant or an earlier output has no layer to write it.
  const Ints& buffers = live_.buffers_of[graph_.result().index()];
  for (size_t i = 0; i < buffers.size(); ++i) {
    const TensorType& type = graph_.output_types()[i];
    const auto own = parameters_.find(buffers[i]);
    if (own != parameters_.end() && own->second == outputs_[i]) continue;
    calls += Copy(*used_.insert(outputs_[i]).first,
                  PointerTo(buffers[i], type.scalar, definitions), type);
  }
  for (const auto& [buffer, name] : parameters_) {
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
