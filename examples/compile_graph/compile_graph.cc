// Builds an edge detector, quantizes it on pictures that it makes itself, and
// exports it as ONNX.

#include <cmath>
#include <iostream>

#include "qmill/backends/register.h"
#include "qmill/backends/session.h"
#include "qmill/driver/pipeline.h"
#include "qmill/ir/builder.h"
#include "qmill/ir/format.h"
#include "qmill/serializers/onnx/onnx.h"
#include "qmill/transforms/register.h"

namespace {

constexpr int64_t kSide = 32;
const qmill::TensorType kPicture = {.shape = {1, kSide, kSide, 1}};

// The rising edges along each axis, by Sobel's filters.
absl::StatusOr<qmill::Graph> BuildDetector(const qmill::Registry& registry) {
  qmill::GraphBuilder b(registry);
  const auto filters = qmill::Tensor::FromFloats(
      {.shape = {2, 3, 3, 1}},  // Output channel, row, column, input channel.
      {-1, 0, 1, -2, 0, 2, -1, 0, 1, -1, -2, -1, 0, 0, 0, 1, 2, 1});
  const qmill::Tensor bias({.shape = {2}});
  // Each call passes on its operands' errors, so only the last is checked.
  const qmill::NodeOr slopes =
      b.Op("conv2d", {b.Placeholder("picture", kPicture), b.Constant(filters),
                      b.Constant(bias)});
  return b.Finish(b.Op("clip", {slopes}, {{"min", 0.0}}), {"edges"});
}

// Waves in 64 directions. A product would read its own recordings here.
class Waves : public qmill::DataSource {
 public:
  int64_t size() const override { return 64; }

  absl::StatusOr<qmill::Batch> Read(int64_t index) override {
    qmill::Tensor picture(kPicture);
    float* pixel = picture.mutable_data<float>();
    for (int64_t y = 0; y < kSide; ++y) {
      for (int64_t x = 0; x < kSide; ++x) {
        *pixel++ = std::sin(x * std::cos(index) + y * std::sin(index));
      }
    }
    return qmill::Batch{.inputs = {picture}};
  }
};

absl::Status Compile(const char* pipeline_path, const char* output) {
  qmill::Registry registry;
  for (auto add : {qmill::RegisterIr, qmill::RegisterTransforms,
                   qmill::RegisterBackends, qmill::RegisterOnnx}) {
    QMILL_RETURN_IF_ERROR(add(registry));
  }
  qmill::PluginLoader plugins(registry, QMILL_PREFIX);
  QMILL_ASSIGN_OR_RETURN(const auto pipeline,
                         qmill::Pipeline::Load(pipeline_path, plugins));
  QMILL_ASSIGN_OR_RETURN(qmill::Graph graph, BuildDetector(registry));

  Waves waves;
  qmill::PassContext context{
      .data = &waves,
      .make_executor = [](const qmill::Graph& g) { return MakeSession(g); },
      .warn = [](absl::string_view text) { std::cerr << text << "\n"; }};
  QMILL_RETURN_IF_ERROR(pipeline.Run(graph, context));
  return qmill::WriteModel(graph, "onnx", output);
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? Compile(argv[1], argv[2])
                : qmill::Invalid("usage: compile_graph PIPELINE OUT.onnx");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
