#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_join.h"
#include "npy.h"
#include "samples.h"

namespace qmill {
namespace {

Shape Squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Shape Tail(const Shape& shape) {
  return {shape.begin() + (shape.empty() ? 0 : 1), shape.end()};
}

Shape LastToFirst(Shape shape) {
  std::ranges::rotate(shape, shape.end() - 1);
  return shape;
}

// An array that feeds one input.
struct Feed {
  std::string name;
  NpyArray array;
  bool is_stored;
  int64_t samples = 1;
  int64_t per_batch = 1;
  // For --mean and --std: the channels, and the elements from one to the next.
  int64_t channels = 0;
  int64_t channel_step = 1;
  // The elements of a sample, if it is not an equal part of the array.
  int64_t sample_size = 0;
  // The samples in a stream, if the array holds several.
  int64_t stream_size = 0;
};

absl::Status WrongShape(const Feed& feed, const ModelInput& input) {
  const Shape& given = feed.array.shape();
  const Shape& wanted = input.type.shape;
  std::string hint = "; samples lie along axis 0";
  // The array may also be one sample, without an axis for samples.
  const Shape sample = given.size() == wanted.size() ? Tail(given) : given;
  if (sample.size() >= 2 && sample.size() + 1 == wanted.size()) {
    const bool data_last = LastToFirst(sample) == Tail(wanted);
    const bool model_last = LastToFirst(Tail(wanted)) == sample;
    // With two axes both hold, and the channels are usually the fewer.
    if (data_last && (!model_last || sample.back() < sample.front())) {
      hint =
          ": the data is channels-last, and the model channels-first; "
          "transpose the data";
    } else if (model_last) {
      hint =
          ": the data is channels-first, and the model channels-last; "
          "transpose the data";
    }
  }
  return Invalid("array '", feed.name, "' has shape ", ToString(given),
                 ", but input '", input.name, "' takes ", ToString(wanted),
                 hint);
}

absl::Status CutTokens(Feed& feed, const ModelInput& input,
                       const DataOptions& options) {
  const Shape& given = feed.array.shape();
  const int64_t step = input.type.elements();
  const int64_t row = given.empty() ? 1 : given.back();
  QMILL_REQUIRE(
      options.cuts_tokens ? Product(given) >= step : row > 0 && row % step == 0,
      "array '", feed.name, "' has shape ", ToString(given), ", but input '",
      input.name, "' takes ", step, " tokens at a time");
  feed.samples = Product(given) / step;
  feed.sample_size = step;
  feed.stream_size = options.cuts_tokens ? 1 : row / step;
  return absl::OkStatus();
}

absl::Status CountSamples(Feed& feed, const ModelInput& input) {
  const Shape& given = feed.array.shape();
  const Shape& wanted = input.type.shape;
  const Shape sample = Squeezed(Tail(given));
  if (!given.empty() && sample == Squeezed(wanted)) {
    feed.samples = given[0];
  } else if (!given.empty() && !wanted.empty() && wanted[0] > 0 &&
             sample == Squeezed(Tail(wanted))) {
    feed.samples = given[0];
    feed.per_batch = wanted[0];
  } else if (input.is_streamed && given.size() > 2 &&
             Squeezed(Tail(Tail(given))) == Squeezed(wanted)) {
    feed.samples = given[0] * given[1];
    feed.stream_size = given[1];
  } else if (Squeezed(given) != Squeezed(wanted)) {
    return WrongShape(feed, input);
  }
  return absl::OkStatus();
}

// The class of each sample, from class numbers or from rows that sum to 1.
absl::StatusOr<Ints> ReadLabels(NpyArray& array, int64_t samples) {
  const int64_t width = Product(array.shape()) / samples;
  QMILL_REQUIRE(Squeezed(array.shape()) == Squeezed({samples, width}),
                "array 'y' has shape ", ToString(array.shape()),
                ", but must hold one class for each of ", samples, " samples");
  Ints labels;
  for (int64_t i = 0; i < samples; ++i) {
    QMILL_ASSIGN_OR_RETURN(const Floats row, array.Read(i * width, width));
    if (width == 1) {
      QMILL_REQUIRE(std::fabs(row[0]) < 0x1p31 && row[0] == std::trunc(row[0]),
                    "label ", i, " is ", row[0], ", not a class number");
      labels.push_back(static_cast<int64_t>(row[0]));
      continue;
    }
    QMILL_REQUIRE(std::ranges::min(row) >= 0 &&
                      std::fabs(std::reduce(row.begin(), row.end()) - 1) < 0.01,
                  "array 'y' has shape ", ToString(array.shape()), ", and row ",
                  i, " is not one-hot");
    labels.push_back(std::ranges::max_element(row) - row.begin());
  }
  return labels;
}

// Only a command that needs labels minds an array that holds none.
class Labels {
 public:
  absl::Status Read(absl::StatusOr<NpyArray> array, int64_t samples,
                    const DataOptions& options) {
    absl::StatusOr<Ints> classes =
        array.ok() ? ReadLabels(*array, samples) : array.status();
    if (!classes.ok())
      return options.needs_labels ? classes.status() : absl::OkStatus();
    classes_ = *std::move(classes);
    return absl::OkStatus();
  }
  int64_t Of(int64_t sample) const {
    return classes_.empty() ? -1 : classes_[sample];
  }

