#ifndef QMILL_SERIALIZERS_TFLITE_EXPORT_TARGET_NODE_H_
#define QMILL_SERIALIZERS_TFLITE_EXPORT_TARGET_NODE_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/legal_form.h"
#include "export/model_builder.h"

namespace qmill::tflite_export {

// A node on its way into a model, with the pieces that converters share.
struct TargetNode {
  const Node& node;
  const Registry& registry;
  ModelBuilder& model;
  std::vector<TensorId> inputs;
  // Why TFLite may not give qmill's bytes.
  std::vector<std::string> caveats;

  const TensorType& type(TensorId x) const { return model.type(x); }

  // An operator whose result has the scalar type and scale of its first input.
  TensorId Like(Builtin code, std::vector<TensorId> operands, Shape shape,
                OptionsTable options = {});
  TensorId Unary(Builtin code, TensorId x, OptionsTable options = {});
  TensorId Binary(Builtin code, TensorId a, TensorId b);
  // One stored number, in the type and scale of `like`.
  TensorId Scalar(TensorId like, double value);
  TensorId Cast(TensorId x, ScalarType to);
  TensorId Gather(TensorId x, int64_t axis, const Ints& indices);
  // Limits the stored numbers.
  TensorId Clamp(TensorId x, Range bounds);
  TensorId Pad(TensorId x, const Ints& before, const Ints& after,
               TensorId fill);
  TensorId Slice(TensorId x, const Ints& begin, const Ints& steps,
                 const Shape& shape);
  absl::StatusOr<TensorId> Transpose(TensorId x, const Ints& permutation);

  // The node's clip or clamp, in stored numbers.
  Range Bounds() const;
};

using Converter = std::function<absl::StatusOr<TensorId>(TargetNode&)>;
using Converters = std::map<std::string, Converter>;

void AddArithmeticConverters(Converters& converters);
void AddTensorConverters(Converters& converters);
Limits AllLimits();

}  // namespace qmill::tflite_export

#endif  // QMILL_SERIALIZERS_TFLITE_EXPORT_TARGET_NODE_H_
