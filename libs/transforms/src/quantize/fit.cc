#include "quantize/fit.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "internal/parallel.h"
#include "qmill/ir/facets.h"
#include "quantize/matrix.h"

namespace qmill {
namespace {

constexpr int64_t kMostPatches = 8192;
// A longer filter is fitted in blocks, each to the error that the others left.
constexpr int64_t kMostColumns = 640;
// Patches overlap, so each tells less than an independent sample would.
constexpr double kPatchesPerSample = 2;

// The inputs under an even spread of a layer's outputs.
class Patches {
 public:
  Patches(const Node& layer, int64_t batches) {
    const int64_t pixels =
        layer.tensor().elements() / layer.tensor().channels();
    const int64_t channels = layer.operand(0).tensor().channels();
    const TensorType& weights = layer.operand(1).tensor();
    taps_ = weights.elements() / weights.shape[0] / weights.channels();
    const FilterTaps::Sources source_of =
        layer.op().Find<FilterTaps>()->sources(layer);
    const int64_t count = std::min(pixels * batches, kMostPatches);
    for (int64_t i = 0; i < count; ++i) {
      // An irrational jitter keeps the stride from favouring some columns.
      const int64_t from = i * pixels * batches / count;
      const int64_t span = (i + 1) * pixels * batches / count - from;
      const int64_t at = from + static_cast<int64_t>(
                                    std::fmod(i * std::numbers::phi, 1) * span);
      batches_.push_back(at / pixels);
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const int64_t source = source_of(at % pixels, tap);
        offsets_.push_back(source < 0 ? -1 : source * channels);
      }
    }
  }

  int64_t size() const { return std::ssize(batches_); }
  int64_t taps() const { return taps_; }

  // A row of real values for each patch. Columns are numbered by channel, and
  // then by tap.
  Matrix Gather(absl::Span<const Tensor> batches, int64_t first,
                int64_t count) const {
    switch (batches[0].scalar()) {
      case ScalarType::kInt8:
        return GatherAs<int8_t>(batches, first, count);
      case ScalarType::kInt16:
        return GatherAs<int16_t>(batches, first, count);
      default:
        return GatherAs<float>(batches, first, count);
    }
  }

 private:
  template <typename T>
  Matrix GatherAs(absl::Span<const Tensor> batches, int64_t first,
                  int64_t count) const {
    const float scale = batches[0].type().quantization.scale();
    const float zero = batches[0].type().quantization.zero_point();
    Matrix rows(size(), count);
    for (int64_t i = 0; i < size(); ++i) {
      for (int64_t start = 0; start < std::min(taps_, count); ++start) {
        const int64_t offset = offsets_[i * taps_ + (first + start) % taps_];
        if (offset < 0) continue;
        const T* x =
            batches[batches_[i]].data<T>() + offset + (first + start) / taps_;
        for (int64_t c = start; c < count; c += taps_) {
          rows[i][c] = (*x++ - zero) * scale;
        }
      }
    }
    return rows;
  }

  int64_t taps_;
  Ints batches_;
  Ints offsets_;  // For each patch and tap; -1 in the padding.
};

// Subtracts from each column its mean, and gives those.
std::vector<float> Center(Matrix& rows) {
  std::vector<float> means(rows.columns);
  for (int64_t i = 0; i < rows.rows; ++i) {
    AddScaled(rows[i], 1.0F / rows.rows, rows.columns, means.data());
  }
  for (int64_t i = 0; i < rows.rows; ++i) {
    AddScaled(means.data(), -1, rows.columns, rows[i]);
  }
  return means;
}

Floats ColumnEnergies(const Matrix& rows) {
  Floats energies(rows.columns);
  for (int64_t i = 0; i < rows.rows; ++i) {
    for (int64_t c = 0; c < rows.columns; ++c) {
      energies[c] += static_cast<double>(rows[i][c]) * rows[i][c];
    }
  }
  return energies;
}

// James and Stein's share of an estimate to keep, if chance alone would explain
// that much.
double Shrinkage(double explained, double by_chance) {
  return explained > by_chance ? 1 - by_chance / explained : 0;
}

// Fits the filters of one group. Matrices of weights have a row for each input
// column, and a column for each filter.
class GroupFit {
 public:
  GroupFit(const Node& layer, const LayerInputs& inputs, const Patches& patches,
           int64_t group, int64_t filters, int threads, Tensor& rounded)
      : exact_(layer.operand(1).constant()->data<float>()),
        inputs_(inputs),
        patches_(patches),
        depth_(rounded.type().channels()),
        length_(depth_ * patches.taps()),
        first_column_(group * length_),
        first_filter_(group * filters),
        filters_(filters),
        threads_(threads),
        rounded_(rounded),
        missing_(patches.size(), filters),
        mean_missing_(filters) {
    for (int64_t f = 0; f < filters; ++f) {
      scales_.push_back(rounded.type().quantization.scale(first_filter_ + f));
    }
  }

