// Writes a graph as a TensorFlow.js layers model, which Netron can draw
// whatever its operators are.

#include "qmill/serializers/netron/netron.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "common/unique_names.h"
#include "qmill/ir/file.h"
#include "qmill/ir/format.h"
#include "qmill/serializers/netron/version.h"

namespace qmill {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t kLongestList = 16;
constexpr size_t kLongestString = 1024;

// JSON holds only UTF-8, so other bytes are escaped, and stay distinct.
std::string Text(const std::string& bytes) {
  const auto dump = [&](Json::error_handler_t handler) {
    return Json(bytes).dump(-1, ' ', false, handler);
  };
  const bool is_utf8 = dump(Json::error_handler_t::ignore) ==
                       dump(Json::error_handler_t::replace);
  return is_utf8 ? bytes : absl::CHexEscape(bytes);
}

template <typename List>
std::string Extent(const List& values) {
  const auto [least, greatest] = std::ranges::minmax(values);
  return least == greatest ? absl::StrCat(least)
                           : absl::StrCat(least, " to ", greatest);
}

// On one line, because Netron cuts long keys short.
std::string TypeText(const TensorType& type) {
  std::string text = absl::StrCat(NameOf(type.scalar), ToString(type.shape));
  const Quantization& q = type.quantization;
  if (q.empty()) return text;
  absl::StrAppend(&text, ", scale ", Extent(q.scales));
  if (q.per_channel()) absl::StrAppend(&text, " on axis ", q.axis);
  if (q.zero_points != Ints(q.scales.size())) {
    absl::StrAppend(&text, ", zero point ", Extent(q.zero_points));
  }
  return text;
}

// An attribute's value, or null if it is too large to read.
struct Shown {
  Json operator()(int64_t value) const { return value; }
  Json operator()(double value) const {
    return std::isfinite(value) ? Json(value) : Json(absl::StrCat(value));
  }
  Json operator()(const std::string& text) const {
    return text.size() <= kLongestString ? Json(Text(text)) : Json();
  }
  template <typename Item>
  Json operator()(const std::vector<Item>& list) const {
    if (std::ssize(list) > kLongestList) return nullptr;
    Json items = Json::array();
    for (const Item& item : list) items.push_back((*this)(item));
    return items;
  }
  Json operator()(const Tensor& tensor) const {
    if (tensor.size() > kLongestList) return nullptr;
    return IsFloat(tensor.scalar()) ? (*this)(tensor.ToFloats())
                                    : (*this)(tensor.ToInts());
  }
  Json operator()(float value) const { return (*this)(double{value}); }
};

// The flat table that Netron shows beside a layer.
class Properties {
 public:
  explicit Properties(const std::string& name) {
    Add("name", name);
    // Netron would draw or hide a plugin's attribute of such a name.
    for (const char* key : {"activation", "dtype", "trainable"}) {
      keys_.Reserve(key);
    }
  }

  void Add(const std::string& key, Json value) {
    if (!value.is_null()) table_[keys_.Claim(Text(key))] = std::move(value);
  }

  void AddAttribute(const std::string& key, const Attribute& value) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      Add(key + ".type", TypeText(tensor->type()));
      Add(key + ".values", Shown()(*tensor));
    } else {
      Add(key, std::visit(Shown(), value));
    }
  }

  const Json& table() const { return table_; }

 private:
  UniqueNames keys_;
  Json table_;
};

// The attributes of a fused requantization form a group.
std::string KeyOf(const Node& node, const std::string& attribute) {
  constexpr absl::string_view kStage[] = {"to",
                                          "method",
                                          "multiplier",
                                          "shift",
                                          "clamp",
                                          "source_zero_point",
                                          "output_zero_point"};
  const bool in_stage =
      node.op().Has(kOutputStage) && std::ranges::count(kStage, attribute) > 0;
  return in_stage ? "stage." + attribute : attribute;
}

// Netron refuses a file with a weight of a type that it does not know.
absl::string_view ManifestType(ScalarType type) {
  switch (type) {
    case ScalarType::kBool:
      return "uint8";
    case ScalarType::kInt4:
      return "int8";
    case ScalarType::kInt48:
      return "int64";
    case ScalarType::kBfloat16:
      return "uint16";
    default:
      return NameOf(type);
  }
}

// A tensor: one result of a layer, or a constant.
struct Value {
  const TensorType* type;
  int64_t layer = -1;
  int64_t index = 0;

  bool is_constant() const { return layer < 0; }
};
using Values = std::vector<Value>;

// Where a node stands among nested graphs.
struct Scope {
  std::string backend;
  std::string region;
  std::string graph;
};

struct Layer {
  const Node* node;  // Null for a layer that only names an output.
  Scope scope;
  std::vector<std::pair<std::string, Value>> operands;  // With their roles.
  std::string key;   // What edges refer to. Inputs and outputs show it.
  std::string name;  // What other layers show, and weights refer to.
};

