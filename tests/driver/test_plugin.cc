// A third-party plugin. VARIANT makes it sound ("mish"), or broken in one way.

#include <cmath>
#include <stdexcept>

#include "qmill/ir/pass.h"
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
  r.Attach("tanh", ExportAs{"acme", "Tanh"});
  r.Add(PassDef{"acme-pass", "", [](auto&...) { return false; }});
  if (kVariant == "fails") return absl::UnavailableError("no licence");
  if (kVariant == "throws") throw std::runtime_error("no device");
  if (kVariant == "throws_number") throw 7;
  if (kVariant == "duplicate_pass") r.Add(PassDef{"simplify"});
  if (kVariant == "duplicate") r.AddOp("conv2d").Infer(SameTypeAsInput);
  return absl::OkStatus();
}

constexpr LibraryVersion Need() {
  if (kVariant == "new_library") return {"qmill.ir", "0.99.0"};
  if (kVariant == "next_major") return {"qmill.ir", "1.0.0"};
  if (kVariant == "absent_library") return {"qmill.netron", "0.1.0"};
  if (kVariant == "old_library") return {"qmill.ir", "0.1.0"};
  return kIrLibrary;
}

}  // namespace

extern "C" QMILL_API const PluginDescriptor* qmill_plugin_descriptor() {
  static constexpr LibraryVersion kNeed = Need();
  static constexpr PluginDescriptor kDescriptor = {
      sizeof(PluginDescriptor),
      kVariant == "old_abi" ? 0 : kPluginAbiVersion,
      {kVariant == "taken_name" ? "qmill.onnx" : VARIANT, "1.0.0"},
      kVariant == "other_toolchain" ? "libc++ ABI 9" : kToolchainFingerprint,
      &kNeed,
      1,
      kVariant == "incomplete" ? nullptr : Register};
  return &kDescriptor;
}
