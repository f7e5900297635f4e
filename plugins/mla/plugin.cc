#include "qmill/ir/plugin.h"

#include <algorithm>

#include "batch.h"
#include "program.h"
#include "qmill/backends/backend.h"
#include "qmill/backends/version.h"
#include "target.h"

namespace qmill::mla {
namespace {

absl::Status Prepare(Graph& graph, const Options& options) {
  const Options target = options.Record("target");
  for (const char* key : {"operators", "eight_bit_only", "channel_axis_only",
                          "keeps_batch_axis"}) {
    for (const std::string& name : target.StringList(key)) {
      QMILL_RETURN_IF_ERROR(InContext(graph.registry().FindOp(name).status(),
                                      "the target's ", key));
    }
  }
  const Ints tile = options.IntList("tile");
  QMILL_REQUIRE(tile.size() == 2 && std::ranges::min(tile) > 0,
                "'tile' must be a height and a width");
  const int64_t batch_size = options.Int("batch_size");
  QMILL_REQUIRE(batch_size > 0, "'batch_size' must be positive");
  return batch_size == 1 ? absl::OkStatus() : SetBatchSize(graph, batch_size);
}

absl::Status Accepts(const Node& node, const Options& options) {
  return CheckNode(node, options.Record("target"));
}

std::optional<BoundaryLayout> Boundary(const TensorType& type,
                                       const Options& options) {
  if (!options.Bool("tessellate") || type.quantization.per_channel() ||
      type.elements() == 0) {
    return std::nullopt;
  }
  const Ints tile = options.IntList("tile");
  return BoundaryLayout{
      .pack = {.op = "ev.tessellate", .attributes = {{"tile", tile}}},
      .unpack = {.op = "ev.detessellate",
                 .attributes = {{"tile", tile}, {"shape", type.shape}}},
      .helper = "ev"};
}

// With no limit on memory there is nothing to schedule.
absl::StatusOr<std::string> Compile(const Graph& region,
                                    const Options& options) {
  const Options target = options.Record("target");
  if (!target.Has("memory_bytes")) return "";
  return WriteProgram(region, target.Int("memory_bytes"));
}

absl::Status Register(Registrar& registrar) {
  using enum OptionKind;
  registrar.Add(BackendDef{
      .name = "mla",
      .summary = "A matrix accelerator, for integer and bfloat16 nodes",
      .options = {{"target",
                   kRecordFile,
                   "mla",
                   "Its limits: a built-in name, a YAML file, or changes to "
                   "the default",
                   {},
                   TargetSpecs()},
                  {"batch_size", kInt, "1",
                   "Makes a model for one sample take this many a run"},
                  {"tessellate", kBool, "false",
                   "Tensors cross its boundary cut into tiles"},
                  {"tile", kInts, "8,8", "The height and width of a tile"}},
      .prepare = Prepare,
      .accepts = Accepts,
      .boundary = Boundary,
      .compile = Compile,
      .figures = FiguresOf});
  registrar.Add(MemoryModel());
  return absl::OkStatus();
}

}  // namespace
}  // namespace qmill::mla

QMILL_PLUGIN("mla", "0.1.0", qmill::mla::Register, qmill::kBackendsLibrary)
