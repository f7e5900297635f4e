#ifndef QMILL_IR_MODEL_NOTES_H_
#define QMILL_IR_MODEL_NOTES_H_

#include <map>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"

namespace qmill {

// What a model file says besides its graph. It travels as annotations of the
// first input, which every pass keeps and format 1 can store.
struct ModelNotes {
  // The name by which an application calls the model.
  std::string signature;
  // What that signature calls inputs and outputs, by their names in the graph.
  std::map<std::string, std::string> input_names;
  std::map<std::string, std::string> output_names;
  // The values are any bytes.
  std::map<std::string, std::string> metadata;
  // As given to --dim, --state and --bind, for a source model to be read alike.
  std::map<std::string, std::string> dims;
  std::map<std::string, std::string> states;
  std::map<std::string, std::string> bindings;
};

QMILL_API ModelNotes NotesOf(const Graph& graph);
// What tells an entry point from the others: its signature, and its sizes as in
// "sequence=32".
QMILL_API std::string EntryNameOf(const Graph& graph);
// By node index, a text that tells the node from the others of its graph, and
// is the same for its counterpart at other sizes.
QMILL_API std::vector<std::string> KeysOfNodes(const Graph& graph);
// Does nothing to a graph without inputs.
QMILL_API void AttachNotes(const ModelNotes& notes, Graph& graph);

}  // namespace qmill

#endif  // QMILL_IR_MODEL_NOTES_H_
