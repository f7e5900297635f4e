// From a camera frame to a model's input in one pass, all in integers: colour
// conversion, bilinear resizing, and a table that normalizes and quantizes.

#include <algorithm>
#include <array>
#include <cstring>

#include "ev.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/image.h"

namespace qmill::ev {
namespace {

using Pixel = std::array<int64_t, 3>;  // Red, green, blue.

Rectangle RectangleOf(const Node& node, const char* name) {
  const Ints& list = node.IntList(name);
  return {list[0], list[1], list[2], list[3]};
}

// The frames of the operand: [N, H, W, 3], or [N, H * 3 / 2, W] for NV12.
class Frames {
 public:
  Frames(const Node& node, const uint8_t* data)
      : is_nv12_(node.String("format") == "nv12"),
        is_bgr_(node.String("format") == "bgr"),
        height_(node.operand(0).shape()[1] * (is_nv12_ ? 2 : 3) / 3),
        width_(node.operand(0).shape()[2]),
        data_(data) {}

  int64_t height() const { return height_; }
  int64_t width() const { return width_; }

  Pixel At(int64_t frame, int64_t y, int64_t x) const {
    if (!is_nv12_) {
      const uint8_t* p = data_ + ((frame * height_ + y) * width_ + x) * 3;
      return is_bgr_ ? Pixel{p[2], p[1], p[0]} : Pixel{p[0], p[1], p[2]};
    }
    const uint8_t* luma = data_ + frame * height_ * width_ * 3 / 2;
    const uint8_t* chroma = luma + (height_ + y / 2) * width_ + x / 2 * 2;
    // BT.601 with video range, in thousandths.
    const int64_t light = 1164 * std::max(luma[y * width_ + x] - 16, 0) + 500;
    const int64_t u = chroma[0] - 128;
    const int64_t v = chroma[1] - 128;
    const auto level = [&](int64_t colour) {
      return std::clamp<int64_t>((light + colour) / 1000, 0, 255);
    };
    return {level(1596 * v), level(-813 * v - 391 * u), level(2018 * u)};
  }

 private:
  bool is_nv12_;
  bool is_bgr_;
  int64_t height_;
  int64_t width_;
  const uint8_t* data_;
};

constexpr int kWeightBits = 12;

// The two source pixels beside the centre of an output pixel, along one axis.
struct Neighbours {
  int64_t first;
  int64_t second;
  int64_t weight;  // Of the second.

