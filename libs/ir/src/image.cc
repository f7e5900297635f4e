#include "qmill/ir/image.h"

#include <algorithm>

#include "qmill/ir/arithmetic.h"

namespace qmill {
namespace {

// The largest rectangle of the given proportions, centred in `frame`.
Rectangle Inscribed(const Rectangle& frame, int64_t height, int64_t width) {
  Rectangle inner = frame;
  if (frame.width * height > frame.height * width) {
    inner.width =
        std::max<int64_t>(DivideTiesAway(frame.height * width, height), 1);
  } else {
    inner.height =
        std::max<int64_t>(DivideTiesAway(frame.width * height, width), 1);
  }
  inner.top = (frame.height - inner.height) / 2;
  inner.left = (frame.width - inner.width) / 2;
  return inner;
}

}  // namespace

absl::StatusOr<ImageLayout> ImageLayout::Of(const Shape& shape) {
  const auto is_colour = [](int64_t size) { return size == 1 || size == 3; };
  QMILL_REQUIRE(shape.size() == 4 && Product(shape) > 0 &&
                    (is_colour(shape[1]) || is_colour(shape[3])),
                "an input of shape ", ToString(shape),
                " is not a batch of images with 1 or 3 channels");
  if (is_colour(shape[1]))
    return ImageLayout{true, shape[0], shape[2], shape[3], shape[1]};
  return ImageLayout{false, shape[0], shape[1], shape[2], shape[3]};
}

absl::StatusOr<ImageFit> ImageFit::Of(absl::string_view mode, int64_t height,
                                      int64_t width, const ImageLayout& input) {
  constexpr int64_t kLargest = 1 << 15;
  QMILL_REQUIRE(
      std::min(height, width) > 0 && std::max(height, width) <= kLargest,
      "a picture's sides must be from 1 to ", kLargest);
  ImageFit fit{{0, 0, height, width}, {0, 0, input.height, input.width}};
  if (mode == "crop") {
    fit.from = Inscribed(fit.from, input.height, input.width);
  } else if (mode == "letterbox") {
    fit.to = Inscribed(fit.to, height, width);
  } else if (mode != "stretch") {
    return UnknownName("resize mode", mode, Modes());
  }
  return fit;
}

absl::Status Normalization::Validate(int64_t channels) const {
  for (const Floats* list : {&mean, &deviation}) {
    QMILL_REQUIRE(list->size() == 1 || std::ssize(*list) == channels,
                  "mean and std take one value, or one for each of ", channels,
                  " channels");
  }
  QMILL_REQUIRE(std::ranges::count(deviation, 0.0) == 0, "std cannot be 0");
  return absl::OkStatus();
}

}  // namespace qmill
