#include "decoder/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "internal/parallel.h"

namespace qmill {
namespace {

constexpr int64_t kWidth = Panels::kWidth;
constexpr int64_t kBlock = Panels::kBlock;

// One number for each filter of a panel.
using Lanes = std::array<float, kWidth>;

// The Hadamard transform down each column.
void RotateColumns(Matrix& m) {
  for (int64_t half = 1; half < RotationFor(m.rows); half *= 2) {
    for (int64_t pair = 0; pair < m.rows / 2; ++pair) {
      float* __restrict low = m[pair + (pair & -half)];
      float* __restrict high = low + half * m.columns;
      for (int64_t c = 0; c < m.columns; ++c) {
        const float other = high[c];
        high[c] = low[c] - other;
        low[c] += other;
      }
    }
  }
}

void Transpose(Matrix& square, bool only_from_below) {
  for (int64_t i = 0; i < square.rows; ++i) {
    for (int64_t j = 0; j < i; ++j) {
      const float below = square[i][j];
      if (!only_from_below) square[i][j] = square[j][i];
      square[j][i] = below;
    }
  }
}

float RoundWithin(float x, float least, float most) {
  constexpr float kNoFraction = 0x1.8p23F;
  return std::min(std::max(x, least), most) + kNoFraction - kNoFraction;
}

// Matrices here have a row for each weight of a filter, and a column for each
// filter. They count in the filter's scale.
class PanelRounder {
 public:
  PanelRounder(const Tensor& weights, int64_t first,
               const std::optional<Matrix>& feedback, Panels& panels)
      : first_(first),
        filters_(std::min(kWidth, panels.filters() - first)),
        depth_(panels.depth()),
        feedback_(feedback),
        panels_(panels),
        exact_(depth_, kWidth),
        errors_(depth_, kWidth),
        aims_(kBlock, kWidth) {
    const float share = 1.0F / RotationFor(depth_);
    for (int64_t f = 0; f < filters_; ++f) {
      const float* filter = weights.data<float>() + (first + f) * depth_;
      for (int64_t i = 0; i < depth_; ++i) exact_[i][f] = filter[i] * share;
    }
    RotateColumns(exact_);
  }

  // Last to first, so that each can make up for all that are rounded.
  void Run() {
    ChooseScales();
    for (int64_t block = depth_ / kBlock - 1; block >= 0; --block) {
      const int64_t start = block * kBlock;
      std::copy_n(exact_[start], kBlock * kWidth, aims_[0]);
      for (int64_t i = 0; i < kBlock; ++i)
        TakeFeedback(start + i, start + kBlock, depth_, aims_[i]);
      const Lanes steps = ChooseSteps(block);
      Lanes counts{};
      for (int64_t i = start + kBlock - 1; i >= start; --i) {
        float* const aim = aims_[i - start];
        TakeFeedback(i, i + 1, start + kBlock, aim);
        for (int64_t f = 0; f < kWidth; ++f) {
          // Two neighbours of 8 bits must sum to at most 128.
          const float other = i % 2 == 0 ? counts[f] : 0;
          counts[f] = panels_.has_steps()
                          ? RoundWithin(aim[f] / steps[f], -8, 7)
                          : RoundWithin(aim[f], std::max(-127.0F, -128 - other),
                                        std::min(127.0F, 128 - other));
          errors_[i][f] = exact_[i][f] - counts[f] * steps[f];
        }
        for (int64_t f = 0; f < filters_; ++f)
          panels_.Set(first_ + f, i, static_cast<int>(counts[f]));
      }
    }
  }

 private:
  void ChooseScales() {
    const float limit = panels_.has_steps() ? 8 * Panels::kLargestStep : 127;
    Lanes scales;
    scales.fill(0x1p-60F);
    for (int64_t i = 0; i < depth_; i += 2) {
      for (int64_t f = 0; f < kWidth; ++f) {
        const float pair = panels_.has_steps()
                               ? 0
                               : std::fabs(exact_[i][f] + exact_[i + 1][f]);
        scales[f] =
            std::max(scales[f], std::max({std::fabs(exact_[i][f]),
                                          std::fabs(exact_[i + 1][f]), pair}) /
                                    limit);
      }
    }
    std::copy_n(scales.begin(), filters_,
                panels_.scales.mutable_data<float>() + first_);
    for (int64_t i = 0; i < depth_; ++i) {
      for (int64_t f = 0; f < kWidth; ++f) exact_[i][f] /= scales[f];
    }
  }

  void TakeFeedback(int64_t weight, int64_t from, int64_t end,
                    float* aim) const {
    if (feedback_)
      AddWeightedRows((*feedback_)[weight] + from, errors_[from], end - from,
                      aim);
  }

