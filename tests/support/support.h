#ifndef QMILL_TESTS_SUPPORT_SUPPORT_H_
#define QMILL_TESTS_SUPPORT_SUPPORT_H_

#include <gmock/gmock.h>

#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "qmill/driver/pipeline.h"
#include "qmill/ir/builder.h"
#include "qmill/ir/format.h"
#include "qmill/ir/text.h"

namespace qmill::test {

// Throws, and so fails the test, unless it is OK.
void Check(const absl::Status& status);
template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// The message of an error; "OK" if there is none.
std::string ErrorOf(const absl::Status& status);
template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return ErrorOf(result.status());
}

void RegisterLibraries(Registry& registry);
// Every library, and the plugins mla and ev.
PluginLoader& Plugins();
const Registry& Everything();

// Nodes and a `return` in text IR, without the "graph { }" around them.
Graph Parse(const std::string& body);
// The operators of the graph's own nodes, but for placeholders and constants.
std::string OpsOf(const Graph& graph);
const Node& NodeNamed(const Graph& graph, const std::string& name);

// Random inputs are in [-1, 1] for floats, and span the type for integers.
Tensor RandomTensor(const TensorType& type, std::mt19937& random);
std::vector<Tensor> RandomInputs(const Graph& graph, uint32_t seed = 1);
std::vector<Tensor> Reference(const Graph& graph,
                              const std::vector<Tensor>& inputs);
// The outputs of a session, copied.
std::vector<Tensor> Tuned(const Graph& graph, const std::vector<Tensor>& inputs,
                          const std::string& isa = "", int threads = 1);
double SqnrDb(const Tensor& reference, const Tensor& actual);

class MemoryData : public DataSource {
 public:
  explicit MemoryData(std::vector<std::vector<Tensor>> samples)
      : samples_(std::move(samples)) {}
  static MemoryData Random(const Graph& graph, int count = 16);

  int64_t size() const override { return std::ssize(samples_); }
  absl::StatusOr<Batch> Read(int64_t index) override {
    return Batch{samples_[index]};
  }

 private:
  std::vector<std::vector<Tensor>> samples_;
};

// Runs passes, "a,b", or a pipeline on a copy. Without data it calibrates on
// random inputs.
absl::StatusOr<Graph> RunPasses(const Graph& graph, const std::string& passes,
                                const Pipeline::Settings& settings = {},
                                DataSource* data = nullptr);
absl::StatusOr<Graph> Compile(const Graph& graph,
                              const std::string& pipeline = "int8",
                              const Pipeline::Settings& settings = {},
                              DataSource* data = nullptr);

// A folder that is removed with all that is in it.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const {
    return path_ / name;
  }
  std::filesystem::path Write(const std::string& name,
                              const std::string& bytes) const;

 private:
  std::filesystem::path path_;
};

// Tests that need the corpus. They skip without QMILL_CORPUS, and fail in CI.
class CorpusTest : public ::testing::Test {
 protected:
  void SetUp() override;
  static std::filesystem::path Corpus(const std::string& relative);

  // The samples of a NAME.expected.npz: arrays PREFIX0, PREFIX1... in these
  // types.
  static std::vector<std::vector<Tensor>> ReadArrays(
      const std::filesystem::path& path, const std::string& prefix,
      const std::vector<TensorType>& types);
};

std::vector<TensorType> InputTypes(const Graph& graph);

}  // namespace qmill::test

namespace qmill {

void PrintTo(const Tensor& tensor, std::ostream* out);

}  // namespace qmill

#endif  // QMILL_TESTS_SUPPORT_SUPPORT_H_
