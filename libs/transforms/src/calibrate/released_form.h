#ifndef QMILL_TRANSFORMS_CALIBRATE_RELEASED_FORM_H_
#define QMILL_TRANSFORMS_CALIBRATE_RELEASED_FORM_H_

#include <functional>
#include <optional>

#include "qmill/ir/pass.h"

// Saved statistics suit one graph, node for node. The first release had fewer
// operators, so it made other graphs of the same models.
namespace qmill {

// Goes through the graph's history again as that release would have, and gives
// the flat result if it `suits`.
std::optional<Graph> FindReleasedForm(
    const Graph& graph, const std::function<bool(const Graph&)>& suits);

// Once such a graph has its ranges, finds the newer operators in it, if its
// history looked for any.
absl::Status CatchUp(const PassHistory& history, Graph& graph,
                     PassContext& context);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_CALIBRATE_RELEASED_FORM_H_
