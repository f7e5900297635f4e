#ifndef QMILL_TRANSFORMS_QUANTIZE_MATRIX_H_
#define QMILL_TRANSFORMS_QUANTIZE_MATRIX_H_

#include <cstdint>
#include <vector>

#include "qmill/ir/status.h"

namespace qmill {

// Dense and row-major.
struct Matrix {
  Matrix(int64_t rows, int64_t columns)
      : rows(rows), columns(columns), values(rows * columns) {}

  float* operator[](int64_t row) { return values.data() + row * columns; }
  const float* operator[](int64_t row) const {
    return values.data() + row * columns;
  }

  int64_t rows;
  int64_t columns;
  std::vector<float> values;
};

enum class Product2d : uint8_t {
  kPlain,       // a b
  kTransposed,  // a' b
  kLowerHalf,   // a' b, of which only the lower triangle is wanted
};

// Adds a product to `sum`, with the same bits on any CPU and thread count.
absl::Status AddProduct(const Matrix& a, const Matrix& b, Product2d form,
                        int threads, Matrix& sum);

// L with L L' = h + damping I, from the lower triangle of h.
Matrix Cholesky(const Matrix& h, double damping);
// Turn each column x of `columns` into L^-1 x, and into L'^-1 x.
void SolveLower(const Matrix& l, Matrix& columns);
void SolveUpper(const Matrix& l, Matrix& columns);

// Adds to 32 floats so many rows of 32, each times its factor.
void AddWeightedRows(const float* factors, const float* rows, int64_t count,
                     float* to);

// to += factor * from
void AddScaled(const float* from, float factor, int64_t count, float* to);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_MATRIX_H_
