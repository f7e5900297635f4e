#include "qmill/ir/model_notes.h"

#include <utility>

#include "absl/strings/match.h"

namespace qmill {
namespace {

constexpr char kSignature[] = "model.signature";

using Entries = std::map<std::string, std::string>;
constexpr std::pair<absl::string_view, Entries ModelNotes::*> kMaps[] = {
    {"model.input.", &ModelNotes::input_names},
    {"model.output.", &ModelNotes::output_names},
    {"model.metadata.", &ModelNotes::metadata}};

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
