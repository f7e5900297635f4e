// Transposes, slices and concats. If their runs are too short to copy, the
// result is cut into rows that all draw their bytes in the same way, and that
// way into byte shuffles.

#include <array>
#include <numeric>
#include <optional>
#include <ranges>

#include "kernels/copies.h"

namespace qmill {
namespace {

constexpr int64_t kBlock = ByteShuffle::kBytes;
constexpr int64_t kLongestRow = 1024;
constexpr int64_t kMostBlocks = 4096;
constexpr int64_t kMaxInputs = 16;
// Rows are taken in chunks that stay in the first-level cache.
constexpr int64_t kChunkBytes = 8192;

// Byte b of a row comes from `input`, at offset + row * stride.
struct ByteSource {
  int64_t input;
  int64_t offset;
  int64_t stride;
};

// The result is [planes][rows][row]. Planes differ in where the input starts.
struct Movement {
  Ints plane_offsets = {0};
  int64_t rows = 1;
  std::vector<ByteSource> row;
};

// An axis of the result, and the bytes of input between its elements.
struct Axis {
  int64_t size;
  int64_t stride;
};

Ints OffsetsOf(absl::Span<const Axis> axes, int64_t first) {
  Ints offsets = {first};
  for (const Axis& axis : axes) {
    Ints finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < axis.size; ++i) {
        finer.push_back(offset + i * axis.stride);
      }
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// The axes of a transpose or a slice, down to bytes, and its first byte.
std::pair<std::vector<Axis>, int64_t> AxesOf(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const int64_t size = SizeOf(x.scalar);
  std::vector<Axis> axes = {{1, 0}};
  const auto append = [&](Axis axis) {
    if (axis.size == 1) return;
    if (axes.back().size == 1 ||
        axes.back().stride == axis.size * axis.stride) {
      axes.back() = {axes.back().size * axis.size, axis.stride};
    } else {
      axes.push_back(axis);
    }
  };
  const bool slices = node.Is("slice");
  int64_t first = 0;
  for (int64_t i = 0; i < x.rank(); ++i) {
    const int64_t axis = slices ? i : node.IntList("permutation")[i];
    const int64_t stride =
        size * Product(absl::MakeSpan(x.shape).subspan(axis + 1));
    if (slices) first += node.IntList("begin")[i] * stride;
    const bool steps = slices && node.shape()[i] > 1;
    append(
        {node.shape()[i], steps ? node.IntList("steps")[i] * stride : stride});
  }
  append({size, 1});
  return {std::move(axes), first};
}

std::unique_ptr<HostKernel> CopyStrided(std::vector<Axis> axes, int64_t first,
                                        const Simd& simd) {
  if (axes.size() == 1) axes.insert(axes.begin(), {1, 0});
  const RunCopy runs{axes.back().size, axes.end()[-2].size,
                     axes.end()[-2].stride, axes.back().size};
  axes.resize(axes.size() - 2);
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  if (count > kMostBlocks) return nullptr;
  std::vector<CopiedBlock> blocks;
  for (const int64_t from : OffsetsOf(axes, first))
    blocks.push_back(
        {0, from, std::ssize(blocks) * runs.rows * runs.bytes, runs});
  return MakeCopies(std::move(blocks), simd);
}

// For a result whose last axis and another are a matrix of the operand.
std::unique_ptr<HostKernel> TransposeStrided(std::vector<Axis> axes,
                                             int64_t first, const Simd& simd) {
  int64_t size = 1;
  if (axes.back().stride == 1) {
    size = axes.back().size;
    axes.pop_back();
  }
  const int64_t along =
      std::ranges::find(axes, size, &Axis::stride) - axes.begin();
  if (4 % size != 0 || along + 1 >= std::ssize(axes) ||
      std::min(axes[along].size, axes.back().size) * size < kBlock)
    return nullptr;
  std::vector<Axis> targets = axes;
  int64_t bytes = size;
  for (Axis& axis : std::views::reverse(targets))
    axis.stride = std::exchange(bytes, bytes * axis.size);
  const RunCopy runs{axes[along].size * size, axes.back().size,
                     axes.back().stride, targets[along].stride};
  if (bytes / runs.bytes / runs.rows > kMostBlocks) return nullptr;
  for (std::vector<Axis>* both : {&axes, &targets}) {
    both->pop_back();
    both->erase(both->begin() + along);
  }
  std::vector<CopiedBlock> blocks;
  const Ints to = OffsetsOf(targets, 0);
  for (const int64_t from : OffsetsOf(axes, first))
    blocks.push_back({0, from, to[blocks.size()], runs});
  return MakeTransposes(std::move(blocks), size, simd);
}

std::optional<Movement> StridedMovement(const std::vector<Axis>& axes,
                                        int64_t first) {
  // The row takes short axes from the end, until it is worth a loop.
  int64_t along = std::ssize(axes) - 1;
  int64_t row_bytes = 1;
  while (along > 0 && row_bytes * axes[along].size <= kLongestRow &&
         (axes[along].stride == 1 || axes[along].size < 64)) {
    row_bytes *= axes[along--].size;
  }
  const auto all = absl::MakeConstSpan(axes);
  if (row_bytes * axes[along].size < 8 * kBlock) return std::nullopt;
  Movement movement{OffsetsOf(all.first(along), first), axes[along].size};
  for (const int64_t offset : OffsetsOf(all.subspan(along + 1), 0)) {
    movement.row.push_back({0, offset, axes[along].stride});
  }
  return movement;
}

std::optional<Movement> ConcatMovement(const Node& node) {
  const auto sizes = absl::MakeSpan(node.shape());
  Movement movement{.rows = Product(sizes.first(node.Int("axis")))};
  if (std::ssize(node.operands()) > kMaxInputs ||
      node.tensor().bytes() / movement.rows > kLongestRow) {
    return std::nullopt;
  }
  for (int64_t i = 0; i < std::ssize(node.operands()); ++i) {
    const int64_t run = node.operand(i).tensor().bytes() / movement.rows;
    for (int64_t b = 0; b < run; ++b) movement.row.push_back({i, b, run});
  }
  return movement;
}

// Nothing if the bytes lie too far apart.
std::optional<ByteShuffle> ShuffleFor(absl::Span<const ByteSource> bytes) {
  std::array<int, kBlock> order;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) {
    return std::pair(bytes[i].input, bytes[i].offset);
  });
  ByteShuffle shuffle;
  auto& windows = shuffle.windows;
  for (const int i : order) {
    const auto [input, offset, stride] = bytes[i];
    if (windows.empty() || windows.back().input != input ||
        windows.back().offset + kBlock <= offset) {
      windows.push_back({input, offset, stride});
      std::ranges::fill(windows.back().picks, ByteShuffle::kElsewhere);
    }
    windows.back().picks[i] = offset - windows.back().offset;
  }
  if (windows.size() > ByteShuffle::kMaxWindows) return std::nullopt;
  return shuffle;
}

class ShuffleKernel : public HostKernel {
 public:
  static std::unique_ptr<HostKernel> Make(Movement movement, const Simd& simd) {
    auto kernel = std::make_unique<ShuffleKernel>(std::move(movement), simd);
    if (!kernel->CutBlocks()) return nullptr;
    return kernel;
  }

