#ifndef QMILL_TRANSFORMS_CALIBRATE_STATISTICS_H_
#define QMILL_TRANSFORMS_CALIBRATE_STATISTICS_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "internal/histogram.h"
#include "qmill/ir/pass.h"

namespace qmill {

// The extremes and sums of each index of a tensor's last axis.
struct ChannelSums {
  std::vector<float> min;
  std::vector<float> max;
  Floats sum;
  Floats squares;
  double count = 0;  // Of the values in each channel.

  Range extremes() const;
  void Merge(const ChannelSums& other);
};

// A very long last axis counts as one channel.
size_t ChannelsOf(const Node& node);

struct TensorStatistics {
  Histogram histogram;
  ChannelSums channels;
  // Of the extremes of each batch.
  Range moving_average;
};

// What one pass over the data learns of the float tensors of a flat graph.
struct Statistics {
  // By node index; empty for nodes that were not observed.
  std::vector<TensorStatistics> tensors;
  int64_t batches = 0;

  // Refuses a file that was saved for another graph.
  static absl::StatusOr<Statistics> Load(const std::filesystem::path& path,
                                         const Graph& graph);
  absl::Status Save(const std::filesystem::path& path,
                    const Graph& graph) const;
  // By node index. Sums of doubles depend on their order, so batches must come
  // in that of the data.
  void AddBatch(absl::Span<const ChannelSums> sums);
  // Moving averages do not merge, and stay as they are.
  void Merge(Statistics other);
};

// A Tensor annotation that holds a ChannelProfile, until `quantize` drops it.
inline constexpr char kChannelsAnnotation[] = "channels";

// What calibration saw in each channel of a node.
struct ChannelProfile {
  std::vector<float> min;
  std::vector<float> max;
  std::vector<float> mean;
  std::vector<float> deviation;
  float batches = 0;

  static ChannelProfile From(const ChannelSums& sums, int64_t batches);
  // Nothing if the node has no such annotation, or one that does not suit it.
  static std::optional<ChannelProfile> Of(const Node& node);
  Tensor ToAnnotation() const;
};

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_CALIBRATE_STATISTICS_H_
