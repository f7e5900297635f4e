#include "support/support.h"

#include <cstdlib>
#include <stdexcept>

#include "absl/strings/str_split.h"
#include "qmill/backends/register.h"
#include "qmill/backends/session.h"
#include "qmill/ir/file.h"
#include "qmill/serializers/data/data.h"
#include "qmill/serializers/native/native.h"
#include "qmill/serializers/onnx/onnx.h"
#include "qmill/serializers/tflite/tflite.h"
#include "qmill/serializers/tosa/tosa.h"
#include "qmill/transforms/register.h"

namespace qmill::test {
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

}  // namespace

void RegisterLibraries(Registry& registry) {
  for (const auto add :
       {RegisterIr, RegisterTransforms, RegisterBackends, RegisterNative,
        RegisterOnnx, RegisterTflite, RegisterTosa}) {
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

MemoryData MemoryData::Random(const Graph& graph, int count) {
  std::vector<std::vector<Tensor>> samples;
  samples.reserve(count);
  for (int i = 0; i < count; ++i) samples.push_back(RandomInputs(graph, i + 1));
  return MemoryData(std::move(samples));
}

absl::StatusOr<Graph> RunPasses(const Graph& graph, const std::string& passes,
                                const Pipeline::Settings& settings,
                                DataSource* data) {
  return RunOnCopy(
      Pipeline::FromPasses(absl::StrSplit(passes, ','), Plugins(), settings),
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

}  // namespace qmill::test