 private:
  Ints classes_;
};

class ArrayFile : public SampleFile {
 public:
  explicit ArrayFile(DataOptions options) : options_(std::move(options)) {}

  absl::Status AddFeed(const std::string& name, NpyArray array,
                       const ModelInput& input) {
    const ScalarType type = input.type.scalar;
    const bool is_stored = !IsFloat(type) && array.Holds(type);
    Feed& feed = feeds_.emplace_back(Feed{name, std::move(array), is_stored});
    QMILL_RETURN_IF_ERROR(input.takes_tokens ? CutTokens(feed, input, options_)
                                             : CountSamples(feed, input));
    QMILL_REQUIRE(!input.is_streamed || feed.per_batch == 1,
                  "each step of a stream must have the shape ",
                  ToString(input.type.shape), ", but array '", name, "' has ",
                  ToString(feed.array.shape()));
    // One sample, such as a rate, serves all the steps of a stream.
    const bool is_shared =
        input.is_streamed && (feed.samples == 1 || size_ == 1);
    if (feeds_.size() == 1 || is_shared) size_ = std::max(size_, feed.samples);
    QMILL_REQUIRE(
        is_shared || (feed.samples == size() && feed.per_batch == per_batch()),
        "array '", name, "' has ", feed.samples, " samples, but '",
        feeds_[0].name, "' has ", size());
    const Normalization& normalization = options_.images.normalization;
    if (feeds_.size() > 1 || (normalization.mean == Floats{0} &&
                              normalization.deviation == Floats{1}))
      return absl::OkStatus();
    feed.is_stored = false;
    feed.channels = input.type.channels();
    if (const auto image = ImageLayout::Of(input.type.shape); image.ok()) {
      feed.channels = image->channels;
      feed.channel_step = image->IndexOf(0, 0, 1);
    }
    return normalization.Validate(feed.channels);
  }

  absl::Status AddLabels(absl::StatusOr<NpyArray> array) {
    return labels_.Read(std::move(array), size(), options_);
  }

  int64_t size() const override { return size_; }
  int64_t per_batch() const override { return feeds_[0].per_batch; }

  absl::StatusOr<Sample> Read(int64_t index) override {
    const int64_t stream = feeds_[0].stream_size;
    Sample sample{.label = labels_.Of(index),
                  .starts_stream = stream > 0 && index % stream == 0};
    for (Feed& feed : feeds_) {
      QMILL_ASSIGN_OR_RETURN(sample.inputs.emplace_back(),
                             ValuesOf(feed, index % feed.samples));
    }
    return sample;
  }

