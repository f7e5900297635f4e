#include "qmill/backends/register.h"

#include <functional>

#include "kernels/kernels.h"
#include "kernels/packed_weights.h"
#include "partition/partition.h"
#include "qmill/backends/version.h"

namespace qmill {

absl::Status RegisterBackends(Registry& registry) {
  return registry.Register(kBackendsLibrary, [](Registrar& registrar) {
    using std::bind_front;
    const auto attach = [&](const MakeKernel& make,
                            std::initializer_list<const char*> ops) {
      const auto make_for_isa =
          [make](const Node& node,
                 absl::string_view isa) -> std::unique_ptr<HostKernel> {
        const Simd* simd = FindSimd({isa.data(), isa.size()});
        return simd == nullptr ? nullptr : make(node, *simd);
      };
      for (const char* op : ops) registrar.Attach(op, Kernel{make_for_isa});
    };
    const auto shared = std::make_shared<PackedWeights>();
    const auto sharing = [&](auto make) {
      return [make, shared](const Node& node, const Simd& simd) {
        return make(*shared, node, simd);
      };
    };
    attach(sharing(MakeConvolution), {"conv2d", "dense"});
    attach(MakeMatmul, {"matmul"});
    attach(sharing(MakeRowDense), {"row_dense"});
    attach(MakePanelDense, {"panel_dense"});
    attach(MakeCacheAppend, {"cache_append"});
    attach(MakeCacheAttention, {"cache_attention"});
    attach(MakeAttention, {"attention"});
    attach(bind_front(MakePool, Reduction::kMax), {"max_pool"});
    attach(bind_front(MakePool, Reduction::kAverage), {"avg_pool"});
    attach(MakeMean, {"mean"});
    attach(bind_front(MakeBinary, Arithmetic::kAdd), {"add"});
    attach(bind_front(MakeBinary, Arithmetic::kSubtract), {"sub"});
    attach(bind_front(MakeBinary, Arithmetic::kMultiply), {"mul"});
    attach(bind_front(MakeBinary, Arithmetic::kPrelu), {"prelu"});
    attach(MakeRequantize, {"requantize", "rescale"});
    attach(MakeClip, {"clip"});
    attach(MakeQuantize, {"quantize"});
    attach(MakeDequantize, {"dequantize"});
    attach(MakeCast, {"cast"});
    attach(MakeTable, {"table"});
    attach(bind_front(MakeCurve, Curve::kNegative), {"neg"});
    attach(bind_front(MakeCurve, Curve::kExp), {"exp"});
    attach(bind_front(MakeCurve, Curve::kSigmoid), {"sigmoid"});
    attach(bind_front(MakeCurve, Curve::kSilu), {"silu"});
    attach(bind_front(MakeCurve, Curve::kHardSigmoid), {"hard_sigmoid"});
    attach(bind_front(MakeCurve, Curve::kHardSwish), {"hard_swish"});
    attach(bind_front(MakeCurve, Curve::kGelu), {"gelu"});
    attach(bind_front(MakeCurve, Curve::kGeluTanh), {"gelu_tanh"});
    attach(bind_front(MakeNorm, /*centers=*/true),
           {"layer_norm", "instance_norm"});
    attach(bind_front(MakeNorm, /*centers=*/false), {"rms_norm"});
    attach(MakeRotary, {"rotary"});
    attach(MakeRotate, {"rotate"});
    attach(MakeSoftmax, {"softmax"});
    attach(MakeResize, {"resize"});
    attach(MakeShuffle, {"transpose", "slice"});
    attach(MakePad, {"pad"});
    attach(MakeConcat, {"concat"});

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
