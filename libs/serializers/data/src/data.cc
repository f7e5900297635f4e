#include "qmill/serializers/data/data.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "qmill/ir/arithmetic.h"
#include "qmill/ir/file.h"
#include "qmill/ir/model_notes.h"
#include "qmill/ir/states.h"
#include "samples.h"

namespace qmill {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxSamples = 1'000'000'000;

struct Form {
  // Each between spaces.
  const char* extensions;
  Opener* open;
  // A folder gives only the forms of the first rank that it has, as the others
  // tend to be notes on those.
  int rank;
};

constexpr Form kForms[] = {
    {" .npy .npz ", OpenNumpyFile, 0},
    {" .bmp .jfif .jpe .jpeg .jpg .pgm .png .ppm .tif .tiff .webp ", OpenImage,
     0},
    {" .flac .wav ", OpenSound, 1},
    {" .bin .raw ", OpenRaw, 2},
    {" .csv .tsv ", OpenCsv, 3}};
constexpr char kFormNames[] = ".npy, .npz, image, .wav, .bin or .csv";

bool HasOneOf(const fs::path& path, const char* extensions) {
  return absl::StrContains(extensions,
                           absl::StrCat(" ", ExtensionOf(path), " "));
}

const Form* FormOf(const fs::path& path) {
  const Form* form = std::ranges::find_if(
      kForms, [&](const Form& f) { return HasOneOf(path, f.extensions); });
  return form != std::end(kForms) ? form : nullptr;
}

bool IsUnreadableImage(const fs::path& path) {
  return HasOneOf(path, " .avif .gif .heic .heif .jxl ");
}

// A file, or arrays that stand for one.
struct DataFile {
  // For arrays, only what errors call them.
  fs::path path;
  std::optional<ArraySet> arrays;
  int64_t label = -1;  // From its folder.
  int64_t first_sample = 0;
};

// Folders named by numbers are those classes; others count up in name order.
// Those with no data in them do not count.
void LabelByFolder(const fs::path& root, std::vector<DataFile>& files) {
  const auto folder_of = [&](const DataFile& file) {
    const fs::path within = file.path.lexically_relative(root);
    return within.has_parent_path() ? within.begin()->string() : "";
  };
  std::map<std::string, int64_t> labels;
  for (const DataFile& file : files) labels[folder_of(file)];
  labels.erase("");
  bool are_numbers = true;
  for (auto& [name, label] : labels)
    are_numbers = are_numbers && absl::SimpleAtoi(name, &label);
  for (int64_t next = 0; auto& [name, label] : labels)
    label = are_numbers ? label : next++;
  for (DataFile& file : files) {
    const auto label = labels.find(folder_of(file));
    if (label != labels.end()) file.label = label->second;
  }
}

absl::StatusOr<std::vector<DataFile>> ListFiles(const fs::path& root,
                                                const DataOptions& options) {
  QMILL_REQUIRE(fs::exists(root), "cannot read: no such file or folder");
  if (!fs::is_directory(root)) {
    QMILL_REQUIRE(!IsUnreadableImage(root),
                  "cannot read this image format; convert it to PNG or JPEG");
    QMILL_REQUIRE(IsDataFile(root), "data must be a ", kFormNames,
                  " file, or a folder of those");
    return std::vector<DataFile>{{root}};
  }
  std::vector<DataFile> files;
  int rank = INT32_MAX;
  std::set<fs::path> unreadable;
  for (fs::recursive_directory_iterator
           it(root, fs::directory_options::follow_directory_symlink),
       end;
       it != end; ++it) {
    const std::string name = it->path().filename().string();
    if (name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" ||
        it.depth() > 8) {
      it.disable_recursion_pending();
    } else if (it->is_directory()) {
      continue;
    } else if (const Form* form = FormOf(it->path())) {
      rank = std::min(rank, form->rank);
      files.push_back({it->path()});
    } else if (IsUnreadableImage(it->path())) {
      unreadable.insert(it->path());
    }
  }
  if (!unreadable.empty()) {
    options.warn(absl::StrCat(
        "images of a format that cannot be read are left out: ",
        unreadable.size(), ", such as ", unreadable.begin()->string(),
        "; convert them to PNG or JPEG"));
  }
  QMILL_REQUIRE(!files.empty(), "the folder holds no ", kFormNames, " files");
  std::erase_if(files, [&](const DataFile& file) {
    return FormOf(file.path)->rank > rank;
  });
  std::ranges::sort(files, {}, &DataFile::path);
  LabelByFolder(root, files);
  return files;
}

// Puts a sample into its place in an input, and in the input's real values.
absl::Status Store(const SampleValues& values, const std::string& input,
                   int64_t slot, Tensor& stored, Tensor& real) {
  const TensorType& type = stored.type();
  const int64_t count = std::ssize(values.numbers) + std::ssize(values.exact);
  const auto part = [&](Tensor& whole) {
    return whole.View({whole.scalar(), {count}, whole.type().quantization},
                      slot * count * SizeOf(whole.scalar()));
  };
  Tensor target = part(stored);
  const bool is_scaled = !type.quantization.empty();
  if (IsFloat(type.scalar) || (is_scaled && !values.are_stored)) {
    QMILL_REQUIRE(!type.quantization.per_channel(), "input '", input,
                  "' has a scale for each channel, so give it as ",
                  NameOf(type.scalar));
    const std::vector<float> floats(values.numbers.begin(),
                                    values.numbers.end());
    target.Assign(Tensor::FromReal(target.type(), floats));
    if (is_scaled) part(real).AssignFloats(floats);
    return absl::OkStatus();
  }
  const Range range = RangeOf(type.scalar);
  Ints integers = values.exact;
  integers.reserve(count);
  for (const double x : values.numbers) {
    QMILL_REQUIRE(x >= range.min && x < range.max + 1 && x == std::trunc(x),
                  "input '", input, "' takes ", NameOf(type.scalar),
                  ", which cannot hold ", x);
    integers.push_back(static_cast<int64_t>(x));
  }
  target.AssignInts(integers);
  if (is_scaled) real.AssignFloats(stored.Real());
  return absl::OkStatus();
}

// Keeps one file open at a time.
class FileData : public DataSource {
 public:
  FileData(std::vector<ModelInput> inputs, std::vector<DataFile> files,
           DataOptions options)
      : inputs_(std::move(inputs)),
        files_(std::move(files)),
        options_(std::move(options)) {
    std::ranges::copy_if(inputs_, std::back_inserter(from_files_),
                         [](const ModelInput& input) { return !input.fill; });
  }

