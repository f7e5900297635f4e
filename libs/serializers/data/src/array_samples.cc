#include <algorithm>
#include <cmath>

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
  } else if (Squeezed(given) != Squeezed(wanted)) {
    return WrongShape(feed, input);
  }
  return absl::OkStatus();
}

class ArrayFile : public SampleFile {
 public:
  absl::Status Open(const std::map<std::string, ByteSource>& arrays,
                    const std::vector<ModelInput>& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      std::vector<std::string> names = {inputs[i].name,
                                        absl::StrCat("in", inputs[i].position)};
      // "arr_0" is what numpy.savez calls an array that was given no name.
      if (i == 0) names.insert(names.end(), {"x", "arr_0"});
      const auto name = std::ranges::find_if(
          names, [&](const std::string& n) { return arrays.contains(n); });
      QMILL_REQUIRE(name != names.end(), "no array for input '", inputs[i].name,
                    "'; name one ", absl::StrJoin(names, " or "),
                    ", or pass --fill ", inputs[i].name, "=VALUE");
      QMILL_ASSIGN_OR_RETURN(NpyArray array, OpenArray(*name, arrays));
      const ScalarType type = inputs[i].type.scalar;
      const bool is_stored = !IsFloat(type) && array.Holds(type);
      feeds_.push_back({*name, std::move(array), is_stored});
      QMILL_RETURN_IF_ERROR(CountSamples(feeds_.back(), inputs[i]));
    }
    for (const Feed& feed : feeds_) {
      QMILL_REQUIRE(feed.samples == size() && feed.per_batch == per_batch(),
                    "array '", feed.name, "' has ", feed.samples,
                    " samples, but '", feeds_[0].name, "' has ", size());
    }
    if (!arrays.contains("y") ||
        std::ranges::count(feeds_, "y", &Feed::name) > 0) {
      return absl::OkStatus();
    }
    QMILL_ASSIGN_OR_RETURN(labels_, OpenArray("y", arrays));
    QMILL_REQUIRE(Product(labels_->shape()) == size(), "array 'y' has shape ",
                  ToString(labels_->shape()),
                  ", but must hold one class number for each of ", size(),
                  " samples");
    return absl::OkStatus();
  }

  int64_t size() const override { return feeds_[0].samples; }
  int64_t per_batch() const override { return feeds_[0].per_batch; }

  absl::StatusOr<Sample> Read(int64_t index) override {
    Sample sample;
    for (Feed& feed : feeds_) {
      const int64_t count = Product(feed.array.shape()) / feed.samples;
      QMILL_ASSIGN_OR_RETURN(Floats numbers,
                             feed.array.Read(index * count, count));
      const auto bad = std::ranges::find_if(numbers, [](double x) {
        return !std::isfinite(static_cast<float>(x));
      });
      QMILL_REQUIRE(bad == numbers.end(), "sample ", index, " of array '",
                    feed.name, "' holds ",
                    std::isnan(*bad) ? "NaN" : "an infinity",
                    "; remove or repair it");
      sample.inputs.push_back({std::move(numbers), feed.is_stored});
    }
    if (labels_) {
      QMILL_ASSIGN_OR_RETURN(const Floats label, labels_->Read(index, 1));
      QMILL_REQUIRE(
          std::fabs(label[0]) < 0x1p31 && label[0] == std::trunc(label[0]),
          "label ", index, " is ", label[0], ", not a class number");
      sample.label = static_cast<int64_t>(label[0]);
    }
    return sample;
  }

 private:
  static absl::StatusOr<NpyArray> OpenArray(
      const std::string& name,
      const std::map<std::string, ByteSource>& arrays) {
    absl::StatusOr<NpyArray> array = NpyArray::Open(arrays.at(name));
    if (!array.ok()) return InContext(array.status(), "array '", name, "'");
    return array;
  }

  std::vector<Feed> feeds_;
  std::optional<NpyArray> labels_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SampleFile>> OpenArrays(
    const std::filesystem::path& path, const std::vector<ModelInput>& inputs) {
  QMILL_ASSIGN_OR_RETURN(const auto arrays, ListArrays(path));
  auto file = std::make_unique<ArrayFile>();
  QMILL_RETURN_IF_ERROR(file->Open(arrays, inputs));
  return file;
}

}  // namespace qmill
