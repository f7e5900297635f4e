#ifndef QMILL_SERIALIZERS_ONNX_EXPORT_GRAPH_WRITER_H_
#define QMILL_SERIALIZERS_ONNX_EXPORT_GRAPH_WRITER_H_

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "common/legal_form.h"
#include "export/target_model.h"
#include "qmill/ir/format.h"

namespace qmill::onnx_export {

// Axis i of an ONNX tensor is axis layout[i] of the node's. A transpose only
// changes this, so NCHW layers follow one another without any.
using Layout = Ints;

Layout PlainLayout(int64_t rank);
Ints InLayout(const Ints& per_axis, const Layout& layout);
int64_t AxisIn(const Layout& layout, int64_t axis);

struct Value {
  TensorId tensor = kAbsent;
  Layout layout;
};

class GraphWriter;

// Gives real numbers, before the node's clip or output stage.
using Converter =
    std::function<absl::StatusOr<Value>(const Node&, GraphWriter&)>;
using Converters = std::map<std::string, Converter>;

// Writes one graph. Converters compute on real numbers, and it puts
// DequantizeLinear before them and QuantizeLinear after, or Casts for bfloat16.
class GraphWriter {
 public:
  GraphWriter(const Registry& registry, const Converters& converters,
              TargetModel& model)
      : registry_(registry),
        converters_(converters),
        model_(model),
        target_(model.graphs.emplace_back()) {}

  const Registry& registry() const { return registry_; }

  absl::Status WriteOutermost(const Graph& graph);

  // The numbers that a node stores, and those that they stand for.
  TensorId Stored(const Node& node, const Layout& layout);
  TensorId Real(const Node& node, const Layout& layout);
  TensorId Real(const Node& node);
  // The layout in which it is at hand.
  const Layout& LayoutOf(const Node& node) const;
  // The same for the weights of a layer.
  TensorId Weights(const Node& node, const Layout& layout);
  // A constant with leading axes of size 1, as real numbers.
  TensorId Broadcastable(const Node& constant, const Layout& layout);

  TensorId Op(std::string type, std::vector<TensorId> inputs,
              Attributes attributes = {});
  std::vector<TensorId> Op(TargetOp op, size_t outputs);
  TensorId Constant(const Tensor& value);
  TensorId Int64s(const Ints& values);
  TensorId Float(double value);
  TensorId Reshape(TensorId x, const Shape& shape);
  TensorId Cast(TensorId x, ScalarType to);
  TensorId Clip(TensorId x, Range bounds);

 private:
  using Tensors = std::vector<TensorId>;

  TensorId NewTensor(const std::string& suffix);
  TensorId Convert(const char* op, TensorId x, const TensorType& type,
                   const Layout& layout);
  TensorId Encode(TensorId real, const TensorType& type, const Layout& layout);
  TensorId Decode(TensorId stored, const TensorType& type,
                  const Layout& layout);
  TensorId RealConstant(const Tensor& value, const Layout& layout);
  TensorId Moved(TensorId x, const Node& node, const Layout& layout);

  absl::StatusOr<Tensors> WriteNodes(const Graph& graph, const Tensors& inputs);
  absl::Status WriteNode(const Node& node);
  absl::StatusOr<Value> Compute(const Node& node);
  absl::StatusOr<Tensors> WriteIf(const Node& node, const Tensors& operands);
  absl::StatusOr<Tensors> WriteLoop(const Node& node, const Tensors& operands);
  absl::StatusOr<TensorId> WriteTest(const Graph& test, const Tensors& state);
  void AddOutputs(const Tensors& tensors, const std::vector<TensorType>& types);

  const Registry& registry_;
  const Converters& converters_;
  TargetModel& model_;
  TargetGraph& target_;
  std::string name_;
  // Stored numbers; but real ones for a wide sum, which ONNX does not have.
  std::map<const Node*, Value> values_;
  std::map<const Node*, Tensors> tuples_;
  // By node, layout and whether they are real.
  std::map<std::tuple<const Node*, Layout, bool>, TensorId> forms_;
  std::map<std::string, std::pair<TensorId, TensorId>> parameters_;
  std::map<std::pair<const Node*, Layout>, TensorId> weights_;
  std::map<TensorId, TensorType> dequantized_from_;
};

absl::Status Export(const Graph& graph, const WriteRequest& request);
std::vector<OptionSpec> ExportOptions();

}  // namespace qmill::onnx_export

#endif  // QMILL_SERIALIZERS_ONNX_EXPORT_GRAPH_WRITER_H_