  ShuffleKernel(Movement movement, const Simd& simd)
      : simd_(simd),
        movement_(std::move(movement)),
        row_bytes_(std::ssize(movement_.row)),
        group_(row_bytes_ < kBlock ? kBlock / std::gcd(kBlock, row_bytes_) : 1),
        groups_(movement_.rows / group_),
        chunk_(std::max<int64_t>(kChunkBytes / (group_ * row_bytes_), 16)) {}

  std::string name() const override { return "shuffles"; }
  int64_t max_parts() const override {
    return PartsForElements(std::ssize(movement_.plane_offsets) *
                            movement_.rows * row_bytes_ / 4);
  }
  void Run(const KernelCall& call) const override {
    const int64_t chunks = DivideUp(groups_, chunk_);
    const Share share =
        Share::Of(std::ssize(movement_.plane_offsets) * chunks, call);
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t first = i % chunks * chunk_;
      const int64_t count = std::min(chunk_, groups_ - first);
      RunGroups(call, i / chunks, first * group_, count);
      // The last rows go in a group that overlaps the one before.
      if (first + count == groups_ && movement_.rows % group_ > 0) {
        RunGroups(call, i / chunks, movement_.rows - group_, 1);
      }
    }
  }

 private:
  bool CutBlocks() {
    std::vector<ByteSource> bytes;
    for (int64_t row = 0; row < group_; ++row) {
      for (const auto& [input, offset, stride] : movement_.row) {
        bytes.push_back({input, offset + row * stride, group_ * stride});
      }
    }
    for (int64_t next = 0; next < std::ssize(bytes); next += kBlock) {
      const int64_t at = std::min(next, std::ssize(bytes) - kBlock);
      auto shuffle = ShuffleFor(absl::MakeSpan(bytes).subspan(at, kBlock));
      if (!shuffle) return false;
      blocks_.emplace_back(at, *std::move(shuffle));
    }
    for (const ByteSource& byte : movement_.row) {
      strides_[byte.input] = byte.stride;
    }
    return groups_ > 0;
  }

