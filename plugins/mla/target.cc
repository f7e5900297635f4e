#include "target.h"

#include <algorithm>

#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"

namespace qmill::mla {
namespace {

bool Lists(const Options& target, const char* key, absl::string_view name) {
  return std::ranges::count(target.StringList(key), name) > 0;
}

bool Allows(const Options& target, const char* key, absl::string_view name) {
  return !target.Has(key) || Lists(target, key, name);
}

absl::Status CheckLimit(const Options& target, const char* key,
                        const char* what, int64_t value) {
  QMILL_REQUIRE(!target.Has(key) || value <= target.Int(key), what, " ", value,
                " is over ", key, ", ", target.Int(key));
  return absl::OkStatus();
}

absl::Status CheckTypes(const Node& node, const Options& target) {
  const auto check = [&](const TensorType& type,
                         bool may_be_wide) -> absl::Status {
    QMILL_REQUIRE(
        type.scalar != ScalarType::kInt48 || target.Bool("int48_results"),
        "keeps no int48 sum; it must have one fused requantization");
    QMILL_REQUIRE(BitsOf(type.scalar) != 16 ||
                      !Lists(target, "eight_bit_only", node.op().name()),
                  "has no ", NameOf(type.scalar), " ", node.op().name());
    const bool is_activation =
        IsNarrow(type.scalar) || type.scalar == ScalarType::kBfloat16;
    QMILL_REQUIRE(
        (may_be_wide && IsWide(type.scalar)) ||
            (is_activation && Allows(target, "types", NameOf(type.scalar))),
        "takes no ", NameOf(type.scalar));
    return absl::OkStatus();
  };
  for (const Node* operand : node.operands()) {
    // Biases and indices have types of their own.
    if (operand != node.operands()[0] && operand->constant() != nullptr)
      continue;
    QMILL_RETURN_IF_ERROR(check(operand->tensor(), node.Is("requantize")));
  }
  for (const TensorType& type : node.type().elements()) {
    QMILL_RETURN_IF_ERROR(check(type, node.op().Has(kOutputStage)));
  }
  return absl::OkStatus();
}

// Forward or transposed: one unit runs both.
bool Convolves(const Node& node) {
  return node.op().Find<FilterTaps>() != nullptr &&
         node.op().FindAttribute("strides") != nullptr;
}

absl::Status CheckWindow(const Node& node, const Options& target) {
  const bool pools = node.Is("max_pool") || node.Is("avg_pool");
  if (!pools && !Convolves(node)) return absl::OkStatus();
  const auto [rows, columns] = Window::Of(node);
  const int64_t kernel = std::max(rows.kernel, columns.kernel);
  if (pools) {
    return rows.IsGlobal() && columns.IsGlobal()
               ? absl::OkStatus()
               : CheckLimit(target, "max_pool_window", "window", kernel);
  }
  const int64_t groups = node.Int("groups");
  QMILL_REQUIRE(target.Bool("grouped_convolution") || groups == 1 ||
                    groups == node.operand(0).tensor().channels(),
                "takes no grouped convolution, other than depthwise");
  QMILL_RETURN_IF_ERROR(CheckLimit(target, "max_kernel", "kernel", kernel));
  QMILL_RETURN_IF_ERROR(CheckLimit(target, "max_stride", "stride",
                                   std::max(rows.stride, columns.stride)));
  return CheckLimit(target, "max_dilation", "dilation",
                    std::max(rows.dilation, columns.dilation));
}

absl::Status CheckAxes(const Node& node, const Options& target) {
  const std::string& op = node.op().name();
  QMILL_REQUIRE(!Lists(target, "channel_axis_only", op) ||
                    node.Int("axis") == node.tensor().rank() - 1,
                op, " must be on the channel axis");
  const Ints& permutation = node.IntList("permutation");
  const bool touches_batch = (node.Has("axis") && node.Int("axis") == 0) ||
                             (!permutation.empty() && permutation[0] != 0);
  QMILL_REQUIRE(!touches_batch || !Lists(target, "keeps_batch_axis", op), op,
                " must leave the batch axis alone");
  QMILL_REQUIRE(!node.Is("slice") || !target.Bool("positive_slice_steps") ||
                    std::ranges::all_of(node.IntList("steps"),
                                        [](int64_t s) { return s > 0; }),
                "slice steps must be positive");
  return absl::OkStatus();
}

// A transpose of over three axes is run as many of two axes.
absl::Status CheckTranspose(const Node& node, const Options& target) {
  Shape sizes = node.shape();
  std::erase(sizes, 1);
  if (!node.Is("transpose") || sizes.size() <= 3) return absl::OkStatus();
  std::ranges::sort(sizes);
  return CheckLimit(target, "max_transpose_planes", "plane count",
                    Product(absl::MakeSpan(sizes).subspan(2)));
}

bool ListsBoth(const Options& target, const char* key, int64_t rows,
               int64_t columns) {
  return rows == columns && std::ranges::count(target.IntList(key), rows) > 0;
}

// By how much a resize repeats each pixel along an axis; 0 if it does not.
int64_t RepeatsOf(const Node& resize, size_t axis) {
  const int64_t input = resize.operand(0).shape()[axis + 1];
  const int64_t output = resize.shape()[axis + 1];
  if (resize.String("mode") != "nearest" || output % input != 0) return 0;
  for (int64_t i = 0; i < output; ++i) {
    const int64_t pixel =
        (i * resize.IntList("steps")[axis] + resize.IntList("offsets")[axis]) /
        resize.IntList("denominators")[axis];
    if (std::clamp<int64_t>(pixel, 0, input - 1) != i / (output / input))
      return 0;
  }
  return output / input;
}

absl::Status CheckUpsampling(const Node& node, const Options& target) {
  QMILL_REQUIRE(!node.Is("resize") || !target.Has("resize_repeats") ||
                    ListsBoth(target, "resize_repeats", RepeatsOf(node, 0),
                              RepeatsOf(node, 1)),
                "a resize must repeat each pixel by one of ",
                ToString(target.IntList("resize_repeats")));
  const Ints& strides = node.IntList("strides");
  QMILL_REQUIRE(
      !node.Is("conv2d_transpose") || !target.Has("transposed_strides") ||
          ListsBoth(target, "transposed_strides", strides[0], strides[1]),
      "a transposed convolution's stride must be one of ",
      ToString(target.IntList("transposed_strides")));
  return absl::OkStatus();
}

}  // namespace

std::vector<OptionSpec> TargetSpecs() {
  using enum OptionKind;
  return {
      {"name", kString, "", "Stored in each region"},
      {"types",
       kStrings,
       "",
       "The types of activations",
       {"int4", "int8", "uint8", "int16", "bfloat16"}},
      {"operators", kStrings, "", "The operators that it runs"},
      {"eight_bit_only", kStrings, "", "Operators that take no 16-bit type"},
      {"int48_results", kBool, "true",
       "Whether an int48 sum may be a tensor of its own"},
      {"requantization", kStrings, "", "The methods that it has",
       RequantizeMethodNames()},
      {"max_kernel", kInt, "", "Of a convolution"},
      {"max_stride", kInt, "", "Of a convolution"},
      {"max_dilation", kInt, "", "Of a convolution"},
      {"grouped_convolution", kBool, "true",
       "Whether it has groups other than depthwise"},
      {"transposed_strides", kInts, "",
       "Of a transposed convolution, on both axes"},
      {"resize_repeats", kInts, "",
       "A resize may only repeat each pixel by one of these, on both axes"},
      {"max_pool_window", kInt, "", "Unless the window is global"},
      {"max_channels", kInt, "", "The last axis of a result"},
      {"max_rank", kInt, "", "Of a result"},
      {"max_transpose_planes", kInt, "",
       "With over three axes: the product of all but the smallest two"},
      {"channel_axis_only", kStrings, "",
       "Operators that work on the last axis only"},
      {"keeps_batch_axis", kStrings, "", "Operators that may not touch axis 0"},
      {"positive_slice_steps", kBool, "false",
       "Whether a slice must run forward"},
      {"memory_bytes", kInt, "",
       "Its own memory, for the tensors and weights in use"},
  };
}

absl::Status CheckNode(const Node& node, const Options& target) {
  QMILL_REQUIRE(!node.operands().empty() && node.op().nested_graphs() == 0 &&
                    (Allows(target, "operators", node.op().name()) ||
                     (Convolves(node) && Lists(target, "operators", "conv2d"))),
                "has no ", node.op().name());
  QMILL_RETURN_IF_ERROR(CheckTypes(node, target));
  if (const auto stage = Requantization::Of(node)) {
    QMILL_REQUIRE(Allows(target, "requantization", NameOf(stage->method)),
                  "has no ", NameOf(stage->method),
                  "; change quantize.requantization");
  }
  QMILL_RETURN_IF_ERROR(
      CheckLimit(target, "max_rank", "rank", node.tensor().rank()));
  QMILL_RETURN_IF_ERROR(CheckLimit(target, "max_channels", "channel count",
                                   node.tensor().channels()));
  QMILL_RETURN_IF_ERROR(CheckWindow(node, target));
  QMILL_RETURN_IF_ERROR(CheckUpsampling(node, target));
  QMILL_RETURN_IF_ERROR(CheckTranspose(node, target));
  return CheckAxes(node, target);
}

}  // namespace qmill::mla
