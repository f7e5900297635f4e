#ifndef QMILL_SERIALIZERS_DATA_DATA_H_
#define QMILL_SERIALIZERS_DATA_DATA_H_

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/data_source.h"
#include "qmill/ir/graph.h"
#include "qmill/ir/image.h"

namespace qmill {

struct ImageOptions {
  Normalization normalization;  // On pixels from 0 to 255.
  bool bgr = false;
  std::string resize = "stretch";  // One of ImageFit::Modes().
};

struct DataOptions {
  ImageOptions images;
  // Inputs that the data lacks, by name, and the value of all their elements.
  std::map<std::string, double> fills;
  // Told of pictures in a folder that are passed over for their format.
  std::function<void(absl::string_view message)> warn = [](absl::string_view) {
  };
};

// Opens a .npy, a .npz, an image, or a folder of those, as inputs for `graph`.
// Samples are read one at a time, and errors name the file. Arrays match inputs
// by name, else as in0, in1..., else the first as x; y holds labels.
QMILL_API absl::StatusOr<std::unique_ptr<DataSource>> OpenData(
    const std::filesystem::path& path, const Graph& graph,
    const DataOptions& options = {});

// bfloat16, which NumPy lacks, is written as float32.
QMILL_API absl::Status WriteNpz(
    const std::filesystem::path& path,
    const std::vector<std::pair<std::string, Tensor>>& arrays);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_DATA_DATA_H_
