#ifndef QMILL_IR_FORMAT_H_
#define QMILL_IR_FORMAT_H_

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"
#include "qmill/ir/options.h"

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
  // Which of a TFLite file's signatures to read, if not its default.
  std::string signature;
  // The most rows that a non-maximum suppression of ONNX gives.
  int64_t max_detections = 1000;
  // Told of what is assumed, or left out.
  std::function<void(absl::string_view message)> warn = [](absl::string_view) {
  };
};

struct ModelFile {
  std::filesystem::path path;
  std::string bytes;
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
};

// Reads a model in the format of its extension. Errors name the file.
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
