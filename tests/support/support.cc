#include "support/support.h"

#include <cstdlib>
#include <stdexcept>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "qmill/analysis/evaluation.h"
#include "qmill/backends/register.h"
#include "qmill/backends/session.h"
#include "qmill/ir/file.h"
#include "qmill/serializers/data/data.h"
#include "qmill/serializers/native/native.h"
#include "qmill/serializers/onnx/onnx.h"
#include "qmill/serializers/tflite/tflite.h"
#include "qmill/transforms/register.h"

namespace qmill {

void PrintTo(const Tensor& tensor, std::ostream* out) {
  *out << ToString(Attribute(tensor)).substr(0, 400);
}

namespace test {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Graph> RunOnCopy(const absl::StatusOr<Pipeline>& pipeline,
                                const Graph& graph, DataSource* data) {
  QMILL_RETURN_IF_ERROR(pipeline.status());
  MemoryData random = MemoryData::Random(graph, data == nullptr ? 16 : 0);
  PassContext context{
      .data = data != nullptr ? data : &random,
      .make_executor = [](const Graph& g) { return MakeSession(g); }};
  Graph copy = graph.Clone();
  QMILL_RETURN_IF_ERROR(pipeline->Run(copy, context));
  return copy;
}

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

void RegisterLibraries(Registry& registry) {
  for (const auto add : {RegisterIr, RegisterTransforms, RegisterBackends,
                         RegisterNative, RegisterOnnx, RegisterTflite}) {
    Check(add(registry));
  }
}

PluginLoader& Plugins() {
  static Registry registry;
  static PluginLoader plugins = [] {
    RegisterLibraries(registry);
    PluginLoader loader(registry);
    Check(loader.Load("mla"));
    Check(loader.Load("ev"));
    return loader;
  }();
  return plugins;
}

const Registry& Everything() { return Plugins().registry(); }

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

MemoryData MemoryData::Random(const Graph& graph, int count) {
  std::vector<std::vector<Tensor>> samples;
  samples.reserve(count);
  for (int i = 0; i < count; ++i) samples.push_back(RandomInputs(graph, i + 1));
  return MemoryData(std::move(samples));
}

absl::StatusOr<Graph> RunPasses(const Graph& graph, const std::string& passes,
                                const Pipeline::Settings& settings,
                                DataSource* data) {
  return RunOnCopy(Pipeline::FromPasses(absl::StrSplit(passes, ','),
                                        graph.registry(), settings),
                   graph, data);
}

absl::StatusOr<Graph> Compile(const Graph& graph, const std::string& pipeline,
                              const Pipeline::Settings& settings,
                              DataSource* data) {
  return RunOnCopy(Pipeline::Load(pipeline, Plugins(), settings), graph, data);
}

TempFolder::TempFolder() {
  std::string pattern = fs::temp_directory_path() / "qmill test é.XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr)
    throw std::runtime_error("no temporary folder");
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempFolder::Write(const std::string& name,
                           const std::string& bytes) const {
  fs::create_directories((path_ / name).parent_path());
  Check(WriteFile(path_ / name, bytes));
  return path_ / name;
}

void CorpusTest::SetUp() {
  if (std::getenv("QMILL_CORPUS") != nullptr) return;
  ASSERT_EQ(std::getenv("CI"), nullptr)
      << "CI needs the corpus: set QMILL_CORPUS";
  GTEST_SKIP() << "QMILL_CORPUS is not set";
}

fs::path CorpusTest::Corpus(const std::string& relative) {
  return fs::path(std::getenv("QMILL_CORPUS")) / relative;
}

std::vector<std::vector<Tensor>> CorpusTest::ReadArrays(
    const fs::path& path, const std::string& prefix,
    const std::vector<TensorType>& types) {
  GraphBuilder builder(Everything());
  NodeOr last;
  for (const TensorType& type : types) {
    last = builder.Placeholder(absl::StrCat(prefix, builder.size()), type);
  }
  const auto data = Check(OpenData(path, Check(builder.Finish(last))));
  std::vector<std::vector<Tensor>> samples;
  samples.reserve(data->size());
  for (int64_t i = 0; i < data->size(); ++i)
    samples.push_back(Check(data->Read(i)).inputs);
  return samples;
}

}  // namespace test
}  // namespace qmill
