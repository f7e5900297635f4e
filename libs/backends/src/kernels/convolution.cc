// The kernels of conv2d, dense and matmul, which differ in their weights.

#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "kernels/convolver.h"
#include "kernels/filters.h"
#include "kernels/output_stage.h"

namespace qmill {
namespace {

ConvGeometry MatrixGeometry(int64_t rows, int64_t depth, int64_t columns) {
  return {.window = {.rows = {.input = rows}},
          .channels = depth,
          .filters = columns};
}

ConvGeometry GeometryOf(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  ConvGeometry matrix = MatrixGeometry(x.elements() / x.channels(),
                                       x.channels(), node.tensor().channels());
  if (node.Is("dense")) return matrix;
  matrix.groups = node.Int("groups");
  const Window window = Window::Of(node);
  const auto is_pointwise = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.output() == axis.input;
  };
  if (is_pointwise(window.rows) && is_pointwise(window.columns)) return matrix;
  return {x.shape[0], window, matrix.channels, matrix.filters, matrix.groups};
}

Packing ChoosePacking(const Node& node, const ConvGeometry& geometry,
                      const Filters& filters, const Simd& simd) {
  if (geometry.is_depthwise()) {
    return filters.is_float() ? Packing::kDepthwiseFloats
                              : Packing::kDepthwisePairs;
  }
  if (filters.is_float()) return Packing::kFloats;
  if (!filters.fit_bytes) return Packing::kPairs;
  if (SizeOf(node.operand(0).scalar()) == 1 &&
      simd.multiply[static_cast<int>(Packing::kQuads)] != nullptr) {
    return Packing::kQuads;
  }
  // Weights that are used once cost what it costs to fetch them.
  return geometry.pixels() == 1 ? Packing::kBytePairs : Packing::kPairs;
}

// Quads keep their zero point, so its products come off the bias.
Tensor BiasForQuads(const Node& node, const Filters& filters,
                    const Simd& simd) {
  int64_t zero_point = node.Int("input_zero_point");
  if (ElementOf(node.operand(0).scalar()) != simd.quad_element) {
    zero_point += simd.quad_element == Element::kUint8 ? 128 : -128;
  }
  Tensor bias = filters.bias.Clone();
  for (int64_t f = 0; f < bias.size(); ++f) {
    // It may wrap, as the sums do.
    bias.mutable_data<uint32_t>()[f] -= zero_point * filters.totals[f];
  }
  return bias;
}

class ConvolutionKernel : public HostKernel {
 public:
  ConvolutionKernel(const Node& node, const Filters& filters, Packing packing,
                    Convolver convolver, const Simd& simd)
      : convolver_(std::move(convolver)) {
    convolver_.Plan(node,
                    packing == Packing::kQuads
                        ? BiasForQuads(node, filters, simd)
                        : filters.bias,
                    filters.largest_sum);
    packed_ = Tensor({ScalarType::kUint8, {convolver_.packed_bytes()}});
    const auto pack = [&]<typename T>(const auto* values, T) {
      convolver_.Pack(
          [values, size = filters.size](int64_t f, int64_t i) -> T {
            return values[f * size + i];
          },
          packed_.mutable_data());
    };
    if (filters.is_float()) {
      pack(filters.floats, float{});
    } else if (packing == Packing::kQuads || packing == Packing::kBytePairs) {
      pack(filters.centered.data(), int8_t{});
    } else {
      pack(filters.centered.data(), int16_t{});
    }
  }

  int64_t scratch_bytes() const override { return convolver_.scratch_bytes(); }
  int64_t max_parts() const override { return convolver_.max_parts(); }
  void Run(const KernelCall& call) const override {
    convolver_.Run(call.inputs[0].data(), packed_.data(),
                   call.outputs[0].mutable_data(), call);
  }

