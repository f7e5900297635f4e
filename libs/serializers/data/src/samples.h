#ifndef QMILL_SERIALIZERS_DATA_SAMPLES_H_
#define QMILL_SERIALIZERS_DATA_SAMPLES_H_

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "npy.h"
#include "qmill/serializers/data/data.h"

namespace qmill {

struct ModelInput {
  std::string name;
  TensorType type;
  size_t position;
  std::optional<double> fill;
  // What the model's signature calls it, or empty.
  std::string alias;
  // Whether samples are the steps of streams, and whether it takes a decoder's
  // tokens.
  bool is_streamed = false;
  bool takes_tokens = false;

  // The input's shape with that many samples on axis 0.
  Shape ShapeOf(int64_t samples) const {
    Shape shape = type.shape;
    if (shape.size() > 1) shape.erase(shape.begin());
    shape.insert(shape.begin(), samples);
    return shape;
  }
  int64_t sample_size() const {
    return std::max<int64_t>(Product(ShapeOf(1)), 1);
  }
};

// One sample's numbers for one input.
struct SampleValues {
  Floats numbers;
  // They are the input's stored integers, not the real values that they stand
  // for.
  bool are_stored = false;
  // In place of `numbers`, for an int64 input.
  Ints exact;
};

struct Sample {
  std::vector<SampleValues> inputs;
  int64_t label = -1;
  // Whether a stream starts here, although its file does not.
  bool starts_stream = false;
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

using ModelInputs = std::vector<ModelInput>;
using SampleFileOr = absl::StatusOr<std::unique_ptr<SampleFile>>;
using Opener = SampleFileOr(const std::filesystem::path&, const ModelInputs&,
                            const DataOptions&);

Opener OpenNumpyFile, OpenCsv, OpenImage, OpenRaw, OpenSound;
SampleFileOr OpenArraySet(const ArraySet& set, const ModelInputs& inputs,
                          const DataOptions& options);

// For the forms that come to one array, and perhaps one of labels.
SampleFileOr SamplesOf(NpyArray array, std::optional<NpyArray> labels,
                       const ModelInput& input, const DataOptions& options);
absl::Status CheckOneInput(const ModelInputs& inputs, const char* form);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_DATA_SAMPLES_H_
