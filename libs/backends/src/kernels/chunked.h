#ifndef QMILL_KERNELS_CHUNKED_H_
#define QMILL_KERNELS_CHUNKED_H_

#include <memory>

#include "kernels/line_kernel.h"

// Elementwise operators work in chunks that stay in the first-level cache.
namespace qmill {

inline constexpr int64_t kChunk = 1024;

struct Chunk {
  int64_t first;
  int64_t count;
  const std::byte* in;  // In the first operand, if that is not broadcast.
  std::byte* out;
  // Scratch for a chunk of 32-bit lanes, and for each operand. It keeps its
  // contents from one chunk of a call to the next.
  int32_t* lanes;
  std::byte* operands[2];
  bool starts_call;
  const Sources& sources;
};

// Calls function(chunk) on each chunk of the result. A chunk holds whole rows
// of `row` elements, and about `size` in all.
template <typename Function>
class ChunkedKernel : public LineKernel {
 public:
  ChunkedKernel(const Node& node, int64_t row, int64_t size, Function function)
      : elements_(node.tensor().elements()),
        line_(node.tensor().rank() >= 4 ? elements_ / node.shape()[1] : 0),
        row_(row),
        chunk_(std::max<int64_t>(size / row, 1) * row),
        in_size_(IsWhole(node, 0) ? SizeOf(node.operand(0).scalar()) : 0),
        second_is_whole_(node.operands().size() > 1 && IsWhole(node, 1)),
        out_size_(SizeOf(node.scalar())),
        function_(std::move(function)) {}

  int64_t scratch_bytes() const override { return 3 * BufferBytes(); }
  int64_t max_parts() const override { return PartsForElements(elements_); }
  void Run(const KernelCall& call) const override {
    const Share chunks = Share::Of(DivideUp(elements_, chunk_), call);
    RunElements(
        SourcesOf(call),
        {chunks.begin * chunk_, std::min(chunks.end * chunk_, elements_)},
        call.outputs[0].mutable_data(), call.scratch);
  }

  bool reads_slack() const override { return reads_slack_; }
  void set_reads_slack(bool reads) { reads_slack_ = reads; }

  bool runs_lines() const override { return line_ % row_ == 0; }
  bool TakesLines(int64_t operand) const override {
    return operand == 0 ? in_size_ > 0 : operand == 1 && second_is_whole_;
  }
  void RunLines(const Sources& sources, Share lines, std::byte* out,
                std::byte* scratch) const override {
    RunElements(sources, {lines.begin * line_, lines.end * line_}, out,
                scratch);
  }

 private:
  static bool IsWhole(const Node& node, int64_t operand) {
    return node.operand(operand).tensor().elements() ==
           node.tensor().elements();
  }

  void RunElements(const Sources& sources, Share elements, std::byte* out,
                   std::byte* scratch) const {
    for (int64_t first = elements.begin; first < elements.end;
         first += chunk_) {
      function_(Chunk{first,
                      std::min(chunk_, elements.end - first),
                      sources[0] + first * in_size_,
                      out + first * out_size_,
                      reinterpret_cast<int32_t*>(scratch),
                      {scratch + BufferBytes(), scratch + 2 * BufferBytes()},
                      first == elements.begin,
                      sources});
    }
  }

  int64_t BufferBytes() const { return RoundUp(4 * chunk_, 64) + kOverrun; }

  int64_t elements_;
  int64_t line_;
  int64_t row_;
  int64_t chunk_;
  int64_t in_size_;
  bool second_is_whole_;
  int64_t out_size_;
  bool reads_slack_ = true;
  Function function_;
};

template <typename Function>
std::unique_ptr<ChunkedKernel<Function>> Chunked(const Node& node,
                                                 Function function,
                                                 int64_t row = 1,
                                                 int64_t size = kChunk) {
  return std::make_unique<ChunkedKernel<Function>>(node, row, size,
                                                   std::move(function));
}

}  // namespace qmill

#endif  // QMILL_KERNELS_CHUNKED_H_
