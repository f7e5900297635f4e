#include "verifier.h"

#include <array>
#include <memory_resource>
#include <unordered_set>

#include "absl/strings/str_join.h"
#include "stand_in.h"

namespace qmill {
namespace {

// In the order of Attribute's alternatives.
constexpr std::array<const char*, 6> kKindNames = {
    "an integer",         "a number",          "a string",
    "a list of integers", "a list of numbers", "a tensor"};

absl::Status CheckOperands(const Node& node) {
  const OpDef& op = node.op();
  const size_t given = node.operands().size();
  QMILL_REQUIRE(op.variadic() ? given + 1 >= op.inputs().size()
                              : given == op.inputs().size(),
                "expected the operands (", absl::StrJoin(op.inputs(), ", "),
                "), but got ", given);
  for (const Node* operand : node.operands()) {
    QMILL_REQUIRE(op.takes_tuples() || !operand->type().is_tuple(), "operand '",
                  operand->name(), "' is a tuple");
  }
  QMILL_REQUIRE(std::ssize(node.spec().graphs) == op.nested_graphs(),
                "expected ", op.nested_graphs(), " nested graphs");
  for (const auto& nested : node.spec().graphs) {
    QMILL_REQUIRE(nested != nullptr, "a nested graph is null");
  }
  return absl::OkStatus();
}

absl::Status CheckAttributes(const Node& node) {
  for (const auto& [name, value] : node.spec().attributes) {
    const AttributeSpec* spec = node.op().FindAttribute(name);
    if (spec == nullptr) {
      std::vector<std::string> known;
      for (const auto& other : node.op().attributes()) {
        known.push_back(other.name);
      }
      return UnknownName("attribute", name, known);
    }
    QMILL_REQUIRE(value.index() == spec->default_value.index(), "attribute '",
                  name, "' must be ", kKindNames[spec->default_value.index()]);
  }
  for (const AttributeSpec& spec : node.op().attributes()) {
    QMILL_REQUIRE(!spec.required || node.Has(spec.name), "attribute '",
                  spec.name, "' is missing");
  }
  return absl::OkStatus();
}

absl::Status VerifyNode(const Graph& graph, const Node& node) {
  for (const Node* operand : node.operands()) {
    QMILL_REQUIRE(graph.Owns(operand) && operand->index() < node.index(),
                  "an operand is not an earlier node of the graph");
  }
  QMILL_ASSIGN_OR_RETURN(Type inferred, CheckAndInfer(node));
  QMILL_ASSIGN_OR_RETURN(const Type type,
                         ApplyQuantization(node, std::move(inferred)));
  QMILL_REQUIRE(type == node.type(), "its type is ", ToString(node.type()),
                ", but its operator gives ", ToString(type));
  return absl::OkStatus();
}

absl::Status VerifyAtDepth(const Graph& graph, int depth) {
  QMILL_REQUIRE(depth <= kMaxNesting, "graphs nest more than ", kMaxNesting,
                " deep");
  QMILL_REQUIRE(!graph.nodes().empty(), "the graph is empty");
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_set<std::string_view> names(graph.nodes().size(),
                                                  &memory);
  for (const Node* node : graph.nodes()) {
    QMILL_REQUIRE(names.insert(node->name()).second, "two nodes are named '",
                  node->name(), "'");
    absl::Status status = VerifyNode(graph, *node);
    for (const auto& nested : node->spec().graphs) {
      if (status.ok()) status = VerifyAtDepth(*nested, depth + 1);
    }
    if (!status.ok()) return InContext(status, node->Describe());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Type> CheckAndInfer(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckOperands(node));
  QMILL_RETURN_IF_ERROR(CheckAttributes(node));
  return Guarded([&] {
    return node.op().infer() ? node.op().infer()(node) : InferFromPieces(node);
  });
}

absl::StatusOr<Type> ApplyQuantization(const Node& node, Type inferred) {
  QMILL_REQUIRE(!inferred.elements().empty(), "a tuple cannot be empty");
  if (!node.spec().quantization.empty()) {
    QMILL_REQUIRE(!inferred.is_tuple(), "a tuple cannot have one scale");
    TensorType tensor = inferred.elements().front();
    tensor.quantization = node.spec().quantization;
    inferred = std::move(tensor);
  }
  for (const TensorType& element : inferred.elements()) {
    QMILL_RETURN_IF_ERROR(element.Validate());
  }
  return inferred;
}

absl::Status Verify(const Graph& graph) { return VerifyAtDepth(graph, 0); }

}  // namespace qmill
