// Elementwise operators work in chunks that stay in the first-level cache:
// widen to 32-bit lanes, compute, and store through an epilogue.

#include <array>
#include <cstring>

#include "kernels/kernels.h"
#include "kernels/output_stage.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

constexpr int64_t kChunk = 1024;
constexpr int64_t kElementsPerThread = 8192;

struct Chunk {
  int64_t first;
  int64_t count;
  const std::byte* in;  // In the first operand, if that is not broadcast.
  std::byte* out;
  std::array<int32_t*, 2> buffers;
};

// Calls function(call, chunk) on each chunk of the result. A chunk holds whole
// rows of `row` elements.
template <typename Function>
class ChunkedKernel : public HostKernel {
 public:
  ChunkedKernel(const Node& node, int64_t row, Function function)
      : elements_(node.tensor().elements()),
        chunk_(std::max<int64_t>(kChunk / row, 1) * row),
        in_size_(node.operand(0).tensor().elements() == elements_
                     ? SizeOf(node.operand(0).scalar())
                     : 0),
        out_size_(SizeOf(node.scalar())),
        function_(std::move(function)) {}

  int64_t scratch_bytes() const override { return 2 * BufferSize() * 4; }
  int64_t max_parts() const override { return elements_ / kElementsPerThread; }
  void Run(const KernelCall& call) const override {
    auto* scratch = reinterpret_cast<int32_t*>(call.scratch);
    const Share chunks = Share::Of(DivideUp(elements_, chunk_), call);
    for (int64_t i = chunks.begin; i < chunks.end; ++i) {
      const int64_t first = i * chunk_;
      function_(call, Chunk{first,
                            std::min(chunk_, elements_ - first),
                            call.inputs[0].data() + first * in_size_,
                            call.outputs[0].mutable_data() + first * out_size_,
                            {scratch, scratch + BufferSize()}});
    }
  }

 private:
  int64_t BufferSize() const { return RoundUp(chunk_ + kMaxLanes, 16); }

  int64_t elements_;
  int64_t chunk_;
  int64_t in_size_;
  int64_t out_size_;
  Function function_;
};

template <typename Function>
std::unique_ptr<HostKernel> Chunked(const Node& node, Function function,
                                    int64_t row = 1) {
  return std::make_unique<ChunkedKernel<Function>>(node, row,
                                                   std::move(function));
}

// An operand whose element for result index i is (i / repeat) % period: the
// whole of it, a scalar, or a block of adjacent axes such as the channels.
class BroadcastOperand {
 public:
  static std::optional<BroadcastOperand> Make(const TensorType& type,
                                              const Shape& result,
                                              int64_t zero_point) {
    Shape shape = type.shape;
    shape.insert(shape.begin(), result.size() - shape.size(), 1);
    BroadcastOperand operand(*ElementOf(type.scalar), SizeOf(type.scalar),
                             type.elements(), zero_point);
    int64_t axis = std::ssize(shape) - 1;
    for (; axis >= 0 && shape[axis] == 1; --axis)
      operand.repeat_ *= result[axis];
    int64_t block = 1;
    for (; axis >= 0 && shape[axis] == result[axis]; --axis)
      block *= shape[axis];
    if (block != operand.period_) return std::nullopt;
    return operand;
  }

  // The chunk's values in 32-bit lanes. Integers are always in `buffer`.
  const void* Fetch(const Simd& simd, const Tensor& tensor, const Chunk& chunk,
                    int32_t* buffer) const {
    int64_t index = chunk.first / repeat_ % period_;
    if (element_ == Element::kFloat && repeat_ == 1 &&
        index + chunk.count <= period_) {
      return tensor.data<float>() + index;
    }
    int64_t repeats_left = repeat_ - chunk.first % repeat_;
    for (int64_t done = 0; done < chunk.count;) {
      const int64_t left = chunk.count - done;
      const int64_t distinct =
          repeat_ == 1 ? std::min(left, period_ - index) : 1;
      const std::byte* from = tensor.data() + index * size_;
      if (element_ == Element::kFloat) {
        std::memcpy(buffer + done, from, distinct * 4);
      } else {
        simd.widen32(from, element_, distinct, zero_point_, INT32_MAX,
                     buffer + done);
      }
      const int64_t copies = std::min(left, repeats_left) - 1;
      std::fill_n(buffer + done + 1, copies, int32_t{buffer[done]});
      done += distinct + copies;
      index = index + distinct == period_ ? 0 : index + distinct;
      repeats_left = repeat_;
    }
    return buffer;
  }