  Neighbours(int64_t index, int64_t outputs, int64_t start, int64_t inputs) {
    const int64_t position = std::clamp<int64_t>(
        DivideTiesAway(((2 * index + 1) * inputs - outputs) << kWeightBits,
                       2 * outputs),
        0, (inputs - 1) << kWeightBits);
    first = start + (position >> kWeightBits);
    second = std::min(first + 1, start + inputs - 1);
    weight = position & ((1 << kWeightBits) - 1);
  }
  int64_t Blend(int64_t a, int64_t b) const {
    return (a << kWeightBits) + (b - a) * weight;
  }
};

Pixel Sample(const Frames& frames, int64_t frame, const Neighbours& y,
             const Neighbours& x) {
  const Pixel a = frames.At(frame, y.first, x.first);
  const Pixel b = frames.At(frame, y.first, x.second);
  const Pixel c = frames.At(frame, y.second, x.first);
  const Pixel d = frames.At(frame, y.second, x.second);
  Pixel pixel;
  for (size_t i = 0; i < pixel.size(); ++i) {
    pixel[i] = SingleRound(y.Blend(x.Blend(a[i], b[i]), x.Blend(c[i], d[i])), 1,
                           2 * kWeightBits);
  }
  return pixel;
}

absl::Status CheckInside(const Node& node, const char* name, int64_t height,
                         int64_t width) {
  QMILL_REQUIRE(node.IntList(name).size() == 4, "'", name,
                "' must be [top, left, height, width]");
  const Rectangle r = RectangleOf(node, name);
  QMILL_REQUIRE(std::max(height, width) <= 1 << 15 && r.top >= 0 &&
                    r.left >= 0 && r.height > 0 && r.width > 0 &&
                    r.height <= height - r.top && r.width <= width - r.left,
                "'", name, "' is not inside ", width, "x", height);
  return absl::OkStatus();
}

absl::StatusOr<Type> InferPreprocess(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const std::string& format = node.String("format");
  if (format == "nv12") {
    QMILL_REQUIRE(x.rank() == 3 && x.shape[1] % 3 == 0 && x.shape[2] % 2 == 0,
                  "an NV12 frame is [N, H * 3 / 2, W], with H and W even");
  } else {
    QMILL_REQUIRE((format == "rgb" || format == "bgr") && x.rank() == 4 &&
                      x.channels() == 3,
                  "a frame is nv12, or rgb or bgr of shape [N, H, W, 3]");
  }
  const Tensor& table = node.TensorAttr("table");
  TensorType type{table.scalar(), node.IntList("shape")};
  QMILL_RETURN_IF_ERROR(type.Validate());
  QMILL_ASSIGN_OR_RETURN(const ImageLayout layout, ImageLayout::Of(type.shape));
  QMILL_REQUIRE(x.scalar == ScalarType::kUint8 && x.shape[0] == layout.batch,
                "expected ", layout.batch, " frames of uint8");
  QMILL_REQUIRE(table.shape() == Shape({layout.channels, 256}),
                "the table needs 256 entries for each channel");
  QMILL_REQUIRE(node.Int("fill") >= 0 && node.Int("fill") <= 255,
                "'fill' must be from 0 to 255");
  const Frames frames(node, nullptr);
  QMILL_RETURN_IF_ERROR(
      CheckInside(node, "from", frames.height(), frames.width()));
  QMILL_RETURN_IF_ERROR(CheckInside(node, "into", layout.height, layout.width));
  return type;
}

absl::Status Preprocess(const Node& node, Inputs in, Outputs out) {
  QMILL_ASSIGN_OR_RETURN(const ImageLayout layout,
                         ImageLayout::Of(out[0].shape()));
  const Frames frames(node, in[0].data<uint8_t>());
  const Rectangle from = RectangleOf(node, "from");
  const Rectangle into = RectangleOf(node, "into");
  const std::byte* table = node.TensorAttr("table").data();
  const int64_t size = SizeOf(out[0].scalar());
  const int64_t fill = node.Int("fill");
  const bool gives_bgr = node.String("order") == "bgr";
  for (int64_t line = 0; line < layout.batch * layout.height; ++line) {
    const int64_t frame = line / layout.height;
    const int64_t y = line % layout.height;
    const bool in_rows = y >= into.top && y < into.top + into.height;
    const Neighbours rows(y - into.top, into.height, from.top, from.height);
    std::byte* image =
        out[0].mutable_data() + frame * out[0].type().bytes() / layout.batch;
    for (int64_t x = 0; x < layout.width; ++x) {
      Pixel pixel = {fill, fill, fill};
      if (in_rows && x >= into.left && x < into.left + into.width) {
        pixel = Sample(frames, frame, rows,
                       {x - into.left, into.width, from.left, from.width});
      }
      if (layout.channels == 1) {
        pixel[0] =
            (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;
      } else if (gives_bgr) {
        std::swap(pixel[0], pixel[2]);
      }
      for (int64_t c = 0; c < layout.channels; ++c) {
        std::memcpy(image + layout.IndexOf(y, x, c) * size,
                    table + (c * 256 + pixel[c]) * size, size);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

void AddPreprocessOp(Registrar& registrar) {
  registrar.AddOp("ev.preprocess")
      .Summary("Converts, resizes, normalizes and quantizes a camera frame")
      .Input("frame")
      .RequiredAttr("format", "")
      .RequiredAttr("shape", Ints{})
      .RequiredAttr("from", Ints{})
      .RequiredAttr("into", Ints{})
      .RequiredAttr("table", Tensor())
      .Attr("order", "rgb")
      .Attr("fill", 0)
      .Traits(kPure | kConverts)
      .Infer(InferPreprocess)
      .Attach(Evaluate{Preprocess});
}

}  // namespace qmill::ev