std::string RoleOf(const Node& node, size_t operand) {
  const std::vector<std::string>& roles = node.op().inputs();
  const bool repeats = node.op().variadic() && operand + 1 >= roles.size();
  return repeats ? absl::StrCat(roles.back(), operand + 1 - roles.size())
                 : roles[operand];
}

std::string RoleOfGraph(const Node& node, size_t i) {
  if (node.Is(Structure::kIf)) return i == 0 ? "then" : "else";
  if (node.Is(Structure::kWhile)) return i == 0 ? "test" : "body";
  return absl::StrCat("graph", i);
}

class Drawing {
 public:
  Drawing(const Graph& graph, bool opens_regions)
      : opens_regions_(opens_regions) {
    const Values results = Draw(graph, nullptr, {});
    for (const int64_t input : inputs_) {
      Layer& layer = layers_[input];
      layer.key = keys_.Claim(Text(layer.node->name()));
      // Netron drops the layer of this name along with the input's.
      keys_.Reserve(layer.key + "[0]");
    }
    for (size_t i = 0; i < results.size(); ++i) {
      AddOutput(results[i], graph.output_names().empty()
                                ? absl::StrCat("out", i)
                                : Text(graph.output_names()[i]));
    }
    NameLayers();
  }

  Json ToJson(const std::string& title) const {
    Json config = {{"name", Text(title)}};
    for (const char* list : {"layers", "input_layers", "output_layers"}) {
      config[list] = Json::array();
    }
    Json weights = Json::array();
    for (const Layer& layer : layers_) {
      config["layers"].push_back(LayerJson(layer, weights));
    }
    for (const int64_t input : inputs_) {
      config["input_layers"].push_back({layers_[input].key, 0, 0});
    }
    for (const Value& output : outputs_) {
      config["output_layers"].push_back(
          {layers_[output.layer].key, 0, output.index});
    }
    Json file = {{"generatedBy", "qmill"}};
    file["modelTopology"]["model_config"] = {{"class_name", "Model"},
                                             {"config", std::move(config)}};
    file["weightsManifest"][0] = {{"paths", Json::array()},
                                  {"weights", std::move(weights)}};
    return file;
  }

 private:
  // `arguments` is null for the outermost graph.
  Values Draw(const Graph& graph, const std::vector<Values>* arguments,
              const Scope& scope) {
    std::vector<Values> values(graph.nodes().size());
    size_t next_argument = 0;
    for (const Node* node : graph.nodes()) {
      std::vector<Values> operands;
      for (const Node* operand : node->operands()) {
        operands.push_back(values[operand->index()]);
      }
      Values& value = values[node->index()];
      if (node->Is(Structure::kPlaceholder) && arguments != nullptr) {
        value = (*arguments)[next_argument++];
      } else if (node->Is(Structure::kConstant)) {
        value = {{&node->tensor()}};
      } else if (node->Is(Structure::kTuple)) {
        for (const Values& operand : operands) value.push_back(operand[0]);
      } else if (node->Is(Structure::kTupleItem)) {
        value = {operands[0][node->Int("index")]};
      } else if (node->Is(Structure::kRegion) && opens_regions_) {
        value = Draw(node->graph(), &operands,
                     {node->backend(), node->name(), scope.graph});
      } else {
        value = AddLayer(*node, operands, scope);
      }
    }
    return values[graph.result().index()];
  }

  Values AddLayer(const Node& node, const std::vector<Values>& operands,
                  const Scope& scope) {
    Layer layer{&node, scope};
    if (!node.backend().empty()) layer.scope.backend = node.backend();
    const auto take = [&](const std::string& role, const Values& values) {
      for (size_t i = 0; i < values.size(); ++i) {
        layer.operands.emplace_back(
            values.size() == 1 ? role : absl::StrCat(role, ".", i), values[i]);
      }
    };
    for (size_t i = 0; i < operands.size(); ++i) {
      take(RoleOf(node, i), operands[i]);
    }
    // Branches and loop bodies read the node's last operands, and end in it.
    for (size_t i = 0;
         !node.Is(Structure::kRegion) && i < node.spec().graphs.size(); ++i) {
      const size_t count = node.graph(i).inputs().size();
      if (count > operands.size()) continue;
      const std::vector<Values> arguments(operands.end() - count,
                                          operands.end());
      Scope inner = layer.scope;
      inner.graph = absl::StrCat(node.name(), " ", RoleOfGraph(node, i));
      take(RoleOfGraph(node, i), Draw(node.graph(i), &arguments, inner));
    }
    const int64_t index = std::ssize(layers_);
    layers_.push_back(std::move(layer));
    if (node.Is(Structure::kPlaceholder)) inputs_.push_back(index);
    Values results;
    for (const TensorType& type : node.type().elements()) {
      results.push_back({&type, index, std::ssize(results)});
    }
    return results;
  }