  absl::Status CountSamples() {
    for (DataFile& file : files_) {
      QMILL_RETURN_IF_ERROR(Select(file));
      if (samples_ == 0) per_batch_ = open_->per_batch();
      QMILL_REQUIRE(open_->per_batch() == per_batch_, file.path.string(),
                    ": some files hold whole batches, and some single samples");
      file.first_sample = samples_;
      samples_ += open_->size();
      QMILL_REQUIRE(samples_ <= kMaxSamples, file.path.string(),
                    ": the data is over the limit of ", kMaxSamples,
                    " samples");
    }
    // Files are opened again as they are read.
    options_.warn = [](absl::string_view) {};
    return absl::OkStatus();
  }

  int64_t size() const override {
    return (samples_ + per_batch_ - 1) / per_batch_;
  }

  bool has_streams() const override { return inputs_[0].is_streamed; }

  absl::StatusOr<Batch> Read(int64_t index) override {
    QMILL_REQUIRE(index >= 0 && index < size(), "there is no batch ", index);
    return Guarded([&] { return ReadBatch(index * per_batch_); });
  }

 private:
  absl::Status Select(const DataFile& file) {
    if (&file == selected_) return absl::OkStatus();
    auto opened =
        file.arrays ? OpenArraySet(*file.arrays, from_files_, options_)
                    : FormOf(file.path)->open(file.path, from_files_, options_);
    if (!opened.ok()) return InContext(opened.status(), file.path.string());
    open_ = *std::move(opened);
    selected_ = &file;
    return absl::OkStatus();
  }

  absl::StatusOr<Sample> ReadSample(int64_t index) {
    const DataFile& file = *std::prev(
        std::ranges::upper_bound(files_, index, {}, &DataFile::first_sample));
    QMILL_RETURN_IF_ERROR(Select(file));
    absl::StatusOr<Sample> sample = open_->Read(index - file.first_sample);
    if (!sample.ok()) return InContext(sample.status(), file.path.string());
    if (sample->label < 0) sample->label = file.label;
    sample->starts_stream |= index == file.first_sample;
    for (const ModelInput& input : inputs_) {
      if (!input.fill) continue;
      // Empty, as ReadBatch fills the input whole.
      sample->inputs.emplace(sample->inputs.begin() + input.position);
    }
    return sample;
  }

