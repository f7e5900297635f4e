#ifndef QMILL_SERIALIZERS_TOSA_LOWER_H_
#define QMILL_SERIALIZERS_TOSA_LOWER_H_

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "emitter.h"
#include "qmill/ir/arithmetic.h"
#include "qmill/ir/format.h"

// From the IR to TOSA, which has fewer types: uint8 is carried as int8 less
// 128, int4 as int8, and int64 as int32. 16-bit floats are computed in float32.
namespace qmill::tosa {

absl::StatusOr<Program> Lower(const Graph& graph, Version version,
                              const WriteMessages& messages);

ScalarType CarrierOf(ScalarType scalar);
// What a number of this type is less when it is carried.
inline int64_t OffsetOf(ScalarType scalar) {
  return scalar == ScalarType::kUint8 ? 128 : 0;
}
// A constant in its carrier.
absl::StatusOr<Tensor> Carried(const Tensor& data);

// A node as its converter sees it.
struct Site {
  Value x() const { return operands[0]; }
  // A zero point of operand `i`, in its carrier.
  int64_t Zero(size_t i, int64_t zero_point) const {
    return zero_point - OffsetOf(node.operand(i).scalar());
  }
  // Floats as they are. Integers and bools as int32, less a zero point.
  Value Number(size_t i, int64_t zero_point = 0) const;
  // The inverse, to the type of the node. Integers wrap.
  Value Stored(Value number) const;
  void Warn(absl::string_view message) const;

  const Node& node;
  Values operands;
  Emitter& e;
  Version version;
  const WriteMessages& messages;
};

using ValueOr = absl::StatusOr<Value>;

// Gives the node's value. The walker reshapes it to the node's shape.
using Converter = std::function<ValueOr(const Site&)>;
using Converters = std::map<std::string, Converter>;

void AddLayerConverters(Converters& converters);
void AddMathConverters(Converters& converters);
void AddMovementConverters(Converters& converters);
void AddNormConverters(Converters& converters);
void AddScalingConverters(Converters& converters);

// Whether TRANSPOSE_CONV2D does what a conv2d_transpose does.
bool TakesTransposedConv(const Node& node);
bool TakesNorm(const Node& node);

// Applies the node's fused clip or requantization, if it has one. `raw` holds
// the channels from `first_channel` on.
ValueOr OutputStage(const Site& site, Value raw, int64_t first_channel = 0);

// Limits stored numbers of the node's type to a range.
Value Clamped(const Site& site, Value x, Range range);

// The way out, for a node that TOSA cannot express in any type.
inline constexpr char kCutOrSplit[] =
    "cut the model before it with --outputs, or export only regions with "
    "--set regions=mla";

}  // namespace qmill::tosa

#endif  // QMILL_SERIALIZERS_TOSA_LOWER_H_
