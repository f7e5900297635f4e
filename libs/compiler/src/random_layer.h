#ifndef QMILL_COMPILER_RANDOM_LAYER_H_
#define QMILL_COMPILER_RANDOM_LAYER_H_

#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/graph.h"

namespace qmill::compiler {

// The numbers that a random layer is made from. Smaller ones give a simpler
// layer, so a failure shrinks by lowering them.
class Choices {
 public:
  // Those that are not given are drawn.
  explicit Choices(uint32_t seed, Ints given = {})
      : seed_(seed), random_(seed), made_(std::move(given)) {}

  int64_t Pick(int64_t least, int64_t most);
  std::string OneOf(const std::vector<std::string>& values) {
    return values[Pick(0, std::ssize(values) - 1)];
  }

  uint32_t seed() const { return seed_; }
  // Each is the distance from its least value.
  const Ints& made() const { return made_; }

 private:
  uint32_t seed_;
  std::mt19937 random_;
  Ints made_;
  size_t next_ = 0;
};

struct RandomLayer {
  // The kinds take turns by `number`.
  static absl::StatusOr<RandomLayer> Make(int64_t number, Choices& choices,
                                          const Registry& registry);

  std::string op;
  // In float.
  Graph graph;
  // How to quantize it, each as "quantize.OPTION=VALUE".
  std::vector<std::string> settings;
};

// Floats spread evenly up to `size`, or integers over all of their type.
Tensor RandomTensor(const TensorType& type, float size, std::mt19937& random);

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_RANDOM_LAYER_H_