  // A step below 0 gives the side with one more count to the weights above 0.
  Lanes ChooseSteps(int64_t block) {
    Lanes best;
    Lanes least;
    best.fill(1);
    least.fill(HUGE_VALF);
    if (!panels_.has_steps()) return best;
    for (int step = -Panels::kLargestStep; step <= Panels::kLargestStep;
         ++step) {
      if (step == 0) continue;
      const float inverse = 1.0F / step;
      Lanes noise{};
      for (int64_t i = 0; i < kBlock; ++i) {
        for (int64_t f = 0; f < kWidth; ++f) {
          const float miss =
              aims_[i][f] - step * RoundWithin(aims_[i][f] * inverse, -8, 7);
          noise[f] += miss * miss;
        }
      }
      for (int64_t f = 0; f < kWidth; ++f) {
        if (noise[f] < least[f])
          std::tie(least[f], best[f]) = std::pair(noise[f], step);
      }
    }
    for (int64_t f = 0; f < filters_; ++f)
      panels_.SetStep(first_ + f, block, static_cast<int>(best[f]));
    return best;
  }

  const int64_t first_;
  const int64_t filters_;
  const int64_t depth_;
  const std::optional<Matrix>& feedback_;
  Panels& panels_;
  Matrix exact_;
  Matrix errors_;
  Matrix aims_;
};

}  // namespace

int64_t RotationFor(int64_t depth) {
  return std::min<int64_t>(depth & -depth, 256);
}

absl::StatusOr<std::optional<Matrix>> FeedbackFor(
    absl::Span<const Tensor> inputs, int threads) {
  constexpr double kDamping = 0.01;
  constexpr int64_t kRowsAtOnce = 1024;
  const int64_t depth = inputs[0].type().channels();
  std::vector<const float*> rows;
  Floats powers;
  for (const Tensor& batch : inputs) {
    for (int64_t at = 0; at < batch.size(); at += depth) {
      const float* row = rows.emplace_back(batch.data<float>() + at);
      powers.push_back(std::inner_product(row, row + depth, row, 0.0));
      if (!std::isfinite(powers.back())) return std::nullopt;
    }
  }
  if (rows.empty()) return std::nullopt;
  // A few tokens are a thousand times the others, and would be all that counts.
  Floats sorted = powers;
  std::ranges::sort(sorted);
  const double most = 16 * sorted[sorted.size() / 2];
  Matrix gram(depth, depth);
  for (int64_t first = 0; first < std::ssize(rows); first += kRowsAtOnce) {
    Matrix x(std::min(kRowsAtOnce, std::ssize(rows) - first), depth);
    for (int64_t i = 0; i < x.rows; ++i) {
      const double power = powers[first + i];
      AddScaled(rows[first + i], power > most ? std::sqrt(most / power) : 1,
                depth, x[i]);
    }
    QMILL_RETURN_IF_ERROR(
        AddProduct(x, x, Product2d::kLowerHalf, threads, gram));
  }
  Transpose(gram, /*only_from_below=*/true);
  // The typical channel sets the damping, as a few may hold nearly all the
  // power.
  std::vector<float> diagonal(depth);
  for (int64_t i = 0; i < depth; ++i)
    diagonal[i] = gram[i][i] * RotationFor(depth);
  const double mean =
      std::reduce(diagonal.begin(), diagonal.end(), 0.0) / depth;
  std::ranges::sort(diagonal);
  const double scarcity = static_cast<double>(depth) / rows.size();
  const double damping =
      diagonal[depth / 2] * (kDamping + scarcity * scarcity) + 1e-4 * mean;
  if (!std::isnormal(static_cast<float>(damping * depth))) return std::nullopt;
  RotateColumns(gram);
  Transpose(gram, /*only_from_below=*/false);
  RotateColumns(gram);
  Matrix feedback = Cholesky(gram, damping);
  Transpose(feedback, /*only_from_below=*/false);
  for (int64_t j = 0; j < depth; ++j) {
    for (int64_t i = depth - 1; i >= j; --i) feedback[j][i] /= feedback[j][j];
  }
  if (!std::ranges::all_of(feedback.values,
                           [](float x) { return std::fabs(x) < 1e6F; }))
    return std::nullopt;
  return feedback;
}

absl::StatusOr<Panels> RoundToPanels(const Tensor& weights, int bits,
                                     const std::optional<Matrix>& feedback,
                                     int threads) {
  Panels panels = Panels::For(weights.shape()[0], weights.shape()[1], bits);
  QMILL_RETURN_IF_ERROR(
      ParallelFor(panels.weights.shape()[0], threads, [&](int, int64_t p) {
        PanelRounder(weights, p * kWidth, feedback, panels).Run();
        return absl::OkStatus();
      }));
  return panels;
}

}  // namespace qmill
