#include "calibrate/statistics.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/strip.h"
#include "qmill/ir/file.h"

namespace qmill {
namespace {

constexpr absl::string_view kMagic = "qmill statistics 1\n";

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

Range ChannelSums::extremes() const {
  return {std::ranges::min(min), std::ranges::max(max)};
}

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

size_t ChannelsOf(const Node& node) {
  constexpr int64_t kMostChannels = 1 << 14;
  const int64_t channels = node.tensor().channels();
  return channels > 0 && channels <= kMostChannels ? channels : 1;
}

void Statistics::AddBatch(absl::Span<const ChannelSums> sums) {
  constexpr double kAverageMomentum = 0.9;
  const double kept = batches++ == 0 ? 0 : kAverageMomentum;
  for (size_t i = 0; i < sums.size(); ++i) {
    if (sums[i].min.empty()) continue;
    tensors[i].channels.Merge(sums[i]);
    const Range now = sums[i].extremes();
    Range& average = tensors[i].moving_average;
    average = {kept * average.min + (1 - kept) * now.min,
               kept * average.max + (1 - kept) * now.max};
  }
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