 private:
  BroadcastOperand(Element element, int64_t size, int64_t period,
                   int64_t zero_point)
      : element_(element),
        size_(size),
        period_(period),
        zero_point_(zero_point) {}

  Element element_;
  int64_t size_;
  int64_t period_;
  int32_t zero_point_;
  int64_t repeat_ = 1;
};

Arithmetic ArithmeticOf(const Node& node) {
  if (node.Is("add")) return Arithmetic::kAdd;
  if (node.Is("sub")) return Arithmetic::kSubtract;
  return node.Is("mul") ? Arithmetic::kMultiply : Arithmetic::kPrelu;
}

// The ratio that add and sub apply to an operand, with their left shift in it.
LaneRatios InputRatio(const Node& node, int side) {
  const Requantization ratio{
      .multipliers = {node.IntList("input_multipliers")[side]},
      .shifts = {node.IntList("input_shifts")[side]}};
  // A shifted operand keeps to 31 bits, so the one more shift always fits.
  LaneRatios lanes = *MakeLaneRatios(ratio, OneChannel(), {});
  for (int32_t& left : lanes.left)
    left += AddLeftShift(node.operand(0).scalar());
  return lanes;
}

// The range of what an integer operator gives its output stage.
IntegerRange CombinedRange(const Node& node) {
  const ScalarType type = node.operand(0).scalar();
  const int64_t largest = type == ScalarType::kInt16 ? 32768 : 255;
  if (node.Is("mul")) return {-largest * largest, largest * largest};
  static_assert(kSlopeOfOne == 1 << kSlopeFractionBits);
  if (node.Is("prelu")) return {-largest * 32768, largest * 32768};
  // Each operand is at most halved, and an int16 is at most 32767.
  const int64_t size = largest << AddLeftShift(type);
  return {-size, size - 1};
}

}  // namespace

std::unique_ptr<HostKernel> MakeBinary(const Node& node, const Simd& simd) {
  const bool is_float = node.scalar() == ScalarType::kFloat32;
  const Ints& zero_points = node.IntList("input_zero_points");
  if ((!is_float && zero_points.empty()) || node.IntList("shift").size() > 1) {
    return nullptr;
  }
  std::vector<BroadcastOperand> operands;
  std::vector<LaneRatios> ratios;
  for (int side = 0; side < 2; ++side) {
    const auto operand =
        BroadcastOperand::Make(node.operand(side).tensor(), node.shape(),
                               is_float ? 0 : zero_points[side]);
    if (!operand) return nullptr;
    operands.push_back(*operand);
    if (!is_float && node.Has("input_shifts"))
      ratios.push_back(InputRatio(node, side));
  }
  // Only -32768 squared reaches 2^30, which leaves no bit for rounding twice.
  // It saturates as one less does, unless the ratio is tiny.
  IntegerRange sums = CombinedRange(node);
  const std::optional<Requantization> stage = Requantization::Of(node);
  const bool limits_product =
      stage && sums.max == 1 << 30 &&
      stage->Apply(sums.max) == stage->Apply(sums.max - 1);
  if (limits_product) --sums.max;
  std::optional<Epilogue> epilogue = MakeEpilogue(node, OneChannel(), sums);
  if (!epilogue) return nullptr;

  return Chunked(node, [=, &simd, arithmetic = ArithmeticOf(node)](
                           const KernelCall& call, const Chunk& chunk) {
    std::array<const void*, 2> values;
    for (int side = 0; side < 2; ++side) {
      values[side] = operands[side].Fetch(simd, call.inputs[side], chunk,
                                          chunk.buffers[side]);
      if (!ratios.empty())
        simd.scale(ratios[side], chunk.buffers[side], chunk.count);
    }
    int32_t* combined = chunk.buffers[0];
    if (is_float) {
      simd.combine_floats(arithmetic, static_cast<const float*>(values[0]),
                          static_cast<const float*>(values[1]), chunk.count,
                          reinterpret_cast<float*>(combined));
    } else {
      simd.combine_ints(arithmetic, combined, chunk.buffers[1], chunk.count,
                        combined);
    }
    if (limits_product) {
      simd.widen32(reinterpret_cast<std::byte*>(combined), Element::kInt32,
                   chunk.count, 0, sums.max, combined);
    }
    simd.store_run(*epilogue, combined, chunk.count, chunk.out);
  });
}

