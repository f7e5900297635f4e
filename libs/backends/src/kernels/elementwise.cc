// Elementwise operators of one operand.

#include <array>
#include <cmath>

#include "kernels/chunked.h"
#include "kernels/output_stage.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

// entry(x) gives the result for each value of an 8-bit operand.
template <typename Entry>
std::unique_ptr<HostKernel> LookUp(const Node& node, const Simd& simd,
                                   Entry entry) {
  const IntegerRange range = CenteredRange(node.operand(0).scalar(), 0);
  std::array<uint8_t, 256> table;
  for (int64_t x = range.min; x <= range.max; ++x) {
    table[static_cast<uint8_t>(x)] = entry(x);
  }
  return Chunked(
      node,
      [table, &simd](const Chunk& chunk) {
        simd.look_up(table.data(), reinterpret_cast<const uint8_t*>(chunk.in),
                     chunk.count, reinterpret_cast<uint8_t*>(chunk.out));
      },
      /*row=*/1, 4 * kChunk);
}

bool MapsBytes(const Node& node) {
  return SizeOf(node.operand(0).scalar()) == 1 && SizeOf(node.scalar()) == 1;
}

std::unique_ptr<HostKernel> Interpolate(const Node& node, const Simd& simd) {
  const std::optional<Epilogue> epilogue =
      MakeEpilogue(node, OneChannel(), {-(1 << 22), 1 << 22});
  if (!epilogue || node.IntList("shift").size() > 1) return nullptr;
  const auto* entries = node.TensorAttr("table").data<int16_t>();
  std::array<int32_t, 512> pairs;
  for (size_t i = 0; i < pairs.size(); ++i)
    pairs[i] = entries[i + 1] * 65536 + static_cast<uint16_t>(entries[i]);
  return Chunked(node, [=, &simd](const Chunk& chunk) {
    simd.interpolate(pairs.data(), reinterpret_cast<const int16_t*>(chunk.in),
                     chunk.count, chunk.lanes);
    simd.store_run(*epilogue, chunk.lanes, chunk.count, chunk.out);
  });
}

}  // namespace

std::unique_ptr<HostKernel> MakeRequantize(const Node& node, const Simd& simd) {
  const ScalarType source = node.operand(0).scalar();
  const std::optional<Element> element = ElementOf(source);
  if (!element && source != ScalarType::kInt48) return nullptr;
  const Requantization stage = *Requantization::Of(node);
  const bool per_channel = stage.shifts.size() > 1;
  if (MapsBytes(node) && !per_channel) {
    return LookUp(node, simd, [&](int64_t x) { return stage.Apply(x); });
  }
  const int64_t row = per_channel ? node.tensor().channels() : 1;
  const IntegerRange all = CenteredRange(source, stage.source_zero_point);

  // Values too large for the lanes are limited first, if they saturate anyway.
  const int64_t limit =
      INT32_MAX >>
      std::ranges::max(MakeLaneRatios(stage, AllChannels(row), {})->left);
  const IntegerRange limited{all.Clamp(-limit - 1), all.Clamp(limit)};
  const auto result = [&](int64_t centered, int64_t channel) {
    return stage.Apply(centered + stage.source_zero_point, channel);
  };
  for (int64_t c = 0; c < row; ++c) {
    if (result(all.min, c) != result(limited.min, c) ||
        result(all.max, c) != result(limited.max, c)) {
      return nullptr;
    }
  }
  std::optional<Epilogue> epilogue =
      MakeEpilogue(node, AllChannels(row), limited);
  if (!epilogue) return nullptr;
  std::vector<int32_t> offsets;
  for (int64_t at = 0; at < kChunk; at += row) offsets.push_back(at);
  return Chunked(
      node,
      [=, &simd, zero_point = stage.source_zero_point](const Chunk& chunk) {
        int32_t* sums = chunk.lanes;
        if (element) {
          simd.widen(chunk.in, *element, chunk.count, zero_point, limit, sums);
        } else {
          const auto* wide = reinterpret_cast<const int64_t*>(chunk.in);
          std::transform(wide, wide + chunk.count, sums, [=](int64_t x) {
            return limited.Clamp(x - zero_point);
          });
        }
        if (!per_channel)
          return simd.store_run(*epilogue, sums, chunk.count, chunk.out);
        simd.store(*epilogue, {sums, row, chunk.count / row, row, 0, chunk.out,
                               offsets.data()});
      },
      row);
}

