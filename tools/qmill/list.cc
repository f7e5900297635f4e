#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "commands.h"
#include "qmill/backends/device.h"
#include "qmill/ir/pass.h"
#include "qmill/ir/registry.h"

namespace qmill::cli {
namespace {

void Row(absl::string_view name, absl::string_view text) {
  std::cout << absl::StrFormat("%-24s %s\n", name, text);
}

void PrintOptions(const std::vector<OptionSpec>& specs,
                  const std::string& indent) {
  for (const OptionSpec& spec : specs) {
    std::string text = spec.help;
    if (!spec.choices.empty())
      absl::StrAppend(&text, ": ", absl::StrJoin(spec.choices, "|"));
    if (!spec.default_value.empty())
      absl::StrAppend(&text, " [", spec.default_value, "]");
    Row(indent + spec.name, text);
    PrintOptions(spec.fields, indent + "  ");
  }
}

}  // namespace

absl::Status List(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(const compiler::Catalog catalog,
                         compiler::OpenCatalog(arguments.setup));
  const Registry& registry = *catalog.registry;
  if (arguments.topic == "ops") {
    for (const OpDef* op : registry.ops()) Row(op->name(), op->summary());
  } else if (arguments.topic == "passes") {
    for (const PassDef* pass : registry.All<PassDef>()) {
      Row(pass->name, pass->summary);
      PrintOptions(pass->AllOptions(registry), "  ");
    }
  } else if (arguments.topic == "backends") {
    for (const BackendDef* backend : registry.All<BackendDef>()) {
      Row(backend->name, backend->summary);
    }
  } else if (arguments.topic == "devices") {
    for (const DeviceDef* device : registry.All<DeviceDef>()) {
      Row(device->name, device->summary);
      const absl::Status status =
          device->available ? device->available() : absl::OkStatus();
      if (!status.ok())
        Row("", absl::StrCat("not available: ", status.message()));
    }
  } else if (arguments.topic == "formats") {
    for (const FormatDef* format : registry.All<FormatDef>()) {
      Row(format->name, absl::StrCat(format->summary, " (", format->extension,
                                     format->read ? ", read" : "",
                                     format->write ? ", write" : "", ")"));
      PrintOptions(format->write_options, "  ");
    }
  } else {
    for (const auto& [name, summary] : catalog.pipelines) Row(name, summary);
  }
  return absl::OkStatus();
}

}  // namespace qmill::cli