 private:
  absl::StatusOr<SampleValues> ValuesOf(Feed& feed, int64_t index) const {
    const int64_t count = feed.sample_size > 0
                              ? feed.sample_size
                              : Product(feed.array.shape()) / feed.samples;
    SampleValues values{.are_stored = feed.is_stored};
    if (feed.is_stored && feed.array.Holds(ScalarType::kInt64)) {
      QMILL_ASSIGN_OR_RETURN(values.exact,
                             feed.array.ReadInt64(index * count, count));
      return values;
    }
    QMILL_ASSIGN_OR_RETURN(values.numbers,
                           feed.array.Read(index * count, count));
    for (const double x : values.numbers) {
      QMILL_REQUIRE(std::isfinite(static_cast<float>(x)), "sample ", index,
                    " of array '", feed.name, "' holds ",
                    std::isnan(x) ? "NaN" : "an infinity",
                    "; remove or repair it");
    }
    if (feed.channels == 0) return values;
    for (int64_t channel = 0, within = 0; double& x : values.numbers) {
      x = options_.images.normalization.Apply(x, channel);
      if (++within < feed.channel_step) continue;
      within = 0;
      if (++channel == feed.channels) channel = 0;
    }
    return values;
  }

  DataOptions options_;
  std::vector<Feed> feeds_;
  int64_t size_ = 0;
  Labels labels_;
};

using Arrays = std::map<std::string, ByteSource>;

absl::StatusOr<NpyArray> OpenArray(const std::string& name,
                                   const ByteSource& source) {
  absl::StatusOr<NpyArray> array = NpyArray::Open(source);
  if (!array.ok()) return InContext(array.status(), "array '", name, "'");
  return array;
}

std::vector<std::string> NamesFor(const ModelInput& input, bool is_first) {
  std::vector<std::string> names = {input.name};
  if (!input.alias.empty() && input.alias != input.name)
    names.push_back(input.alias);
  names.push_back(absl::StrCat("in", input.position));
  if (is_first) names.emplace_back("x");
  return names;
}

// Arrays of one shape, each with one or more samples. One is open at a time.
class ArrayList : public SampleFile {
 public:
  ArrayList(std::vector<std::pair<std::string, ByteSource>> arrays,
            ModelInput input, DataOptions options)
      : arrays_(std::move(arrays)),
        input_(std::move(input)),
        options_(std::move(options)) {}

  absl::Status Select(int64_t which) {
    if (which == selected_) return absl::OkStatus();
    const auto& [name, source] = arrays_[which];
    QMILL_ASSIGN_OR_RETURN(NpyArray array, OpenArray(name, source));
    auto file = std::make_unique<ArrayFile>(options_);
    QMILL_RETURN_IF_ERROR(file->AddFeed(name, std::move(array), input_));
    QMILL_REQUIRE(open_ == nullptr || (file->size() == open_->size() &&
                                       file->per_batch() == per_batch()),
                  "array '", name, "' has another shape than those before it");
    open_ = std::move(file);
    selected_ = which;
    return absl::OkStatus();
  }

  absl::Status AddLabels(absl::StatusOr<NpyArray> array) {
    return labels_.Read(std::move(array), size(), options_);
  }

  int64_t size() const override { return std::ssize(arrays_) * open_->size(); }
  int64_t per_batch() const override { return open_->per_batch(); }

  absl::StatusOr<Sample> Read(int64_t index) override {
    QMILL_RETURN_IF_ERROR(Select(index / open_->size()));
    QMILL_ASSIGN_OR_RETURN(Sample sample, open_->Read(index % open_->size()));
    sample.label = labels_.Of(index);
    return sample;
  }

