#include "library.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "builtin.h"

namespace qmill::cmsis_nn {
namespace {

using enum ScalarType;

// Several of its kernels keep sizes in 16 bits.
constexpr int64_t kMaxSize = INT16_MAX;
// The channels that its Helium depthwise kernel takes at a time.
constexpr int64_t kHeliumChannelBlock = 124;
// From this many taps on, it uses its plain int16 depthwise kernel.
constexpr int64_t kMaxFastTaps = 512;

struct ScratchSizes {
  int64_t plain = 0;
  int64_t dsp = 0;
  int64_t helium = 0;
};

const char* SuffixOf(const Node& node) {
  return node.scalar() == kInt16 ? "s16" : "s8";
}

// Declares `context`. The library that is linked may not be the build that was
// planned for, so the code asks it: `needed` is the call that does.
void DeclareContext(Layer& layer, int builds, const ScratchSizes& sizes,
                    const std::string& needed) {
  const int64_t bytes =
      std::max({(builds & kPlainBuild) != 0 ? sizes.plain : 0,
                (builds & kDspBuild) != 0 ? sizes.dsp : 0,
                (builds & kHeliumBuild) != 0 ? sizes.helium : 0});
  layer.Line("const cmsis_nn_context context = $0;",
             Braced(layer.Scratch(bytes), bytes));
  if (!needed.empty()) {
    layer.FailIf(absl::StrCat(needed, " > context.size"), "QM_CPU_ERROR");
  }
}

template <typename... Arguments>
void Call(Layer& layer, absl::string_view format,
          const Arguments&... arguments) {
  layer.Line("const arm_cmsis_nn_status status =\n    $0;",
             absl::Substitute(format, arguments...));
  layer.FailIf("status != ARM_CMSIS_NN_SUCCESS", "status");
}

void DeclareDims(Layer& layer, const char* name, const Ints& nhwc) {
  layer.Line("static const cmsis_nn_dims $0 = $1;", name,
             Braced(nhwc[0], nhwc[1], nhwc[2], nhwc[3]));
}

std::string TileOf(const Window& window, int64_t WindowAxis::* member) {
  return Braced(window.columns.*member, window.rows.*member);
}

absl::Status CheckWindow(const Window& window) {
  for (const WindowAxis& axis : {window.rows, window.columns}) {
    QMILL_REQUIRE(std::max(axis.leading_pad, axis.trailing_pad) < axis.span(),
                  "a window lies wholly in the padding");
    QMILL_REQUIRE(
        axis.input + axis.leading_pad + axis.trailing_pad + axis.stride <=
            kMaxSize,
        "a size is over ", kMaxSize);
  }
  return absl::OkStatus();
}

// The node's stage with CMSIS-NN's multipliers and shifts, if it gives the
// same result there on sums of type `raw` and of a size up to `largest`.
absl::StatusOr<Requantization> LibraryStage(const Node& node, ScalarType raw,
                                            int64_t largest) {
  Requantization stage = *Requantization::Of(node);
  QMILL_REQUIRE(raw == kInt48 || stage.method == RequantizeMethod::kDoubleRound,
                "it rounds by double_round, not ", NameOf(stage.method),
                " (see quantize.requantization)");
  QMILL_REQUIRE(stage.source_zero_point == 0 &&
                    (stage.to == kInt8 || stage.output_zero_point == 0),
                "it has no zero point for a sum or for int16");
  for (size_t c = 0; c < stage.shifts.size(); ++c) {
    int64_t& multiplier = stage.multipliers[c];
    int64_t& shift = stage.shifts[c];
    // It narrows to 32 bits before it clamps.
    const bool fits =
        raw == kInt48
            ? shift <= 46 && (largest * multiplier) >> (shift - 1) < INT32_MAX
            : shift >= 31 || largest <= INT32_MAX >> (31 - shift);
    QMILL_REQUIRE(fits, "its requantization could overflow at this ratio");
    if (raw == kInt48) multiplier <<= 16;
    shift = (raw == kInt48 ? 15 : 31) - shift;
  }
  return stage;
}

// Its structs point to mutable data, which it never changes.
void DeclareChannelRatios(Layer& layer, Requantization stage, int64_t filters) {
  stage.multipliers.resize(filters, int64_t{stage.multipliers[0]});
  stage.shifts.resize(filters, int64_t{stage.shifts[0]});
  layer.Table("multipliers", kInt32, stage.multipliers);
  layer.Table("shifts", kInt32, stage.shifts);
  layer.Line(
      "const cmsis_nn_per_channel_quant_params ratios = {\n"
      "    (int32_t *)(uintptr_t)multipliers, (int32_t *)(uintptr_t)shifts};");
}

void WriteDense(Layer& layer, const Convolution& conv,
                const Requantization& stage) {
  const Node& node = layer.node();
  layer.Operand(1);
  layer.Line("static const cmsis_nn_fc_params params = $0;",
             Braced(0, 0, stage.output_zero_point,
                    Braced(stage.clamp.min, stage.clamp.max)));
  DeclareDims(layer, "input", {conv.pixels(), 1, 1, conv.channels});
  DeclareDims(layer, "filter", {conv.channels, 1, 1, conv.filters});
  DeclareDims(layer, "output", {conv.pixels(), 1, 1, conv.filters});
  // Helium builds take the bias from the context, with the input's zero point
  // folded in. With no input offset, the same numbers suit the other builds.
  layer.Table("biases", node.operand(2).scalar(), conv.FoldedBiases());
  layer.Line(
      "const cmsis_nn_context context = {(void *)(uintptr_t)biases, $0};",
      node.operand(2).tensor().bytes());
  const bool per_channel = stage.shifts.size() > 1;
  if (per_channel) {
    DeclareChannelRatios(layer, stage, conv.filters);
  } else {
    layer.Line("static const cmsis_nn_per_tensor_quant_params ratios = $0;",
               Braced(stage.multipliers[0], stage.shifts[0]));
  }
  Call(layer,
       "arm_fully_connected_$0$1(&context, &params, &ratios, &input, x0, "
       "&filter, x1, &output, biases, &output, y)",
       per_channel ? "per_channel_" : "", SuffixOf(node));
}

// The fields of cmsis_nn_conv_params from `stride` on.
std::string WindowAndClamp(const Window& window, const Requantization& stage) {
  return absl::StrCat(TileOf(window, &WindowAxis::stride), ", ",
                      TileOf(window, &WindowAxis::leading_pad), ", ",
                      TileOf(window, &WindowAxis::dilation), ", ",
                      Braced(stage.clamp.min, stage.clamp.max));
}

// Whether builds without Helium pick their kernel for 3x3 windows.
bool UsesDepthwise3x3(const Convolution& conv) {
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.dilation == 1 && axis.leading_pad <= 1;
  };
  return conv.node->scalar() == kInt8 && conv.batch == 1 && conv.groups > 1 &&
         conv.filters == conv.channels && fits(conv.window.rows) &&
         fits(conv.window.columns);
}

void WriteDepthwise(Layer& layer, const Convolution& conv,
                    const Requantization& stage, int builds) {
  const auto& [rows, columns] = conv.window;
  const bool wide = layer.node().scalar() == kInt16;
  layer.Table("weights", kInt8, conv.WeightsByTap());
  layer.Operand(2);
  layer.Line(
      "static const cmsis_nn_dw_conv_params params = $0;",
      Braced(-conv.input_zero, stage.output_zero_point,
             conv.filters / conv.channels, WindowAndClamp(conv.window, stage)));
  DeclareDims(layer, "filter", {1, rows.kernel, columns.kernel, conv.filters});
  const int64_t taps = conv.window.taps();
  const int64_t patch = 2 * taps * conv.channels;
  ScratchSizes sizes;
  if (conv.filters == conv.channels && rows.dilation == 1 &&
      columns.dilation == 1) {
    if (wide && taps < kMaxFastTaps) sizes = {0, patch, 4 * patch + 8};
    if (!wide && conv.batch == 1) {
      sizes = {0, UsesDepthwise3x3(conv) ? 0 : patch,
               4 * kHeliumChannelBlock * taps};
    }
  }
  const std::string function =
      absl::StrCat("arm_depthwise_conv_wrapper_", SuffixOf(layer.node()));
  DeclareContext(
      layer, builds, sizes,
      function + "_get_buffer_size(&params, &input, &filter, &output)");
  Call(layer,
       "$0(&context, &params, &ratios, &input, x0, &filter, weights, &output, "
       "x2, &output, y)",
       function);
}

void WriteFullConvolution(Layer& layer, const Convolution& conv,
                          const Requantization& stage, int builds) {
  layer.Operand(1);
  layer.Operand(2);
  layer.Line("static const cmsis_nn_conv_params params = $0;",
             Braced(-conv.input_zero, stage.output_zero_point,
                    WindowAndClamp(conv.window, stage)));
  DeclareDims(layer, "filter",
              {conv.filters, conv.window.rows.kernel,
               conv.window.columns.kernel, conv.channels});
  const int64_t depth = conv.depth();
  constexpr char kCall[] =
      "arm_convolve_$0(&context, &params, &ratios, &input, x0, &filter, x1, "
      "&output, $1, &output, y)";
  if (layer.node().scalar() == kInt16) {
    DeclareContext(layer, builds, {4 * depth, 4 * depth, 8 * RoundUp(depth, 8)},
                   "arm_convolve_s16_get_buffer_size(&input, &filter)");
    layer.Line("const cmsis_nn_bias_data biases = {x2, false};");
    Call(layer, kCall, "wrapper_s16", "&biases");
  } else if (conv.IsPointwise() && conv.window.rows.dilation == 1 &&
             conv.window.columns.dilation == 1) {
    // Only Arm's own compiler builds the kernel that uses this scratch.
    DeclareContext(layer, builds, {.dsp = 4 * depth},
                   "arm_convolve_1x1_s8_fast_get_buffer_size(&input)");
    Call(layer, kCall, "wrapper_s8", "x2");
  } else {
    // Not the wrapper: for one row it picks a kernel that, on Helium, takes
    // only SAME padding.
    const int64_t pair = 4 * RoundUp(depth, 4);
    DeclareContext(layer, builds, {pair, pair, 4 * RoundUp(depth, 16)},
                   "arm_convolve_s8_get_buffer_size(&input, &filter)");
    Call(layer, kCall, "s8", "x2, NULL");
  }
}

absl::Status WriteFilters(Layer& layer, int builds) {
  const Node& node = layer.node();
  const Convolution conv(node);
  const auto& [rows, columns] = conv.window;
  QMILL_REQUIRE(conv.IsRegular(),
                "it needs constant int8 weights without a zero point, whose "
                "products sum within 32 bits");
  QMILL_REQUIRE(conv.groups == 1 || conv.groups == conv.channels,
                "the groups are neither one nor depthwise");
  QMILL_REQUIRE(std::max(conv.depth(), conv.filters) <= kMaxSize,
                "a size is over ", kMaxSize);
  QMILL_REQUIRE(!UsesDepthwise3x3(conv) ||
                    columns.Inside(columns.Source(columns.output() - 1, 1)),
                "its 3x3 depthwise kernel is wrong under a right pad of 2");
  // Its 1x1 int8 kernel takes any number of pixels in a row.
  if (!conv.IsPointwise() || node.scalar() == kInt16 || conv.groups > 1 ||
      rows.input > 1) {
    QMILL_RETURN_IF_ERROR(CheckWindow(conv.window));
  }

  QMILL_ASSIGN_OR_RETURN(const Requantization stage,
                         LibraryStage(node, node.operand(2).scalar(),
                                      conv.LargestSum() + conv.LargestBias()));
  layer.Operand(0);
  if (node.Is("dense") &&
      (node.scalar() == kInt8 || stage.shifts.size() == 1)) {
    WriteDense(layer, conv, stage);
    return absl::OkStatus();
  }
  DeclareDims(layer, "input",
              {conv.batch, rows.input, columns.input, conv.channels});
  DeclareDims(layer, "output",
              {conv.batch, rows.output(), columns.output(), conv.filters});
  DeclareChannelRatios(layer, stage, conv.filters);
  (conv.groups > 1 ? WriteDepthwise : WriteFullConvolution)(layer, conv, stage,
                                                            builds);
  return absl::OkStatus();
}

absl::Status WritePooling(Layer& layer, int builds) {
  const Node& node = layer.node();
  const Window window = Window::Of(node);
  const int64_t channels = node.tensor().channels();
  QMILL_REQUIRE(window.rows.dilation == 1 && window.columns.dilation == 1,
                "its pooling has no dilation");
  QMILL_REQUIRE(channels <= kMaxSize, "a size is over ", kMaxSize);
  QMILL_RETURN_IF_ERROR(CheckWindow(window));
  const IntegerRange range = IntegerRangeOf(node.scalar());
  layer.Line("static const cmsis_nn_pool_params params = $0;",
             Braced(TileOf(window, &WindowAxis::stride),
                    TileOf(window, &WindowAxis::leading_pad),
                    Braced(range.min, range.max)));
  DeclareDims(layer, "input", node.operand(0).shape());
  DeclareDims(layer, "filter",
              {1, window.rows.kernel, window.columns.kernel, 1});
  DeclareDims(layer, "output", node.shape());
  const bool averages = node.Is("avg_pool");
  const std::string function =
      absl::StrCat(averages ? "arm_avgpool_" : "arm_max_pool_", SuffixOf(node));
  DeclareContext(
      layer, builds, {.dsp = averages ? 4 * channels : 0},
      averages ? function + "_get_buffer_size(output.w, input.c)" : "");
  Call(layer, "$0(&context, &params, &input, $1, &filter, &output, y)",
       function, layer.Operand(0));
  return absl::OkStatus();
}

absl::Status WriteElementwise(Layer& layer, int /*builds*/) {
  const Node& node = layer.node();
  const int64_t count = node.tensor().elements();
  QMILL_REQUIRE(node.operand(0).tensor().elements() == count &&
                    node.operand(1).tensor().elements() == count,
                "it does not broadcast");
  const bool adds = node.Is("add");
  const int64_t span = node.scalar() == kInt16 ? 1 << 15 : 255;
  const int left_shift = AddLeftShift(node.scalar());
  QMILL_ASSIGN_OR_RETURN(
      const Requantization stage,
      LibraryStage(node, kInt32, adds ? span << left_shift : span * span));
  QMILL_REQUIRE(stage.shifts.size() == 1,
                "it takes one ratio for all channels");
  std::string inputs;
  for (const int i : {0, 1}) {
    layer.Operand(i);
    absl::StrAppend(&inputs, -node.IntList("input_zero_points")[i], ", ");
    if (!adds) continue;
    absl::StrAppend(&inputs, node.IntList("input_multipliers")[i], ", ",
                    31 - node.IntList("input_shifts")[i], ", ");
  }
  if (adds) absl::StrAppend(&inputs, left_shift, ", ");
  Call(layer, "arm_elementwise_$0_$1(x0, x1, $2y, $3, $4, $5, $6, $7, $8)",
       node.op().name(), SuffixOf(node), inputs, stage.output_zero_point,
       stage.multipliers[0], stage.shifts[0], stage.clamp.min, stage.clamp.max,
       count);
  return absl::OkStatus();
}

absl::Status WriteRowSoftmax(Layer& layer, int /*builds*/) {
  const Node& node = layer.node();
  const auto [outer, size, inner] = AxisSplit::Of(node);
  const int64_t shift = 31 - node.Int("input_shift");
  const bool wide = node.scalar() == kInt16;
  QMILL_REQUIRE(inner == 1, "it takes only the last axis");
  QMILL_REQUIRE(size < (wide ? kMaxSize : 512),
                "it overflows on so long a row of equal logits");
  QMILL_REQUIRE(!wide || size > 1, "it overflows on rows of one value");
  QMILL_REQUIRE(wide ? shift <= 14 : shift >= 0 && shift <= 30,
                "the input's scale is outside its range");
  const std::string arguments =
      absl::StrCat(layer.Operand(0), ", ", outer, ", ", size, ", ",
                   node.Int("input_multiplier"), ", ", shift);
  if (!wide) {
    layer.Line("arm_softmax_s8($0, $1, y);", arguments, -SoftmaxRadius(node));
    return absl::OkStatus();
  }
  DeclareSoftmaxTables(layer);
  layer.Line(
      "const cmsis_nn_softmax_lut_s16 tables = {exponentials, reciprocals};");
  Call(layer, "arm_softmax_s16($0, &tables, y)", arguments);
  return absl::OkStatus();
}

using Writer = absl::Status (*)(Layer&, int builds);

Writer WriterOf(const Node& node) {
  constexpr std::pair<const char*, Writer> kWriters[] = {
      {"add", WriteElementwise},   {"avg_pool", WritePooling},
      {"conv2d", WriteFilters},    {"dense", WriteFilters},
      {"max_pool", WritePooling},  {"mul", WriteElementwise},
      {"softmax", WriteRowSoftmax}};
  for (const auto& [op, writer] : kWriters) {
    if (node.op().name() == op) return writer;
  }
  return nullptr;
}

}  // namespace

bool IsLibraryOperator(const Node& node) { return WriterOf(node) != nullptr; }

absl::Status WriteLibraryCall(Layer& layer, int builds) {
  const Node& node = layer.node();
  const ScalarType type = node.operand(0).scalar();
  QMILL_REQUIRE((type == kInt8 || type == kInt16) && node.scalar() == type,
                "it has no kernel from ", NameOf(type), " to ",
                NameOf(node.scalar()));
  QMILL_RETURN_IF_ERROR(WriterOf(node)(layer, builds));
  layer.Use("library");
  return absl::OkStatus();
}

}  // namespace qmill::cmsis_nn
