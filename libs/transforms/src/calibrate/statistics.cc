#include "calibrate/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>
#include <unordered_map>

#include "absl/strings/strip.h"
#include "internal/parallel.h"
#include "qmill/ir/file.h"

namespace qmill {
namespace {

// An earlier pass may have given an input the scale that the model came with.
std::vector<Tensor> InputsFor(const Graph& graph, const Batch& batch) {
  std::vector<Tensor> inputs = batch.inputs;
  for (size_t i = 0; i < std::min(inputs.size(), graph.inputs().size()); ++i) {
    const TensorType& type = graph.inputs()[i]->tensor();
    if (IsFloat(inputs[i].scalar()) && !type.quantization.empty() &&
        inputs[i].shape() == type.shape)
      inputs[i] = Tensor::FromReal(type, inputs[i].ToFloats());
  }
  return inputs;
}

// A longer last axis counts as one channel.
constexpr int64_t kMostChannels = 1 << 14;
constexpr double kAverageMomentum = 0.9;
constexpr absl::string_view kMagic = "qmill statistics 1\n";

size_t ChannelsOf(const Node& node) {
  const int64_t channels = node.tensor().channels();
  return channels > 0 && channels <= kMostChannels ? channels : 1;
}

// Adds `Rows` rows of `width` values to a running figure for each column.
template <int Rows>
void AddRows(const float* __restrict x, size_t width, size_t columns,
             float* __restrict min, float* __restrict max,
             float* __restrict sum, float* __restrict squares) {
  for (size_t c = 0; c < columns; ++c) {
    float least = min[c];
    float most = max[c];
    float total = 0;
    float power = 0;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const float value = x[row * width + c];
      least = least < value ? least : value;
      most = most > value ? most : value;
      total += value;
      power += value * value;
    }
    min[c] = least;
    max[c] = most;
    sum[c] += total;
    squares[c] += power;
  }
}

// Measures one tensor after another, on one thread.
class Meter {
 public:
  void Sum(absl::Span<const float> values, size_t channels, ChannelSums& sums) {
    // Narrow rows are taken several at a time, to fill the vectors.
    const size_t width =
        channels >= 32 || values.size() < 1024 ? channels : channels * 16;
    columns_.assign(4 * width, 0);
    float* const min = columns_.data();
    float* const max = min + width;
    float* const sum = max + width;
    float* const squares = sum + width;
    std::fill_n(min, width, FLT_MAX);
    std::fill_n(max, width, -FLT_MAX);
    size_t done = 0;
    for (; done + 8 * width <= values.size(); done += 8 * width) {
      AddRows<8>(&values[done], width, width, min, max, sum, squares);
    }
    for (; done < values.size(); done += width) {
      AddRows<1>(&values[done], width, std::min(width, values.size() - done),
                 min, max, sum, squares);
    }
    sums.min.assign(min, min + channels);
    sums.max.assign(max, max + channels);
    sums.sum.assign(sum, sum + channels);
    sums.squares.assign(squares, squares + channels);
    sums.count = static_cast<double>(values.size()) / channels;
    for (size_t i = channels; i < width; ++i) {
      const size_t c = i % channels;
      sums.min[c] = std::min(sums.min[c], min[i]);
      sums.max[c] = std::max(sums.max[c], max[i]);
      sums.sum[c] += sum[i];
      sums.squares[c] += squares[i];
    }
  }

  // Every few values of a large tensor, from a place that `seed` picks. The
  // step is prime to every axis, so that no channel or column is favoured.
  std::pair<absl::Span<const float>, int64_t> Sample(
      absl::Span<const float> values, uint64_t seed) {
    constexpr size_t kFewestSampled = 1024;
    for (const size_t step : {31, 29, 23, 17, 13, 11, 7, 5, 3}) {
      if (values.size() < step * kFewestSampled || values.size() % step == 0) {
        continue;
      }
      const size_t first = seed % step;
      sample_.resize((values.size() - first + step - 1) / step);
      for (size_t i = 0; i < sample_.size(); ++i) {
        sample_[i] = values[first + i * step];
      }
      return {sample_, step};
    }
    return {values, 1};
  }

 private:
  std::vector<float> columns_;
  std::vector<float> sample_;
};

class Gatherer {
 public:
  Gatherer(const Graph& graph, bool with_bins, PassContext& context)
      : graph_(graph),
        with_bins_(with_bins),
        context_(context),
        locks_(graph.nodes().size()),
        result_{std::vector<TensorStatistics>(graph.nodes().size())} {
    for (const Node* node : graph.nodes()) by_name_[node->name()] = node;
  }

  absl::StatusOr<Statistics> Run() {
    QMILL_ASSIGN_OR_RETURN(
        const auto executors,
        MakeExecutors(graph_, context_.data->size(), context_));
    workers_.assign(executors.size(),
                    {.sums = std::vector<ChannelSums>(graph_.nodes().size())});
    QMILL_RETURN_IF_ERROR(ForEachBatch(
        *context_.data, context_.data->size(), std::ssize(workers_),
        [&](int worker, int64_t, const Batch& batch) {
          return executors[worker]->Run(
              InputsFor(graph_, batch),
              [&](const Node& node, const Tensor& value) {
                Observe(node, value, workers_[worker]);
              });
        },
        [&](int worker, int64_t) { Commit(workers_[worker]); }));
    return std::move(result_);
  }

