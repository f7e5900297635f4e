#ifndef QMILL_KERNELS_CHUNKED_H_
#define QMILL_KERNELS_CHUNKED_H_

#include <memory>

#include "kernels/kernels.h"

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
};

// Calls function(call, chunk) on each chunk of the result. A chunk holds whole
// rows of `row` elements.
template <typename Function>
class ChunkedKernel : public HostKernel {
 public:
  ChunkedKernel(const Node& node, int64_t row, Function function)
      : elements_(node.tensor().elements()),
        chunk_(std::max<int64_t>(kChunk / row, 1) * row),
        in_size_(node.operand(0).tensor().elements() == elements_
                     ? SizeOf(node.operand(0).scalar())
                     : 0),
        out_size_(SizeOf(node.scalar())),
        function_(std::move(function)) {}

  int64_t scratch_bytes() const override { return 3 * BufferBytes(); }
  int64_t max_parts() const override { return PartsForElements(elements_); }
  void Run(const KernelCall& call) const override {
    const Share chunks = Share::Of(DivideUp(elements_, chunk_), call);
    for (int64_t i = chunks.begin; i < chunks.end; ++i) {
      const int64_t first = i * chunk_;
      function_(call, Chunk{first,
                            std::min(chunk_, elements_ - first),
                            call.inputs[0].data() + first * in_size_,
                            call.outputs[0].mutable_data() + first * out_size_,
                            reinterpret_cast<int32_t*>(call.scratch),
                            {call.scratch + BufferBytes(),
                             call.scratch + 2 * BufferBytes()},
                            i == chunks.begin});
    }
  }

 private:
  int64_t BufferBytes() const { return RoundUp(4 * chunk_, 64) + kOverrun; }

  int64_t elements_;
  int64_t chunk_;
  int64_t in_size_;
  int64_t out_size_;
  Function function_;
};

template <typename Function>
std::unique_ptr<HostKernel> Chunked(const Node& node, Function function,
                                    int64_t row = 1) {
  return std::make_unique<ChunkedKernel<Function>>(node, row,
                                                   std::move(function));
}

}  // namespace qmill

#endif  // QMILL_KERNELS_CHUNKED_H_
