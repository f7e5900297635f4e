#include "qmill/ir/model_notes.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"

namespace qmill {
namespace {

constexpr char kSignature[] = "model.signature";

using Entries = std::map<std::string, std::string>;
constexpr std::pair<absl::string_view, Entries ModelNotes::*> kMaps[] = {
    {"model.input.", &ModelNotes::input_names},
    {"model.output.", &ModelNotes::output_names},
    {"model.metadata.", &ModelNotes::metadata},
    {"model.dim.", &ModelNotes::dims},
    {"model.state.", &ModelNotes::states},
    {"model.bind.", &ModelNotes::bindings}};

}  // namespace

ModelNotes NotesOf(const Graph& graph) {
  ModelNotes notes;
  if (graph.inputs().empty()) return notes;
  for (const auto& [key, value] : graph.inputs()[0]->spec().annotations) {
    const auto* text = std::get_if<std::string>(&value);
    if (text == nullptr) continue;
    if (key == kSignature) notes.signature = *text;
    for (const auto& [prefix, entries] : kMaps) {
      if (absl::StartsWith(key, prefix))
        (notes.*entries)[key.substr(prefix.size())] = *text;
    }
  }
  return notes;
}

std::string EntryNameOf(const Graph& graph) {
  const ModelNotes notes = NotesOf(graph);
  std::string name = notes.signature;
  for (const auto& [dim, size] : notes.dims)
    absl::StrAppend(&name, name.empty() ? "" : " ", dim, "=", size);
  return name;
}

std::vector<std::string> KeysOfNodes(const Graph& graph) {
  std::map<std::string, int> counts;
  std::vector<std::string> keys;
  keys.reserve(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    const std::string stem = absl::StrCat(absl::StrJoin(node->sources(), " "),
                                          " ", node->op().name());
    keys.push_back(absl::StrCat(stem, " ", counts[stem]++, " "));
  }
  return keys;
}

void AttachNotes(const ModelNotes& notes, Graph& graph) {
  if (graph.inputs().empty()) return;
  const Node& first = *graph.inputs()[0];
  if (!notes.signature.empty())
    graph.Annotate(first, kSignature, notes.signature);
  for (const auto& [prefix, entries] : kMaps) {
    for (const auto& [name, text] : notes.*entries)
      graph.Annotate(first, absl::StrCat(prefix, name), text);
  }
}

}  // namespace qmill
