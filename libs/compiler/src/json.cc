#include <nlohmann/json.hpp>

#include "qmill/compiler/summary.h"

namespace qmill::compiler {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& json) {
  // Names in a model need not be valid UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json OrNull(const std::optional<double>& value) {
  return value ? Json(*value) : Json();
}

Json JsonOf(const Reason& node) {
  return {{"name", node.name},
          {"op", node.op},
          {"sources", node.sources},
          {"backend", node.backend},
          {"reason", node.reason}};
}

Json JsonOf(const Port& port) {
  Json json = {{"name", port.name},
               {"type", std::string(NameOf(port.type.scalar))},
               {"shape", port.type.shape}};
  if (!port.type.quantization.empty()) {
    json["scales"] = port.type.quantization.scales;
    json["zero_points"] = port.type.quantization.zero_points;
  }
  return json;
}

Json JsonOf(const RegionSummary& region) {
  Json json = {{"name", region.name},
               {"backend", region.backend},
               {"nodes", region.nodes},
               {"macs", region.macs},
               {"input_bytes", region.input_bytes},
               {"output_bytes", region.output_bytes},
               {"wide_tensors", region.wide_tensors}};
  json.update(Json(region.figures));
  return json;
}

Json JsonOf(const Compilation& made) {
  const Evaluation check = made.against_float.value_or(Evaluation());
  return {{"source_bytes", made.source_bytes},
          {"source_weight_bytes", made.source_weight_bytes},
          {"bytes", made.bytes},
          {"samples", check.samples},
          {"sqnr_db", OrNull(check.sqnr_db)},
          {"output_sqnr_db", check.output_sqnr_db},
          {"notes", made.notes},
          {"warnings", made.warnings}};
}

Json JsonOf(const StepTime& step) {
  return {{"name", step.name},
          {"ops", step.ops},
          {"shape", step.shape},
          {"kernel", step.kernel},
          {"median_ms", step.median_ms},
          {"macs", step.macs},
          {"share_of_peak", OrNull(step.share_of_peak)}};
}

template <typename Item>
Json JsonOf(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(JsonOf(item));
  return list;
}

}  // namespace

std::string ToJson(const Summary& summary) {
  Json json = {{"inputs", JsonOf(summary.inputs)},
               {"outputs", JsonOf(summary.outputs)},
               {"macs", summary.macs},
               {"weight_bytes", summary.weight_bytes}};
  if (summary.arena_bytes) json["arena_bytes"] = *summary.arena_bytes;
  json.update({{"ops", summary.ops},
               {"backends", summary.backends},
               {"regions", JsonOf(summary.regions)},
               {"left_in_float", JsonOf(summary.left_in_float)},
               {"fallbacks", JsonOf(summary.fallbacks)}});
  if (!summary.states.empty()) json["states"] = JsonOf(summary.states);
  if (summary.capacity > 0) json["capacity"] = summary.capacity;
  if (!summary.entries.empty()) json["entries"] = summary.entries;
  if (summary.compilation) json.update(JsonOf(*summary.compilation));
  return Dump(json);
}

std::string ToJson(const Evaluation& evaluation) {
  return Dump({{"samples", evaluation.samples},
               {"top1", OrNull(evaluation.top1)},
               {"sqnr_db", OrNull(evaluation.sqnr_db)},
               {"agreement", OrNull(evaluation.agreement)},
               {"output_sqnr_db", evaluation.output_sqnr_db}});
}

std::string ToJson(const Timing& timing) {
  Json json = {{"median_ms", timing.median_ms}, {"min_ms", timing.min_ms},
               {"p90_ms", timing.p90_ms},       {"runs", timing.runs},
               {"threads", timing.threads},     {"isa", timing.isa}};
  if (!timing.device.empty())
    json.update(
        {{"device", timing.device}, {"device_regions", timing.device_regions}});
  if (!timing.profile.empty()) json["profile"] = JsonOf(timing.profile);
  return Dump(json);
}

}  // namespace qmill::compiler
