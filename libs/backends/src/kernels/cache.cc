#include "qmill/ir/cache.h"

#include <algorithm>
#include <cstring>

#include "kernels/kernels.h"

namespace qmill {
namespace {

static_assert(CacheQueries::kBlock == CacheLayout::kBlock);

class AppendKernel : public HostKernel {
 public:
  explicit AppendKernel(const Node& node)
      : layout_(node.shape()),
        elements_(2 * node.operand(1).tensor().elements()) {}

  int64_t max_parts() const override {
    return std::min(layout_.heads(), PartsForElements(4 * elements_));
  }

  void Run(const KernelCall& call) const override {
    const Inputs in = call.inputs;
    auto* const cache = call.outputs[0].mutable_data<int8_t>();
    const Share heads = Share::Of(layout_.heads(), call);
    const int64_t first = layout_.BlockOf(heads.begin, 0);
    if (cache != in[0].data<int8_t>())
      std::memcpy(cache + first, in[0].data() + first,
                  layout_.BlockOf(heads.end, 0) - first);
    for (int64_t head = heads.begin; head < heads.end; ++head)
      layout_.Append(in[1].data<float>(), in[2].data<float>(), in[3], head,
                     cache);
  }

 private:
  CacheLayout layout_;
  int64_t elements_;
};

// A task is a few queries of one head of the cache, at about one position.
class CacheAttentionKernel : public HostKernel {
 public:
  CacheAttentionKernel(const Node& node, const Simd& simd)
      : simd_(simd),
        layout_(node.operand(1).shape()),
        group_(node.shape()[1] / layout_.heads()),
        count_(node.shape()[2]),
        tasks_per_head_(DivideUp(group_ * count_, CacheQueries::kRows)),
        scale_(node.Float("scale")) {}

  int64_t scratch_bytes() const override {
    return 4 * CacheQueries::kRows *
               (layout_.capacity() +
                RoundUp(layout_.size(), CacheLayout::kBlock)) +
           kOverrun;
  }
  int64_t max_parts() const override {
    return layout_.heads() * tasks_per_head_;
  }

  void Run(const KernelCall& call) const override {
    const Inputs in = call.inputs;
    // Later positions cost more, so parts take turns.
    for (int64_t task = call.part; task < max_parts(); task += call.parts) {
      const int64_t head = task / tasks_per_head_;
      CacheQueries how{in[1].data<int8_t>() + layout_.BlockOf(head, 0),
                       layout_.size(), scale_};
      for (int r = 0; r < CacheQueries::kRows; ++r) {
        // The last query fills a short task.
        const int64_t query =
            std::min(task % tasks_per_head_ * CacheQueries::kRows + r,
                     group_ * count_ - 1);
        const int64_t at =
            ((head * group_ + query % group_) * count_ + query / group_) *
            how.size;
        how.queries[r] = in[0].data<float>() + at;
        how.results[r] = call.outputs[0].mutable_data<float>() + at;
        how.seen[r] =
            1 + std::clamp<int64_t>(in[2].data<int32_t>()[query / group_], 0,
                                    layout_.capacity() - 1);
      }
      simd_.attend(how, reinterpret_cast<float*>(call.scratch));
    }
  }

 private:
  const Simd& simd_;
  CacheLayout layout_;
  int64_t group_;  // The heads of queries that share one of the cache.
  int64_t count_;
  int64_t tasks_per_head_;
  float scale_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeCacheAppend(const Node& node, const Simd&) {
  return std::make_unique<AppendKernel>(node);
}

std::unique_ptr<HostKernel> MakeCacheAttention(const Node& node,
                                               const Simd& simd) {
  return std::make_unique<CacheAttentionKernel>(node, simd);
}

}  // namespace qmill
