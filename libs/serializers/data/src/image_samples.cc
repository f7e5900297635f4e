#include <cmath>

#include "pictures/picture.h"
#include "samples.h"

namespace qmill {
namespace {

class ImageFile : public SampleFile {
 public:
  ImageFile(std::filesystem::path path, const ImageLayout& layout,
            ImageOptions options, bool rounds)
      : path_(std::move(path)),
        layout_(layout),
        options_(std::move(options)),
        rounds_(rounds) {}

  int64_t size() const override { return 1; }
  int64_t per_batch() const override { return layout_.batch; }

  absl::StatusOr<Sample> Read(int64_t) override {
    QMILL_ASSIGN_OR_RETURN(const Picture picture, ReadPicture(path_));
    QMILL_ASSIGN_OR_RETURN(
        const Tensor pixels,
        FitPicture(picture, layout_, options_.resize, options_.interpolation));
    Floats numbers(pixels.size());
    const int64_t channels = layout_.channels;
    for (int64_t y = 0; y < layout_.height; ++y) {
      for (int64_t x = 0; x < layout_.width; ++x) {
        const float* pixel =
            pixels.data<float>() + (y * layout_.width + x) * channels;
        for (int64_t c = 0; c < channels; ++c) {
          numbers[layout_.IndexOf(y, x, c)] = options_.normalization.Apply(
              pixel[options_.bgr ? channels - 1 - c : c], c);
        }
      }
    }
    // Plain integers cannot hold the fractions of a 16-bit picture.
    if (rounds_ && picture.pixels.scalar() == ScalarType::kInt16) {
      for (double& x : numbers) x = std::round(x);
    }
    return Sample{{{std::move(numbers)}}};
  }

 private:
  std::filesystem::path path_;
  ImageLayout layout_;
  ImageOptions options_;
  bool rounds_;
};

}  // namespace

SampleFileOr OpenImage(const std::filesystem::path& path,
                       const ModelInputs& inputs, const DataOptions& options) {
  QMILL_RETURN_IF_ERROR(CheckOneInput(inputs, "an image"));
  const TensorType& type = inputs[0].type;
  QMILL_ASSIGN_OR_RETURN(const ImageLayout layout, ImageLayout::Of(type.shape));
  QMILL_RETURN_IF_ERROR(options.images.normalization.Validate(layout.channels));
  return std::make_unique<ImageFile>(
      path, layout, options.images,
      !IsFloat(type.scalar) && type.quantization.empty());
}

}  // namespace qmill
