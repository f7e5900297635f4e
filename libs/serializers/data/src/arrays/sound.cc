#include <sndfile.h>

#include <cmath>
#include <cstring>
#include <fstream>

#include "samples.h"

namespace qmill {
namespace {

constexpr int64_t kMostValues = 1 << 28;

// libsndfile takes a WAV that is cut off for a shorter one.
bool IsCutOff(const std::filesystem::path& path) {
  char start[8] = {};
  std::ifstream(path, std::ios::binary).read(start, sizeof start);
  uint32_t size = 0;
  std::memcpy(&size, start + 4, sizeof size);
  // A recorder that writes to a pipe states about the largest size there is.
  constexpr uint32_t kUnknown = 0x7FFF0000;
  return std::memcmp(start, "RIFF", 4) == 0 && size < kUnknown &&
         size > std::filesystem::file_size(path);
}

// Where the input has room for the channels: as steps between channels and
// between frames. Else they are averaged.
struct Arrangement {
  int64_t frames;
  int64_t channel_step = 0;
  int64_t frame_step = 1;
};

Arrangement Arrange(const ModelInput& input, int64_t channels) {
  Shape axes = input.ShapeOf(1);
  std::erase(axes, 1);
  if (axes.size() == 2 && axes[0] == channels) return {axes[1], axes[1], 1};
  if (axes.size() == 2 && axes[1] == channels) return {axes[0], 1, channels};
  return {input.sample_size()};
}

}  // namespace

SampleFileOr OpenSound(const std::filesystem::path& path,
                       const ModelInputs& inputs, const DataOptions& options) {
  QMILL_RETURN_IF_ERROR(CheckOneInput(inputs, "a sound"));
  const ModelInput& input = inputs[0];
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file(
      sf_open(path.c_str(), SFM_READ, &info), sf_close);
  QMILL_REQUIRE(file != nullptr,
                "cannot read the sound: ", sf_strerror(nullptr));
  QMILL_REQUIRE(info.frames > 0 && !IsCutOff(path),
                "the sound is empty or truncated");
  QMILL_REQUIRE(info.frames <= kMostValues / info.channels,
                "the sound is over the limit of ", kMostValues, " values");
  const Arrangement to = Arrange(input, info.channels);
  QMILL_REQUIRE(to.channel_step > 0 ||
                    std::ranges::count(input.ShapeOf(1), to.frames) > 0,
                "input '", input.name, "' of shape ",
                ToString(input.type.shape),
                " takes features, not a waveform; compute them into a .npz");
  // A short clip is padded with silence, and what is left of a long one
  // dropped.
  const int64_t samples = std::max<int64_t>(info.frames / to.frames, 1);
  const bool takes_pcm =
      !IsFloat(input.type.scalar) && input.type.quantization.empty();
  const double gain =
      (takes_pcm ? 32768.0 : 1.0) / (to.channel_step > 0 ? 1 : info.channels);
  Floats values;
  Floats frames(to.frames * info.channels);
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t wanted = std::min<int64_t>(to.frames, info.frames);
    QMILL_REQUIRE(sf_readf_double(file.get(), frames.data(), wanted) == wanted,
                  "the sound is truncated or damaged");
    values.resize(values.size() + input.sample_size());
    double* sample = &values[i * input.sample_size()];
    for (int64_t k = 0; k < wanted * info.channels; ++k)
      sample[k / info.channels * to.frame_step +
             k % info.channels * to.channel_step] += gain * frames[k];
  }
  if (takes_pcm)
    std::ranges::transform(values, values.begin(), [](double x) {
      return std::min(std::round(x), 32767.0);
    });
  return SamplesOf(
      NpyArray::InMemory(std::move(values), input.ShapeOf(samples)),
      std::nullopt, input, options);
}

}  // namespace qmill
