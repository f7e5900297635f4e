#include <cmath>

#include "internal/parallel.h"
#include "qmill/analysis/counts.h"
#include "qmill/analysis/evaluation.h"
#include "qmill/analysis/layer_errors.h"
#include "qmill/ir/rewriter.h"
#include "qmill/serializers/native/native.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using enum ScalarType;

// A random constant. Along `axis`, every other index is `quiet` times smaller.
std::string Weights(const std::string& name, const Shape& shape,
                    float quiet = 1, size_t axis = 0) {
  std::mt19937 random(Product(shape) + name[0]);
  Tensor value = RandomTensor({kFloat32, shape}, random);
  const int64_t run = Product(absl::MakeSpan(shape).subspan(axis + 1));
  for (int64_t i = 0; i < value.size(); ++i) {
    if (i / run % 2 == 1) value.mutable_data<float>()[i] *= quiet;
  }
  return absl::StrCat(
      "%", name, " = constant() {value = ", ToString(Attribute(value)), "}\n");
}

// Of the first output, on inputs that calibration never saw.
double UnseenDb(const Graph& source, const Graph& changed, float gain = 1) {
  ErrorSum sum;
  for (int seed = 1000; seed < 1008; ++seed) {
    std::vector<Tensor> inputs = RandomInputs(source, seed);
    for (int64_t i = 0; i < inputs[0].size(); ++i)
      inputs[0].mutable_data<float>()[i] *= gain;
    sum.Add(Reference(source, inputs)[0].Real(),
            Reference(changed, inputs)[0].Real());
  }
  return sum.SqnrDb();
}

// %a has quiet channels, and the layer that reads %b makes them loud again.
Graph Uneven(const std::string& middle, const std::string& clip = "[0, inf]") {
  return Parse(Weights("w", {8, 3, 3, 4}, 0.02F) + Weights("zero", {8}, 0.02F) +
               Weights("v", {8, 3, 3, 1}, 50) + Weights("slope", {8}) + R"(
      %x = placeholder() : float32[1,12,12,4]
      %a = conv2d(%x, %w, %zero) {pads = [1, 1, 1, 1], clip = )" +
               clip + "}\n" + middle + R"(
      %y = conv2d(%b, %v, %zero) {groups = 8}
      return %y)");
}

constexpr char kPool[] = "%b = max_pool(%a) {window = [2, 2]}";

TEST(Equalize, KeepsTheFloatFunctionAndGainsInInt8) {
  for (
      const auto& [middle, clip] :
      std::vector<std::pair<std::string, std::string>>{
          {kPool, "[0, inf]"},
          {kPool, "[0, 6]"},
          {"%b = prelu(%a, %slope)", "[-inf, inf]"},
          {R"(%c = conv2d(%x, %w, %zero) {pads = [2, 0, 2, 0]}
               %b = add(%a, %c) {clip = [0, inf]})",
           "[-inf, inf]"},
          {R"(%pairs = reshape(%a) {shape = [144, 2, 2, 2]}
               %mixed = transpose(%pairs) {permutation = [2, 0, 1, 3]}
               %b = reshape(%mixed) {shape = [1, 12, 12, 8]}
               )",
           "[0, inf]"},
          {R"(%low = slice(%a) {begin = [0, 0, 0, 0], steps = [1, 1, 1, 1], shape = [1, 12, 12, 2]}
               %high = slice(%a) {begin = [0, 0, 0, 2], steps = [1, 1, 1, 1], shape = [1, 12, 12, 6]}
               %b = concat(%high, %low) {axis = 3})",
           "[0, inf]"}}) {
    SCOPED_TRACE(middle + clip);
    const Graph source = Uneven(middle, clip);
    const Graph equalized = Check(RunPasses(source, "calibrate,equalize"));
    // Far beyond the calibrated range too, where ReLU6 limits every channel.
    for (const float gain : {1.0F, 500.0F})
      EXPECT_GT(UnseenDb(source, equalized, gain), 120);
    const Graph quantized = Check(RunPasses(equalized, "quantize"));
    const Graph plain = Check(RunPasses(source, "calibrate,quantize"));
    EXPECT_EQ(OpsOf(quantized), OpsOf(plain));
    // The transpose mixes pixels into channels, so nothing may change.
    if (middle.find("transpose") != std::string::npos) {
      EXPECT_EQ(PrintText(quantized), PrintText(plain));
    } else {
      EXPECT_GT(UnseenDb(source, quantized), UnseenDb(source, plain) + 10);
    }
  }
}

