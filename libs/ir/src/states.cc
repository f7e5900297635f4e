#include "qmill/ir/states.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "absl/strings/str_replace.h"
#include "qmill/ir/model_notes.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

Ints AllBut(int64_t count, const std::vector<State>& states,
            int64_t State::* end) {
  Ints positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  for (const State& state : states) std::erase(positions, state.*end);
  return positions;
}

// What the pattern's `*` stands for in the name, if they match.
std::optional<std::string> Match(const std::string& pattern,
                                 const std::string& name) {
  const size_t star = pattern.find('*');
  if (star == std::string::npos)
    return pattern == name ? std::optional<std::string>("") : std::nullopt;
  if (name.size() + 1 < pattern.size() ||
      !name.starts_with(pattern.substr(0, star)) ||
      !name.ends_with(pattern.substr(star + 1)))
    return std::nullopt;
  return name.substr(star, name.size() + 1 - pattern.size());
}

NodeOr InTypeOf(const Node& input, const Node* output, GraphBuilder& builder) {
  const TensorType& type = input.tensor();
  const bool is_scaled = !type.quantization.empty();
  QMILL_REQUIRE(!output->type().is_tuple() && output->scalar() == type.scalar &&
                    output->tensor().elements() == type.elements() &&
                    output->tensor().quantization.empty() != is_scaled,
                "state '", input.name(), "' is ", ToString(type),
                ", but its output is ", ToString(output->type()));
  NodeOr same = output;
  if (output->tensor().quantization != type.quantization)
    same = builder.Quantize(builder.Dequantize(same), type.scalar,
                            type.quantization);
  return output->shape() == type.shape ? same
                                       : builder.Reshape(same, type.shape);
}

// A signature's name for a port stands for the port's own.
std::string OwnName(const std::string& name,
                    const std::map<std::string, std::string>& aliases) {
  const auto found = std::ranges::find_if(
      aliases, [&](const auto& entry) { return entry.second == name; });
  return found == aliases.end() || aliases.contains(name) ? name : found->first;
}

}  // namespace

std::vector<State> StatesOf(const Graph& graph) {
  std::vector<State> states;
  const int64_t outputs = std::ssize(graph.output_types());
  for (int64_t i = 0; i < std::ssize(graph.inputs()); ++i) {
    const Node& input = *graph.inputs()[i];
    if (input.type().is_tuple()) return {};
    const auto* name = input.Annotation<std::string>(annotation::kState);
    for (int64_t o = 0; name != nullptr && o < outputs; ++o) {
      const TensorType& type = graph.output_types()[o];
      if (graph.OutputName(o) != *name || type.scalar != input.scalar() ||
          type.shape != input.shape())
        continue;
      states.push_back({i, o});
      break;
    }
  }
  return states;
}

Ints PlainInputsOf(const Graph& graph) {
  int64_t count = 0;
  for (const Node* input : graph.inputs())
    count += std::ssize(input->type().elements());
  return AllBut(count, StatesOf(graph), &State::input);
}

Ints PlainOutputsOf(const Graph& graph) {
  return AllBut(std::ssize(graph.output_types()), StatesOf(graph),
                &State::output);
}

Tensor InitialState(const TensorType& type) {
  if (type.quantization.empty()) return Tensor(type);
  return Tensor::FromReal(type, std::vector<float>(type.elements()));
}

absl::StatusOr<std::map<std::string, std::string>> PairStates(
    const StatePatterns& patterns, const std::vector<std::string>& inputs,
    const std::vector<std::string>& outputs) {
  std::map<std::string, std::string> pairs;
  for (const auto& [from, to] : patterns) {
    bool has_input = false;
    bool has_pair = false;
    for (const std::string& input : inputs) {
      const std::optional<std::string> star = Match(from, input);
      if (!star) continue;
      has_input = true;
      const std::string output = absl::StrReplaceAll(to, {{"*", *star}});
      if (std::ranges::count(outputs, output) == 0) continue;
      has_pair = true;
      pairs[input] = output;
    }
    if (!has_input)
      return InContext(UnknownName("input", from, inputs), "--state");
    if (!has_pair)
      return InContext(UnknownName("output", to, outputs), "--state");
  }
  return pairs;
}

absl::Status TieStates(const StatePatterns& patterns, Graph& graph) {
  if (patterns.empty()) return absl::OkStatus();
  const ModelNotes notes = NotesOf(graph);
  StatePatterns own;
  for (const auto& [from, to] : patterns)
    own[OwnName(from, notes.input_names)] = OwnName(to, notes.output_names);
  std::vector<std::string> inputs;
  for (const Node* input : graph.inputs()) {
    QMILL_REQUIRE(!input->type().is_tuple(),
                  "a model that takes a tuple has no state");
    inputs.push_back(input->name());
  }
  std::vector<std::string> outputs;
  while (outputs.size() < graph.output_types().size())
    outputs.push_back(graph.OutputName(outputs.size()));
  QMILL_ASSIGN_OR_RETURN(const auto pairs, PairStates(own, inputs, outputs));
  const auto position = [&](const std::string& name) {
    return std::ranges::find(outputs, name) - outputs.begin();
  };
  bool are_alike = true;
  for (const Node* input : graph.inputs()) {
    const auto pair = pairs.find(input->name());
    if (pair == pairs.end()) continue;
    graph.Annotate(*input, annotation::kState, pair->second);
    are_alike = are_alike &&
                input->tensor() == graph.output_types()[position(pair->second)];
  }
  if (are_alike) return absl::OkStatus();
  const auto retype = [&](NamedNodes& results,
                          GraphBuilder& builder) -> absl::Status {
    for (const Node* input : std::vector(builder.nodes())) {
      if (!input->Is(Structure::kPlaceholder) || !pairs.contains(input->name()))
        continue;
      const Node*& output = results[position(pairs.at(input->name()))].second;
      QMILL_ASSIGN_OR_RETURN(output, InTypeOf(*input, output, builder));
    }
    return absl::OkStatus();
  };
  QMILL_ASSIGN_OR_RETURN(graph, Rebuild(graph, {.outputs = retype}));
  return absl::OkStatus();
}

int64_t CapacityOf(const Graph& graph) {
  for (const Node* input : graph.inputs()) {
    if (const auto* capacity =
            input->Annotation<int64_t>(annotation::kCapacity))
      return *capacity;
  }
  return 0;
}

absl::Status CheckRoom(int64_t filled, int64_t more, int64_t capacity) {
  if (filled >= 0 && filled + more <= capacity) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(
      "the cache is full: it holds ", filled, " of ", capacity,
      " positions, and cannot take ", more,
      " more; reset the session, or compile with a larger --dim for the past"));
}

}  // namespace qmill