 private:
  Convolver convolver_;
  Tensor packed_;
};

// Whether each sum of these two int16 matrices fits 32 bits, by Holder's
// inequality or that of Cauchy and Schwarz. In attention they nearly always do.
bool SumsFitLanes(const int16_t* a, const int16_t* b,
                  const ConvGeometry& geometry, const Simd& simd) {
  // It leaves room for the rounding of floats, up to that depth.
  constexpr double kLimit = 0x1.fp30;
  constexpr int64_t kDeepest = 1 << 16;
  constexpr int64_t kColumns = 16;
  if (geometry.channels > kDeepest) return false;
  std::array<float, kColumns> largest{};
  float column_squares = 0;
  for (int64_t first = 0; first < geometry.filters; first += kColumns) {
    const int64_t count = std::min(kColumns, geometry.filters - first);
    std::array<float, kColumns> squares{};
    for (int64_t i = 0; i < geometry.channels; ++i) {
      std::array<int16_t, kColumns> row{};
      const int16_t* from = b + i * geometry.filters + first;
      // A fixed size keeps the usual copy inline.
      if (count == kColumns) {
        std::memcpy(row.data(), from, sizeof row);
      } else {
        std::copy_n(from, count, row.data());
      }
      for (int64_t c = 0; c < kColumns; ++c) {
        const float square = static_cast<float>(row[c]) * row[c];
        squares[c] += square;
        largest[c] = largest[c] > square ? largest[c] : square;
      }
    }
    column_squares = std::max(column_squares, std::ranges::max(squares));
  }
  const RowSizes rows =
      simd.measure_rows(a, geometry.lines(), geometry.channels);
  return std::min(rows.sum * std::sqrt(double{std::ranges::max(largest)}),
                  std::sqrt(double{rows.squares} * column_squares)) < kLimit;
}

// Packs each matrix of b as it comes to it.
class MatmulKernel : public HostKernel {
 public:
  MatmulKernel(const Node& node, const ConvGeometry& geometry,
               Convolver convolver, const Simd& simd)
      : simd_(simd),
        geometry_(geometry),
        convolver_(std::move(convolver)),
        b_zero_point_(node.IntList("input_zero_points")[1]),
        matrices_(node.tensor().elements() / geometry.lines() /
                  geometry.filters) {
    const ScalarType type = node.operand(0).scalar();
    const Tensor bias({AccumulatorOf(type), {geometry.filters}});
    if (type == ScalarType::kInt16) {
      in_lanes_ = std::make_unique<Convolver>(convolver_);
      in_lanes_->UseOnePlane();
      in_lanes_->Plan(node, bias, INT32_MAX);
      if (!in_lanes_->stays_in_lanes()) in_lanes_.reset();
    }
    convolver_.Plan(
        node, bias,
        geometry.channels * (type == ScalarType::kInt16 ? 1 << 30 : 255 * 255));
  }

  int64_t scratch_bytes() const override {
    return convolver_.scratch_bytes() +
           convolver_.planes() * convolver_.packed_bytes();
  }
  int64_t max_parts() const override {
    return std::max(convolver_.max_parts(),
                    std::min(matrices_, matrices_ * convolver_.max_parts()));
  }
  void Run(const KernelCall& call) const override {
    KernelCall each = call;
    Share matrices{0, matrices_};
    if (matrices_ >= call.parts) {
      matrices = Share::Of(matrices_, call);
      each.part = 0;
      each.parts = 1;
    }
    const Tensor& a = call.inputs[0];
    const Tensor& b = call.inputs[1];
    std::byte* packed = call.scratch + convolver_.scratch_bytes();
    // An operand has one matrix for all, or one for each.
    const auto offset = [&](const Tensor& tensor, int64_t size, int64_t m) {
      return tensor.size() == size ? 0 : m * size * SizeOf(tensor.scalar());
    };
    const int64_t rows = geometry_.lines();
    const Convolver* packed_for = nullptr;
    for (int64_t m = matrices.begin; m < matrices.end; ++m) {
      const int64_t at = offset(b, geometry_.channels * geometry_.filters, m);
      const std::byte* x = a.data() + offset(a, rows * geometry_.channels, m);
      const bool fits =
          in_lanes_ &&
          SumsFitLanes(reinterpret_cast<const int16_t*>(x),
                       reinterpret_cast<const int16_t*>(b.data() + at),
                       geometry_, simd_);
      const Convolver* convolver = fits ? in_lanes_.get() : &convolver_;
      if (std::exchange(packed_for, convolver) != convolver || at > 0)
        Pack(*convolver, b, at, packed);
      convolver->Run(x, packed,
                     call.outputs[0].mutable_data() +
                         offset(call.outputs[0], rows * geometry_.filters, m),
                     each);
    }
  }

