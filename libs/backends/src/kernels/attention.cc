// Attention, a band of queries at a time, so that the scores stay in cache.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/binary.h"
#include "kernels/matmul.h"
#include "kernels/softmax.h"
#include "qmill/ir/builder.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

class AttentionKernel : public HostKernel {
 public:
  AttentionKernel(const Node& node, const Simd& simd)
      : simd_(simd),
        type_(node.operand(0).scalar()),
        queries_(node.shape().end()[-2]),
        keys_(node.operand(1).shape().end()[-2]),
        heads_(node.tensor().elements() / node.tensor().channels() / queries_),
        group_(heads_ / (node.operand(2).tensor().elements() /
                         node.tensor().channels() / keys_)),
        band_(std::min<int64_t>(queries_, keys_ > 512 ? 48 : 96)),
        scale_(node.Float("scale")),
        past_keys_(node.Int("causal") != 0 ? node.Int("past_keys") : keys_),
        is_guarded_(node.Int("guarded") != 0) {}

  // The pieces of one band of one head say how to compute it.
  bool Plan(const Node& node) {
    GraphBuilder builder(node.op().registry());
    const NodeOr mixed = PiecesOfBand(node, builder);
    if (!mixed.ok() || *mixed == nullptr) return false;
    const Node& weights = (*mixed)->operand(0);
    const Node* scores = &weights.operand(0);
    if (!IsFloat(type_)) {
      if (keys_ > IntegerSoftmax::kLongestRow || weights.scalar() != type_)
        return false;
      softmax_.emplace(weights, simd_);
      if (node.operands().size() > 3) {
        add_mask_ = Combiner::Of(Arithmetic::kAdd, *scores);
        if (!add_mask_) return false;
        if (MaskChangesNothing(node.operand(3))) add_mask_.reset();
        scores = &scores->operand(0);
      }
    }
    score_ = MatrixProduct::Make(*scores, /*is_transposed=*/true, simd_);
    mix_ = MatrixProduct::Make(**mixed, /*is_transposed=*/false, simd_);
    if (score_ == nullptr || mix_ == nullptr) return false;
    mix_->ExpectWeights();
    return true;
  }

  int64_t scratch_bytes() const override {
    return ScoreBytes() + score_->packed_bytes() + mix_->packed_bytes() +
           std::max({score_->scratch_bytes(), mix_->scratch_bytes(),
                     softmax_ ? softmax_->scratch_bytes() : 0});
  }
  std::string name() const override { return "attention in bands"; }
  int64_t max_parts() const override {
    return std::min(Tasks(), PartsForMacs(heads_ * queries_ * keys_ *
                                          score_->geometry().channels));
  }