 private:
  struct Worker {
    Meter meter;
    std::vector<ChannelSums> sums;  // Of the batch in hand, by node index.
  };

  static Range Extremes(const ChannelSums& sums) {
    return {std::ranges::min(sums.min), std::ranges::max(sums.max)};
  }

  // `seen` is a node of the executor's own copy of the graph.
  void Observe(const Node& seen, const Tensor& value, Worker& worker) {
    const auto found = by_name_.find(seen.name());
    if (value.scalar() != ScalarType::kFloat32 || found == by_name_.end()) {
      return;
    }
    const Node& node = *found->second;
    const auto values = absl::MakeConstSpan(value.data<float>(), value.size());
    ChannelSums& sums = worker.sums[node.index()];
    worker.meter.Sum(values, ChannelsOf(node), sums);
    const double total = std::accumulate(sums.sum.begin(), sums.sum.end(), 0.0);
    // Only the histogram can tell the finite values from the others.
    const bool needs_all = !std::isfinite(total) || values.empty();
    auto [sample, step] = std::pair(values, int64_t{1});
    if (!needs_all) {
      // A seed from the values keeps the order of batches from mattering.
      const uint64_t seed = std::bit_cast<uint64_t>(total);
      std::tie(sample, step) =
          worker.meter.Sample(with_bins_ ? values : values.first(0), seed);
    }

    const std::lock_guard lock(locks_[node.index()]);
    Histogram& histogram = result_.tensors[node.index()].histogram;
    histogram.Add(sample, step);
    if (sample.size() == values.size()) return;
    const Range extremes = Extremes(sums);
    histogram.Add(
        {static_cast<float>(extremes.min), static_cast<float>(extremes.max)});
  }

  void Commit(const Worker& worker) {
    for (size_t i = 0; i < worker.sums.size(); ++i) {
      if (worker.sums[i].min.empty()) continue;
      TensorStatistics& tensor = result_.tensors[i];
      tensor.channels.Merge(worker.sums[i]);
      const double kept = result_.batches == 0 ? 0 : kAverageMomentum;
      const Range now = Extremes(worker.sums[i]);
      Range& average = tensor.moving_average;
      average = {kept * average.min + (1 - kept) * now.min,
                 kept * average.max + (1 - kept) * now.max};
    }
    context_.progress("calibrating", ++result_.batches, context_.data->size());
  }