TEST(Equalize, FollowsAChannelShuffle) {
  const Graph source = Uneven(R"(
      %planes = transpose(%a) {permutation = [0, 3, 1, 2]}
      %split = reshape(%planes) {shape = [2, 2, 2, 144]}
      %swapped = transpose(%split) {permutation = [3, 1, 0, 2]}
      %b = reshape(%swapped) {shape = [1, 12, 12, 8]})");
  const Graph equalized = Check(RunPasses(source, "calibrate,equalize"));
  EXPECT_GT(UnseenDb(source, equalized), 120);
  EXPECT_GT(
      UnseenDb(source, Check(RunPasses(equalized, "quantize"))),
      UnseenDb(source, Check(RunPasses(source, "calibrate,quantize"))) + 10);
}

TEST(Equalize, LeavesAloneWhatDoesNotScale) {
  for (const char* middle :
       {"%b = tanh(%a)", "%b = mul(%a, %a)", "%b = prelu(%a, %a)",
        "%b = add(%a, %slope)", "%b = clip(%a) {min = 0.01, max = inf}",
        "%b = softmax(%a) {axis = 3}",
        "%m = mean(%a) {axes = [3]} %b = sub(%a, %m)",
        R"(%b = pad(%a) {before = [0, 1, 0, 0], after = [0, 0, 0, 0],
                         fill = float32[] [1]})"}) {
    const Graph calibrated = Check(RunPasses(Uneven(middle), "calibrate"));
    EXPECT_EQ(PrintText(Check(RunPasses(calibrated, "equalize"))),
              PrintText(calibrated))
        << middle;
  }
  EXPECT_THAT(ErrorOf(RunPasses(Uneven(kPool), "equalize")),
              HasSubstr("run calibrate"));
}

TEST(SmoothQuant, TamesOutliersAndLeavesAResidualItsOwnNorm) {
  for (const std::string ending : {"return %d", "%y = add(%d, %n) return %y"}) {
    const Graph source = Parse(Weights("g", {32}, 60) + Weights("b", {32}) +
                               Weights("w", {32, 32}, 0.02F, 1) + R"(
        %x = placeholder() : float32[16,32]
        %n = layer_norm(%x, %g, %b)
        %d = dense(%n, %w, %b)
        )" + ending);
    const Graph smooth = Check(RunPasses(source, "calibrate,smooth-quant"));
    const bool has_residual = ending != "return %d";
    EXPECT_GT(UnseenDb(source, smooth), 120);
    EXPECT_EQ(CountOps(smooth)["layer_norm"], has_residual ? 2 : 1);
    if (has_residual) continue;
    EXPECT_GT(
        UnseenDb(source, Check(RunPasses(smooth, "quantize"))),
        UnseenDb(source, Check(RunPasses(source, "calibrate,quantize"))) + 10);
  }
}

TEST(ScalesToDepthwise, TakesOnlyFactorsForEachChannel) {
  const auto affine = [](const Shape& factors) {
    return Parse(Weights("k", factors) + Weights("b", {4}) + R"(
        %x = placeholder() : float32[1,4,4,4]
        %m = mul(%k, %x)
        %y = add(%m, %b) {clip = [0, inf]}
        return %y)");
  };
  const Graph changed = Check(RunPasses(affine({4}), "scales-to-depthwise"));
  EXPECT_EQ(OpsOf(changed), "conv2d");
  EXPECT_GT(UnseenDb(affine({4}), changed), 120);
  for (const Shape& other : {Shape{4, 1}, Shape{1}}) {
    EXPECT_EQ(OpsOf(Check(RunPasses(affine(other), "scales-to-depthwise"))),
              "mul add");
  }
}

