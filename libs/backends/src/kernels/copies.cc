// Operators that move long runs of bytes.

#include "kernels/copies.h"

#include <cstring>
#include <utility>

#include "kernels/line_kernel.h"

namespace qmill {
namespace {

// Rows are taken in chunks that stay in the first-level cache.
constexpr int64_t kChunkBytes = 8192;

class CopyKernel : public HostKernel {
 public:
  CopyKernel(std::vector<CopiedBlock> blocks, const Simd& simd)
      : simd_(simd), blocks_(std::move(blocks)) {}

  std::string name() const override { return "copies"; }
  int64_t max_parts() const override {
    int64_t bytes = 0;
    for (const CopiedBlock& block : blocks_)
      bytes += block.runs.rows * block.runs.bytes;
    return std::min(blocks_[0].runs.rows, PartsForElements(bytes / 4));
  }
  void Run(const KernelCall& call) const override {
    const Share rows = Share::Of(blocks_[0].runs.rows, call);
    const int64_t chunk = DivideUp(kChunkBytes, blocks_[0].runs.to_stride);
    for (int64_t row = rows.begin; row < rows.end; row += chunk) {
      for (auto [input, from, to, runs] : blocks_) {
        runs.rows = std::min(chunk, rows.end - row);
        simd_.copy_runs(
            runs, call.inputs[input].data() + from + row * runs.from_stride,
            call.outputs[0].mutable_data() + to + row * runs.to_stride);
      }
    }
  }

 private:
  const Simd& simd_;
  std::vector<CopiedBlock> blocks_;
};

// Fills the whole result, and copies the operand over that.
class PadKernel : public CopyKernel {
 public:
  PadKernel(const Node& node, std::vector<CopiedBlock> blocks, const Simd& simd)
      : CopyKernel(std::move(blocks), simd), fill_(node.TensorAttr("fill")) {}

  int64_t max_parts() const override { return 1; }
  void Run(const KernelCall& call) const override {
    if (call.part > 0) return;
    Tensor& out = call.outputs[0];
    std::memcpy(out.mutable_data(), fill_.data(), SizeOf(out.scalar()));
    Repeat(out.mutable_data(), SizeOf(out.scalar()), out.type().bytes());
    CopyKernel::Run({call.inputs, call.outputs, nullptr, 0, 1});
  }

 private:
  Tensor fill_;
};

class TransposeKernel : public HostKernel {
 public:
  TransposeKernel(std::vector<CopiedBlock> blocks, int64_t size,
                  const Simd& simd)
      : simd_(simd), blocks_(std::move(blocks)), size_(size) {}

  std::string name() const override { return "transposed squares"; }
  int64_t max_parts() const override {
    const RunCopy& runs = blocks_[0].runs;
    return std::min(
        std::ssize(blocks_),
        PartsForElements(std::ssize(blocks_) * runs.rows * runs.bytes / 4));
  }
  void Run(const KernelCall& call) const override {
    const Share share = Share::Of(std::ssize(blocks_), call);
    for (int64_t i = share.begin; i < share.end; ++i) {
      simd_.transpose(blocks_[i].runs, size_,
                      call.inputs[0].data() + blocks_[i].from,
                      call.outputs[0].mutable_data() + blocks_[i].to);
    }
  }

 private:
  const Simd& simd_;
  std::vector<CopiedBlock> blocks_;
  int64_t size_;
};

class InterleaveKernel : public LineKernel {
 public:
  InterleaveKernel(const Node& node, const Simd& simd)
      : simd_(simd), shape_(node.shape()), size_(SizeOf(node.scalar())) {}

  std::string name() const override { return "interleave"; }
  int64_t max_parts() const override {
    return std::min(shape_[1], PartsForElements(Product(shape_) * size_ / 8));
  }
  void Run(const KernelCall& call) const override {
    const int64_t image_bytes = Product(shape_) / shape_[0] * size_;
    for (int64_t at = 0; at < shape_[0] * image_bytes; at += image_bytes) {
      RunLines({call.inputs[0].data() + at}, Share::Of(shape_[1], call),
               call.outputs[0].mutable_data() + at, nullptr);
    }
  }

  bool TakesLines(int64_t) const override { return false; }
  void RunLines(const Sources& sources, Share lines, std::byte* out,
                std::byte*) const override {
    const int64_t line_bytes = shape_[2] * size_;
    simd_.interleave(sources[0] + lines.begin * line_bytes,
                     shape_[1] * line_bytes, shape_[3], size_,
                     (lines.end - lines.begin) * shape_[2],
                     out + lines.begin * line_bytes * shape_[3]);
  }

 private:
  const Simd& simd_;
  Shape shape_;
  int64_t size_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeCopies(std::vector<CopiedBlock> blocks,
                                       const Simd& simd) {
  return std::make_unique<CopyKernel>(std::move(blocks), simd);
}

std::unique_ptr<HostKernel> MakeTransposes(std::vector<CopiedBlock> blocks,
                                           int64_t size, const Simd& simd) {
  return std::make_unique<TransposeKernel>(std::move(blocks), size, simd);
}

std::unique_ptr<HostKernel> MakeInterleave(const Node& node, const Simd& simd) {
  if (node.IntList("permutation") != Ints{0, 2, 3, 1} || node.shape()[3] < 2 ||
      node.shape()[3] > 4 || SizeOf(node.scalar()) > 4)
    return nullptr;
  return std::make_unique<InterleaveKernel>(node, simd);
}

std::unique_ptr<HostKernel> MakePad(const Node& node, const Simd& simd) {
  constexpr int64_t kMostBlocks = 1024;
  const Shape& from = node.operand(0).shape();
  const Shape& to = node.shape();
  // A run is the last axis that grows, and a block the one before it.
  int64_t axis = std::ssize(to) - 1;
  while (axis > 0 && from[axis] == to[axis]) --axis;
  if (axis < 1 || Product(absl::MakeSpan(from).first(axis - 1)) > kMostBlocks)
    return nullptr;
  const auto bytes_from = [&](const Shape& shape, int64_t first) {
    return SizeOf(node.scalar()) *
           Product(absl::MakeSpan(shape).subspan(first));
  };
  const RunCopy runs{bytes_from(from, axis), from[axis - 1],
                     bytes_from(from, axis), bytes_from(to, axis)};
  std::vector<CopiedBlock> blocks;
  for (int64_t at = 0; at < bytes_from(from, 0); at += runs.rows * runs.bytes) {
    int64_t target = 0;
    for (int64_t i = 0; i <= axis; ++i) {
      target +=
          (at / bytes_from(from, i + 1) % from[i] + node.IntList("before")[i]) *
          bytes_from(to, i + 1);
    }
    blocks.push_back({0, at, target, runs});
  }
  return std::make_unique<PadKernel>(node, std::move(blocks), simd);
}

}  // namespace qmill
