// Picks boxes by falling score, for each image and class, and passes over those
// that overlap one already picked.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "ops/common.h"

namespace qmill {
namespace {

struct Suppression {
  explicit Suppression(const Node& node)
      : images(node.operand(1).shape()[0]),
        classes(node.operand(1).shape()[1]),
        boxes(node.operand(1).shape()[2]),
        rows(node.Int("rows")),
        per_class(std::min(node.Int("per_class"), rows)),
        most_overlap(node.Float("overlap")),
        floor(node.Float("floor")) {}

  int64_t images;
  int64_t classes;
  int64_t boxes;
  int64_t rows;
  int64_t per_class;
  float most_overlap;
  float floor;
};

absl::StatusOr<Type> InferSuppression(const Node& node) {
  const TensorType& boxes = node.operand(0).tensor();
  const TensorType& scores = node.operand(1).tensor();
  QMILL_REQUIRE(IsFloat(boxes.scalar) && IsFloat(scores.scalar) &&
                    scores.rank() == 3 &&
                    boxes.shape == (Shape{scores.shape[0], scores.shape[2], 4}),
                "expected float boxes [images, boxes, 4] and scores [images, "
                "classes, boxes]");
  QMILL_REQUIRE(node.Int("per_class") >= 0, "'per_class' cannot be negative");
  return TensorType{ScalarType::kInt64, {node.Int("rows"), 3}};
}

// The area that two boxes share, over that of both. A box is two opposite
// corners.
float Overlap(const float* a, const float* b) {
  float shared = 1;
  for (int i = 0; i < 2; ++i) {
    const auto [a_low, a_high] = std::minmax(a[i], a[i + 2]);
    const auto [b_low, b_high] = std::minmax(b[i], b[i + 2]);
    shared *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
  }
  const auto area = [](const float* box) {
    return std::fabs((box[2] - box[0]) * (box[3] - box[1]));
  };
  return shared > 0 ? shared / (area(a) + area(b) - shared) : 0;
}

absl::Status EvaluateSuppression(const Node& node, Inputs in, Outputs out) {
  const Suppression s(node);
  Ints rows;
  for (int64_t line = 0; s.boxes > 0 && line < s.images * s.classes; ++line) {
    const float* boxes = in[0].data<float>() + line / s.classes * s.boxes * 4;
    const float* scores = in[1].data<float>() + line * s.boxes;
    Ints order;
    for (int64_t i = 0; i < s.boxes; ++i) {
      if (scores[i] > s.floor) order.push_back(i);
    }
    std::ranges::sort(order, {},
                      [&](int64_t i) { return std::pair(-scores[i], i); });
    Ints picked;
    for (const int64_t i : order) {
      if (std::ssize(picked) == s.per_class) break;
      if (std::ranges::any_of(picked, [&](int64_t j) {
            return Overlap(boxes + 4 * i, boxes + 4 * j) > s.most_overlap;
          })) {
        continue;
      }
      picked.push_back(i);
      rows.insert(rows.end(), {line / s.classes, line % s.classes, i});
    }
  }
  rows.resize(3 * s.rows, -1);
  out[0].AssignInts(rows);
  return absl::OkStatus();
}

constexpr char kHelpers[] =
    R"c(static float qm_least(float a, float b) { return a < b ? a : b; }
static float qm_most(float a, float b) { return a > b ? a : b; }

static float qm_overlap(const float *a, const float *b) {
  const float area_a = (a[2] - a[0]) * (a[3] - a[1]);
  const float area_b = (b[2] - b[0]) * (b[3] - b[1]);
  float shared = 1;
  for (int i = 0; i < 2; ++i) {
    shared *= qm_most(qm_least(qm_most(a[i], a[i + 2]), qm_most(b[i], b[i + 2])) -
                      qm_most(qm_least(a[i], a[i + 2]), qm_least(b[i], b[i + 2])), 0);
  }
  if (!(shared > 0)) return 0;
  return shared / (qm_most(area_a, -area_a) + qm_most(area_b, -area_b) - shared);
}
)c";

// It scans for each next score, and so needs no memory to sort in.
absl::StatusOr<CFunction> EmitSuppression(const Node& node) {
  constexpr char kBody[] = R"c(int32_t rows = 0;
for (int32_t line = 0; line < %1$d * %2$d; ++line) {
  const float *boxes = x0 + line / %2$d * %3$d * 4, *scores = x1 + line * %3$d;
  const int32_t first = rows;
  for (int32_t last = -1; rows < %4$d && rows - first < %5$d;) {
    int32_t next = -1, row = first;
    for (int32_t i = 0; i < %3$d; ++i) {
      const int follows = last < 0 || scores[i] < scores[last] ||
                          (scores[i] == scores[last] && i > last);
      if (follows && scores[i] > (next < 0 ? limits[1] : scores[next])) next = i;
    }
    if (next < 0) break;
    last = next;
    while (row < rows &&
           !(qm_overlap(boxes + 4 * next, boxes + 4 * y[3 * row + 2]) > limits[0])) ++row;
    if (row < rows) continue;
    y[3 * rows] = line / %2$d;
    y[3 * rows + 1] = line %% %2$d;
    y[3 * rows++ + 2] = next;
  }
}
for (int32_t i = 3 * rows; i < 3 * %4$d; ++i) y[i] = -1;)c";
  const Suppression s(node);
  return CFunction{
      absl::StrFormat(kBody, s.images, s.classes, s.boxes, s.rows, s.per_class),
      kHelpers,
      {{"limits",
        Tensor::FromFloats({.shape = {2}}, {s.most_overlap, s.floor})}}};
}

}  // namespace

void AddNonMaxSuppression(Registrar& registrar) {
  registrar.AddOp("non_max_suppression")
      .Summary("Rows of image, class and box for the boxes kept, then of -1")
      .Input("boxes")
      .Input("scores")
      .RequiredAttr("rows", 0)
      .RequiredAttr("per_class", 0)
      .RequiredAttr("overlap", 0.0)
      .Attr("floor", -HUGE_VAL)
      .Traits(kPure)
      .Infer(InferSuppression)
      .Attach(Evaluate{EvaluateSuppression})
      .Attach(EmitC{EmitSuppression});
}

}  // namespace qmill
