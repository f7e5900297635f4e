// Builds an edge detector, quantizes it on pictures that it makes itself, and
// exports it as ONNX.

#include <cmath>
#include <iostream>

#include "qmill/compiler/compiler.h"
#include "qmill/ir/builder.h"
#include "qmill/ir/registry.h"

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

absl::Status Compile(const char* pipeline, const char* output) {
  qmill::Registry registry;
  QMILL_RETURN_IF_ERROR(qmill::RegisterIr(registry));
  QMILL_ASSIGN_OR_RETURN(const qmill::Graph graph, BuildDetector(registry));

  qmill::compiler::Setup setup{.prefix = QMILL_PREFIX};
  setup.callbacks.warn = [](absl::string_view text) {
    std::cerr << text << "\n";
  };
  Waves waves;
  QMILL_ASSIGN_OR_RETURN(
      const auto compiled,
      qmill::compiler::Compile(&graph, &waves, {.pipeline = pipeline}, setup));
  return qmill::compiler::Export(compiled.model, "onnx", output, {}, setup);
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? Compile(argv[1], argv[2])
                : qmill::Invalid("usage: compile_graph PIPELINE OUT.onnx");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
