#ifndef QMILL_BACKENDS_KERNELS_RECAST_H_
#define QMILL_BACKENDS_KERNELS_RECAST_H_

#include "kernels/band.h"
#include "kernels/filters.h"

namespace qmill {

// The convolution that is computed for a layer, and gives the same result with
// fuller vectors. It may fold neighbouring pixels into one with more filters,
// join groups, and drop rows of the window that only ever see padding.
struct Recast {
  // The cheapest by an estimate. It folds only what divides `line` pixels.
  static Recast Of(const ConvGeometry& layer, int64_t line, ScalarType input,
                   const Filters& filters, const Simd& simd);

  // Whether the layer's own weights serve.
  bool keeps_weights() const {
    return fold == 1 && geometry.groups == layer.groups &&
           geometry.window.rows.kernel == layer.window.rows.kernel &&
           geometry.window.columns.kernel == layer.window.columns.kernel;
  }
  // Which of the layer's weights is this one, or -1 if it is 0.
  int64_t SourceOf(int64_t filter, int64_t index) const;

  ConvGeometry layer;
  ConvGeometry geometry;
  Packing packing;
  int64_t fold = 1;
  int64_t dropped_rows = 0;  // At the top.
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_RECAST_H_
