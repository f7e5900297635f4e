// The transforms of Winograd's F(2x2, 3x3), for floats and for integers, and
// of F(4x4, 3x3) for integers.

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

// Calls put(i, value) for six values, made of six that are `step` apart.
template <typename T, typename Put>
HWY_INLINE void ToSixPoints(const T* from, int64_t step, const Put& put) {
  using Vector = hn::Vec<I16>;
  Vector x[6];
  QMILL_UNROLL for (int i = 0; i < 6; ++i) x[i] =
      LoadAs(I16(), from + i * step);
  const Vector even = x[4] - x[2];
  const Vector odd = x[3] - x[1];
  const Vector near_even = x[4] - hn::ShiftLeft<2>(x[2]);
  const Vector near_odd = x[3] - hn::ShiftLeft<2>(x[1]);
  const Vector twice = odd + odd;
  put(0, hn::ShiftLeft<2>(x[0] - x[2]) + even);
  put(1, near_even + near_odd);
  put(2, near_even - near_odd);
  put(3, even + twice);
  put(4, even - twice);
  put(5, x[5] - x[3] - (twice + twice));
}

void ToLargeWinograd(const WinogradTiles& shared) {
  using Byte =
      std::conditional_t<kQuadElement == Element::kInt8, int8_t, uint8_t>;
  constexpr int64_t kWords = 2 * kLanes;
  const WinogradTiles tiles = shared;
  // The zero point cancels in all planes but one.
  const auto excess = hn::Set(I16(), 36 * tiles.zero_point);
  alignas(64) int16_t half_way[36 * kWords];
  for (int64_t t = 0; t < tiles.count; ++t) {
    for (int64_t c = 0; c < tiles.pixel_bytes; c += kWords) {
      const auto* corner =
          reinterpret_cast<const Byte*>(tiles.band) + tiles.offsets[t] + c;
      std::byte* to = tiles.planes + t * tiles.plane_pixel_bytes + 2 * c;
      for (int x = 0; x < 6; ++x) {
        ToSixPoints(corner + x * tiles.pixel_bytes, tiles.row_bytes,
                    [&](int y, auto value) HWY_ATTR {
                      hn::Store(value, I16(), half_way + (6 * y + x) * kWords);
                    });
      }
      for (int y = 0; y < 6; ++y) {
        ToSixPoints(half_way + 6 * y * kWords, kWords,
                    [&](int x, auto value) HWY_ATTR {
                      StoreBytes(x == 1 && y == 1 ? value - excess : value,
                                 to + (6 * y + x) * tiles.plane_bytes);
                    });
      }
    }
  }
}

// The sums come out 576 times too large, modulo 2^32. Of that, 9 has an
// inverse.
void FromLargeWinograd(const WinogradProducts& shared) {
  const WinogradProducts products = shared;
  constexpr int64_t kWidth = 2 * kLanes;
  const IntVector ninth = hn::Set(I32(), 954437177);
  // Calls put(i, value) for four values, made of six that are `step` apart.
  const auto transform =
      [](const int32_t* from, int64_t step, const auto& put)
          __attribute__((always_inline)) HWY_ATTR {
            IntVector x[6];
            QMILL_UNROLL for (int i = 0; i < 6; ++i) x[i] =
                hn::LoadU(I32(), from + i * step);
            const IntVector near_sum = x[1] + x[2];
            const IntVector near_difference = x[1] - x[2];
            const IntVector far_sum = x[3] + x[4];
            const IntVector far_twice = hn::ShiftLeft<1>(x[3] - x[4]);
            put(0, x[0] + near_sum + far_sum);
            put(1, near_difference + far_twice);
            put(2, near_sum + hn::ShiftLeft<2>(far_sum));
            put(3, near_difference + hn::ShiftLeft<2>(far_twice + x[5]));
          };
  alignas(64) int32_t half_way[24 * kLanes];
  for (int64_t t = 0; t < products.count; ++t) {
    for (int64_t v = 0; v < products.vectors * kLanes; v += kLanes) {
      const IntVector bias =
          hn::LoadU(I32(), static_cast<const int32_t*>(products.bias) + v);
      const int32_t* from =
          static_cast<const int32_t*>(products.planes) + t * kWidth + v;
      int32_t* last =
          static_cast<int32_t*>(products.sums) + (16 * t + 15) * kWidth + v;
      for (int64_t x = 0; x < 6; ++x) {
        transform(from + x * products.plane_stride, 6 * products.plane_stride,
                  [&](int y, IntVector value) HWY_ATTR {
                    hn::Store(value, I32(), half_way + (6 * y + x) * kLanes);
                  });
      }
      for (int64_t y = 0; y < 4; ++y) {
        transform(half_way + 6 * y * kLanes, kLanes,
                  [&](int x, IntVector value) HWY_ATTR {
                    hn::StoreU(hn::ShiftRight<6>(value * ninth) + bias, I32(),
                               last - (4 * y + x) * kWidth);
                  });
      }
    }
  }
}
