#include "qmill/ir/facets.h"
#include "qmill/serializers/native/native.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;

std::string TestPlugin(const std::string& name) {
  return QMILL_BINARY_DIR "/test_plugins/" + name + ".so";
}

class Driver : public testing::Test {
 protected:
  Driver() { RegisterLibraries(registry); }

  std::string PipelineError(const std::string& yaml,
                            const Pipeline::Settings& settings = {}) {
    return ErrorOf(
        Pipeline::Load(folder.Write("p.yaml", yaml), plugins, settings));
  }

  Registry registry;
  PluginLoader plugins{registry};
  TempFolder folder;
};

TEST_F(Driver, APluginOperatorIsQuantizedLikeAnyOther) {
  Check(plugins.Load(TestPlugin("mish")));
  Check(plugins.Load(TestPlugin("mish")));
  const Graph source =
      Check(ParseText("graph { %x = placeholder() : float32[256] %y = "
                      "acme.mish(%x) return %y }",
                      registry));
  const Graph graph = Check(RunPasses(source, "calibrate,quantize"));
  EXPECT_EQ(OpsOf(graph), "quantize table dequantize");
  const auto inputs = RandomInputs(source);
  EXPECT_GT(SqnrDb(Tuned(source, inputs)[0], Tuned(graph, inputs)[0]), 38);

  // Only a model that still holds the operator needs the plugin.
  EXPECT_EQ(ErrorOf(ParseQm(Check(SerializeQm(graph)), Everything())), "OK");
  EXPECT_THAT(ErrorOf(ParseQm(Check(SerializeQm(source)), Everything())),
              HasSubstr("needs the operators of plugin 'mish' 1.0.0"));
}

TEST_F(Driver, RegionsRunWithoutTheirBackends) {
  const Graph graph = Check(Compile(
      Parse("%x = placeholder() : float32[8] %y = tanh(%x) return %y")));
  ASSERT_EQ(OpsOf(graph), "ev(quantize) mla(table) ev(dequantize)");
  const Graph loaded = Check(ParseQm(Check(SerializeQm(graph)), registry));
  EXPECT_EQ(Tuned(loaded, RandomInputs(graph)),
            Reference(graph, RandomInputs(graph)));
}

TEST_F(Driver, BrokenPluginsAreRefusedWhole) {
  const auto contents = [&] {
    return std::tuple(registry.ops(), registry.All<PassDef>(),
                      Check(registry.FindOp("tanh"))->FindAll<ExportAs>());
  };
  const auto before = contents();
  for (const auto& [plugin, message] :
       std::vector<std::pair<std::string, std::string>>{
           {TestPlugin("fails"), "no licence"},
           {TestPlugin("throws"), "exception: no device"},
           {TestPlugin("duplicate"), "both 'qmill.ir' and 'duplicate'"},
           {TestPlugin("throws_number"), "unknown exception"},
           {TestPlugin("duplicate_pass"),
            "pass 'simplify' is registered by both"},
           {TestPlugin("taken_name"), "'qmill.onnx' is already registered"},
           {TestPlugin("no_entry"), "QMILL_PLUGIN is missing"},
           {TestPlugin("incomplete"), "descriptor is incomplete"},
           {TestPlugin("other_toolchain"), "built with 'libc++ ABI 9'"},
           {TestPlugin("next_major"), "needs qmill.ir 1.0.0"},
           {TestPlugin("absent_library"),
            "qmill.netron, which is not registered"},
           {TestPlugin("old_abi"), "plugin ABI 0"},
           {TestPlugin("new_library"), "needs qmill.ir 0.99.0"},
           {TestPlugin("old_library"), "needs qmill.ir 0.1.0"},
           {TestPlugin("absent"), "No such file"},
           {folder.Write("text.so", "not a library"), "cannot load it"},
           {"mal", "did you mean 'mla'?"}}) {
    EXPECT_THAT(ErrorOf(plugins.Load(plugin)), HasSubstr(message));
    EXPECT_EQ(contents(), before) << plugin;
    EXPECT_EQ(registry.VersionOf(std::filesystem::path(plugin).stem().string()),
              nullptr);
  }
  Check(plugins.Load(TestPlugin("mish")));
  EXPECT_NE(contents(), before);
}