 private:
  void Pack(const Convolver& convolver, const Tensor& b, int64_t byte_offset,
            std::byte* packed) const {
    const auto pack = [&]<typename T, typename Packed>(T, Packed) {
      const T* values = reinterpret_cast<const T*>(b.data() + byte_offset);
      convolver.Pack(
          [&](int64_t f, int64_t i) -> Packed {
            return values[i * geometry_.filters + f] - b_zero_point_;
          },
          packed);
    };
    if (IsFloat(b.scalar())) return pack(float{}, float{});
    if (&convolver == in_lanes_.get()) return pack(int16_t{}, int16_t{});
    if (b.scalar() == ScalarType::kInt16) {
      // Each int16 is an unsigned byte and then a signed one.
      const std::byte* bytes = b.data() + byte_offset;
      const auto byte = [&](int plane, int64_t f, int64_t i) -> int16_t {
        const std::byte value = bytes[2 * (i * geometry_.filters + f) + plane];
        return plane == 0 ? static_cast<uint8_t>(value)
                          : static_cast<int8_t>(value);
      };
      convolver_.Pack(std::bind_front(byte, 0), packed);
      convolver_.Pack(std::bind_front(byte, 1),
                      packed + convolver_.packed_bytes());
      return;
    }
    if (b.scalar() == ScalarType::kUint8) return pack(uint8_t{}, int16_t{});
    pack(int8_t{}, int16_t{});
  }

  const Simd& simd_;
  ConvGeometry geometry_;
  Convolver convolver_;
  // Half the work, for int16 matrices whose sums fit 32 bits. It may be null.
  std::unique_ptr<Convolver> in_lanes_;
  int32_t b_zero_point_;
  int64_t matrices_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeConvolution(const Node& node,
                                            const Simd& simd) {
  const TensorType& x = node.operand(0).tensor();
  if (!ElementOf(x.scalar) || IsHalfFloat(node.operand(2).scalar()) ||
      node.operand(1).constant() == nullptr ||
      node.operand(2).constant() == nullptr) {
    return nullptr;
  }
  const ConvGeometry geometry = GeometryOf(node);
  const Filters filters(node);
  const Packing packing = ChoosePacking(node, geometry, filters, simd);
  // A dot product is faster than Winograd's int16.
  if (packing != Packing::kQuads) {
    if (auto kernel = MakeWinograd(node, geometry, filters, simd))
      return kernel;
  }
  Convolver convolver(node, geometry, node.Int("input_zero_point"), packing,
                      simd);
  if (!convolver.fits()) return nullptr;
  return std::make_unique<ConvolutionKernel>(node, filters, packing,
                                             std::move(convolver), simd);
}

std::unique_ptr<HostKernel> MakeMatmul(const Node& node, const Simd& simd) {
  const TensorType& a = node.operand(0).tensor();
  const TensorType& b = node.operand(1).tensor();
  const int64_t rows = a.shape[a.rank() - 2];
  const int64_t matrices = node.tensor().elements() / rows / b.channels();
  const auto is_one_or_all = [&](int64_t count) {
    return count == 1 || count == matrices;
  };
  if (!ElementOf(a.scalar) ||
      !is_one_or_all(a.elements() / rows / a.channels()) ||
      !is_one_or_all(b.elements() / a.channels() / b.channels())) {
    return nullptr;
  }
  const ConvGeometry geometry =
      MatrixGeometry(rows, a.channels(), b.channels());
  Convolver convolver(node, geometry, node.IntList("input_zero_points")[0],
                      IsFloat(a.scalar) ? Packing::kFloats : Packing::kPairs,
                      simd);
  if (!convolver.fits()) return nullptr;
  return std::make_unique<MatmulKernel>(node, geometry, std::move(convolver),
                                        simd);
}

}  // namespace qmill
