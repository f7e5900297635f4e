// Attention over an integer cache. Every step of it is fixed, down to the order
// of its sums, so that a kernel can give the same bits.

#include "qmill/ir/cache.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "capped_product.h"
#include "ops/common.h"

namespace qmill {
namespace {

constexpr int64_t kBlock = CacheLayout::kBlock;
// Adding this leaves the nearest whole number in the low bits.
constexpr float kNoFraction = 0x1.8p23F;

// Gives the code of the least step in which the row fits.
template <int64_t Stride>
int8_t RoundRow(const float* __restrict row, int64_t size,
                int8_t* __restrict out) {
  // As integers, sizes keep their order, and the loop is vectorized.
  int32_t largest = 0;
  for (int64_t i = 0; i < size; ++i)
    largest = std::max(largest, std::bit_cast<int32_t>(row[i]) & INT32_MAX);
  const int32_t above =
      ((std::bit_cast<int32_t>(std::bit_cast<float>(largest) / 127) - 1) >>
       CacheLayout::kStepShift) +
      1;
  const auto code = static_cast<int8_t>(
      std::clamp(above - CacheLayout::kStepBias, -128, 127));
  const float per_unit = 1 / CacheLayout::StepOf(code);
  for (int64_t i = 0; i < size; ++i) {
    out[i * Stride] = static_cast<int8_t>(
        std::bit_cast<int32_t>(row[i] * per_unit + kNoFraction));
  }
  return code;
}

// e^x for x <= 0.
float Decay(float x) {
  if (x < -80) return 0;
  const float shifted = std::fma(x, 1.44269504F, kNoFraction);
  const float rest = std::fma(shifted - kNoFraction, -0.693147181F, x);
  float series = 0.00829031F;
  for (const float term : {0.0418979F, 0.166676F, 0.4999915F, 0.9999997F, 1.0F})
    series = std::fma(series, rest, term);
  return series *
         std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
}

// `rows` is [1, heads or a multiple, positions, size].
absl::Status CheckRows(const Node& rows, const Node& cache,
                       const Node& positions) {
  const Shape& shape = rows.shape();
  QMILL_REQUIRE(
      IsFloat32(rows) && shape.size() == 4 && shape[0] == 1 &&
          Product(shape) > 0 &&
          positions.tensor() == TensorType({ScalarType::kInt32, {shape[2]}}),
      "expected float32[1,heads,count,size], and int32[count] of positions");
  const Shape& stored = cache.shape();
  QMILL_REQUIRE(
      stored.size() == 3 && Product(stored) > 0 && shape[1] % stored[0] == 0 &&
          cache.tensor() ==
              CacheLayout::TypeFor(stored[0], stored[1] * kBlock, shape[3]),
      "a cache of ", ToString(cache.tensor()), " does not suit ",
      ToString(shape));
  return absl::OkStatus();
}

absl::StatusOr<Type> InferAppend(const Node& node) {
  QMILL_RETURN_IF_ERROR(
      CheckRows(node.operand(1), node.operand(0), node.operand(3)));
  QMILL_REQUIRE(node.operand(1).tensor() == node.operand(2).tensor() &&
                    node.operand(1).shape()[1] == node.operand(0).shape()[0],
                "keys and values must be alike, with the cache's heads");
  return node.operand(0).type();
}

absl::Status EvaluateAppend(const Node&, Inputs in, Outputs out) {
  out[0].Assign(in[0]);
  const CacheLayout layout(in[0].shape());
  for (int64_t head = 0; head < layout.heads(); ++head) {
    layout.Append(in[1].data<float>(), in[2].data<float>(), in[3], head,
                  out[0].mutable_data<int8_t>());
  }
  return absl::OkStatus();
}

absl::StatusOr<Type> InferAttention(const Node& node) {
  QMILL_RETURN_IF_ERROR(
      CheckRows(node.operand(0), node.operand(1), node.operand(2)));
  return node.operand(0).type();
}

void Attend(const float* query, float scale, const CacheLayout& layout,
            const int8_t* head, int64_t seen, float* out) {
  const auto block_of = [&](int64_t j) { return head + layout.BlockOf(0, j); };
  std::vector<float> scores(seen);
  for (int64_t j = 0; j < seen; ++j) {
    const int8_t* key = block_of(j) + j % kBlock;
    for (int64_t c = 0; c < layout.size(); ++c)
      scores[j] =
          std::fma(query[c], static_cast<float>(key[c * kBlock]), scores[j]);
    scores[j] =
        scores[j] * CacheLayout::StepOf(key[layout.key_steps()]) * scale;
  }
  const float max = std::ranges::max(scores);
  std::array<float, kBlock> sums{};
  std::fill_n(out, layout.size(), 0);
  for (int64_t j = 0; j < seen; ++j) {
    const float power = Decay(scores[j] - max);
    sums[j % kBlock] += power;
    const float weight =
        power *
        CacheLayout::StepOf(block_of(j)[layout.value_steps() + j % kBlock]);
    const int8_t* value =
        block_of(j) + layout.values() + j % kBlock * layout.size();
    for (int64_t c = 0; c < layout.size(); ++c)
      out[c] = std::fma(weight, static_cast<float>(value[c]), out[c]);
  }
  for (int64_t half = kBlock / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  for (int64_t c = 0; c < layout.size(); ++c) out[c] *= 1 / sums[0];
}

absl::Status EvaluateAttention(const Node& node, Inputs in, Outputs out) {
  const CacheLayout layout(in[1].shape());
  const int64_t count = in[2].size();
  const int64_t rows = in[0].size() / layout.size();
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t last = std::clamp<int64_t>(in[2].data<int32_t>()[row % count],
                                             0, layout.capacity() - 1);
    Attend(
        in[0].data<float>() + row * layout.size(), node.Float("scale"), layout,
        in[1].data<int8_t>() + layout.BlockOf(row / (rows / layout.heads()), 0),
        last + 1, out[0].mutable_data<float>() + row * layout.size());
  }
  return absl::OkStatus();
}

// For a cache that is half full.
int64_t AttentionMacs(const Node& node) {
  return CappedProduct(node.tensor().elements(),
                       CacheLayout(node.operand(1).shape()).capacity());
}

}  // namespace

TensorType CacheLayout::TypeFor(int64_t heads, int64_t capacity, int64_t size) {
  return {ScalarType::kInt8,
          {heads, (capacity + kBlock - 1) / kBlock, 2 * kBlock * (size + 1)}};
}

void CacheLayout::Append(const float* keys, const float* values,
                         const Tensor& positions, int64_t head,
                         int8_t* cache) const {
  for (int64_t i = 0; i < positions.size(); ++i) {
    const int64_t position = positions.data<int32_t>()[i];
    if (position < 0 || position >= capacity()) continue;
    const int64_t row = (head * positions.size() + i) * size_;
    const int64_t at = position % kBlock;
    int8_t* const block = cache + BlockOf(head, position);
    block[key_steps() + at] = RoundRow<kBlock>(keys + row, size_, block + at);
    block[value_steps() + at] =
        RoundRow<1>(values + row, size_, block + this->values() + at * size_);
  }
}

void AddCacheOps(Registrar& registrar) {
  registrar.AddOp("cache_append")
      .Summary(
          "The cache with keys and values at those positions, each in int8 "
          "under its own step")
      .Input("cache")
      .Input("keys")
      .Input("values")
      .Input("positions")
      .Traits(kPure | kUpdatesOperand)
      .Infer(InferAppend)
      .Attach(Evaluate{EvaluateAppend});
  registrar.AddOp("cache_attention")
      .Summary("Attention of each query to the cache, up to its own position")
      .Input("q")
      .Input("cache")
      .Input("positions")
      .Attr("scale", 1.0)
      .Traits(kPure)
      .Infer(InferAttention)
      .Attach(Evaluate{EvaluateAttention})
      .Attach(CountMacs{AttentionMacs});
}

}  // namespace qmill