TEST(Calibrate, TrimsARangeOnlyForAFunctionThatAloneReadsIt) {
  const auto range_of = [](const std::string& ending) {
    const Graph graph = Check(RunPasses(Parse(R"(
        %x = placeholder() : float32[256]
        %k = constant() {value = float32[] [20]}
        %wide = mul(%x, %k)
        %y = hard_swish(%wide)
        )" + ending),
                                        "calibrate"));
    return *NodeNamed(graph, "wide").Annotation<Floats>(annotation::kRange);
  };
  EXPECT_NEAR(range_of("return %y")[0], -3, 0.2);
  EXPECT_NEAR(range_of("return %y")[1], 20, 0.1);
  EXPECT_NEAR(range_of("%z = add(%y, %wide) return %z")[0], -20, 0.1);
}

// Smooth inputs with a mean, as pictures give, into layers of each form.
Graph Smooth() {
  return Parse(Weights("w", {8, 3, 3, 4}) + Weights("b", {8}) +
               Weights("g", {8, 3, 3, 4}) + Weights("d", {8, 8}) + R"(
      %x = placeholder() : float32[1,16,16,4]
      %one = constant() {value = float32[] [0.3]}
      %blur = avg_pool(%x) {window = [5, 5]}
      %lifted = add(%blur, %one)
      %first = conv2d(%lifted, %w, %b) {pads = [1, 1, 1, 1]} from ["first"]
      %grouped = conv2d(%first, %g, %b) {groups = 2, strides = [2, 1], dilations = [1, 2], clip = [0, inf]}
      %mixed = dense(%grouped, %d, %b)
      %y = add(%mixed, %grouped)
      return %y)");
}

TEST(Quantize, EachCorrectionOfInt4WeightsAddsToTheLast) {
  const auto db = [](const std::string& setting) {
    return UnseenDb(Smooth(), Check(Compile(Smooth(), "int8",
                                            {"quantize.weights=int4",
                                             "quantize.balanced_rounding=false",
                                             setting})));
  };
  const double none = db("quantize.bias_correction=none");
  const double plain = db("quantize.bias_correction=plain");
  const double iterative = db("quantize.bias_correction=iterative");
  EXPECT_GT(plain, none + 1);
  EXPECT_GT(iterative, plain - 0.1);
  EXPECT_GT(db("quantize.fit_weights=true"), iterative + 3);
}

TEST(Quantize, FitsAFilterOfSeveralBlocksWithEveryKindOfInput) {
  const Graph source = Parse(Weights("up", {700, 16}) + Weights("c", {700}) +
                             Weights("down", {5, 700}) + Weights("b", {5}) + R"(
      %x = placeholder() : float32[64,16]
      %wide = dense(%x, %up, %c)
      %y = dense(%wide, %down, %b)
      return %y)");
  for (const char* setting :
       {"quantize.io=integer", "quantize.activations=int16"}) {
    Graph graph = Check(Compile(source, "int4", {setting}));
    const auto inputs = RandomInputs(source, 1000);
    const Tensor x =
        Tensor::FromReal(graph.inputs()[0]->tensor(), inputs[0].Real());
    // Rounding to nearest gives about 20 dB.
    EXPECT_GT(SqnrDb(Reference(source, inputs)[0], Tuned(graph, {x})[0]), 33)
        << setting;
  }
}

