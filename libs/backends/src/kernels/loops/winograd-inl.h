// The transforms of Winograd's F(2x2, 3x3), for floats and for integers.

template <typename T>
void ToWinograd(const WinogradTiles& shared) {
  const WinogradTiles tiles = shared;
  const hn::ScalableTag<T> d;
  for (int64_t t = 0; t < tiles.count; ++t) {
    for (int64_t c = 0; c < tiles.pixel_bytes; c += kVectorBytes) {
      const std::byte* corner = tiles.band + tiles.offsets[t] + c;
      std::byte* to = tiles.planes + t * tiles.plane_pixel_bytes + c;
      // Each row of the result is row `a` plus or minus row `b`.
      const auto put_row =
          [&](int a, int b, bool adds) __attribute__((always_inline)) HWY_ATTR {
            hn::Vec<decltype(d)> row[4];
            QMILL_UNROLL for (int x = 0; x < 4; ++x) {
              const std::byte* column = corner + x * tiles.pixel_bytes;
              const auto first = LoadBytes(d, column + a * tiles.row_bytes);
              const auto second = LoadBytes(d, column + b * tiles.row_bytes);
              row[x] = adds ? first + second : first - second;
            }
            StoreBytes(row[0] - row[2], to);
            StoreBytes(row[1] + row[2], to += tiles.plane_bytes);
            StoreBytes(row[2] - row[1], to += tiles.plane_bytes);
            StoreBytes(row[1] - row[3], to += tiles.plane_bytes);
            to += tiles.plane_bytes;
          };
      put_row(0, 2, false);
      put_row(1, 2, true);
      put_row(2, 1, false);
      put_row(1, 3, false);
    }
  }
}

// Integer weights were scaled by 4 to stay whole. Sums on the way may wrap.
template <typename Lane>
void FromWinograd(const WinogradProducts& shared) {
  const WinogradProducts products = shared;
  const hn::ScalableTag<Lane> d;
  using Vector = hn::Vec<decltype(d)>;
  constexpr int64_t kWidth = 2 * kLanes;
  for (int64_t v = 0; v < products.vectors * kLanes; v += kLanes) {
    const Vector bias =
        hn::LoadU(d, static_cast<const Lane*>(products.bias) + v);
    const auto put = [&](Vector sum, Lane* to) HWY_ATTR {
      if constexpr (std::is_integral_v<Lane>) sum = hn::ShiftRight<2>(sum);
      hn::StoreU(sum + bias, d, to);
    };
    const Lane* from = static_cast<const Lane*>(products.planes) + v;
    Lane* to = static_cast<Lane*>(products.sums) + v;
    for (int64_t t = 0; t < products.count; ++t) {
      Vector left[4];
      Vector right[4];
      QMILL_UNROLL for (int y = 0; y < 4; ++y) {
        Vector row[4];
        QMILL_UNROLL for (int x = 0; x < 4; ++x) {
          row[x] = hn::LoadU(d, from + (4 * y + x) * products.plane_stride);
        }
        left[y] = row[0] + row[1] + row[2];
        right[y] = row[1] - row[2] - row[3];
      }
      put(right[1] - right[2] - right[3], to);
      put(left[1] - left[2] - left[3], to + kWidth);
      put(right[0] + right[1] + right[2], to + 2 * kWidth);
      put(left[0] + left[1] + left[2], to + 3 * kWidth);
      from += kWidth;
      to += 4 * kWidth;
    }
  }
}
