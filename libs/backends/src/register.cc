#include "qmill/backends/register.h"

#include "kernels/kernels.h"
#include "partition/partition.h"
#include "qmill/backends/version.h"

namespace qmill {

absl::Status RegisterBackends(Registry& registry) {
  return registry.Register(kBackendsLibrary, [](Registrar& registrar) {
    const auto attach = [&](MakeKernel make,
                            std::initializer_list<const char*> ops) {
      const auto make_for_isa =
          [make](const Node& node,
                 absl::string_view isa) -> std::unique_ptr<HostKernel> {
        for (const Simd* simd : SupportedSimd()) {
          if (isa == simd->isa) return make(node, *simd);
        }
        return nullptr;
      };
      for (const char* op : ops) registrar.Attach(op, Kernel{make_for_isa});
    };
    attach(MakeConvolution, {"conv2d", "dense"});
    attach(MakeMatmul, {"matmul"});
    attach(MakePool, {"max_pool", "avg_pool"});
    attach(MakeMean, {"mean"});
    attach(MakeBinary, {"add", "sub", "mul", "prelu"});
    attach(MakeRequantize, {"requantize", "rescale"});
    attach(MakeClip, {"clip"});
    attach(MakeConversion, {"quantize", "dequantize", "cast"});
    attach(MakeByteTable, {"table"});
    attach(MakeCurve, {"exp", "sigmoid", "silu", "hard_sigmoid", "hard_swish"});
    attach(MakeSoftmax, {"softmax"});
    attach(MakeResize, {"resize"});
    attach(MakeShuffle, {"transpose", "slice", "concat"});

    registrar.Add(BackendDef{.name = kHostBackend,
                             .summary = "The host, which takes every node",
                             .accepts = [](const Node&, const Options&) {
                               return absl::OkStatus();
                             }});
    registrar.Add(PartitionPass());
    return absl::OkStatus();
  });
}

}  // namespace qmill