TEST(Quantize, Int4WeightsAreStoredPackedAndRunExactly) {
  const Graph source = Parse(Weights("w", {63, 255}) + Weights("b", {63}) + R"(
      %x = placeholder() : float32[4,255]
      %y = dense(%x, %w, %b)
      return %y)");
  const Graph narrow = Check(Compile(source, "int4"));
  EXPECT_NEAR(Check(SerializeQm(Check(Compile(source)))).size() -
                  Check(SerializeQm(narrow)).size(),
              63 * 255 / 2.0, 100);
  const TempFolder folder;
  Check(WriteModel(narrow, "qm", folder / "m.qm"));
  const Graph loaded = Check(ReadModel(folder / "m.qm", Everything()));
  EXPECT_EQ(PrintText(loaded), PrintText(narrow));
  EXPECT_EQ(Tuned(loaded, RandomInputs(source)),
            Reference(narrow, RandomInputs(source)));
}

TEST(Quantize, DataIsMovedInThePrecisionOfTheLayerThatReadsIt) {
  const Graph graph =
      Check(RunPasses(Parse(Weights("w", {4, 4}) + Weights("b", {4}) + R"(
      %x = placeholder() : float32[4,4]
      %moved = transpose(%x) {permutation = [1, 0]}
      %y = dense(%moved, %w, %b)
      return %y)"),
                      "calibrate,quantize",
                      {"quantize.overrides=[{match: y, activations: int16}]"}));
  EXPECT_EQ(NodeNamed(graph, "moved").scalar(), kInt16);
  EXPECT_THAT(OpsOf(graph), Not(HasSubstr("rescale")));
}

TEST(LayerErrors, TellALayersOwnErrorFromWhatItInherits) {
  const Graph source = Smooth();
  const Graph quantized = Check(Compile(
      source, "int8", {"quantize.overrides=[{match: first, weights: int4}]"}));
  MemoryData data = MemoryData::Random(source, 4);
  PassContext context{.data = &data};
  const auto layers = Check(AnalyzeLayers(quantized, source, context)).layers;
  ASSERT_EQ(layers.size(), 6);
  const LayerError& coarse = layers[2];
  EXPECT_EQ(coarse.glob, "first");
  for (const LayerError& layer : absl::MakeSpan(layers).subspan(3)) {
    EXPECT_GT(layer.isolated.sqnr_db, coarse.isolated.sqnr_db + 3)
        << layer.glob;
  }
  EXPECT_LT(layers.back().accumulated.sqnr_db,
            layers.back().isolated.sqnr_db - 10);

  const Graph annotated =
      Check(InlineRegions(Check(AttachLayerErrors(quantized, layers))));
  EXPECT_EQ(*NodeNamed(annotated, "y").Annotation<double>("error.mse"),
            layers.back().accumulated.mse);
}

TEST(LayerErrors, SeeThroughEqualization) {
  const Graph source = Uneven(kPool, "[0, 6]");
  MemoryData data = MemoryData::Random(source, 4);
  PassContext context{.data = &data};
  const auto layers =
      Check(AnalyzeLayers(Check(Compile(source)), source, context)).layers;
  ASSERT_EQ(layers.size(), 3);
  for (const LayerError& layer : layers)
    EXPECT_GT(layer.accumulated.sqnr_db, 30) << layer.name;
}

TEST(ForEachBatch, CommitsInOrderAndStopsAtTheFirstError) {
  MemoryData data(std::vector<std::vector<Tensor>>(200));
  Ints committed;
  const absl::Status status = ForEachBatch(
      data, data.size(), 5,
      [](int, int64_t index, const Batch&) {
        return index >= 150 ? Invalid("batch ", index) : absl::OkStatus();
      },
      [&](int, int64_t index) { committed.push_back(index); });
  EXPECT_EQ(ErrorOf(status), "batch 150");
  EXPECT_EQ(committed.size(), 150);
  EXPECT_TRUE(std::ranges::is_sorted(committed));
}

}  // namespace
}  // namespace qmill::test
