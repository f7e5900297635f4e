#ifndef QMILL_IR_MODEL_NOTES_H_
#define QMILL_IR_MODEL_NOTES_H_

#include <map>
#include <string>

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
};

QMILL_API ModelNotes NotesOf(const Graph& graph);
// Does nothing to a graph without inputs.
QMILL_API void AttachNotes(const ModelNotes& notes, Graph& graph);

}  // namespace qmill

#endif  // QMILL_IR_MODEL_NOTES_H_
