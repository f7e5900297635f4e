#include "qmill/ir/plugin.h"

#include <algorithm>

#include "ev.h"
#include "qmill/backends/backend.h"
#include "qmill/backends/version.h"
#include "qmill/ir/requantization.h"

namespace qmill::ev {
namespace {

// Changes of scale between integers belong to the accelerator.
bool Converts(const Node& node) {
  return node.op().owner() == kIrLibrary.name && node.op().Has(kConverts) &&
         !Requantization::Of(node);
}

absl::Status Accepts(const Node& node, const Options&) {
  if (node.op().owner() == "ev" || Converts(node)) {
    return absl::OkStatus();
  }
  QMILL_REQUIRE(node.op().Find<CountMacs>() == nullptr, "has no matrix unit");
  QMILL_REQUIRE(
      node.op().owner() == kIrLibrary.name && node.op().nested_graphs() == 0,
      "has no ", node.op().name());
  QMILL_REQUIRE(node.scalar() == ScalarType::kFloat32,
                "computes in float32 only");
  return absl::OkStatus();
}

absl::Status Register(Registrar& registrar) {
  AddTessellationOps(registrar);
  AddPreprocessOp(registrar);
  registrar.Add(AddPreprocessingPass());
  registrar.Add(BackendDef{.name = "ev",
                           .summary = "A vector processor, for conversions and "
                                      "float work around the accelerator",
                           .accepts = Accepts});
  return absl::OkStatus();
}

}  // namespace
}  // namespace qmill::ev

QMILL_PLUGIN("ev", "0.1.0", qmill::ev::Register, qmill::kBackendsLibrary)