  absl::Status Run(int limit, Floats& bias_shifts) {
    limit_ = limit;
    const int64_t blocks = (length_ + kMostColumns - 1) / kMostColumns;
    const auto start = [&](int64_t block) { return block * length_ / blocks; };
    for (int64_t b = 0; b < blocks; ++b) {
      QMILL_RETURN_IF_ERROR(AddInputError(start(b), start(b + 1) - start(b)));
    }
    for (int64_t b = 0; b < blocks; ++b) {
      QMILL_RETURN_IF_ERROR(Round(start(b), start(b + 1) - start(b)));
    }
    const Floats energies = ColumnEnergies(missing_);
    const double count = patches_.size();
    for (int64_t f = 0; f < filters_; ++f) {
      const double mean = mean_missing_[f];
      if (!std::isfinite(mean + energies[f])) continue;
      bias_shifts[first_filter_ + f] =
          mean * Shrinkage(mean * mean,
                           kPatchesPerSample * energies[f] / count / count);
    }
    return absl::OkStatus();
  }

 private:
  int64_t WeightIndex(int64_t column, int64_t filter) const {
    return (first_filter_ + filter) * length_ +
           column % patches_.taps() * depth_ + column / patches_.taps();
  }

  Matrix ExactWeights(int64_t first, int64_t count) const {
    Matrix weights(count, filters_);
    for (int64_t c = 0; c < count; ++c) {
      const float* from = exact_ + WeightIndex(first + c, 0);
      for (int64_t f = 0; f < filters_; ++f) weights[c][f] = from[f * length_];
    }
    return weights;
  }

  // `x` is centered, and had these `means`.
  absl::Status AddMissing(const Matrix& x, const std::vector<float>& means,
                          const Matrix& weights) {
    for (int64_t c = 0; c < weights.rows; ++c) {
      AddScaled(weights[c], means[c], filters_, mean_missing_.data());
    }
    return AddProduct(x, weights, Product2d::kPlain, threads_, missing_);
  }

  // What the errors of earlier layers take from the output.
  absl::Status AddInputError(int64_t first, int64_t count) {
    Matrix lost = patches_.Gather(inputs_.exact, first_column_ + first, count);
    AddScaled(
        patches_.Gather(inputs_.quantized, first_column_ + first, count)[0], -1,
        std::ssize(lost.values), lost[0]);
    const std::vector<float> means = Center(lost);
    return AddMissing(lost, means, ExactWeights(first, count));
  }

  absl::Status Round(int64_t first, int64_t count) {
    Matrix x = patches_.Gather(inputs_.quantized, first_column_ + first, count);
    const std::vector<float> means = Center(x);
    Matrix weights = ExactWeights(first, count);
    if (limit_ > 0) QMILL_RETURN_IF_ERROR(Refit(x, weights, first));
    for (int64_t c = 0; c < count; ++c) {
      const int8_t* from = rounded_.data<int8_t>() + WeightIndex(first + c, 0);
      for (int64_t f = 0; f < filters_; ++f) {
        weights[c][f] -= from[f * length_] * scales_[f];
      }
    }
    return AddMissing(x, means, weights);
  }

