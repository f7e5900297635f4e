#ifndef QMILL_IR_FORMAT_H_
#define QMILL_IR_FORMAT_H_

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"
#include "qmill/ir/options.h"
#include "qmill/ir/states.h"

namespace qmill {

struct ReadOptions {
  // Shapes for inputs, by name.
  std::map<std::string, Shape> shapes;
  // If not empty, the tensors at which to cut the graph.
  std::vector<std::string> outputs;
  // Called with the name of a plugin that the model needs and the registry
  // lacks. Give it to PluginLoader::LoadByName. If null, nothing is loaded.
  std::function<absl::Status(const std::string& name)> load_plugin;
  // Told of the bytes that the model keeps in other files. It may be null.
  std::function<void(int64_t bytes)> on_external_data;
  // Which of a TFLite file's signatures to read, if not its default. Several,
  // between commas, are several entry points.
  std::string signature;
  // The most rows that a non-maximum suppression of ONNX gives.
  int64_t max_detections = 1000;
  // Told of what is assumed, or left out.
  std::function<void(absl::string_view message)> warn = [](absl::string_view) {
  };
  // Symbolic sizes, by name. Each combination is an entry point: the model for
  // those sizes. A format's reader gets one combination.
  std::map<std::string, Ints> dims;
  StatePatterns states;
  // Inputs that become constants, and the value of all their elements.
  std::map<std::string, double> bindings;
  // Whether ONNX's recurrent layers become `scan`, or else are unrolled.
  bool keeps_loops = false;
  // For a decoder, the positions that its caches hold. ListEntries sets it.
  int64_t capacity = 0;
};

struct ModelFile {
  std::filesystem::path path;
  std::string bytes;
  // For a format with `shares_bytes`, it is this that has them.
  std::optional<Tensor> shared;

  absl::string_view view() const { return shared ? shared->bytes() : bytes; }
};

// Where a writer may speak to the user.
struct WriteMessages {
  std::function<void(absl::string_view message)> warn = [](absl::string_view) {
  };
  // Figures about what was written.
  std::function<void(absl::string_view text)> print = [](absl::string_view) {};
};

struct WriteRequest {
  std::filesystem::path path;
  Options options;
  WriteMessages messages;
};

// A model file format. Either function may be null.
struct FormatDef {
  static constexpr char kKey[] = "format/1";

  std::string name;
  std::string summary;
  std::string extension;  // In lower case, with its dot.
  // If the graph's inputs or outputs are not those of the options, ReadModel
  // refuses the shapes and cuts the outputs.
  std::function<absl::StatusOr<Graph>(const ModelFile&, const ReadOptions&,
                                      const Registry&)>
      read;
  std::function<absl::Status(const Graph&, const WriteRequest&)> write;
  std::vector<OptionSpec> write_options;
  // Optional: bytes 4 to 7 of every file, by which one with no name is known.
  std::string identifier;
  // Whether `read` takes ModelFile::shared, so that a large file is mapped.
  bool shares_bytes = false;
  // Optional: adds to the options what the model and its states imply.
  std::function<absl::Status(const ModelFile&, ReadOptions&)> complete =
      nullptr;
};

// The constant for an input among ReadOptions::bindings.
QMILL_API absl::StatusOr<Tensor> BoundValue(const TensorType& type,
                                            double value);

// A model file as its format takes it. Errors name the file.
QMILL_API absl::StatusOr<ModelFile> OpenModelFile(
    const std::filesystem::path& path, const Registry& registry);

// The options for each entry point that `options` asks for, the largest first.
QMILL_API absl::StatusOr<std::vector<ReadOptions>> ListEntries(
    const ModelFile& file, const Registry& registry, ReadOptions options);

// Reads a model in the format of its extension: of several entry points, the
// first. Errors name the file.
QMILL_API absl::StatusOr<Graph> ReadModel(const std::filesystem::path& path,
                                          const Registry& registry,
                                          const ReadOptions& options = {});

// The same for bytes in memory. `file.path` need not exist.
QMILL_API absl::StatusOr<Graph> ParseModel(const ModelFile& file,
                                           const Registry& registry,
                                           const ReadOptions& options = {});

// Writes a model in the format of that name. A failure leaves what was at
// `path` whole.
QMILL_API absl::Status WriteModel(const Graph& graph, absl::string_view format,
                                  const std::filesystem::path& path,
                                  const OptionText& options = {},
                                  const WriteMessages& messages = {});

}  // namespace qmill

#endif  // QMILL_IR_FORMAT_H_
