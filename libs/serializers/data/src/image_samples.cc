#include <stb_image.h>

#include "pnm.h"
#include "qmill/ir/file.h"
#include "resize_picture.h"
#include "samples.h"

namespace qmill {
namespace {

class ImageFile : public SampleFile {
 public:
  ImageFile(std::filesystem::path path, const ImageLayout& layout,
            ImageOptions options)
      : path_(std::move(path)), layout_(layout), options_(std::move(options)) {}

  int64_t size() const override { return 1; }
  int64_t per_batch() const override { return layout_.batch; }

  absl::StatusOr<Sample> Read(int64_t) override {
    QMILL_ASSIGN_OR_RETURN(const std::vector<uint8_t> pixels, FittedPixels());
    Floats numbers(pixels.size());
    const int64_t channels = layout_.channels;
    for (int64_t y = 0; y < layout_.height; ++y) {
      for (int64_t x = 0; x < layout_.width; ++x) {
        const uint8_t* pixel = &pixels[(y * layout_.width + x) * channels];
        for (int64_t c = 0; c < channels; ++c) {
          numbers[layout_.IndexOf(y, x, c)] = options_.normalization.Apply(
              pixel[options_.bgr ? channels - 1 - c : c], c);
        }
      }
    }
    return Sample{{{std::move(numbers)}}};
  }

 private:
  // Grey or RGB, at the size of the input. The bars of a letterbox are black.
  absl::StatusOr<std::vector<uint8_t>> FittedPixels() const {
    const int channels = layout_.channels;
    int width = 0;
    int height = 0;
    QMILL_ASSIGN_OR_RETURN(std::string file, ReadFile(path_));
    QMILL_ASSIGN_OR_RETURN(file, WithEightBitLevels(std::move(file)));
    const auto* bytes = reinterpret_cast<const uint8_t*>(file.data());
    constexpr int64_t kMaxPixels = 1 << 28;
    QMILL_REQUIRE(
        !stbi_info_from_memory(bytes, file.size(), &width, &height, nullptr) ||
            int64_t{width} * std::abs(int64_t{height}) <= kMaxPixels,
        "the image is over the limit of ", kMaxPixels, " pixels");
    const std::unique_ptr<uint8_t, void (*)(void*)> picture(
        stbi_load_from_memory(bytes, file.size(), &width, &height, nullptr,
                              channels),
        stbi_image_free);
    QMILL_REQUIRE(picture != nullptr,
                  "cannot read the image: ", stbi_failure_reason());
    QMILL_ASSIGN_OR_RETURN(
        const ImageFit fit,
        ImageFit::Of(options_.resize, height, width, layout_));
    std::vector<uint8_t> pixels(layout_.height * layout_.width * channels);
    QMILL_RETURN_IF_ERROR(ResizePicture(picture.get(), width, fit.from,
                                        pixels.data(), layout_.width, fit.to,
                                        channels));
    return pixels;
  }

  std::filesystem::path path_;
  ImageLayout layout_;
  ImageOptions options_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SampleFile>> OpenImage(
    const std::filesystem::path& path, const std::vector<ModelInput>& inputs,
    const ImageOptions& options) {
  QMILL_REQUIRE(inputs.size() == 1, "an image cannot feed ", inputs.size(),
                " inputs; use a .npz");
  QMILL_ASSIGN_OR_RETURN(const ImageLayout layout,
                         ImageLayout::Of(inputs[0].type.shape));
  QMILL_RETURN_IF_ERROR(options.normalization.Validate(layout.channels));
  return std::make_unique<ImageFile>(path, layout, options);
}

}  // namespace qmill
