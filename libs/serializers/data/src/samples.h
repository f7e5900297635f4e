#ifndef QMILL_SERIALIZERS_DATA_SAMPLES_H_
#define QMILL_SERIALIZERS_DATA_SAMPLES_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "qmill/serializers/data/data.h"

namespace qmill {

struct ModelInput {
  std::string name;
  TensorType type;
  size_t position;
  std::optional<double> fill;
};

// One sample's numbers for one input.
struct SampleValues {
  Floats numbers;
  // They are the input's stored integers, not the real values that they stand
  // for.
  bool are_stored = false;
};

struct Sample {
  std::vector<SampleValues> inputs;
  int64_t label = -1;
};

// The samples of one file. Errors leave the naming of the file to the caller.
class SampleFile {
 public:
  virtual ~SampleFile() = default;

  virtual int64_t size() const = 0;
  // How many samples fill the model's inputs.
  virtual int64_t per_batch() const = 0;
  virtual absl::StatusOr<Sample> Read(int64_t index) = 0;
};

absl::StatusOr<std::unique_ptr<SampleFile>> OpenArrays(
    const std::filesystem::path& path, const std::vector<ModelInput>& inputs);

absl::StatusOr<std::unique_ptr<SampleFile>> OpenImage(
    const std::filesystem::path& path, const std::vector<ModelInput>& inputs,
    const ImageOptions& options);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_DATA_SAMPLES_H_