  // Netron names an output after its layer, so each needs a layer of its own.
  void AddOutput(Value value, const std::string& name) {
    if (value.is_constant() || (!layers_[value.layer].key.empty() &&
                                layers_[value.layer].key != name)) {
      layers_.push_back({.operands = {{"x", value}}});
      value = {value.type, std::ssize(layers_) - 1};
    }
    Layer& layer = layers_[value.layer];
    if (layer.key.empty()) layer.key = keys_.Claim(name);
    outputs_.push_back(value);
  }

  // Netron gives a weight to every layer whose name is a slash-prefix of its
  // own, so no layer may be named like the folder of one that has weights.
  void NameLayers() {
    UniqueNames names;
    for (Layer& layer : layers_) {
      layer.name = layer.node != nullptr ? Text(layer.node->name()) : layer.key;
      const bool has_weights = std::ranges::any_of(
          layer.operands, [](const auto& x) { return x.second.is_constant(); });
      for (size_t i = 0; has_weights && i < layer.name.size(); ++i) {
        if (layer.name[i] == '/') names.Reserve(layer.name.substr(0, i));
      }
    }
    for (Layer& layer : layers_) {
      if (layer.key.empty()) layer.key = keys_.Claim(layer.name);
      layer.name = names.Claim(layer.name);
    }
  }

  static Json ConfigOf(const Layer& layer) {
    Properties shown(layer.name);
    for (const auto& [key, text] : {std::pair("backend", layer.scope.backend),
                                    std::pair("region", layer.scope.region),
                                    std::pair("graph", layer.scope.graph)}) {
      if (!text.empty()) shown.Add(key, Text(text));
    }
    for (const auto& [role, value] : layer.operands) {
      shown.Add("input." + role, TypeText(*value.type));
    }
    if (layer.node == nullptr) return shown.table();
    const Node& node = *layer.node;
    const std::vector<TensorType>& results = node.type().elements();
    for (size_t i = 0; i < results.size(); ++i) {
      shown.Add(results.size() == 1 ? "output" : absl::StrCat("output.", i),
                TypeText(results[i]));
    }
    shown.Add("status", std::string(NameOf(node.status())));
    Json sources;
    for (const std::string& name : node.sources()) {
      sources.push_back(Text(name));
    }
    shown.Add("sources", std::move(sources));
    for (const auto& [name, value] : node.spec().attributes) {
      shown.AddAttribute(KeyOf(node, name), value);
    }
    for (const auto& [name, value] : node.spec().annotations) {
      shown.AddAttribute(name, value);
    }
    return shown.table();
  }

  Json LayerJson(const Layer& layer, Json& weights) const {
    Json edges = Json::array();
    for (const auto& [role, value] : layer.operands) {
      if (value.is_constant()) {
        weights.push_back(
            {{"name", absl::StrCat(layer.name, "/", Text(role))},
             {"dtype", std::string(ManifestType(value.type->scalar))},
             {"shape", value.type->shape}});
      } else {
        edges.push_back(
            {layers_[value.layer].key, 0, value.index, Json::object()});
      }
    }
    Json json = {
        {"class_name",
         layer.node != nullptr ? Text(layer.node->op().name()) : "copy"},
        {"name", layer.key},
        {"config", ConfigOf(layer)},
        {"inbound_nodes", Json::array()}};
    if (!edges.empty()) json["inbound_nodes"].push_back(std::move(edges));
    if (layer.node != nullptr && layer.node->Is(Structure::kPlaceholder)) {
      json["class_name"] = "InputLayer";
      if (!layer.node->type().is_tuple()) {
        json["config"]["dtype"] = std::string(NameOf(layer.node->scalar()));
        json["config"]["batch_input_shape"] = layer.node->shape();
      }
    }
    return json;
  }

  bool opens_regions_;
  std::vector<Layer> layers_;
  Ints inputs_;
  Values outputs_;
  UniqueNames keys_;
};

absl::Status Write(const Graph& graph, const WriteRequest& request) {
  if (ExtensionOf(request.path) != ".json") {
    request.messages.warn("Netron expects the file's name to end in .json");
  }
  const Drawing drawing(graph, request.options.String("regions") == "inline");
  return WriteFile(request.path,
                   drawing.ToJson(request.path.stem().string()).dump(1) + "\n");
}

}  // namespace

absl::Status RegisterNetron(Registry& registry) {
  return registry.Register(kNetronLibrary, [](Registrar& registrar) {
    registrar.Add(FormatDef{
        .name = "netron",
        .summary = "A graph at any stage, without data, for the Netron viewer",
        .extension = ".json",
        .write = Write,
        .write_options = {{"regions",
                           OptionKind::kString,
                           "inline",
                           "Draw the nodes of each region, or one layer for it",
                           {"inline", "closed"}}}});
    return absl::OkStatus();
  });
}

}  // namespace qmill
