#include <cstring>

#include "kernels/chunked.h"
#include "kernels/output_stage.h"

namespace qmill {

std::unique_ptr<HostKernel> MakeRotate(const Node& node, const Simd& simd) {
  const ScalarType type = node.operand(0).scalar();
  const std::optional<Element> element = ElementOf(type);
  const int64_t block = node.Int("block");
  const int64_t zero_point = node.Int("input_zero_point");
  if (!element) return nullptr;
  const int64_t largest = block << (IsFloat(type) ? 0 : BitsOf(type));
  const std::optional<Epilogue> epilogue =
      MakeEpilogue(node, OneChannel(), {-largest, largest});
  const bool stays_wide = node.scalar() == ScalarType::kInt48;
  if (!epilogue && !stays_wide) return nullptr;
  return Chunked(
      node,
      [=, &simd](const Chunk& chunk) {
        if (*element == Element::kFloat) {
          std::memcpy(chunk.lanes, chunk.in, chunk.count * sizeof(float));
          simd.rotate_floats(block, chunk.count,
                             reinterpret_cast<float*>(chunk.lanes));
        } else {
          simd.widen(chunk.in, *element, chunk.count, zero_point, INT32_MAX,
                     chunk.lanes);
          simd.rotate(block, chunk.count, chunk.lanes);
        }
        if (stays_wide) {
          std::copy_n(chunk.lanes, chunk.count,
                      reinterpret_cast<int64_t*>(chunk.out));
          return;
        }
        simd.store_run(*epilogue, chunk.lanes, chunk.count, chunk.out);
      },
      block);
}

}  // namespace qmill
