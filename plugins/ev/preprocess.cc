// From a camera frame to a model's input in one pass, all in integers: colour
// conversion, bilinear resizing, and a table that normalizes and quantizes.

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ev.h"
#include "lines.h"
#include "qmill/backends/device.h"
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

// `lines` are counted through the batch.
void PreprocessLines(const Node* of, const ImageLayout& layout,
                     const std::byte* in, Share lines, std::byte* out) {
  const Node& node = *of;
  const Frames frames(node, reinterpret_cast<const uint8_t*>(in));
  const Rectangle from = RectangleOf(node, "from");
  const Rectangle into = RectangleOf(node, "into");
  const std::byte* table = node.TensorAttr("table").data();
  const int64_t size = SizeOf(node.scalar());
  const int64_t fill = node.Int("fill");
  const bool gives_bgr = node.String("order") == "bgr";
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    const int64_t frame = line / layout.height;
    const int64_t y = line % layout.height;
    const bool in_rows = y >= into.top && y < into.top + into.height;
    const Neighbours rows(y - into.top, into.height, from.top, from.height);
    std::byte* image = out + frame * node.tensor().bytes() / layout.batch;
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
}

absl::Status Preprocess(const Node& node, Inputs in, Outputs out) {
  QMILL_ASSIGN_OR_RETURN(const ImageLayout layout,
                         ImageLayout::Of(node.shape()));
  PreprocessLines(&node, layout, in[0].data(),
                  {0, layout.batch * layout.height}, out[0].mutable_data());
  return absl::OkStatus();
}

std::unique_ptr<HostKernel> PreprocessKernel(const Node& node,
                                             absl::string_view isa) {
  const ImageLayout layout = *ImageLayout::Of(node.shape());
  if (isa == "scalar" || layout.batch != 1 || layout.channels_first)
    return nullptr;
  return std::make_unique<Lines>(
      node, 0, std::bind_front(PreprocessLines, &node, layout));
}

// All of the above, for one element.
constexpr char kOpenCl[] = R"(
const int c = i / CHANNEL_STEP % CHANNELS, frame = i / (CHANNELS * HEIGHT * WIDTH);
const int pixel = i / PIXEL_STEP % (HEIGHT * WIDTH);
const int2 at = (int2)(pixel / WIDTH, pixel % WIDTH) - into.xy;
long3 level = FILL;
if (all(at >= 0) && all(at < into.zw)) {
  const long2 twice = 2 * convert_long2(into.zw), last = convert_long2(from.zw - 1);
  const long2 exact = ((2 * convert_long2(at) + 1) * (last + 1) - twice / 2) * 4096;
  const long2 position = clamp((exact + twice / 2) / twice, (long2)0, last * 4096);
  long3 sum = 1 << 23;
  for (int corner = 0; corner < 4; ++corner) {
    const long2 side = (long2)(corner / 2, corner % 2);
    const long2 weight = side * (position & 4095) + (1 - side) * (4096 - (position & 4095));
    const int2 p = from.xy + convert_int2(min((position >> 12) + side, last));
    int3 colour;
    if (IS_NV12) {
      const int luma = frame * (ROWS * COLUMNS * 3 / 2);
      const int chroma = luma + (ROWS + p.x / 2) * COLUMNS + p.y / 2 * 2;
      const int u = X0(chroma) - 128, v = X0(chroma + 1) - 128;
      colour = 1164 * max(X0(luma + p.x * COLUMNS + p.y) - 16, 0) + 500;
      colour = clamp((colour + (int3)(1596 * v, -813 * v - 391 * u, 2018 * u)) / 1000, 0, 255);
    } else {
      const int j = ((frame * ROWS + p.x) * COLUMNS + p.y) * 3;
      colour = (int3)((int)X0(j + 2 * IS_BGR), (int)X0(j + 1), (int)X0(j + 2 - 2 * IS_BGR));
    }
    sum += weight.x * weight.y * convert_long3(colour);
  }
  level = sum >> 24;
}
if (CHANNELS == 1) return TABLE[(299 * level.x + 587 * level.y + 114 * level.z + 500) / 1000];
return TABLE[c * 256 + (c == 1 ? level.y : c == 2 * GIVES_BGR ? level.x : level.z)];
)";

absl::StatusOr<ElementCode> PreprocessOnOpenCl(const Node& node) {
  QMILL_ASSIGN_OR_RETURN(const ImageLayout layout,
                         ImageLayout::Of(node.shape()));
  const Frames frames(node, nullptr);
  const std::pair<const char*, int64_t> constants[] = {
      {"CHANNELS", layout.channels},
      {"HEIGHT", layout.height},
      {"WIDTH", layout.width},
      {"CHANNEL_STEP", layout.IndexOf(0, 0, 1)},
      {"PIXEL_STEP", layout.IndexOf(0, 1, 0)},
      {"ROWS", frames.height()},
      {"COLUMNS", frames.width()},
      {"FILL", node.Int("fill")},
      {"IS_NV12", node.String("format") == "nv12"},
      {"IS_BGR", node.String("format") == "bgr"},
      {"GIVES_BGR", node.String("order") == "bgr"}};
  std::string body;
  for (const auto& [name, value] : constants)
    absl::StrAppendFormat(&body, "const int %s = %d;\n", name, value);
  for (const char* name : {"from", "into"})
    absl::StrAppendFormat(&body, "const int4 %s = (int4)(%s);\n", name,
                          absl::StrJoin(node.IntList(name), ", "));
  return ElementCode{body + kOpenCl, node.TensorAttr("table")};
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
      .Attach(Evaluate{Preprocess})
      .Attach(Kernel{PreprocessKernel})
      .Attach(EmitOpenCl{PreprocessOnOpenCl});
}

}  // namespace qmill::ev