  absl::Status Refit(const Matrix& x, const Matrix& weights, int64_t first) {
    const int64_t count = x.columns;
    Matrix gram(count, count);
    Matrix correlation(count, filters_);
    QMILL_RETURN_IF_ERROR(
        AddProduct(x, x, Product2d::kLowerHalf, threads_, gram));
    QMILL_RETURN_IF_ERROR(
        AddProduct(x, missing_, Product2d::kTransposed, threads_, correlation));
    double power = 0;
    for (int64_t c = 0; c < count; ++c) power += gram[c][c] / count;
    // Inputs that never vary say nothing about the weights.
    if (!std::isnormal(static_cast<float>(power))) return absl::OkStatus();

    // The strongest inputs go last, so that they are rounded first, while most
    // weights can still make up for them.
    Ints order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {},
                      [&](int64_t c) { return std::pair(gram[c][c], c); });
    Matrix sorted(count, count);
    Matrix wanted(count, filters_);
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(correlation[order[i]], filters_, wanted[i]);
      for (int64_t j = 0; j <= i; ++j) {
        sorted[i][j] =
            gram[std::max(order[i], order[j])][std::min(order[i], order[j])];
      }
    }
    // With few patches for each weight, their statistics are trusted less.
    const double scarcity = static_cast<double>(count) / x.rows;
    const double damping = power * (1e-4 + 0.1 * scarcity * scarcity);
    const Matrix l = Cholesky(sorted, damping);
    // Inputs that others predict to within the damping add no freedom.
    double freedom = 0;
    for (int64_t i = 0; i < count; ++i)
      freedom += 1 - damping / l[i][i] / l[i][i];

    // The change of weights that best restores what the output is missing.
    SolveLower(l, wanted);
    const Floats explained = ColumnEnergies(wanted);
    const Floats missing = ColumnEnergies(missing_);
    SolveUpper(l, wanted);
    for (int64_t f = 0; f < filters_; ++f) {
      const float trust = Shrinkage(
          explained[f], kPatchesPerSample * freedom / x.rows * missing[f]);
      for (int64_t i = 0; i < count; ++i) {
        wanted[i][f] = weights[order[i]][f] + trust * wanted[i][f];
      }
    }
    RoundToNearestPlanes(l, order, first, wanted);
    return absl::OkStatus();
  }

  // Babai's rounding, which GPTQ also is: each weight makes up for the errors
  // of those before it. Leaves the errors in `wanted`.
  void RoundToNearestPlanes(const Matrix& l, const Ints& order, int64_t first,
                            Matrix& wanted) {
    std::vector<float> aim;
    for (int64_t j = l.rows - 1; j >= 0; --j) {
      aim.assign(wanted[j], wanted[j] + filters_);
      for (int64_t i = j + 1; i < l.rows; ++i) {
        AddScaled(wanted[i], -l[i][j] / l[j][j], filters_, aim.data());
      }
      int8_t* to =
          rounded_.mutable_data<int8_t>() + WeightIndex(first + order[j], 0);
      for (int64_t f = 0; f < filters_; ++f) {
        if (std::isfinite(aim[f])) {
          to[f * length_] =
              std::lrint(std::clamp(aim[f] / scales_[f], -limit_, limit_));
        }
        wanted[j][f] = to[f * length_] * scales_[f] - wanted[j][f];
      }
    }
  }

  const float* exact_;
  const LayerInputs& inputs_;
  const Patches& patches_;
  const int64_t depth_;
  const int64_t length_;
  const int64_t first_column_;
  const int64_t first_filter_;
  const int64_t filters_;
  const int threads_;
  Tensor& rounded_;
  float limit_ = 0;
  std::vector<float> scales_;
  // The float output less the quantized one, for each patch and filter, with
  // its mean apart.
  Matrix missing_;
  std::vector<float> mean_missing_;
};

}  // namespace

absl::StatusOr<Floats> FitLayer(const Node& layer, const LayerInputs& inputs,
                                int limit, int threads, Tensor& weights) {
  Floats bias_shifts(weights.shape()[0]);
  // Without the facet, a layer may combine its inputs and weights in any way.
  if (layer.op().Find<FilterTaps>() == nullptr || weights.size() == 0 ||
      layer.tensor().elements() == 0) {
    return bias_shifts;
  }
  const Patches patches(layer, std::ssize(inputs.exact));
  const int64_t groups =
      layer.operand(0).tensor().channels() / weights.type().channels();
  QMILL_RETURN_IF_ERROR(ParallelFor(groups, threads, [&](int, int64_t group) {
    return GroupFit(layer, inputs, patches, group, weights.shape()[0] / groups,
                    groups == 1 ? threads : 1, weights)
        .Run(limit, bias_shifts);
  }));
  return bias_shifts;
}

}  // namespace qmill
