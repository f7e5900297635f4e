// The two formats that hold a whole graph: .qm and text IR.

#include "qmill/serializers/native/native.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::HasSubstr;

void ExpectRoundTrips(const Graph& graph) {
  const std::string text = PrintText(graph);
  const std::string bytes = Check(SerializeQm(graph));
  const auto inputs = RandomInputs(graph);
  for (const Graph& copy : {Check(ParseText(text, Everything())),
                            Check(ParseQm(bytes, Everything()))}) {
    EXPECT_EQ(PrintText(copy), text);
    EXPECT_EQ(Reference(copy, inputs), Reference(graph, inputs));
  }
  EXPECT_EQ(Check(SerializeQm(Check(ParseQm(bytes, Everything())))), bytes);
}

TEST(Formats, CompiledModelsRoundTrip) {
  const Graph source = Check(ReadModel(
      QMILL_SOURCE_DIR "/examples/fashion_mnist/model.onnx", Everything()));
  ExpectRoundTrips(source);
  ExpectRoundTrips(
      Check(Compile(source, "int8", {"partition.mla.tessellate=true"})));
  ExpectRoundTrips(Check(Compile(source, "int16", {"quantize.io=integer"})));
  ExpectRoundTrips(Check(Compile(source, "bf16")));
}

TEST(Formats, OddValuesRoundTrip) {
  ExpectRoundTrips(Parse(R"(
      %pair = placeholder() : (float32[], uint8[0,2]<0.1:255>)
      %a = constant() {value = float32[5] [-0.0, inf, 1e-45, 3.4028235e38, 0.1]}
      %b = constant() {value = int64[2] [-9223372036854775808, 9223372036854775807]}
           notes {empty = [], zero = -0.0, big = [4294967296], fine = [0.1], "a b" = ""}
      %c = constant() {value = float16[1] [0.333]}
      %d = constant() {value = int4[2]<axis 0 0.1:-8, 2.0> [-8, 7]}
      %y = tuple(%a, %b, %c, %d)
      return %y as ["", "b", "b", "d"])"));
}

TEST(Formats, NamesStayDistinctText) {
  const std::vector<std::string> names = {
      "in:0",      "in/0",  "in_0",   "123", "int",    "*/",
      "</script>", "größe", "a\"b\\", "#\n", "return", "\xFF"};
  GraphBuilder builder(Everything());
  std::vector<const Node*> inputs;
  for (const std::string& name : names) {
    builder.SetSources({name, ""});
    inputs.push_back(Check(builder.Placeholder(name, TensorType{})));
  }
  inputs.push_back(Check(builder.Placeholder("", TensorType{})));
  const Graph graph = Check(builder.Finish(builder.Tuple(inputs)));
  ExpectRoundTrips(graph);
  const Graph copy = Check(ParseText(PrintText(graph), Everything()));
  for (size_t i = 0; i < names.size(); ++i)
    EXPECT_EQ(copy.inputs()[i]->name(), names[i]);
}

TEST(Qm, NoDamageGoesUnnoticed) {
  const Graph graph = Check(
      Compile(Parse("%x = placeholder() : float32[2] %y = exp(%x) return %y")));
  const std::string text = PrintText(graph);
  const std::string bytes = Check(SerializeQm(graph));
  for (size_t i = 0; i < bytes.size(); ++i) {
    ASSERT_FALSE(ParseQm(bytes.substr(0, i), Everything()).ok()) << i;
    std::string damaged = bytes;
    damaged[i] ^= 0x10;
    // Padding may change freely.
    const auto read = ParseQm(damaged, Everything());
    ASSERT_TRUE(!read.ok() || PrintText(*read) == text) << i;
  }
  std::string damaged = bytes;
  damaged[bytes.size() / 2] ^= 1;
  EXPECT_THAT(ErrorOf(ParseQm(damaged, Everything())), HasSubstr("checksum"));
}

TEST(Qm, AModelCannotNameAPathToLoad) {
  Registry registry;
  RegisterLibraries(registry);
  Check(registry.Register({"../other.so", "1.0.0"}, [](Registrar& r) {
    r.AddOp("other.op").Input("x").Infer(SameTypeAsInput);
    return absl::OkStatus();
  }));
  const Graph graph = Check(ParseText(
      "graph { %x = placeholder() : int8[] %y = other.op(%x) return %y }",
      registry));
  const ReadOptions options{.load_plugin = [](const std::string& name) {
    ADD_FAILURE() << "asked to load " << name;
    return absl::OkStatus();
  }};
  EXPECT_THAT(
      ErrorOf(ParseQm(Check(SerializeQm(graph)), Everything(), options)),
      HasSubstr("--plugin"));
}

}  // namespace
}  // namespace qmill::test
