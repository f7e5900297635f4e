// A third-party plugin. VARIANT makes it sound ("mish"), or broken in one way.

#include <cmath>
#include <stdexcept>

#include "qmill/ir/plugin.h"

#ifndef VARIANT
#define VARIANT "mish"
#endif

namespace {

using namespace qmill;  // NOLINT(google-build-using-namespace)

constexpr std::string_view kVariant = VARIANT;

float Mish(float x) { return x * std::tanh(std::log1p(std::exp(x))); }

absl::Status Register(Registrar& r) {
  r.AddOp("acme.mish")
      .Input("x")
      .Traits(kPure | kElementwise)
      .Infer(SameTypeAsInput)
      .Attach(Evaluate{MapFloats<Mish>})
      .Attach(QuantRule::LookupTable())
      .Attach(ExportAs{"tosa", "com.acme::Mish"})
      .Attach(ExportAs{"onnx", "acme::Mish"})
      .Attach(ExportAs{"tflite", "AcmeMish"})
      .Attach(ImportAs{"onnx", "acme::Mish"});
  if (kVariant == "fails") return absl::UnavailableError("no licence");
  if (kVariant == "throws") throw std::runtime_error("no device");
  if (kVariant == "duplicate") r.AddOp("conv2d").Infer(SameTypeAsInput);
  return absl::OkStatus();
}

}  // namespace

extern "C" const PluginDescriptor* qmill_plugin_descriptor() {
  static constexpr LibraryVersion kNeed = {
      "qmill.ir", kVariant == "new_library" ? "0.99.0" : "0.1.0"};
  static constexpr PluginDescriptor kDescriptor = {
      sizeof(PluginDescriptor),
      kVariant == "old_abi" ? 0 : kPluginAbiVersion,
      {VARIANT, "1.0.0"},
      kToolchainFingerprint,
      &kNeed,
      1,
      Register};
  return &kDescriptor;
}