TEST_F(Driver, ANameNeverLeadsOutOfThePluginFolders) {
  const std::filesystem::path inside = folder / "lib/qmill/plugins";
  std::filesystem::create_directories(inside / "below");
  for (const char* name :
       {"../mish.so", "below/mish.so", "../mish.yml", "mine.so"}) {
    std::filesystem::copy_file(TestPlugin("mish"), inside / name);
  }
  PluginLoader loader(registry, folder.path());
  const std::filesystem::path start = std::filesystem::current_path();
  std::filesystem::current_path(inside / "..");
  for (const std::string& name : std::vector<std::string>{
           "mish", "mish.so", "mish.yml", "../mish", "below/mish",
           inside / "../mish", TestPlugin("mish")}) {
    EXPECT_THAT(ErrorOf(loader.LoadByName(name)), HasSubstr("unknown plugin"));
  }
  std::filesystem::current_path(start);
  EXPECT_EQ(ErrorOf(loader.LoadByName("mine")), "OK");
}

TEST_F(Driver, PathsInAPipelineAreRelativeToIt) {
  std::filesystem::copy_file(TestPlugin("mish"), folder / "local.so");
  folder.Write("npu.yaml", "name: npu");
  EXPECT_EQ(PipelineError("plugins: [local.so, mla]\npasses:\n- partition: "
                          "{mla: {target: npu.yaml}}"),
            "OK");
  EXPECT_TRUE(registry.FindOp("acme.mish").ok());
}

TEST_F(Driver, MistakesInAPipelineGiveTheLineAndTheNearestName) {
  const std::string start = "passes:\n  - simplify\n";
  EXPECT_THAT(
      PipelineError(start + "  - quantise"),
      EndsWith("p.yaml:3: unknown pass 'quantise'; did you mean 'quantize'?"));
  EXPECT_THAT(
      PipelineError(start +
                    "  - quantize:\n      io: float\n      activation: int8"),
      EndsWith("p.yaml:5: unknown option 'activation'; did you mean "
               "'activations'?"));
  EXPECT_THAT(
      PipelineError(start +
                    "  - quantize:\n      overrides:\n        - {mach: x}"),
      EndsWith("p.yaml:5: unknown option 'mach'; did you mean 'match'?"));
  EXPECT_THAT(PipelineError(start + "  - calibrate: {method: mes}"),
              AllOf(HasSubstr("p.yaml:3"), EndsWith("did you mean 'mse'?")));
  EXPECT_THAT(
      PipelineError(start + "  - partition: {strict: 7}"),
      EndsWith("p.yaml:3: option 'strict' takes true or false, not '7'"));
  EXPECT_THAT(PipelineError(start + "  - quantize: {io: float, io: integer}"),
              HasSubstr("given twice"));
  EXPECT_THAT(PipelineError(start + "  - quantize:\n    io: float"),
              HasSubstr("indent its options"));
  EXPECT_THAT(PipelineError(start + "  - [oops"), HasSubstr("p.yaml:"));
  EXPECT_THAT(
      PipelineError("pases: []"),
      EndsWith("p.yaml:1: unknown section 'pases'; did you mean 'passes'?"));
  EXPECT_THAT(PipelineError(""), EndsWith("has no passes"));
  EXPECT_THAT(PipelineError("passes: &a [*a]"), HasSubstr("over the limit"));
}

TEST_F(Driver, MistakesInASettingNameIt) {
  const std::string yaml = "passes: [quantize]";
  EXPECT_EQ(
      PipelineError(yaml, {"quantize.oi=integer"}),
      "--set quantize.oi=integer: unknown option 'oi'; did you mean 'io'?");
  EXPECT_THAT(PipelineError(yaml, {"calibrate.method=mse"}),
              HasSubstr("unknown pass in this pipeline"));
  EXPECT_THAT(PipelineError(yaml, {"quantize"}),
              HasSubstr("expected PASS.OPTION=VALUE"));
}

TEST_F(Driver, APipelineMayBeSavedAsWindowsSavesIt) {
  EXPECT_EQ(
      PipelineError(
          "\xEF\xBB\xBFplugins: [mla]\r\npasses:\r\n  - simplify:\r\n"
          "  - partition: {strict: \"true\", mla: {batch_size: '2'}}\r\n"),
      "OK");
}

TEST_F(Driver, EveryBuiltInPipelineLoads) {
  const auto all = Check(Pipeline::ListBuiltIn(plugins));
  EXPECT_GE(all.size(), 3);
  for (const auto& [name, summary] : all) {
    EXPECT_EQ(ErrorOf(Pipeline::Load(name, plugins)), "OK");
    EXPECT_FALSE(summary.empty());
  }
}

}  // namespace
}  // namespace qmill::test
