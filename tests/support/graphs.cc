// The part of support.h that needs only ir, analysis and backends.

#include <stdexcept>

#include "absl/strings/str_join.h"
#include "qmill/analysis/evaluation.h"
#include "qmill/backends/session.h"
#include "support/support.h"

namespace qmill {

void PrintTo(const Tensor& tensor, std::ostream* out) {
  *out << ToString(Attribute(tensor)).substr(0, 400);
}

namespace test {
namespace {

std::vector<Tensor> Copied(absl::Span<const Tensor> tensors) {
  std::vector<Tensor> copies;
  for (const Tensor& tensor : tensors) copies.push_back(tensor.Clone());
  return copies;
}

}  // namespace

void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

std::string ErrorOf(const absl::Status& status) {
  return status.ok() ? "OK" : std::string(status.message());
}

Graph Parse(const std::string& body) {
  return Check(ParseText("graph {" + body + "\n}", Everything()));
}

std::string OpsOf(const Graph& graph) {
  std::vector<std::string> ops;
  for (const Node* node : graph.nodes()) {
    if (node->Is("placeholder") || node->Is("constant")) continue;
    ops.push_back(node->Is("region")
                      ? node->backend() + "(" + OpsOf(node->graph()) + ")"
                      : node->op().name());
  }
  return absl::StrJoin(ops, " ");
}

const Node& NodeNamed(const Graph& graph, const std::string& name) {
  const Node* found = nullptr;
  WalkNodes(graph, [&](const Node& node) {
    if (found == nullptr && node.name() == name) found = &node;
  });
  if (found == nullptr) throw std::runtime_error("no node is named " + name);
  return *found;
}

Tensor RandomTensor(const TensorType& type, std::mt19937& random) {
  if (IsFloat(type.scalar)) {
    std::vector<float> values(type.elements());
    for (float& value : values)
      value = std::uniform_real_distribution<float>(-1, 1)(random);
    return Tensor::FromFloats(type, values);
  }
  const IntegerRange range = IntegerRangeOf(type.scalar);
  Ints values(type.elements());
  for (int64_t& value : values)
    value = std::uniform_int_distribution(range.min, range.max)(random);
  return Tensor::FromInts(type, values);
}

std::vector<TensorType> InputTypes(const Graph& graph) {
  std::vector<TensorType> types;
  for (const Node* input : graph.inputs()) {
    for (const TensorType& type : input->type().elements())
      types.push_back(type);
  }
  return types;
}

std::vector<Tensor> RandomInputs(const Graph& graph, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<Tensor> inputs;
  for (const TensorType& type : InputTypes(graph))
    inputs.push_back(RandomTensor(type, random));
  return inputs;
}

std::vector<Tensor> Reference(const Graph& graph,
                              const std::vector<Tensor>& inputs) {
  return Check(EvaluateGraph(graph, inputs));
}

std::vector<Tensor> Tuned(const Graph& graph, const std::vector<Tensor>& inputs,
                          const std::string& isa, int threads) {
  const auto session =
      Check(Check(CompileForHost(graph, isa))->NewSession(threads));
  Check(session->Run(inputs));
  return Copied(session->outputs());
}

double SqnrDb(const Tensor& reference, const Tensor& actual) {
  EXPECT_EQ(reference.size(), actual.size());
  ErrorSum error;
  error.Add(reference.Real(), actual.Real());
  return error.SqnrDb();
}

}  // namespace test
}  // namespace qmill
