#include "capped_product.h"
#include "ops/common.h"
#include "ops/layers/accumulator.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferConv(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const Shape& weights = node.operand(1).shape();
  QMILL_REQUIRE(weights.size() == 4, "expected OHWI weights, not ",
                ToString(weights));
  QMILL_ASSIGN_OR_RETURN(const Window window, CheckWindow(node));
  QMILL_RETURN_IF_ERROR(CheckFilters(node));
  return InferOutputStage(node, {AccumulatorOf(x.scalar),
                                 {x.shape[0], window.rows.output(),
                                  window.columns.output(), weights[0]}});
}

FilterTaps::Sources SourcesOf(const Node& node) {
  const Window window = Window::Of(node);
  return [window, height = node.shape()[1], width = node.shape()[2]](
             int64_t pixel, int64_t tap) -> int64_t {
    const auto& [rows, columns] = window;
    const int64_t y = rows.Source(pixel / width % height, tap / columns.kernel);
    const int64_t x = columns.Source(pixel % width, tap % columns.kernel);
    if (!rows.Inside(y) || !columns.Inside(x)) return -1;
    return (pixel / width / height * rows.input + y) * columns.input + x;
  };
}

int64_t ConvMacs(const Node& node) {
  return CappedProduct(
      node.tensor().elements(),
      Product(absl::MakeSpan(node.operand(1).shape()).subspan(1)));
}

NodeOr PadIntoConv(const Node& node, Rewriter& rewriter) {
  if (!IsFloat32(node) || !node.operand(0).Is("pad")) {
    return nullptr;
  }
  const Node& pad = node.operand(0);
  const Ints& before = pad.IntList("before");
  const Ints& after = pad.IntList("after");
  if (pad.TensorAttr("fill").ToFloats()[0] != 0 ||
      before[0] + after[0] + before[3] + after[3] != 0) {
    return nullptr;
  }
  const Ints& pads = node.IntList("pads");
  NodeSpec spec = Rewriter::Like(node);
  spec.operands[0] = &pad.operand(0);
  spec.attributes["pads"] = Ints{pads[0] + before[1], pads[1] + after[1],
                                 pads[2] + before[2], pads[3] + after[2]};
  rewriter.Absorb(pad);
  return rewriter.Add(std::move(spec));
}

}  // namespace

void AddConv2d(Registrar& registrar) {
  AddWindowAttributes(AddAccumulatorSchema(registrar.AddOp("conv2d")))
      .Summary(
          "Convolution of NHWC by OHWI; depthwise if each channel is a group")
      .Attr("groups", 1)
      .Infer(InferConv)
      .Attach(Evaluate{EvaluateFilters})
      .Attach(FilterTaps{SourcesOf})
      .Attach(RowFlow::OfWindow())
      .Attach(CountMacs{ConvMacs})
      .Attach(Simplification{PadIntoConv});
}

}  // namespace qmill
