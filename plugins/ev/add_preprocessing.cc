#include <algorithm>

#include "ev.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/image.h"
#include "qmill/ir/rewriter.h"

namespace qmill::ev {
namespace {

absl::StatusOr<const Node*> ChooseInput(const Graph& graph,
                                        const Options& options) {
  std::vector<std::string> names;
  for (const Node* input : graph.inputs()) {
    if (input->name() == options.String("input")) return input;
    names.push_back(input->name());
  }
  if (options.Has("input"))
    return UnknownName("input", options.String("input"), names);
  QMILL_REQUIRE(names.size() == 1, "the model has ", names.size(),
                " inputs; name the image with 'input'");
  return graph.inputs()[0];
}

// The `quantize` that alone reads the input, or else the input.
const Node* ValueToProduce(const Graph& graph, const Node* input) {
  if (CountUses(graph)[input->index()] != 1) return input;
  for (const Node* node : graph.nodes()) {
    if (node->Is("quantize") && &node->operand(0) == input &&
        !node->tensor().quantization.per_channel()) {
      return node;
    }
  }
  return input;
}

// What each level of each channel becomes in `value`.
absl::StatusOr<Tensor> LevelTable(const Node& value, int64_t channels,
                                  const Options& options) {
  const Normalization normalization{options.FloatList("mean"),
                                    options.FloatList("std")};
  QMILL_RETURN_IF_ERROR(normalization.Validate(channels));
  QMILL_REQUIRE(!value.tensor().quantization.per_channel(),
                "the input has a scale for each channel");
  std::vector<float> real(channels * 256);
  for (int64_t i = 0; i < std::ssize(real); ++i)
    real[i] = normalization.Apply(i % 256, i / 256);
  const Shape shape = {channels, 256};
  Tensor table = Tensor::FromReal(
      {value.scalar(), shape, value.tensor().quantization}, real);
  if (value.Is("quantize")) {
    // It may have a tie rule and a bit count of its own.
    QMILL_RETURN_IF_ERROR(EvaluateNode(
        value, {Tensor::FromFloats({.shape = shape}, real)}, {&table, 1}));
  }
  return table.View({value.scalar(), shape});
}

struct Preprocessing {
  TensorType frame;
  NodeSpec node;
};

absl::StatusOr<Preprocessing> Describe(const Node& value,
                                       const Options& options) {
  QMILL_ASSIGN_OR_RETURN(const ImageLayout layout,
                         ImageLayout::Of(value.shape()));
  const int64_t height =
      options.Has("height") ? options.Int("height") : layout.height;
  const int64_t width =
      options.Has("width") ? options.Int("width") : layout.width;
  QMILL_ASSIGN_OR_RETURN(
      const ImageFit fit,
      ImageFit::Of(options.String("resize"), height, width, layout));
  const bool is_nv12 = options.String("format") == "nv12";
  QMILL_REQUIRE(!is_nv12 || (height % 2 == 0 && width % 2 == 0),
                "an NV12 frame has an even width and height");
  QMILL_ASSIGN_OR_RETURN(const Tensor table,
                         LevelTable(value, layout.channels, options));
  const auto list = [](const Rectangle& r) {
    return Ints{r.top, r.left, r.height, r.width};
  };
  return Preprocessing{
      {ScalarType::kUint8, is_nv12 ? Shape{layout.batch, height * 3 / 2, width}
                                   : Shape{layout.batch, height, width, 3}},
      {.op = "ev.preprocess",
       .attributes = {{"format", options.String("format")},
                      {"order", options.String("order")},
                      {"shape", value.shape()},
                      {"from", list(fit.from)},
                      {"into", list(fit.to)},
                      {"fill", options.Int("fill")},
                      {"table", table}},
       .quantization = value.tensor().quantization,
       .sources = value.sources(),
       .backend = "ev"}};
}

absl::StatusOr<bool> AddPreprocessing(Graph& graph, const Options& options,
                                      PassContext&) {
  QMILL_REQUIRE(std::ranges::none_of(
                    graph.nodes(),
                    [](const Node* n) { return n->Is(Structure::kRegion); }),
                "put this pass after quantize, and before partition");
  QMILL_ASSIGN_OR_RETURN(const Node* input, ChooseInput(graph, options));
  const Node& value = *ValueToProduce(graph, input);
  QMILL_ASSIGN_OR_RETURN(Preprocessing preprocessing, Describe(value, options));

  GraphBuilder builder(graph.registry());
  for (const Node* node : graph.nodes()) builder.ReserveName(node->name());
  std::vector<const Node*> copies(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    NodeSpec spec = node->spec();
    for (const Node*& operand : spec.operands)
      operand = copies[operand->index()];
    if (node == input) {
      spec.type = preprocessing.frame;
      spec.annotations.clear();
    }
    if (node == input || node != &value) {
      QMILL_ASSIGN_OR_RETURN(copies[node->index()],
                             builder.Add(std::move(spec)));
    }
    if (node == &value) {
      preprocessing.node.operands = {copies[input->index()]};
      QMILL_ASSIGN_OR_RETURN(copies[node->index()],
                             builder.Add(preprocessing.node));
    }
  }
  QMILL_ASSIGN_OR_RETURN(graph, builder.Finish(copies[graph.result().index()],
                                               graph.output_names()));
  return true;
}

}  // namespace

PassDef AddPreprocessingPass() {
  using enum OptionKind;
  return {"add-preprocessing",
          "Makes the model take a camera frame of bytes",
          AddPreprocessing,
          {{"input", kString, "", "The model's image input, if it has several"},
           {"format", kString, "rgb", "Of the frame", {"rgb", "bgr", "nv12"}},
           {"width", kInt, "", "Of the frame; by default the model's"},
           {"height", kInt, "", "Of the frame; by default the model's"},
           {"resize", kString, "stretch", "How the frame is fitted",
            ImageFit::Modes()},
           {"fill", kInt, "0", "The grey level of a letterbox's bars"},
           {"order",
            kString,
            "rgb",
            "The channels that the model wants",
            {"rgb", "bgr"}},
           {"mean", kFloats, "0",
            "Subtracted from levels of 0 to 255, in the model's order"},
           {"std", kFloats, "1", "Then divides them"}}};
}

}  // namespace qmill::ev