  void Run(const KernelCall& call) const override {
    std::byte* const scores = call.scratch;
    std::byte* const packed_keys = scores + ScoreBytes();
    std::byte* const packed_values = packed_keys + score_->packed_bytes();
    std::byte* const scratch = packed_values + mix_->packed_bytes();
    const auto offset = [](const Tensor& x, int64_t row) {
      return row * x.type().channels() * SizeOf(x.scalar());
    };
    const Inputs in = call.inputs;
    MatrixProduct::Factor keys;
    MatrixProduct::Factor values;
    const int64_t bands = DivideUp(queries_, band_);
    const Share tasks = Share::Of(Tasks(), call);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t head = task / bands;
      const int64_t first = head * queries_ + task % bands * band_;
      const int64_t count = std::min(band_, (head + 1) * queries_ - first);
      const int64_t first_key = head / group_ * keys_;
      if (const std::byte* k = in[1].data() + offset(in[1], first_key);
          k != keys.values) {
        keys = score_->Take(k, packed_keys);
        values =
            mix_->Take(in[2].data() + offset(in[2], first_key), packed_values);
      }
      score_->Run(in[0].data() + offset(in[0], first), keys, scores, {0, count},
                  {0, score_->panels()}, scratch);
      for (int64_t i = 0; i < count; ++i) {
        std::byte* const row = scores + i * keys_ * SizeOf(type_);
        if (softmax_) {
          WeighIntegers(in, first + i, row, scratch);
        } else {
          WeighFloats(in, first + i, reinterpret_cast<float*>(row));
        }
      }
      mix_->Run(scores, values,
                call.outputs[0].mutable_data() + offset(call.outputs[0], first),
                {0, count}, {0, mix_->panels()}, scratch);
    }
  }

 private:
  int64_t Tasks() const { return heads_ * DivideUp(queries_, band_); }
  int64_t ScoreBytes() const {
    return RoundUp(band_ * keys_ * SizeOf(type_) + kOverrun, 64);
  }

  // Exporters write a mask of zeros where the model has none.
  bool MaskChangesNothing(const Node& mask) const {
    if (mask.constant() == nullptr) return false;
    const Ints values = mask.constant()->ToInts();
    if (std::ranges::count(values, values[0]) != std::ssize(values))
      return false;
    const IntegerRange range = IntegerRangeOf(type_);
    Ints every(range.max - range.min + 1);
    std::iota(every.begin(), every.end(), range.min);
    const TensorType type{type_, {std::ssize(every)}};
    const Tensor scores = Tensor::FromInts(type, every);
    Tensor masked = Tensor::FromInts(type, Ints(every.size(), values[0]));
    Tensor lanes({ScalarType::kInt32, type.shape});
    add_mask_->Run(simd_, scores.data(), masked.data(), scores.size(),
                   lanes.mutable_data<int32_t>(), masked.mutable_data());
    return masked == scores;
  }

  // In float, without the scale and the masks, which WeighFloats applies.
  NodeOr PiecesOfBand(const Node& node, GraphBuilder& builder) const {
    NodeSpec spec = Rewriter::Like(node);
    if (IsFloat(type_)) {
      spec.operands.resize(3);
      std::erase_if(spec.attributes, [](const auto& attribute) {
        return attribute.first != "clip";
      });
    }
    for (size_t i = 0; i < spec.operands.size(); ++i) {
      TensorType type = node.operand(i).tensor();
      type.shape = {i == 1 || i == 2 ? keys_ : band_, type.channels()};
      QMILL_ASSIGN_OR_RETURN(spec.operands[i], builder.Placeholder("", type));
    }
    if (spec.attributes.contains("weights.axis"))
      spec.attributes["weights.axis"] = 1;
    if (spec.quantization.per_channel()) spec.quantization.axis = 1;
    QMILL_ASSIGN_OR_RETURN(const Node* band, builder.Add(std::move(spec)));
    return node.op().Find<Decompose>()->build(*band, builder);
  }

  const std::byte* MaskFor(const Tensor& mask, const Tensor& q,
                           int64_t row) const {
    return mask.data() + BroadcastRow(mask.shape(), q.shape(), row) * keys_ *
                             SizeOf(mask.scalar());
  }

  void WeighIntegers(Inputs in, int64_t row, std::byte* scores,
                     std::byte* scratch) const {
    if (add_mask_) {
      add_mask_->Run(simd_, scores, MaskFor(in[3], in[0], row), keys_,
                     reinterpret_cast<int32_t*>(scratch), scores);
    }
    softmax_->RunRow(scores, scores, scratch);
  }

  void WeighFloats(Inputs in, int64_t row, float* scores) const {
    const int64_t seen = std::min(row % queries_ + past_keys_ + 1, keys_);
    float scale = scale_;
    for (const Tensor& mask : in.subspan(3)) {
      const std::byte* values = MaskFor(mask, in[0], row);
      if (mask.scalar() == ScalarType::kBool) {
        for (int64_t i = 0; i < seen; ++i)
          scores[i] += values[i] != std::byte{0} ? 0 : -HUGE_VALF;
        continue;
      }
      for (int64_t i = 0; i < seen; ++i)
        scores[i] =
            scores[i] * scale + reinterpret_cast<const float*>(values)[i];
      scale = 1;
    }
    simd_.softmax(scale, is_guarded_ ? 0 : NAN, seen, scores);
    std::fill(scores + seen, scores + keys_, 0);
  }

  const Simd& simd_;
  ScalarType type_;
  int64_t queries_;
  int64_t keys_;
  int64_t heads_;  // Of all batches.
  int64_t group_;  // The heads that share their keys and values.
  int64_t band_;
  float scale_;
  int64_t past_keys_;
  bool is_guarded_;
  std::unique_ptr<MatrixProduct> score_;
  std::unique_ptr<MatrixProduct> mix_;
  std::optional<Combiner> add_mask_;
  std::optional<IntegerSoftmax> softmax_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeAttention(const Node& node, const Simd& simd) {
  const int64_t keys = node.operand(1).shape().end()[-2];
  const auto has_every_key = [&](const Node* mask) {
    return mask->tensor().channels() == keys;
  };
  if (node.Has("soft_cap") || !(node.Float("scale") > 0) ||
      !std::ranges::all_of(absl::MakeSpan(node.operands()).subspan(3),
                           has_every_key)) {
    return nullptr;
  }
  auto kernel = std::make_unique<AttentionKernel>(node, simd);
  return kernel->Plan(node) ? std::move(kernel) : nullptr;
}

}  // namespace qmill
