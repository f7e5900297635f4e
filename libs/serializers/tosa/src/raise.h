#ifndef QMILL_SERIALIZERS_TOSA_RAISE_H_
#define QMILL_SERIALIZERS_TOSA_RAISE_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "manifest.h"
#include "program.h"
#include "qmill/ir/builder.h"

// From TOSA to the IR. Only the model's inputs and outputs have scales.
namespace qmill::tosa {

absl::StatusOr<Graph> Raise(const Program& program, const Scales& scales,
                            const Registry& registry);

// The same stored numbers, with these scales or with none.
NodeOr WithScales(const NodeOr& x, const Quantization& scales,
                  GraphBuilder& builder);

// An operator as its converter sees it.
struct Call {
  const Node* x() const { return inputs[0]; }
  // A list of this length.
  absl::StatusOr<Ints> List(const char* name, size_t length) const;

  const Operator& op;
  std::vector<const Node*> inputs;
  const TensorType& result;  // As the file declares it.
  // Whether nothing else reads the first input.
  bool owns_input;
  GraphBuilder& b;
};

struct Raiser {
  size_t inputs;  // At least.
  std::function<NodeOr(const Call&)> raise;
};
using Raisers = std::map<std::string, Raiser>;

// For every operator with one result and no nested graph.
Raisers MakeRaisers();

}  // namespace qmill::tosa

#endif  // QMILL_SERIALIZERS_TOSA_RAISE_H_
