#include "calibrate/gather.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <numeric>
#include <unordered_map>

#include "internal/packing.h"
#include "internal/parallel.h"
#include "internal/stream.h"
#include "internal/wide_vectors.h"

namespace qmill {
namespace {

constexpr char kShardTask[] = "calibrate";

// Adds `Rows` rows of `width` values to a running figure for each column.
template <int Rows>
[[gnu::always_inline]] inline void AddRows(const float* __restrict x,
                                           size_t width, size_t columns,
                                           float* __restrict min,
                                           float* __restrict max,
                                           float* __restrict sum,
                                           float* __restrict squares) {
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

QMILL_WIDE_VECTORS void AddAllRows(absl::Span<const float> values, size_t width,
                                   float* min, float* max, float* sum,
                                   float* squares) {
  size_t done = 0;
  for (; done + 8 * width <= values.size(); done += 8 * width) {
    AddRows<8>(&values[done], width, width, min, max, sum, squares);
  }
  for (; done < values.size(); done += width) {
    AddRows<1>(&values[done], width, std::min(width, values.size() - done), min,
               max, sum, squares);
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
    AddAllRows(values, width, min, max, sum, squares);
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
        histograms_(graph.nodes().size()) {
    for (const Node* node : graph.nodes()) by_name_[node->name()] = node;
  }

  // `commit` gets the sums of each batch in order. Both are by node index.
  absl::StatusOr<std::vector<Histogram>> Run(
      const std::function<void(absl::Span<const ChannelSums>)>& commit) {
    QMILL_ASSIGN_OR_RETURN(
        const auto executors,
        MakeExecutors(graph_,
                      context_.data->has_streams() ? 1 : context_.data->size(),
                      context_));
    std::vector<Stream> streams;
    streams.reserve(executors.size());
    for (const auto& executor : executors)
      streams.emplace_back(graph_, *executor);
    workers_.assign(executors.size(),
                    {.sums = std::vector<ChannelSums>(graph_.nodes().size())});
    QMILL_RETURN_IF_ERROR(ForEachBatch(
        *context_.data, context_.data->size(), std::ssize(workers_),
        [&](int worker, int64_t index, const Batch& batch) {
          return streams[worker].Run(
              batch, index > 0, [&](const Node& node, const Tensor& value) {
                Observe(node, value, workers_[worker]);
              });
        },
        [&](int worker, int64_t) { commit(workers_[worker].sums); }));
    return std::move(histograms_);
  }

 private:
  struct Worker {
    Meter meter;
    std::vector<ChannelSums> sums;  // Of the batch in hand, by node index.
  };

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
    Histogram& histogram = histograms_[node.index()];
    histogram.Add(sample, step);
    if (sample.size() == values.size()) return;
    const Range extremes = sums.extremes();
    histogram.Add(
        {static_cast<float>(extremes.min), static_cast<float>(extremes.max)});
  }

  const Graph& graph_;
  const bool with_bins_;
  PassContext& context_;
  std::unordered_map<std::string_view, const Node*> by_name_;
  std::vector<std::mutex> locks_;
  std::vector<Worker> workers_;
  std::vector<Histogram> histograms_;
};

// Each batch's sums, and then each tensor's histogram, which merges exactly.
absl::StatusOr<std::string> GatherShard(absl::Span<const Graph> graphs,
                                        const Ints& parameters,
                                        PassContext& context) {
  QMILL_REQUIRE(graphs.size() == 1 && parameters.size() == 1,
                "the job is damaged");
  Packer packer;
  packer(context.data->size());
  QMILL_ASSIGN_OR_RETURN(
      const std::vector<Histogram> histograms,
      Gatherer(graphs[0], /*with_bins=*/parameters[0] != 0, context)
          .Run([&](absl::Span<const ChannelSums> batch) {
            for (const ChannelSums& sums : batch)
              packer(sums.min, sums.max, sums.sum, sums.squares, sums.count);
          }));
  for (const Histogram& histogram : histograms) packer(histogram.Serialize());
  return packer.Take();
}

absl::Status MergeShard(absl::string_view result, const Graph& graph,
                        Statistics& all) {
  Unpacker unpacker(result);
  int64_t batches = 0;
  QMILL_RETURN_IF_ERROR(unpacker(batches));
  std::vector<ChannelSums> batch(graph.nodes().size());
  for (int64_t i = 0; i < batches; ++i) {
    for (const Node* node : graph.nodes()) {
      auto& [min, max, sum, squares, count] = batch[node->index()];
      QMILL_RETURN_IF_ERROR(unpacker(min, max, sum, squares, count));
      const size_t size = min.empty() ? 0 : ChannelsOf(*node);
      QMILL_RETURN_IF_ERROR(
          Unpacker::Require(min.size() == size && max.size() == size &&
                            sum.size() == size && squares.size() == size));
    }
    all.AddBatch(batch);
  }
  for (TensorStatistics& tensor : all.tensors) {
    Floats numbers;
    QMILL_RETURN_IF_ERROR(unpacker(numbers));
    QMILL_ASSIGN_OR_RETURN(Histogram histogram, Histogram::Parse(numbers));
    tensor.histogram.Merge(std::move(histogram));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Statistics> GatherStatistics(const Graph& graph, bool with_bins,
                                            PassContext& context) {
  Statistics all{std::vector<TensorStatistics>(graph.nodes().size())};
  const auto show = [&] {
    context.progress("calibrating", all.batches, context.data->size());
  };
  if (context.data->is_remote()) {
    ShardJob job{kShardTask, {&graph}, {with_bins ? 1 : 0}};
    for (const Node* node : graph.nodes()) {
      job.bytes_per_batch +=
          40 + (node->constant() == nullptr ? 24 * ChannelsOf(*node) : 0);
    }
    QMILL_RETURN_IF_ERROR(
        context.data->Spread(job, [&](absl::string_view result) {
          QMILL_RETURN_IF_ERROR(MergeShard(result, graph, all));
          show();
          return absl::OkStatus();
        }));
    return all;
  }
  QMILL_ASSIGN_OR_RETURN(std::vector<Histogram> histograms,
                         Gatherer(graph, with_bins, context)
                             .Run([&](absl::Span<const ChannelSums> batch) {
                               all.AddBatch(batch);
                               show();
                             }));
  for (size_t i = 0; i < histograms.size(); ++i)
    all.tensors[i].histogram = std::move(histograms[i]);
  return all;
}

ShardTask GatheringTask() { return {kShardTask, GatherShard}; }

}  // namespace qmill
