#include "qmill/ir/plugin.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "builtin.h"
#include "library.h"
#include "program.h"
#include "qmill/backends/backend.h"
#include "qmill/backends/version.h"
#include "qmill/ir/file.h"
#include "qmill/ir/format.h"
#include "qmill/ir/pass.h"

namespace qmill::cmsis_nn {
namespace {

constexpr char kBackend[] = "cmsis_nn";

struct Cpu {
  const char* name;
  int builds;
};

constexpr Cpu kCpus[] = {{"any", kPlainBuild | kDspBuild | kHeliumBuild},
                         {"cortex-m0", kPlainBuild},
                         {"cortex-m0plus", kPlainBuild},
                         {"cortex-m3", kPlainBuild},
                         {"cortex-m23", kPlainBuild},
                         {"cortex-m4", kDspBuild},
                         {"cortex-m7", kDspBuild},
                         {"cortex-m33", kDspBuild},
                         {"cortex-m35p", kDspBuild},
                         {"cortex-m52", kHeliumBuild},
                         {"cortex-m55", kHeliumBuild},
                         {"cortex-m85", kHeliumBuild}};

absl::Status Accepts(const Node& node, const Options&) {
  QMILL_REQUIRE(
      !IsFloat(node.scalar()) &&
          std::ranges::none_of(node.operands(), IsFloat, &Node::scalar),
      "it takes only integer nodes");
  return CheckBuiltin(node);
}

absl::StatusOr<bool> SizeFirmware(Graph& graph, const Options&,
                                  PassContext& context) {
  const absl::StatusOr<Program> program = Program::Make(graph, 0);
  if (!program.ok()) {
    context.warn(program.status().message());
    return false;
  }
  const auto region = std::ranges::find_if(graph.nodes(), [](const Node* node) {
    return node->Is(Structure::kRegion) && node->backend() == kBackend;
  });
  if (region == graph.nodes().end()) return false;
  const Footprint& footprint = program->footprint();
  graph.Annotate(**region, "flash_bytes", footprint.constants);
  graph.Annotate(**region, "ram_bytes", footprint.arena);
  graph.Annotate(**region, "io_bytes", footprint.inputs_and_outputs);
  return true;
}

absl::Status CheckName(const std::string& name) {
  const auto is_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_';
  };
  QMILL_REQUIRE(!name.empty() && absl::ascii_isalpha(name[0]) &&
                    std::ranges::all_of(name, is_word),
                "the name '", absl::CEscape(name),
                "' must be a letter, and then letters, digits or underscores");
  for (const char* header : {"stddef", "stdint", "string"}) {
    QMILL_REQUIRE(absl::AsciiStrToLower(name) != header, "the name '", name,
                  "' would hide a standard header");
  }
  return absl::OkStatus();
}

// Without a budget, the most that there can be.
absl::StatusOr<int64_t> RamBudget(const Options& options) {
  if (!options.Has("ram")) return INT64_MAX;
  const std::string text = absl::AsciiStrToLower(options.String("ram"));
  const size_t digits =
      std::min(text.find_first_not_of("0123456789"), text.size());
  const std::string unit = text.substr(digits);
  const int shift = unit == "k" || unit == "kb" || unit == "kib"   ? 10
                    : unit == "m" || unit == "mb" || unit == "mib" ? 20
                                                                   : 0;
  uint32_t count = 0;
  QMILL_REQUIRE(absl::SimpleAtoi(text.substr(0, digits), &count) &&
                    (shift > 0 || unit.empty()),
                "'ram' must be a size such as 20000, 64K or 1M, not '",
                absl::CEscape(options.String("ram")), "'");
  return int64_t{count} << shift;
}

std::string PeakOf(const Footprint& footprint) {
  if (footprint.peak_node == nullptr) return "no layer needs any of it";
  return absl::StrCat("tensors and scratch peak at ", footprint.peak,
                      " bytes in ", footprint.peak_node->Describe());
}

absl::Status WriteC(const Graph& graph, const WriteRequest& request) {
  const Options& options = request.options;
  const std::string name = options.String("name");
  QMILL_RETURN_IF_ERROR(CheckName(name));
  QMILL_ASSIGN_OR_RETURN(const int64_t budget, RamBudget(options));
  const Cpu& cpu = *std::ranges::find(kCpus, options.String("cpu"), &Cpu::name);
  QMILL_ASSIGN_OR_RETURN(
      const Program program,
      Program::Make(graph,
                    options.String("kernels") == "builtin" ? 0 : cpu.builds));
  const Footprint& footprint = program.footprint();
  QMILL_REQUIRE(footprint.arena <= budget, "the arena needs ", footprint.arena,
                " bytes of RAM, over the budget of ", budget, ": ",
                PeakOf(footprint),
                "; make that layer or the input smaller, or raise --ram");

  std::error_code error;
  std::filesystem::create_directories(request.path, error);
  QMILL_REQUIRE(!error, request.path.string(),
                ": cannot make the folder: ", error.message());
  QMILL_RETURN_IF_ERROR(
      WriteFiles({{request.path / (name + ".c"), program.Source(name)},
                  {request.path / (name + ".h"), program.Header(name)}}));
  for (const std::string& remark : program.remarks()) {
    request.messages.warn(remark);
  }
  request.messages.print(absl::Substitute(
      "wrote       $0.c and $1.h\n"
      "layers      $2 builtin, $3 on CMSIS-NN\n"
      "flash       $4 bytes of constants, besides code\n"
      "RAM         $5 bytes of arena, besides $6 for inputs and outputs\n"
      "            $7\n",
      (request.path / name).string(), name,
      program.layers() - program.library_layers(), program.library_layers(),
      footprint.constants, footprint.arena, footprint.inputs_and_outputs,
      PeakOf(footprint)));
  return absl::OkStatus();
}

absl::Status Register(Registrar& registrar) {
  using enum OptionKind;
  registrar.Add(BackendDef{
      .name = kBackend,
      .summary = "Cortex-M, for integer nodes that export as standalone C",
      .accepts = Accepts});
  registrar.Add(PassDef{
      "size-firmware",
      "Notes the model's flash and RAM as C on its first cmsis_nn region",
      SizeFirmware});
  std::vector<std::string> cpus;
  for (const Cpu& cpu : kCpus) cpus.emplace_back(cpu.name);
  registrar.Add(FormatDef{
      .name = "c",
      .summary = "A folder with standalone C99, for Cortex-M or any other CPU",
      .extension = ".c",
      .write = WriteC,
      .write_options = {
          {"name", kString, "model", "The name of the files, and their prefix"},
          {"kernels",
           kString,
           "builtin",
           "Whose kernels to call",
           {"builtin", "cmsis-nn"}},
          {"cpu", kString, "any", "The core to size CMSIS-NN's scratch for",
           cpus},
          {"ram", kString, "",
           "The most that the arena may need, such as 64K"}}});
  return absl::OkStatus();
}

}  // namespace
}  // namespace qmill::cmsis_nn

QMILL_PLUGIN("cmsis_nn", "0.1.0", qmill::cmsis_nn::Register,
             qmill::kBackendsLibrary)
