#include "manifest.h"

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"

namespace qmill::tosa {
namespace {

using Json = nlohmann::ordered_json;

Json Describe(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const auto& [name, type] : ports) {
    const bool is_narrowed = type.scalar == ScalarType::kInt64;
    Json port = {
        {"name", name},
        {"type", is_narrowed ? "int32" : std::string(NameOf(type.scalar))},
        {"shape", type.shape}};
    const Quantization& q = type.quantization;
    if (q.per_channel()) {
      port["axis"] = q.axis;
      port["scales"] = q.scales;
      port["zero_points"] = q.zero_points;
    } else if (!q.empty()) {
      port["scale"] = q.scale();
      port["zero_point"] = q.zero_point();
    }
    list.push_back(std::move(port));
  }
  return list;
}

}  // namespace

std::string ToJson(const Manifest& manifest) {
  Json json = {{"tosa_version", NameOf(manifest.version)},
               {"inputs", Describe(manifest.inputs)},
               {"outputs", Describe(manifest.outputs)}};
  for (const Step& step : manifest.steps) {
    json["steps"].push_back(
        {{"name", ValidText(step.name)},
         {"backend", ValidText(step.backend)},
         {"file", step.file.empty() ? Json() : Json(step.file)},
         {"operators", step.operators},
         {"inputs", Describe(step.inputs)},
         {"outputs", Describe(step.outputs)}});
  }
  return json.dump(2) + "\n";
}

absl::StatusOr<Scales> ParseScales(absl::string_view json) {
  try {
    const Json manifest = Json::parse(json.begin(), json.end());
    Scales scales;
    for (const char* side : {"inputs", "outputs"}) {
      for (const Json& port : manifest.at(side)) {
        if (!port.contains("scale")) continue;
        scales[port.at("name").get<std::string>()] =
            Quantization::PerTensor(port.at("scale").get<double>(),
                                    port.at("zero_point").get<int64_t>());
      }
    }
    return scales;
  } catch (const Json::exception& error) {
    return Invalid("not a TOSA manifest: ", error.what());
  }
}

std::string ValidText(const std::string& bytes) {
  const auto dump = [&](Json::error_handler_t handler) {
    return Json(bytes).dump(-1, ' ', false, handler);
  };
  const bool is_text = bytes.find('\0') == std::string::npos &&
                       dump(Json::error_handler_t::ignore) ==
                           dump(Json::error_handler_t::replace);
  return is_text ? bytes : absl::CHexEscape(bytes);
}

std::vector<std::string> OutputNamesOf(const Graph& graph) {
  std::vector<std::string> names = graph.output_names();
  const Node& result = graph.result();
  for (size_t i = names.size(); i < graph.output_types().size(); ++i) {
    names.push_back(
        (result.Is(Structure::kTuple) ? result.operand(i) : result).name());
  }
  return names;
}

}  // namespace qmill::tosa
