#include <algorithm>

#include "flatbuffers/flexbuffers.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/file.h"
#include "qmill/ir/registry.h"
#include "support/support.h"
#include "tflite_generated.h"

namespace qmill::test {
namespace {

namespace schema = tflite_import::schema;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// y = NAME(x), on two floats.
std::string CustomModel(const char* name, const std::vector<uint8_t>& options) {
  flatbuffers::FlatBufferBuilder file;
  const std::vector<int32_t> shape = {2};
  const std::vector<int32_t> x = {0};
  const std::vector<int32_t> y = {1};
  const std::vector tensors = {
      schema::CreateTensorDirect(file, &shape, {}, 0, "x"),
      schema::CreateTensorDirect(file, &shape, {}, 0, "y")};
  const std::vector operators = {
      schema::CreateOperatorDirect(file, 0, &x, &y, {}, 0, &options)};
  const std::vector codes = {schema::CreateOperatorCodeDirect(
      file, 0, name, 1, schema::Builtin::CUSTOM)};
  const std::vector graphs = {
      schema::CreateSubgraphDirect(file, &tensors, &x, &y, &operators)};
  schema::FinishModelBuffer(
      file, schema::CreateModelDirect(file, 3, &codes, &graphs));
  return {reinterpret_cast<const char*>(file.GetBufferPointer()),
          file.GetSize()};
}

absl::StatusOr<Graph> Import(std::string bytes,
                             const Registry& registry = Everything()) {
  // Not through ReadModel, which would turn an exception into an error.
  return Check(registry.Find<FormatDef>("tflite"))
      ->read({"model.tflite", std::move(bytes)}, {}, registry);
}

absl::Status AddOffset(const Node& node, Inputs in, Outputs out) {
  std::vector<float> values = in[0].ToFloats();
  for (float& value : values) value += node.Float("offset");
  out[0].AssignFloats(values);
  return absl::OkStatus();
}

TEST(TfliteFile, ImportsACustomOperatorWithItsOptions) {
  Registry registry;
  RegisterLibraries(registry);
  Check(registry.Register({"acme", "1.0.0"}, [](Registrar& registrar) {
    registrar.AddOp("acme.offset")
        .Input("x")
        .Attr("offset", 0.0)
        .Infer(SameTypeAsInput)
        .Attach(Evaluate{AddOffset})
        .Attach(ImportAs{"tflite", "Offset"});
    return absl::OkStatus();
  }));
  flexbuffers::Builder options;
  options.Map([&] { options.Float("offset", 1.5F); });
  options.Finish();
  const std::string model = CustomModel("Offset", options.GetBuffer());

  const Graph graph = Check(Import(model, registry));
  const Tensor x = Tensor::FromFloats({.shape = {2}}, {1, 2});
  EXPECT_THAT(Reference(graph, {x})[0].ToFloats(), ElementsAre(2.5, 3.5));
  EXPECT_THAT(ErrorOf(Import(model)), HasSubstr("Offset: 1, such as 'y'"));
  EXPECT_THAT(ErrorOf(Import(CustomModel("Offset", {9, 9, 9}), registry)),
              HasSubstr("not a FlexBuffers map"));
}

TEST(TfliteFile, ACustomOperatorIsNotTheBuiltinOfItsName) {
  EXPECT_THAT(ErrorOf(Import(CustomModel("TANH", {}))),
              HasSubstr("not supported"));
}

TEST(TfliteFile, RefusesWhatIsNoModel) {
  const TempFolder folder;
  const auto error = [&](const std::string& bytes) {
    return ErrorOf(ReadModel(folder.Write("m.tflite", bytes), Everything()));
  };
  EXPECT_THAT(error(""), HasSubstr("m.tflite: the file is empty"));
  EXPECT_THAT(error("TFL"), HasSubstr("m.tflite: this is not a TFLite file"));
  EXPECT_THAT(error("<html>Not found</html>"), HasSubstr("not a TFLite file"));
  EXPECT_THAT(error("\x7f\x7f\x7f\x7fTFL3"), HasSubstr("damaged or cut short"));
}

using DamagedTflite = CorpusTest;

TEST_F(DamagedTflite, EveryTruncationIsRefused) {
  const std::string whole =
      Check(ReadFile(Corpus("tflite/hello_world_int8.tflite")));
  // The last few bytes may be padding.
  for (size_t size = 8; size + 16 < whole.size(); ++size) {
    ASSERT_THAT(ErrorOf(Import(whole.substr(0, size))),
                HasSubstr("damaged or cut short"))
        << size;
  }
}

TEST_F(DamagedTflite, AChangedByteGivesAnErrorOrAValidGraph) {
  std::mt19937 random;
  for (const char* name :
       {"hello_world_int8", "micro_speech_int8", "kws_int8", "resnet8_16x8"}) {
    const std::string whole =
        Check(ReadFile(Corpus(absl::StrCat("tflite/", name, ".tflite"))));
    int refused = 0;
    for (int trial = 0; trial < 500; ++trial) {
      // The graph lies at the end of a file, after the weights.
      const size_t back = random() % std::min<size_t>(whole.size(), 20'000);
      std::string damaged = whole;
      damaged[whole.size() - 1 - back] = static_cast<char>(random());
      const absl::StatusOr<Graph> graph = Import(std::move(damaged));
      refused += graph.ok() ? 0 : 1;
      if (graph.ok()) Check(Verify(*graph));
    }
    EXPECT_GT(refused, 0) << name;
  }
}

}  // namespace
}  // namespace qmill::test
