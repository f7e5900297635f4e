#ifndef QMILL_IR_IMAGE_H_
#define QMILL_IR_IMAGE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "qmill/ir/type.h"

// Geometry that image data and image pre-processing share.
namespace qmill {

// How a model's input holds a batch of images of 1 or 3 channels.
struct QMILL_API ImageLayout {
  bool channels_first;
  int64_t batch;
  int64_t height;
  int64_t width;
  int64_t channels;

  // NCHW if axis 1 has size 1 or 3, else NHWC if the last axis has.
  static absl::StatusOr<ImageLayout> Of(const Shape& shape);
  // The position of a value within one image.
  int64_t IndexOf(int64_t y, int64_t x, int64_t c) const {
    return channels_first ? (c * height + y) * width + x
                          : (y * width + x) * channels + c;
  }
};

struct Rectangle {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

// The part of a picture that is used, and the part of the input that it fills.
struct QMILL_API ImageFit {
  Rectangle from;
  Rectangle to;

  // "stretch" uses all of both. "crop" cuts the middle of the picture to the
  // input's proportions. "letterbox" centres the whole picture in the input.
  static std::vector<std::string> Modes() {
    return {"stretch", "crop", "letterbox"};
  }
  static absl::StatusOr<ImageFit> Of(absl::string_view mode, int64_t height,
                                     int64_t width, const ImageLayout& input);
};

// (pixel - mean) / deviation, with one value or one for each channel.
struct QMILL_API Normalization {
  Floats mean = {0};
  Floats deviation = {1};

  absl::Status Validate(int64_t channels) const;
  float Apply(float pixel, int64_t channel) const {
    // A remainder would take most of the time.
    const auto of = [&](const Floats& list) {
      if (list.size() == 1) return list[0];
      return list[channel < std::ssize(list) ? channel : channel % list.size()];
    };
    return (pixel - of(mean)) / of(deviation);
  }
};

}  // namespace qmill

#endif  // QMILL_IR_IMAGE_H_