  absl::StatusOr<Batch> ReadBatch(int64_t first) {
    Batch batch{.samples = std::min(per_batch_, samples_ - first),
                .capacity = per_batch_};
    for (const ModelInput& input : inputs_) {
      batch.inputs.emplace_back(input.type);
      batch.unrounded.push_back(input.type.quantization.empty()
                                    ? batch.inputs.back()
                                    : Tensor({.shape = input.type.shape}));
    }
    Sample sample;
    for (int64_t slot = 0; slot < per_batch_; ++slot) {
      if (slot < batch.samples) {
        QMILL_ASSIGN_OR_RETURN(sample, ReadSample(first + slot));
        batch.labels.push_back(sample.label);
        batch.continues = has_streams() && !sample.starts_stream;
      }
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (inputs_[i].fill) {
          if (slot > 0) continue;
          sample.inputs[i].numbers.assign(inputs_[i].type.elements(),
                                          *inputs_[i].fill);
        }
        QMILL_RETURN_IF_ERROR(
            InContext(Store(sample.inputs[i], inputs_[i].name, slot,
                            batch.inputs[i], batch.unrounded[i]),
                      selected_->path.string()));
      }
    }
    return batch;
  }

  std::vector<ModelInput> inputs_;
  std::vector<ModelInput> from_files_;
  std::vector<DataFile> files_;
  DataOptions options_;
  int64_t samples_ = 0;
  int64_t per_batch_ = 1;
  const DataFile* selected_ = nullptr;
  std::unique_ptr<SampleFile> open_;
};

absl::StatusOr<std::unique_ptr<DataSource>> OpenFiles(
    std::vector<DataFile> files, const Graph& graph,
    const DataOptions& options) {
  std::vector<ModelInput> inputs;
  std::vector<std::string> names;
  ModelNotes notes = NotesOf(graph);
  const std::vector<State> states = StatesOf(graph);
  for (int64_t i = 0; const Node* input : graph.inputs()) {
    if (std::ranges::count(states, i++, &State::input) > 0) continue;
    for (const TensorType& type : input->type().elements()) {
      inputs.push_back({input->name(), type, inputs.size(), std::nullopt,
                        notes.input_names[input->name()], !states.empty(),
                        inputs.empty() && !IsFloat(type.scalar) &&
                            type.elements() > 0 && CapacityOf(graph) > 0});
      names.push_back(input->name());
    }
  }
  for (const auto& [name, value] : options.fills) {
    auto input = std::ranges::find(inputs, name, &ModelInput::name);
    if (input == inputs.end())
      input = std::ranges::find(inputs, name, &ModelInput::alias);
    if (input == inputs.end()) return UnknownName("input", name, names);
    input->fill = value;
  }
  QMILL_REQUIRE(inputs.size() > options.fills.size(), files[0].path.string(),
                ": the model has no input for the data");
  auto data =
      std::make_unique<FileData>(std::move(inputs), std::move(files), options);
  QMILL_RETURN_IF_ERROR(Guarded([&] { return data->CountSamples(); }));
  return data;
}

}  // namespace

bool IsDataFile(const fs::path& path) { return FormOf(path) != nullptr; }

absl::StatusOr<std::unique_ptr<DataSource>> OpenData(
    const fs::path& path, const Graph& graph, const DataOptions& options) {
  auto files = Guarded([&] { return ListFiles(path, options); });
  if (!files.ok()) return InContext(files.status(), path.string());
  return OpenFiles(*std::move(files), graph, options);
}

absl::StatusOr<std::unique_ptr<DataSource>> OpenArrays(
    std::vector<ArraySet> sets, const Graph& graph,
    const DataOptions& options) {
  QMILL_REQUIRE(!sets.empty(), "the data is empty");
  std::vector<DataFile> files;
  files.reserve(sets.size());
  for (ArraySet& set : sets) {
    files.push_back({sets.size() == 1
                         ? "the data"
                         : absl::StrCat("item ", files.size(), " of the data"),
                     std::move(set)});
  }
  return OpenFiles(std::move(files), graph, options);
}

}  // namespace qmill