  const Graph& graph_;
  const bool with_bins_;
  PassContext& context_;
  std::unordered_map<std::string_view, const Node*> by_name_;
  std::vector<std::mutex> locks_;
  std::vector<Worker> workers_;
  Statistics result_;
};

// FNV-1a of the operators, shapes and constants, in 52 bits.
double Fingerprint(const Graph& graph) {
  uint64_t hash = 0xCBF29CE484222325;
  const auto mix = [&](absl::string_view bytes) {
    for (const uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  };
  for (const Node* node : graph.nodes()) {
    mix(absl::StrCat(node->op().name(), ToString(node->type())));
    for (const Node* x : node->operands()) mix(absl::StrCat(x->index(), ","));
    if (node->constant() != nullptr) mix(node->constant()->bytes());
  }
  return hash >> 12;
}

// A file is the magic line, then lists of doubles, each after its length.
template <typename List>
void AppendList(const List& list, std::string& bytes) {
  Floats numbers = {static_cast<double>(list.size())};
  numbers.insert(numbers.end(), list.begin(), list.end());
  bytes.append(reinterpret_cast<const char*>(numbers.data()),
               numbers.size() * sizeof(double));
}

absl::StatusOr<std::vector<Floats>> SplitLists(absl::string_view bytes) {
  QMILL_REQUIRE(absl::ConsumePrefix(&bytes, kMagic),
                "this is not a file of calibration statistics");
  Floats numbers(bytes.size() / sizeof(double));
  std::copy_n(bytes.data(), numbers.size() * sizeof(double),
              reinterpret_cast<char*>(numbers.data()));
  std::vector<Floats> lists;
  for (auto next = numbers.begin(); next != numbers.end();) {
    const double size = *next++;
    QMILL_REQUIRE(size >= 0 && size <= numbers.end() - next,
                  "the file is truncated or damaged");
    const auto first = std::exchange(next, next + static_cast<int64_t>(size));
    lists.emplace_back(first, next);
  }
  return lists;
}

absl::StatusOr<Statistics> ParseStatistics(absl::string_view bytes,
                                           const Graph& graph) {
  constexpr size_t kListsPerNode = 6;
  constexpr char kDamaged[] = "the file is truncated or damaged";
  QMILL_ASSIGN_OR_RETURN(const std::vector<Floats> lists, SplitLists(bytes));
  QMILL_REQUIRE(!lists.empty() && lists[0].size() == 2 && lists[0][1] >= 1 &&
                    lists[0][1] <= 0x1p40,
                kDamaged);
  QMILL_REQUIRE(lists[0][0] == Fingerprint(graph),
                "these statistics are of another model, or of other shapes or "
                "earlier passes; calibrate again");
  QMILL_REQUIRE(lists.size() == 1 + kListsPerNode * graph.nodes().size(),
                kDamaged);
  Statistics statistics{.batches = static_cast<int64_t>(lists[0][1])};
  for (const Node* node : graph.nodes()) {
    const Floats* own = &lists[1 + kListsPerNode * node->index()];
    const size_t channels = own[2].empty() ? 0 : ChannelsOf(*node);
    QMILL_REQUIRE(
        own[0].size() == 3 && std::all_of(own + 2, own + kListsPerNode,
                                          [&](const Floats& list) {
                                            return list.size() == channels;
                                          }),
        kDamaged);
    QMILL_ASSIGN_OR_RETURN(Histogram histogram, Histogram::Parse(own[1]));
    statistics.tensors.push_back({std::move(histogram),
                                  {{own[2].begin(), own[2].end()},
                                   {own[3].begin(), own[3].end()},
                                   own[4],
                                   own[5],
                                   own[0][0]},
                                  {own[0][1], own[0][2]}});
  }
  return statistics;
}

}  // namespace

void ChannelSums::Merge(const ChannelSums& other) {
  if (min.empty()) {
    *this = other;
    return;
  }
  count += other.count;
  for (size_t c = 0; c < other.min.size(); ++c) {
    min[c] = std::min(min[c], other.min[c]);
    max[c] = std::max(max[c], other.max[c]);
    sum[c] += other.sum[c];
    squares[c] += other.squares[c];
  }
}

absl::StatusOr<Statistics> Statistics::Gather(const Graph& graph,
                                              bool with_bins,
                                              PassContext& context) {
  return Gatherer(graph, with_bins, context).Run();
}

absl::StatusOr<Statistics> Statistics::Load(const std::filesystem::path& path,
                                            const Graph& graph) {
  QMILL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  absl::StatusOr<Statistics> statistics = ParseStatistics(bytes, graph);
  if (!statistics.ok()) return InContext(statistics.status(), path.string());
  return statistics;
}

absl::Status Statistics::Save(const std::filesystem::path& path,
                              const Graph& graph) const {
  std::string bytes(kMagic);
  AppendList(Floats{Fingerprint(graph), static_cast<double>(batches)}, bytes);
  for (const auto& [histogram, channels, average] : tensors) {
    AppendList(Floats{channels.count, average.min, average.max}, bytes);
    AppendList(histogram.Serialize(), bytes);
    AppendList(channels.min, bytes);
    AppendList(channels.max, bytes);
    AppendList(channels.sum, bytes);
    AppendList(channels.squares, bytes);
  }
  return WriteFile(path, bytes);
}

void Statistics::Merge(Statistics other) {
  batches += other.batches;
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i].histogram.Merge(std::move(other.tensors[i].histogram));
    tensors[i].channels.Merge(other.tensors[i].channels);
  }
}

ChannelProfile ChannelProfile::From(const ChannelSums& sums, int64_t batches) {
  ChannelProfile profile{.batches = static_cast<float>(batches)};
  for (size_t c = 0; c < sums.min.size(); ++c) {
    const double mean = sums.sum[c] / sums.count;
    // Adding 0 makes -0 and +0 the same, whichever came first.
    profile.min.push_back(sums.min[c] + 0.0F);
    profile.max.push_back(sums.max[c] + 0.0F);
    profile.mean.push_back(mean);
    profile.deviation.push_back(
        std::sqrt(std::max(sums.squares[c] / sums.count - mean * mean, 0.0)));
  }
  return profile;
}

std::optional<ChannelProfile> ChannelProfile::Of(const Node& node) {
  const auto* stored = node.Annotation<Tensor>(kChannelsAnnotation);
  const int64_t channels = node.tensor().channels();
  if (stored == nullptr || stored->size() != 4 * channels + 1) return {};
  const std::vector<float> all = stored->ToFloats();
  if (!std::ranges::all_of(all, [](float x) { return std::isfinite(x); }) ||
      all.back() < 1) {
    return {};
  }
  const auto row = [&](int i) {
    return std::vector(&all[i * channels], &all[(i + 1) * channels]);
  };
  return ChannelProfile{row(0), row(1), row(2), row(3), all.back()};
}

Tensor ChannelProfile::ToAnnotation() const {
  std::vector<float> all;
  for (const auto* row : {&min, &max, &mean, &deviation}) {
    all.insert(all.end(), row->begin(), row->end());
  }
  all.push_back(batches);
  return Tensor::FromFloats({.shape = {std::ssize(all)}}, all);
}

}  // namespace qmill
