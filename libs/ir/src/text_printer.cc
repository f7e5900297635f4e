#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "number_text.h"
#include "qmill/ir/text.h"
#include "text_syntax.h"

namespace qmill {
namespace {

std::string Quoted(const std::string& text) {
  // Such as the metadata of a TFLite model.
  const bool is_binary = text.find('\0') != text.npos;
  return absl::StrCat(
      "\"", is_binary ? absl::CEscape(text) : absl::Utf8SafeCEscape(text),
      "\"");
}

std::string Word(const std::string& text) {
  const bool plain =
      !text.empty() && std::ranges::all_of(text, IsWordCharacter);
  return plain ? text : Quoted(text);
}

template <typename Items, typename Print>
std::string Joined(const Items& items, Print print) {
  return absl::StrJoin(items, ", ", [&](std::string* out, const auto& item) {
    *out += print(item);
  });
}

struct AttributePrinter {
  std::string operator()(int64_t value) const { return absl::StrCat(value); }
  std::string operator()(float value) const { return FloatText(value); }
  std::string operator()(double value) const { return FloatText(value); }
  std::string operator()(const std::string& text) const { return Quoted(text); }
  template <typename Item>
  std::string operator()(const std::vector<Item>& list) const {
    return absl::StrCat("[", Joined(list, *this), "]");
  }
  std::string operator()(const Tensor& tensor) const {
    return absl::StrCat(ToString(tensor.type()), " ",
                        IsFloat(tensor.scalar()) ? (*this)(tensor.ToFloats())
                                                 : (*this)(tensor.ToInts()));
  }
};

std::string Braced(const Attributes& attributes) {
  const auto print = [](const auto& entry) {
    return absl::StrCat(Word(entry.first), " = ", ToString(entry.second));
  };
  return absl::StrCat("{", Joined(attributes, print), "}");
}

void PrintGraph(const Graph& graph, const std::string& indent,
                std::string* out);

void PrintNode(const Node& node, const std::string& indent, std::string* out) {
  const NodeSpec& spec = node.spec();
  const auto reference = [](const Node* other) { return ReferenceTo(*other); };
  absl::StrAppend(out, indent, ReferenceTo(node), " = ", Word(spec.op), "(",
                  Joined(spec.operands, reference), ")");
  if (!spec.attributes.empty()) {
    absl::StrAppend(out, " ", Braced(spec.attributes));
  }
  if (node.constant() == nullptr || !spec.quantization.empty()) {
    absl::StrAppend(out, " : ", ToString(node.type()));
  }
  if (!spec.backend.empty()) absl::StrAppend(out, " on ", Word(spec.backend));
  if (!spec.sources.empty()) {
    absl::StrAppend(out, " from ", AttributePrinter()(spec.sources));
  }
  if (!spec.annotations.empty()) {
    absl::StrAppend(out, " notes ", Braced(spec.annotations));
  }
  for (const auto& nested : spec.graphs) {
    *out += ' ';
    PrintGraph(*nested, indent, out);
  }
  *out += '\n';
}

void PrintGraph(const Graph& graph, const std::string& indent,
                std::string* out) {
  *out += "graph {\n";
  const std::string inner = indent + "  ";
  for (const Node* node : graph.nodes()) PrintNode(*node, inner, out);
  absl::StrAppend(out, inner, "return ", ReferenceTo(graph.result()));
  if (!graph.output_names().empty()) {
    absl::StrAppend(out, " as ", AttributePrinter()(graph.output_names()));
  }
  absl::StrAppend(out, "\n", indent, "}");
}

}  // namespace

std::string ReferenceTo(const Node& node) { return "%" + Word(node.name()); }

std::string ToString(const Attribute& attribute) {
  return std::visit(AttributePrinter(), attribute);
}

std::string PrintText(const Graph& graph) {
  std::string text = absl::StrCat("qmir ", kTextVersion, "\n");
  PrintGraph(graph, "", &text);
  return text + '\n';
}

}  // namespace qmill
