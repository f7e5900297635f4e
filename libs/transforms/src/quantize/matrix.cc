#include "quantize/matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "internal/parallel.h"
#include "internal/wide_vectors.h"

namespace qmill {
namespace {

constexpr int64_t kTileRows = 4;
constexpr int64_t kTileColumns = 16;
constexpr int64_t kDepth = 128;

using Tile = std::array<float, kTileRows * kTileColumns>;

// `a` is [depth, kTileRows], and `b` is [depth, kTileColumns].
QMILL_WIDE_VECTORS void MultiplyTile(const float* a, const float* b,
                                     int64_t depth, Tile& tile) {
  using Lanes = float __attribute__((vector_size(32)));
  Lanes sums[2 * kTileRows] = {};
  for (int64_t k = 0; k < depth; ++k, a += kTileRows, b += kTileColumns) {
    Lanes left;
    Lanes right;
    std::memcpy(&left, b, sizeof(Lanes));
    std::memcpy(&right, b + kTileColumns / 2, sizeof(Lanes));
#pragma GCC unroll 4
    for (int64_t row = 0; row < kTileRows; ++row) {
      sums[2 * row] += a[row] * left;
      sums[2 * row + 1] += a[row] * right;
    }
  }
  std::memcpy(tile.data(), sums, sizeof(Tile));
}

// Rows `first` to `end` of the product.
void AddRows(const Matrix& a, const Matrix& b, Product2d form, int64_t first,
             int64_t end, Matrix& sum) {
  const int64_t row_step = form == Product2d::kPlain ? a.columns : 1;
  const int64_t depth_step = form == Product2d::kPlain ? 1 : a.columns;
  const auto columns_for = [&](int64_t rows_end) {
    return form == Product2d::kLowerHalf ? std::min(rows_end, b.columns)
                                         : b.columns;
  };
  std::vector<float> panels(kDepth * (b.columns + kTileColumns));
  std::array<float, kDepth * kTileRows> strip{};
  Tile tile;
  for (int64_t start = 0; start < b.rows; start += kDepth) {
    const int64_t depth = std::min(kDepth, b.rows - start);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t c = 0; c < columns_for(end); c += kTileColumns) {
        std::copy_n(b[start + k] + c, std::min(kTileColumns, b.columns - c),
                    &panels[c * kDepth + k * kTileColumns]);
      }
    }
    for (int64_t top = first; top < end; top += kTileRows) {
      const int64_t rows = std::min(kTileRows, end - top);
      for (int64_t r = 0; r < rows; ++r) {
        const float* from = a[0] + (top + r) * row_step + start * depth_step;
        for (int64_t k = 0; k < depth; ++k) {
          strip[k * kTileRows + r] = from[k * depth_step];
        }
      }
      for (int64_t c = 0; c < columns_for(top + rows); c += kTileColumns) {
        MultiplyTile(strip.data(), &panels[c * kDepth], depth, tile);
        const int64_t width = std::min(kTileColumns, b.columns - c);
        for (int64_t r = 0; r < rows; ++r) {
          float* const to = sum[top + r] + c;
          for (int64_t i = 0; i < width; ++i)
            to[i] += tile[r * kTileColumns + i];
        }
      }
    }
  }
}

QMILL_WIDE_VECTORS void AddScaledWide(const float* __restrict from,
                                      float factor, int64_t count,
                                      float* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

QMILL_WIDE_VECTORS void AddWeightedRowsWide(const float* factors,
                                            const float* rows, int64_t count,
                                            float* to) {
  using Lanes = float __attribute__((vector_size(32)));
  Lanes sums[4];
  std::memcpy(sums, to, sizeof sums);
  for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 4
    for (int64_t part = 0; part < 4; ++part) {
      Lanes row;
      std::memcpy(&row, rows + 32 * i + 8 * part, sizeof row);
      sums[part] += factors[i] * row;
    }
  }
  std::memcpy(to, sums, sizeof sums);
}

}  // namespace

void AddWeightedRows(const float* factors, const float* rows, int64_t count,
                     float* to) {
  AddWeightedRowsWide(factors, rows, count, to);
}

void AddScaled(const float* from, float factor, int64_t count, float* to) {
  AddScaledWide(from, factor, count, to);
}

absl::Status AddProduct(const Matrix& a, const Matrix& b, Product2d form,
                        int threads, Matrix& sum) {
  constexpr int64_t kBandRows = 144;
  return ParallelFor((sum.rows + kBandRows - 1) / kBandRows, threads,
                     [&](int, int64_t band) {
                       AddRows(a, b, form, band * kBandRows,
                               std::min((band + 1) * kBandRows, sum.rows), sum);
                       return absl::OkStatus();
                     });
}

Matrix Cholesky(const Matrix& h, double damping) {
  const int64_t size = h.rows;
  Matrix l(size, size);
  // Row j holds column j of L, so that each update is a vector operation.
  std::vector<double> columns(size * size);
  for (int64_t j = 0; j < size; ++j) {
    double* const own = &columns[j * size];
    for (int64_t i = j; i < size; ++i) own[i] = h[i][j];
    for (int64_t k = 0; k < j; ++k) {
      const double* earlier = &columns[k * size];
      const double factor = earlier[j];
      for (int64_t i = j; i < size; ++i) own[i] -= factor * earlier[i];
    }
    // Only rounding in `h` can make a pivot negative.
    own[j] = std::max(own[j], 0.0) + damping;
    const double root = std::sqrt(own[j]);
    for (int64_t i = j; i < size; ++i) l[i][j] = own[i] /= root;
  }
  return l;
}

void SolveLower(const Matrix& l, Matrix& columns) {
  for (int64_t i = 0; i < l.rows; ++i) {
    for (int64_t k = 0; k < i; ++k) {
      AddScaled(columns[k], -l[i][k], columns.columns, columns[i]);
    }
    for (int64_t c = 0; c < columns.columns; ++c) columns[i][c] /= l[i][i];
  }
}

void SolveUpper(const Matrix& l, Matrix& columns) {
  for (int64_t i = l.rows - 1; i >= 0; --i) {
    for (int64_t k = i + 1; k < l.rows; ++k) {
      AddScaled(columns[k], -l[k][i], columns.columns, columns[i]);
    }
    for (int64_t c = 0; c < columns.columns; ++c) columns[i][c] /= l[i][i];
  }
}

}  // namespace qmill
