#include "ops/common.h"
#include "qmill/ir/file.h"
#include "qmill/ir/format.h"
#include "qmill/ir/text.h"
#include "qmill/ir/version.h"

namespace qmill {

absl::Status RegisterIr(Registry& registry) {
  return registry.Register(kIrLibrary, [](Registrar& registrar) {
    for (const auto add :
         {AddAlongAxisOps, AddBatchNormOp, AddBinaryOps, AddComparisonOps,
          AddConversionOps, AddConvolutionOp, AddGridSampleOp, AddIndexingOps,
          AddLayerNormOp, AddMatrixOps, AddMovementOps, AddPoolingOps,
          AddPreluOp, AddReductionOps, AddResizeOp, AddSoftmaxOp,
          AddStructureOps, AddTableOp, AddUnaryOps}) {
      add(registrar);
    }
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
