#include "kernels/self_check.h"

#include <array>
#include <cstring>
#include <random>

namespace qmill {
namespace {

constexpr int64_t kRows = 2 * kTileSide;
constexpr int64_t kSteps = kTileSide;
constexpr int64_t kRowBytes = 4 * kSteps;
constexpr int64_t kWidest = 2 * kMaxLanes;

struct Problem {
  Problem() {
    std::minstd_rand random;
    for (std::byte& x : input) x = static_cast<std::byte>(random() >> 8);
    for (std::byte& x : weights) x = static_cast<std::byte>(random() >> 8);
    for (int64_t row = 0; row < kRows; ++row) offsets[row] = row * kRowBytes;
  }

  alignas(64) std::array<std::byte, kRows * kRowBytes + kOverrun> input;
  alignas(64) std::array<std::byte, 4 * kSteps * kWidest> weights;
  alignas(64) std::array<int32_t, kWidest> bias{};
  std::array<int32_t, kRows> offsets;
};

template <typename X, typename Weight>
bool Multiplies(const Simd& simd, Packing packing, const Problem& problem) {
  if (!simd.Has(packing)) return true;
  constexpr Segment kAll{0, kSteps};
  alignas(64) std::array<uint32_t, kRows * kWidest> sums;
  simd.multiply[static_cast<int>(packing)](
      {.input = problem.input.data(),
       .row_offsets = problem.offsets.data(),
       .rows = kRows,
       .segments = &kAll,
       .segment_count = 1,
       .weights = problem.weights.data(),
       .bias = problem.bias.data(),
       .vectors = 2,
       .sums = sums.data(),
       .tiles = {.stride = kRowBytes, .is_signed = std::is_signed_v<X>}});
  const int64_t width = 2 * simd.lanes;
  // Each filter and each row is checked, but not every pair of them.
  for (int64_t row = 0; row < kRows; ++row) {
    const int64_t filter = row % width;
    uint32_t sum = 0;
    for (int64_t at = 0; at < kRowBytes; at += sizeof(X)) {
      X x;
      Weight weight;
      std::memcpy(&x, &problem.input[row * kRowBytes + at], sizeof x);
      std::memcpy(&weight,
                  &problem.weights[(at / 4 * width + filter) * 4 + at % 4],
                  sizeof weight);
      sum += x * weight;
    }
    if (sum != sums[row * width + filter]) return false;
  }
  return true;
}

bool IsSound(const Simd& simd, const Problem& problem) {
  using enum Packing;
  return Multiplies<int16_t, int16_t>(simd, kPairs, problem) &&
         (simd.quad_element == Element::kInt8
              ? Multiplies<int8_t, int8_t>(simd, kQuads, problem)
              : Multiplies<uint8_t, int8_t>(simd, kQuads, problem)) &&
         Multiplies<int8_t, int8_t>(simd, kTiles, problem) &&
         Multiplies<uint8_t, int8_t>(simd, kTiles, problem);
}

}  // namespace

std::vector<const Simd*> SoundTables(std::vector<const Simd*> tables,
                                     std::ostream& warnings) {
  const Problem problem;
  std::erase_if(tables, [&](const Simd* simd) {
    if (IsSound(*simd, problem)) return false;
    warnings
        << "warning: the instruction set '" << simd->isa
        << "' gives wrong sums on this machine, so qmill does not use it\n";
    return true;
  });
  return tables;
}

}  // namespace qmill
