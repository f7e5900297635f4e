#include "qmill/compiler/compiler.h"

#include <atomic>
#include <stdexcept>

#include "library/small_model.h"
#include "qmill/ir/file.h"

namespace qmill::test {
namespace {

using ::testing::HasSubstr;

const std::filesystem::path kModel = Fashion("model.onnx");
const std::filesystem::path kCalibration = Fashion("calib.npz");

std::string QmOf(const absl::StatusOr<compiler::Compiled>& compiled) {
  return Check(Check(compiled).model.Serialize());
}

TEST(Compiler, GivesOneModelFromAPathOrBytesOrAGraph) {
  const compiler::Compiled compiled =
      Check(compiler::Compile(kModel, kCalibration));
  const std::string qm = QmOf(compiled);
  EXPECT_EQ(compiled.summary.compilation->bytes, std::ssize(qm));
  EXPECT_GT(compiled.summary.compilation->against_float->sqnr_db, 25);

  const compiler::ModelBytes bytes{Check(ReadFile(kModel))};
  EXPECT_TRUE(QmOf(compiler::Compile(bytes, kCalibration)) == qm);
  const Graph graph = Check(ReadModel(kModel, Everything()));
  EXPECT_TRUE(QmOf(compiler::Compile(&graph, kCalibration)) == qm);
}

TEST(Compiler, ExportsAModelOfTheRuntime) {
  const TempFolder folder;
  const Model model = Check(Model::FromBytes(
      QmOf(compiler::Compile(kModel, kCalibration, {.pipeline = "cortex-m"}))));
  Check(compiler::Export(model, "c", folder.path()));
  EXPECT_THAT(Check(ReadFile(folder / "model.h")), HasSubstr("model_run"));
}

TEST(Compiler, ChecksACallersOwnDataAgainstIntegerInputs) {
  const Graph graph = Check(ReadModel(kModel, Everything()));
  MemoryData data = MemoryData::Random(graph);
  const compiler::Compiled compiled =
      Check(compiler::Compile(&graph, &data, {.pipeline = "cortex-m"}));
  EXPECT_EQ(compiled.model.inputs()[0].type.scalar, ScalarType::kInt8);
  EXPECT_EQ(compiled.summary.compilation->against_float->samples, 16);
}

TEST(Compiler, StopsWhereverItIsCancelledAndWritesNothing) {
  const TempFolder folder;
  std::atomic<int> asked = 0;
  int patience = INT32_MAX;
  const auto compile = [&] {
    asked = 0;
    return compiler::Compile(
               kModel, kCalibration, {.output = folder / "model.qm"},
               {.callbacks = {.cancelled = [&] { return ++asked > patience; }}})
        .status();
  };
  Check(compile());
  std::filesystem::remove(folder / "model.qm");
  const int all = asked;
  for (const int share : {0, 1, 2, 5, 100, all - 20, all - 1}) {
    patience = share;
    EXPECT_TRUE(absl::IsCancelled(compile())) << share;
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Compiler, TurnsWhatACallbackThrowsIntoAnError) {
  const auto thrower = [](const auto&...) -> bool {
    throw std::runtime_error("mine");
  };
  EXPECT_THAT(ErrorOf(compiler::Compile(kModel, kCalibration, {},
                                        {.callbacks = {.progress = thrower}})),
              HasSubstr("mine"));
  EXPECT_THAT(ErrorOf(compiler::Compile(kModel, kCalibration, {},
                                        {.callbacks = {.cancelled = thrower}})),
              HasSubstr("mine"));
  EXPECT_THAT(ErrorOf(compiler::Evaluate(kModel, kCalibration, {},
                                         {.callbacks = {.warn = thrower}})),
              HasSubstr("mine"));
  EXPECT_THAT(
      ErrorOf(compiler::Compile(kModel, kCalibration, {.metric = thrower})),
      HasSubstr("the metric: exception: mine"));
}

TEST(Compiler, RefusesArraysThatAreNotSound) {
  const std::vector<float> pixels(784);
  const auto error = [&](const ArrayView& array) {
    return ErrorOf(compiler::RunAll(kModel, std::vector<ArraySet>{{array}}));
  };
  EXPECT_EQ(error({"", "f4", {28, 28}, pixels.data()}), "OK");
  EXPECT_THAT(error({"", "c8", {28, 28}, pixels.data()}),
              HasSubstr("plain numbers"));
  EXPECT_THAT(error({"", "f4", {-1, 28}, pixels.data()}),
              HasSubstr("bad shape"));
  EXPECT_THAT(error({"", "f4", {28, 28}, nullptr}), HasSubstr("too short"));
  EXPECT_THAT(error({"", "f4", {1LL << 60, 1LL << 60}, pixels.data()}),
              HasSubstr("limit"));
}

}  // namespace
}  // namespace qmill::test
