#include "kernels/recast.h"

#include <algorithm>
#include <vector>

#include "kernels/kernels.h"

namespace qmill {
namespace {

constexpr int64_t kLargestFold = 16;
// Zeros are added only to filters that then still fit the first-level cache.
constexpr int64_t kMostSpreadWeights = 40 << 10;
// Deeper than this, a plane of bytes could overflow its sums.
constexpr int64_t kDeepestSplit = 1 << 16;

Recast WithoutUnusedRows(const ConvGeometry& layer) {
  Recast recast{layer, layer};
  WindowAxis& rows = recast.geometry.window.rows;
  const int64_t last = rows.output() - 1;
  for (; rows.kernel > 1 && rows.Source(last, 0) < 0 &&
         rows.leading_pad >= rows.dilation;
       --rows.kernel, ++recast.dropped_rows)
    rows.leading_pad -= rows.dilation;
  for (; rows.kernel > 1 && rows.Source(0, rows.kernel - 1) >= rows.input &&
         rows.trailing_pad >= rows.dilation;
       --rows.kernel)
    rows.trailing_pad -= rows.dilation;
  return recast;
}

// With one group, and a window that covers `fold` of the layer's.
Recast Spread(Recast recast, int64_t fold) {
  ConvGeometry& geometry = recast.geometry;
  recast.fold = fold;
  geometry.groups = 1;
  geometry.filters *= fold;
  if (recast.layer.is_pointwise()) {
    geometry.window.rows.input /= fold;
    geometry.channels *= fold;
    return recast;
  }
  WindowAxis& columns = geometry.window.columns;
  columns.kernel = (fold - 1) * columns.stride + columns.span();
  columns.dilation = 1;
  columns.stride *= fold;
  return recast;
}

// The same for a depthwise product, whose taps stay as they are.
Recast Folded(Recast recast, int64_t fold) {
  recast.fold = recast.geometry.fold = fold;
  if (recast.layer.is_pointwise()) {
    recast.geometry.window.rows.input /= fold;
    recast.geometry.window.columns.input = fold;
  }
  return recast;
}

std::vector<Packing> PackingsFor(const Recast& recast, ScalarType input,
                                 const Filters& filters, const Simd& simd) {
  using enum Packing;
  const ConvGeometry& geometry = recast.geometry;
  const bool depthwise = geometry.is_depthwise();
  if (filters.is_float()) return {depthwise ? kDepthwiseFloats : kFloats};
  const bool has_bytes = filters.fit_bytes && SizeOf(input) == 1;
  std::vector<Packing> packings;
  const auto offer = [&](bool suits, Packing packing) {
    if (suits && simd.Has(packing)) packings.push_back(packing);
  };
  if (depthwise) {
    offer(has_bytes && geometry.window.rows.span() >= 3, kDepthwiseQuads);
    offer(true, kDepthwisePairs);
    return packings;
  }
  offer(has_bytes, kQuads);
  // Spreading pairs other weights than those that were checked.
  offer(has_bytes && filters.pairs_fit_words &&
            (recast.keeps_weights() || recast.layer.depth() % 2 == 0),
        kSmallQuads);
  // Weights that are used once cost what it costs to fetch them.
  offer(filters.fit_bytes && geometry.pixels() == 1, kBytePairs);
  offer(true, kPairs);
  if (filters.fit_bytes && geometry.pixels() > 1) {
    offer(has_bytes, kTiles);
    offer(!has_bytes && geometry.filter_size() <= kDeepestSplit, kSplitTiles);
  }
  return packings;
}

// The rows that tiles compute, with those that lie between lines.
double RowsOfTiles(const ConvGeometry& geometry) {
  const auto& [rows, columns] = geometry.window;
  const int64_t between_lines =
      rows.stride *
      DivideUp(columns.leading_pad + columns.input + columns.trailing_pad,
               columns.stride);
  const int64_t line =
      std::min(between_lines, RoundUp(geometry.width(), kTileSide));
  return static_cast<double>(geometry.images) *
         RoundUp((rows.output() - 1) * line + geometry.width(), kTileSide);
}

// In steps of one vector. The figures are fitted to profiles.
double CostOf(const Recast& recast, const Simd& simd) {
  const ConvGeometry& geometry = recast.geometry;
  const auto& [rows, columns] = geometry.window;
  const Packing packing = recast.packing;
  const int64_t groups = IsDepthwise(packing) ? 1 : geometry.groups;
  const int64_t vectors = DivideUp(geometry.results() / groups, simd.lanes);
  // A lone vector loads as much input as two do.
  const double load = groups * (vectors + 0.5 * (vectors % 2));
  const double storing = packing == Packing::kFloats ? 3 : 6;
  if (IsDepthwise(packing)) {
    const int64_t per_step = SlotsPerStep(packing);
    const double steps =
        columns.kernel *
        (per_step == 1 ? rows.kernel : DivideUp(rows.kernel + 1, per_step));
    return geometry.pixels() * load *
           (1.3 * steps + storing + 2 * columns.stride);
  }
  const int64_t joined = geometry.joined_taps();
  const int64_t segments = geometry.window.taps() / joined;
  const int64_t steps =
      DivideUp(joined * geometry.depth(), SlotsPerStep(packing));
  if (!IsTiles(packing)) {
    const double each = packing == Packing::kSmallQuads ? 1.5 : 1;
    return geometry.pixels() * load *
           (segments * (each * steps + 0.3) + storing);
  }
  const int planes = packing == Packing::kSplitTiles ? 2 : 1;
  const auto tiles = [&](double rounds) {
    return load * (planes * (rounds + 3) + storing);
  };
  if (geometry.gathers) {
    const double copies = segments * DivideUp(steps, kTileSide);
    return geometry.images *
           static_cast<double>(
               RoundUp(geometry.pixels() / geometry.images, kTileSide)) *
           (planes * (2.5 * copies + 2) +
            tiles(2.2 * DivideUp(geometry.filter_size(), 64)));
  }
  // Tiles load rows that cross lines of the cache slowly.
  const bool is_aligned =
      geometry.channels * columns.stride % 64 == 0 &&
      (geometry.channels % 64 == 0 ? geometry.depth() % 64 == 0
                                   : segments == 1);
  return RowsOfTiles(geometry) * tiles(segments * DivideUp(steps, kTileSide) *
                                       (is_aligned ? 2.2 : 3.5));
}

}  // namespace

Recast Recast::Of(const ConvGeometry& layer, int64_t line, ScalarType input,
                  const Filters& filters, const Simd& simd) {
  const Recast trimmed = WithoutUnusedRows(layer);
  std::vector<Recast> forms = {trimmed};
  // Zeros times an infinity would spoil other samples or groups.
  const bool may_spread =
      !filters.is_float() || (layer.groups == 1 && !layer.is_pointwise());
  for (int64_t fold = 1; fold <= kLargestFold && line % fold == 0; fold *= 2) {
    // The weights would grow for a handful of pixels.
    if (fold > 1 && layer.pixels() < kTileSide * fold / 2) break;
    if (layer.is_depthwise() && layer.window.columns.stride == 1 && fold > 1)
      forms.push_back(Folded(trimmed, fold));
    const Recast spread = Spread(trimmed, fold);
    const double weights = static_cast<double>(spread.geometry.filters) *
                           spread.geometry.filter_size();
    if (may_spread && weights * SizeOf(input) <= kMostSpreadWeights)
      forms.push_back(spread);
  }
  Recast best = trimmed;
  double least = HUGE_VAL;
  const auto consider = [&](const Recast& form) {
    // A plainer form stays unless this one is clearly cheaper.
    if (const double cost = CostOf(form, simd); cost < 0.96 * least) {
      least = cost;
      best = form;
    }
  };
  for (Recast& form : forms) {
    for (const Packing packing : PackingsFor(form, input, filters, simd)) {
      form.packing = packing;
      consider(form);
      if (!IsTiles(packing) || form.geometry.groups > 1) continue;
      Recast gathered = form;
      gathered.geometry.gathers = true;
      consider(gathered);
    }
  }
  return best;
}

int64_t Recast::SourceOf(int64_t filter, int64_t index) const {
  const WindowAxis& own = layer.window.columns;
  const int64_t pixel = filter / layer.filters;
  filter %= layer.filters;
  const int64_t first =
      filter * layer.filter_size() + dropped_rows * own.kernel * layer.depth();
  if (IsDepthwise(packing) || (fold == 1 && geometry.groups == layer.groups &&
                               geometry.window.columns.kernel == own.kernel))
    return first + index;
  // The row of a window is a run of pixels.
  const int64_t run = geometry.filter_size() / geometry.window.rows.kernel;
  const int64_t column = index % run / layer.channels - pixel * own.stride;
  const int64_t channel = index % layer.channels;
  if (column < 0 || column >= own.span() || column % own.dilation != 0 ||
      channel / layer.depth() != filter / (layer.filters / layer.groups))
    return -1;
  return first +
         (index / run * own.kernel + column / own.dilation) * layer.depth() +
         channel % layer.depth();
}

}  // namespace qmill