  void RunGroups(const KernelCall& call, int64_t plane, int64_t first_row,
                 int64_t count) const {
    std::array<const std::byte*, kMaxInputs> inputs;
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      inputs[i] = call.inputs[i].data() +
                  (movement_.plane_offsets[plane] + first_row * strides_[i]);
    }
    std::byte* out = call.outputs[0].mutable_data() +
                     (plane * movement_.rows + first_row) * row_bytes_;
    for (const auto& [at, shuffle] : blocks_) {
      simd_.shuffle(shuffle, inputs.data(), count, out + at,
                    group_ * row_bytes_);
    }
  }

  const Simd& simd_;
  Movement movement_;
  int64_t row_bytes_;
  int64_t group_;  // Rows that together fill whole blocks, if one is too short.
  int64_t groups_;
  int64_t chunk_;
  std::array<int64_t, kMaxInputs> strides_{};
  std::vector<std::pair<int64_t, ByteShuffle>> blocks_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeConcat(const Node& node, const Simd& simd) {
  const int64_t rows =
      Product(absl::MakeSpan(node.shape()).first(node.Int("axis")));
  const int64_t row_bytes = node.tensor().bytes() / rows;
  if (row_bytes >= kLeastCopied * std::ssize(node.operands())) {
    std::vector<CopiedBlock> blocks;
    for (int64_t i = 0, to = 0; i < std::ssize(node.operands()); ++i) {
      const int64_t run = node.operand(i).tensor().bytes() / rows;
      blocks.push_back(
          {i, 0, std::exchange(to, to + run), {run, rows, run, row_bytes}});
    }
    return MakeCopies(std::move(blocks), simd);
  }
  std::optional<Movement> movement = ConcatMovement(node);
  return movement ? ShuffleKernel::Make(*std::move(movement), simd) : nullptr;
}

std::unique_ptr<HostKernel> MakeShuffle(const Node& node, const Simd& simd) {
  if (auto kernel = MakeInterleave(node, simd)) return kernel;
  const auto [axes, first] = AxesOf(node);
  if (axes.back().stride == 1 && axes.back().size >= kLeastCopied)
    return CopyStrided(axes, first, simd);
  if (auto kernel = TransposeStrided(axes, first, simd)) return kernel;
  std::optional<Movement> movement = StridedMovement(axes, first);
  return movement ? ShuffleKernel::Make(*std::move(movement), simd) : nullptr;
}

}  // namespace qmill
