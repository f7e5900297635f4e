// TFLite_Detection_PostProcess: boxes from anchors, and their suppression.

#include <algorithm>
#include <cmath>

#include "source_node.h"

namespace qmill::tflite_import {
namespace {

class Detection {
 public:
  Detection(SourceNode& node, Attributes options)
      : node_(node), options_(std::move(options)) {}

  NodeOr Convert() {
    QMILL_REQUIRE(
        node_.rank(0) == 3 && node_.rank(1) == 3 && node_.shape()[0] == 1,
        "expected the boxes and scores of one image");
    anchors_ = node_.shape()[1];
    classes_ = Whole("num_classes");
    most_ = Whole("max_detections");
    QMILL_REQUIRE(std::min({anchors_, classes_, most_}) > 0 &&
                      classes_ <= node_.shape(1)[2],
                  "num_classes or max_detections is out of range");
    const NodeOr scores = node_.Reshape(
        node_.Slice(node_.Real(1), 2, node_.shape(1)[2] - classes_, classes_),
        {anchors_, classes_});
    const NodeOr boxes = Corners();
    return Whole("use_regular_nms") != 0 ? ByClass(boxes, scores)
                                         : ByBestClass(boxes, scores);
  }

 private:
  float Number(const char* name, float fallback = 0) const {
    const auto it = options_.find(name);
    if (it == options_.end()) return fallback;
    if (const auto* whole = std::get_if<int64_t>(&it->second)) return *whole;
    const auto* real = std::get_if<double>(&it->second);
    return real != nullptr ? *real : fallback;
  }
  int64_t Whole(const char* name, float fallback = 0) const {
    const float value = Number(name, fallback);
    return value > 0 ? static_cast<int64_t>(std::min(value, 0x1p20F)) : 0;
  }
  NodeOr Index(int64_t value) {
    return node_.Constant(Tensor::FromInts({ScalarType::kInt64}, {value}));
  }
  NodeOr Pick(const NodeOr& x, const NodeOr& indices) {
    return node_.Op("gather", {x, indices}, {{"axis", 0}});
  }

  // [anchors, 4]
  NodeOr Corners() {
    const NodeOr scales = node_.Constant(Tensor::FromFloats(
        {.shape = {4}}, {Number("y_scale"), Number("x_scale"),
                         Number("h_scale"), Number("w_scale")}));
    const NodeOr codes = node_.Op(
        "div",
        {node_.Reshape(node_.Slice(node_.Real(0), 2, 0, 4), {anchors_, 4}),
         scales});
    const NodeOr anchors = node_.Reshape(node_.Real(2), {anchors_, 4});
    const NodeOr size = node_.Slice(anchors, 1, 2, 2);
    const NodeOr centre =
        node_.Op("add", {node_.Op("mul", {node_.Slice(codes, 1, 0, 2), size}),
                         node_.Slice(anchors, 1, 0, 2)});
    const NodeOr half =
        node_.Op("mul", {node_.Op("exp", {node_.Slice(codes, 1, 2, 2)}),
                         node_.Op("mul", {size, node_.Scalar(0.5)})});
    return node_.Op(
        "concat",
        {node_.Op("sub", {centre, half}), node_.Op("add", {centre, half})},
        {{"axis", 1}});
  }

  NodeOr Suppress(const NodeOr& boxes, const NodeOr& scores, int64_t classes,
                  int64_t per_class, int64_t rows) {
    // A score at the threshold counts.
    const double floor =
        std::nextafter(Number("nms_score_threshold"), -INFINITY);
    return node_.Op("non_max_suppression",
                    {node_.Reshape(boxes, {1, anchors_, 4}),
                     node_.Reshape(scores, {1, classes, anchors_})},
                    {{"rows", rows},
                     {"per_class", per_class},
                     {"overlap", double{Number("nms_iou_threshold")}},
                     {"floor", floor}});
  }

  // `anchors` is [detections, 1], and the others are [detections, width].
  NodeOr Outputs(const NodeOr& boxes, const NodeOr& anchors,
                 const NodeOr& classes, const NodeOr& scores, int64_t width) {
    const Shape shape = {most_, width};
    const NodeOr is_real = node_.Reshape(
        node_.Op("broadcast", {node_.Op("less_equal", {Index(0), anchors})},
                 {{"shape", shape}}),
        {most_, width, 1});
    const auto padded = [&](const NodeOr& x, const Shape& to) {
      return node_.Reshape(node_.Op("where", {is_real, x, node_.Scalar(0)}),
                           to);
    };
    const auto column = [&](const NodeOr& x) {
      return padded(
          node_.Reshape(node_.Cast(x, ScalarType::kFloat32), {most_, width, 1}),
          {1, most_ * width});
    };
    const NodeOr count =
        node_.Op("reduce_sum", {node_.Cast(is_real, ScalarType::kFloat32)},
                 {{"axes", Ints{0, 1}}});
    return node_.builder().Op(
        "tuple", {padded(Pick(boxes, anchors), {1, most_ * width, 4}),
                  column(classes), column(scores), node_.Reshape(count, {1})});
  }

  NodeOr ByBestClass(const NodeOr& boxes, const NodeOr& scores) {
    const int64_t width =
        std::clamp<int64_t>(Whole("max_classes_per_detection"), 1, classes_);
    const NodeOr best = node_.Op("reduce_max", {scores}, {{"axes", Ints{1}}});
    const NodeOr anchors =
        node_.Slice(Suppress(boxes, best, 1, most_, most_), 1, 2, 1);
    const NodeOr kept = Pick(scores, node_.Reshape(anchors, {most_}));
    const NodeOr classes =
        node_.Op("arg_top_k", {kept}, {{"axis", 1}, {"k", width}});
    return Outputs(boxes, anchors, classes,
                   node_.Op("gather_elements", {kept, classes}, {{"axis", 1}}),
                   width);
  }

  NodeOr ByClass(const NodeOr& boxes, const NodeOr& scores) {
    const int64_t per_class =
        std::min(Whole("detections_per_class", 100), anchors_);
    const NodeOr by_class = node_.Transpose(scores, {1, 0});
    const int64_t rows = std::max(classes_ * per_class, most_);
    const NodeOr kept = Suppress(boxes, by_class, classes_, per_class, rows);
    const NodeOr theirs = node_.Op(
        "where", {node_.Op("less_equal",
                           {Index(0),
                            node_.Reshape(node_.Slice(kept, 1, 0, 1), {rows})}),
                  node_.Op("gather_nd", {by_class, node_.Slice(kept, 1, 1, 2)}),
                  node_.Scalar(-INFINITY)});
    const NodeOr order =
        node_.Op("arg_top_k", {theirs}, {{"axis", 0}, {"k", most_}});
    const NodeOr best = Pick(kept, order);
    return Outputs(boxes, node_.Slice(best, 1, 2, 1),
                   node_.Slice(best, 1, 1, 1), Pick(theirs, order), 1);
  }

  SourceNode& node_;
  Attributes options_;
  int64_t anchors_ = 0;
  int64_t classes_ = 0;
  int64_t most_ = 0;
};

NodeOr PostProcess(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Attributes options, node.record().ReadCustomOptions());
  return Detection(node, std::move(options)).Convert();
}

}  // namespace

void AddDetectionConverter(Converters& converters) {
  converters["TFLite_Detection_PostProcess"] = {3, PostProcess};
}

}  // namespace qmill::tflite_import