std::unique_ptr<HostKernel> MakeRequantize(const Node& node, const Simd& simd) {
  const ScalarType source = node.operand(0).scalar();
  const std::optional<Element> element = ElementOf(source);
  if (!element) return nullptr;
  const Requantization stage = *Requantization::Of(node);
  const bool per_channel = stage.shifts.size() > 1;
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
  return Chunked(
      node,
      [=, &simd, zero_point = stage.source_zero_point](const KernelCall&,
                                                       const Chunk& chunk) {
        int32_t* sums = chunk.buffers[0];
        simd.widen32(chunk.in, *element, chunk.count, zero_point, limit, sums);
        if (!per_channel)
          return simd.store_run(*epilogue, sums, chunk.count, chunk.out);
        simd.store(*epilogue,
                   {sums, row, chunk.count / row, row, 0, chunk.out, row});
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
  return Chunked(node, [=, &simd](const KernelCall&, const Chunk& chunk) {
    if (is_float)
      return simd.store_run(epilogue, chunk.in, chunk.count, chunk.out);
    simd.widen32(chunk.in, epilogue.element, chunk.count, 0, INT32_MAX,
                 chunk.buffers[0]);
    simd.store_run(epilogue, chunk.buffers[0], chunk.count, chunk.out);
  });
}

std::unique_ptr<HostKernel> MakeConversion(const Node& node, const Simd& simd) {
  const TensorType& from = node.operand(0).tensor();
  const TensorType& to = node.tensor();
  if (from.quantization.per_channel() || to.quantization.per_channel())
    return nullptr;
  const bool from_float = from.scalar == ScalarType::kFloat32;
  const bool to_float = to.scalar == ScalarType::kFloat32;

  if (node.Is("quantize") && from_float && IsNarrow(to.scalar) &&
      node.String("ties") == "even") {
    const IntegerRange range = IntegerRangeOf(to.scalar, node.Int("bits"));
    Epilogue epilogue{*ElementOf(to.scalar)};
    epilogue.min = range.min;
    epilogue.max = range.max;
    return Chunked(node, [epilogue, &simd, &q = to.quantization](
                             const KernelCall&, const Chunk& chunk) {
      simd.quantize(reinterpret_cast<const float*>(chunk.in), chunk.count,
                    q.scale(), q.zero_point(), chunk.buffers[0]);
      simd.store_run(epilogue, chunk.buffers[0], chunk.count, chunk.out);
    });
  }
  if (node.Is("dequantize") && IsNarrow(from.scalar) && to_float) {
    return Chunked(
        node, [&simd, element = *ElementOf(from.scalar),
               &q = from.quantization](const KernelCall&, const Chunk& chunk) {
          simd.widen32(chunk.in, element, chunk.count, q.zero_point(),
                       INT32_MAX, chunk.buffers[0]);
          simd.dequantize(chunk.buffers[0], chunk.count, q.scale(),
                          reinterpret_cast<float*>(chunk.out));
        });
  }
  if (from_float && to.scalar == ScalarType::kBfloat16) {
    return Chunked(node, [&simd](const KernelCall&, const Chunk& chunk) {
      simd.to_bfloat16(reinterpret_cast<const float*>(chunk.in), chunk.count,
                       reinterpret_cast<uint16_t*>(chunk.out));
    });
  }
  if (from.scalar == ScalarType::kBfloat16 && to_float) {
    return Chunked(node, [&simd](const KernelCall&, const Chunk& chunk) {
      simd.from_bfloat16(reinterpret_cast<const uint16_t*>(chunk.in),
                         chunk.count, reinterpret_cast<float*>(chunk.out));
    });
  }
  return nullptr;
}

std::unique_ptr<HostKernel> MakeByteTable(const Node& node, const Simd&) {
  const ScalarType source = node.operand(0).scalar();
  if (SizeOf(source) != 1 || SizeOf(node.scalar()) != 1 || node.Has("to")) {
    return nullptr;
  }
  const uint8_t sign = source == ScalarType::kInt8 ? 0x80 : 0;
  const std::byte* table = node.TensorAttr("table").data();
  return Chunked(node, [sign, table](const KernelCall&, const Chunk& chunk) {
    std::transform(
        chunk.in, chunk.in + chunk.count, chunk.out,
        [=](std::byte x) { return table[static_cast<uint8_t>(x) ^ sign]; });
  });
}

}  // namespace qmill