 private:
  std::vector<std::pair<std::string, ByteSource>> arrays_;
  ModelInput input_;
  DataOptions options_;
  std::unique_ptr<ArrayFile> open_;
  int64_t selected_ = -1;
  Labels labels_;
};

// No array has the name of the model's one input. The first is meant, and those
// after it if they are further samples.
SampleFileOr OpenUnnamed(const Arrays& arrays, const ModelInput& input,
                         const DataOptions& options) {
  std::vector<std::pair<std::string, ByteSource>> list;
  std::ranges::copy_if(arrays, std::back_inserter(list),
                       [](const auto& entry) { return entry.first != "y"; });
  std::ranges::sort(list, {},
                    [](const auto& entry) { return entry.second.position; });
  // Arrays of one shape and type have one size.
  const bool are_alike = std::ranges::all_of(list, [&](const auto& entry) {
    return entry.second.size == list[0].second.size;
  });
  // "arr_0" is what numpy.savez calls an array that was given no name.
  QMILL_REQUIRE(!list.empty() && (are_alike || list[0].first == "arr_0"),
                "no array for input '", input.name, "'; name one ",
                absl::StrJoin(NamesFor(input, true), " or "));
  if (!are_alike &&
      (list.size() > 2 || list[1].second.size > list[0].second.size / 2))
    options.warn(absl::StrCat("only arr_0 of the ", list.size(),
                              " arrays is read, as they differ in size"));
  if (!are_alike) list.resize(1);
  auto file = std::make_unique<ArrayList>(std::move(list), input, options);
  QMILL_RETURN_IF_ERROR(file->Select(0));
  if (arrays.contains("y"))
    QMILL_RETURN_IF_ERROR(file->AddLabels(OpenArray("y", arrays.at("y"))));
  return file;
}

SampleFileOr OpenNamed(const Arrays& arrays, const ModelInputs& inputs,
                       const DataOptions& options) {
  auto file = std::make_unique<ArrayFile>(options);
  bool has_labels = arrays.contains("y");
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::vector<std::string> names = NamesFor(inputs[i], i == 0);
    if (inputs.size() > 1) names.push_back(absl::StrCat("arr_", i));
    const auto name = std::ranges::find_if(
        names, [&](const std::string& n) { return arrays.contains(n); });
    if (name == names.end() && inputs.size() == 1)
      return OpenUnnamed(arrays, inputs[0], options);
    QMILL_REQUIRE(name != names.end(), "no array for input '", inputs[i].name,
                  "'; name one ",
                  absl::StrJoin(NamesFor(inputs[i], i == 0), " or "),
                  ", or pass ", inputs[i].is_streamed ? "--bind " : "--fill ",
                  inputs[i].name, "=VALUE");
    QMILL_ASSIGN_OR_RETURN(NpyArray array, OpenArray(*name, arrays.at(*name)));
    QMILL_RETURN_IF_ERROR(file->AddFeed(*name, std::move(array), inputs[i]));
    has_labels = has_labels && *name != "y";
  }
  if (has_labels)
    QMILL_RETURN_IF_ERROR(file->AddLabels(OpenArray("y", arrays.at("y"))));
  return file;
}

}  // namespace

SampleFileOr OpenNumpyFile(const std::filesystem::path& path,
                           const ModelInputs& inputs,
                           const DataOptions& options) {
  QMILL_ASSIGN_OR_RETURN(const Arrays arrays, ListArrays(path));
  return OpenNamed(arrays, inputs, options);
}

SampleFileOr OpenArraySet(const ArraySet& set, const ModelInputs& inputs,
                          const DataOptions& options) {
  std::vector<std::string> free_names;
  for (const ModelInput& input : inputs) free_names.push_back(input.name);
  // Named arrays are taken to be all the inputs.
  if (!set.empty() && !set[0].name.empty()) free_names.clear();
  free_names.emplace_back("y");
  Arrays arrays;
  auto next = free_names.begin();
  for (const ArrayView& array : set) {
    if (array.name.empty() && next == free_names.end()) continue;
    ByteSource source = SourceOfArray(array);
    source.position = std::ssize(arrays);
    arrays.emplace(array.name.empty() ? *next++ : array.name,
                   std::move(source));
  }
  return OpenNamed(arrays, inputs, options);
}

SampleFileOr SamplesOf(NpyArray array, std::optional<NpyArray> labels,
                       const ModelInput& input, const DataOptions& options) {
  auto file = std::make_unique<ArrayFile>(options);
  QMILL_RETURN_IF_ERROR(file->AddFeed("x", std::move(array), input));
  if (labels) QMILL_RETURN_IF_ERROR(file->AddLabels(*std::move(labels)));
  return file;
}

absl::Status CheckOneInput(const ModelInputs& inputs, const char* form) {
  QMILL_REQUIRE(inputs.size() == 1, form, " cannot feed ", inputs.size(),
                " inputs; use a .npz");
  QMILL_REQUIRE(inputs[0].type.elements() > 0, "the model's input is empty");
  return absl::OkStatus();
}

}  // namespace qmill