std::unique_ptr<HostKernel> MakeClip(const Node& node, const Simd& simd) {
  const bool is_float = node.scalar() == ScalarType::kFloat32;
  if (!is_float && !IsNarrow(node.scalar())) return nullptr;
  Epilogue epilogue{*ElementOf(node.scalar())};
  const Range all = RangeOf(node.scalar());
  epilogue.float_min = node.Float("min");
  epilogue.float_max = node.Float("max");
  if (!is_float) {
    epilogue.min = std::clamp(node.Float("min"), all.min, all.max);
    epilogue.max = std::clamp(node.Float("max"), all.min, all.max);
  }
  return Chunked(node, [=, &simd](const Chunk& chunk) {
    if (is_float)
      return simd.store_run(epilogue, chunk.in, chunk.count, chunk.out);
    simd.widen(chunk.in, epilogue.element, chunk.count, 0, INT32_MAX,
               chunk.lanes);
    simd.store_run(epilogue, chunk.lanes, chunk.count, chunk.out);
  });
}

std::unique_ptr<HostKernel> MakeQuantize(const Node& node, const Simd& simd) {
  const TensorType& to = node.tensor();
  if (node.operand(0).scalar() != ScalarType::kFloat32 ||
      !IsNarrow(to.scalar) || to.quantization.per_channel() ||
      node.String("ties") != "even" ||
      std::abs(std::log2(to.quantization.scale())) > 60) {
    return nullptr;
  }
  const IntegerRange range = IntegerRangeOf(to.scalar, node.Int("bits"));
  Epilogue epilogue{*ElementOf(to.scalar)};
  epilogue.zero_point = to.quantization.zero_point();
  epilogue.min = range.min;
  epilogue.max = range.max;
  auto kernel = Chunked(
      node, [epilogue, &simd, &q = to.quantization](const Chunk& chunk) {
        simd.quantize(reinterpret_cast<const float*>(chunk.in), chunk.count,
                      q.scale(), chunk.lanes);
        simd.store_run(epilogue, chunk.lanes, chunk.count, chunk.out);
      });
  kernel->set_reads_slack(to.elements() % kMaxLanes != 0);
  return kernel;
}

std::unique_ptr<HostKernel> MakeDequantize(const Node& node, const Simd& simd) {
  const TensorType& from = node.operand(0).tensor();
  if (node.scalar() != ScalarType::kFloat32 || !IsNarrow(from.scalar) ||
      from.quantization.per_channel()) {
    return nullptr;
  }
  return Chunked(node, [&simd, element = *ElementOf(from.scalar),
                        &q = from.quantization](const Chunk& chunk) {
    simd.widen(chunk.in, element, chunk.count, q.zero_point(), INT32_MAX,
               chunk.lanes);
    simd.dequantize(chunk.lanes, chunk.count, q.scale(),
                    reinterpret_cast<float*>(chunk.out));
  });
}

std::unique_ptr<HostKernel> MakeCast(const Node& node, const Simd& simd) {
  const ScalarType from = node.operand(0).scalar();
  const ScalarType to = node.scalar();
  if (from == ScalarType::kFloat32 && to == ScalarType::kBfloat16) {
    return Chunked(node, [&simd](const Chunk& chunk) {
      simd.to_bfloat16(reinterpret_cast<const float*>(chunk.in), chunk.count,
                       reinterpret_cast<uint16_t*>(chunk.out));
    });
  }
  if (from == ScalarType::kBfloat16 && to == ScalarType::kFloat32) {
    return Chunked(node, [&simd](const Chunk& chunk) {
      simd.from_bfloat16(reinterpret_cast<const uint16_t*>(chunk.in),
                         chunk.count, reinterpret_cast<float*>(chunk.out));
    });
  }
  return nullptr;
}

std::unique_ptr<HostKernel> MakeTable(const Node& node, const Simd& simd) {
  if (node.operand(0).scalar() == ScalarType::kInt16)
    return Interpolate(node, simd);
  if (!MapsBytes(node) || node.Has("to")) return nullptr;
  const int64_t first = IntegerRangeOf(node.operand(0).scalar()).min;
  const auto* entries = node.TensorAttr("table").data<uint8_t>();
  return LookUp(node, simd, [&](int64_t x) { return entries[x - first]; });
}

std::unique_ptr<HostKernel> MakeCurve(Curve curve, const Node& node,
                                      const Simd& simd) {
  if (node.scalar() != ScalarType::kFloat32) return nullptr;
  const bool is_swish = curve == Curve::kHardSwish;
  const float alpha = is_swish ? 1.0F / 6 : node.Float("alpha");
  const float beta = is_swish ? 0.5F : node.Float("beta");
  return Chunked(node, [=, &simd](const Chunk& chunk) {
    simd.curve(curve, alpha, beta, reinterpret_cast<const float*>(chunk.in),
               chunk.count, reinterpret_cast<float*>(chunk.out));
  });
}

}  // namespace qmill
