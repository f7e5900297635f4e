#include "ops/common.h"
#include "qmill/ir/file.h"
#include "qmill/ir/format.h"
#include "qmill/ir/text.h"
#include "qmill/ir/version.h"

namespace qmill {

absl::Status RegisterIr(Registry& registry) {
  return registry.Register(kIrLibrary, [](Registrar& registrar) {
#define QMILL_OPERATORS(file, function) function(registrar);
#include "ops/list.inc"
#undef QMILL_OPERATORS
    registrar.Add(FormatDef{
        .name = "text",
        .summary = "The text form of the IR",
        .extension = ".qmir",
        .read =
            [](const ModelFile& file, const ReadOptions&,
               const Registry& known) { return ParseText(file.bytes, known); },
        .write =
            [](const Graph& graph, const WriteRequest& request) {
              return WriteFile(request.path, PrintText(graph));
            }});
    return absl::OkStatus();
  });
}

}  // namespace qmill
