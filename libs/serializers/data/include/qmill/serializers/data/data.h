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
  Normalization normalization;  // On pixels from 0 to 255, and on arrays.
  bool bgr = false;
  std::string resize = "stretch";        // One of ImageFit::Modes().
  std::string interpolation = "pillow";  // Or "opencv".
};

struct DataOptions {
  ImageOptions images;
  // Inputs that the data lacks, by name, and the value of all their elements.
  std::map<std::string, double> fills;
  // Told of what is passed over.
  std::function<void(absl::string_view message)> warn = [](absl::string_view) {
  };
  // The type of the numbers in raw files, if not the input's, such as "uint8".
  std::string raw_type;
  // Whether an array y that holds no classes is an error.
  bool needs_labels = false;
  // For a decoder: cut all the tokens into pieces of its input's length, each a
  // stream of its own. Else each row is a stream, which must be whole steps.
  bool cuts_tokens = false;
};

// Going by its extension.
QMILL_API bool IsDataFile(const std::filesystem::path& path);

// Opens a data file, or a folder of those, as inputs for `graph`.
// Samples are read one at a time, and errors name the file. Arrays match inputs
// by name, else as in0, in1..., else the first as x; y holds labels. For a
// model with states, the samples of a file are the steps of one stream.
QMILL_API absl::StatusOr<std::unique_ptr<DataSource>> OpenData(
    const std::filesystem::path& path, const Graph& graph,
    const DataOptions& options = {});

// A row-major array in memory.
struct ArrayView {
  // As in a .npz. Those with none feed the inputs in order, and one more holds
  // the labels.
  std::string name;
  // As NumPy spells it, without a byte order: "f4", "u1", "i8".
  std::string type = "f4";
  Shape shape;
  const void* data = nullptr;
  // Optional: keeps `data` alive.
  std::shared_ptr<const void> owner;
};
using ArraySet = std::vector<ArrayView>;

// The same, with each set in place of a .npz. The arrays are not copied.
QMILL_API absl::StatusOr<std::unique_ptr<DataSource>> OpenArrays(
    std::vector<ArraySet> sets, const Graph& graph,
    const DataOptions& options = {});

// Writes a .npz of arrays that come a few rows at a time. They wait in
// temporary files, so memory does not grow with them.
class QMILL_API NpzWriter {
 public:
  NpzWriter();
  ~NpzWriter();

  // Joins the rows to those of the same name, along axis 0.
  absl::Status Append(const std::string& name, const Tensor& rows);
  absl::Status Save(const std::filesystem::path& path);

 private:
  struct Spool;
  std::unique_ptr<Spool> spool_;
};

// bfloat16, which NumPy lacks, is written as float32.
QMILL_API absl::Status WriteNpz(
    const std::filesystem::path& path,
    const std::vector<std::pair<std::string, Tensor>>& arrays);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_DATA_DATA_H_
