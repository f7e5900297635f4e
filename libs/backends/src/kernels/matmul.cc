#include "kernels/matmul.h"

#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/output_stage.h"

namespace qmill {
namespace {

void MeasureColumns(const ConvGeometry& geometry, MatrixProduct::Factor& b) {
  constexpr int64_t kColumns = 16;
  std::array<float, kColumns> largest{};
  for (int64_t first = 0; first < geometry.filters; first += kColumns) {
    const int64_t count = std::min(kColumns, geometry.filters - first);
    std::array<float, kColumns> squares{};
    for (int64_t i = 0; i < geometry.channels; ++i) {
      std::array<int16_t, kColumns> row{};
      const std::byte* from = b.values + 2 * (i * geometry.filters + first);
      // A fixed size keeps the usual copy inline.
      if (count == kColumns) {
        std::memcpy(row.data(), from, sizeof row);
      } else {
        std::memcpy(row.data(), from, 2 * count);
      }
      for (int64_t c = 0; c < kColumns; ++c) {
        const float square = static_cast<float>(row[c]) * row[c];
        squares[c] += square;
        largest[c] = largest[c] > square ? largest[c] : square;
      }
    }
    b.column_squares = std::max(b.column_squares, std::ranges::max(squares));
  }
  b.largest_square = std::ranges::max(largest);
}

class MatmulKernel : public HostKernel {
 public:
  MatmulKernel(std::unique_ptr<MatrixProduct> product, int64_t matrices)
      : product_(std::move(product)), matrices_(matrices) {}

  int64_t scratch_bytes() const override {
    return product_->scratch_bytes() + product_->packed_bytes();
  }
  int64_t max_parts() const override {
    return std::max(product_->max_parts(),
                    std::min(matrices_, matrices_ * product_->max_parts()));
  }

  void Run(const KernelCall& call) const override {
    const ConvGeometry& geometry = product_->geometry();
    const int64_t lines = geometry.lines();
    Share matrices = Share::Of(matrices_, call);
    Share rows{0, lines};
    Share panels{0, product_->panels()};
    if (matrices_ < call.parts) {
      matrices = {0, matrices_};
      std::tie(rows, panels) = ShareLinesOrPanels(lines, panels.end, call);
    }
    const Tensor& a = call.inputs[0];
    const Tensor& b = call.inputs[1];
    Tensor& out = call.outputs[0];
    MatrixProduct::Factor factor;
    for (int64_t m = matrices.begin; m < matrices.end; ++m) {
      // An operand has one matrix for all, or one for each.
      const auto offset = [&](const Tensor& tensor, int64_t size) {
        return tensor.size() == size ? 0 : m * size * SizeOf(tensor.scalar());
      };
      const std::byte* values =
          b.data() + offset(b, geometry.channels * geometry.filters);
      if (values != factor.values)
        factor =
            product_->Take(values, call.scratch + product_->scratch_bytes());
      product_->Run(a.data() + offset(a, lines * geometry.channels), factor,
                    out.mutable_data() + offset(out, lines * geometry.filters),
                    rows, panels, call.scratch);
    }
  }

 private:
  std::unique_ptr<MatrixProduct> product_;
  int64_t matrices_;
};

}  // namespace

MatrixProduct::MatrixProduct(const Node& matmul, bool is_transposed,
                             const Simd& simd)
    : simd_(simd),
      type_(matmul.operand(0).scalar()),
      is_transposed_(is_transposed),
      b_zero_point_(matmul.IntList("input_zero_points")[1]),
      geometry_(ConvGeometry::OfMatrices(matmul.shape().end()[-2],
                                         matmul.operand(0).tensor().channels(),
                                         matmul.tensor().channels())),
      convolver_(matmul, geometry_, matmul.IntList("input_zero_points")[0],
                 IsFloat(type_) ? Packing::kFloats : Packing::kPairs, simd) {}

std::unique_ptr<MatrixProduct> MatrixProduct::Make(const Node& matmul,
                                                   bool is_transposed,
                                                   const Simd& simd) {
  // Deeper than this, the floats of SumsFitLanes could round too far.
  constexpr int64_t kDeepest = 1 << 16;
  const ScalarType type = matmul.operand(0).scalar();
  if (!ElementOf(type)) return nullptr;
  auto product = std::make_unique<MatrixProduct>(matmul, is_transposed, simd);
  if (!product->convolver_.fits()) return nullptr;
  const int64_t depth = product->geometry_.channels;
  const Tensor bias({AccumulatorOf(type), {product->geometry_.filters}});
  if (type == ScalarType::kInt16 && depth <= kDeepest) {
    auto in_lanes = std::make_unique<Convolver>(product->convolver_);
    in_lanes->UseOnePlane();
    in_lanes->Plan(matmul, bias, INT32_MAX);
    if (in_lanes->stays_in_lanes()) product->in_lanes_ = std::move(in_lanes);
  }
  product->convolver_.Plan(
      matmul, bias, depth * (type == ScalarType::kInt16 ? 1 << 30 : 255 * 255));
  return product;
}

MatrixProduct::Factor MatrixProduct::Take(const std::byte* values,
                                          std::byte* packed) const {
  Factor b{values, packed};
  if (weighs_) return b;
  if (in_lanes_ && is_transposed_) {
    b.largest_square = 0x1p30F;
    b.column_squares =
        simd_
            .measure_rows(reinterpret_cast<const int16_t*>(values),
                          geometry_.filters, geometry_.channels)
            .squares;
  } else if (in_lanes_) {
    MeasureColumns(geometry_, b);
  }
  return b;
}

void MatrixProduct::Run(const std::byte* a, Factor& b, std::byte* out,
                        Share rows, Share panels, std::byte* scratch) const {
  const Convolver& convolver =
      in_lanes_ && (weighs_ || SumsFitLanes(a, b, rows)) ? *in_lanes_
                                                         : convolver_;
  if (std::exchange(b.packed_for, &convolver) != &convolver) Pack(convolver, b);
  convolver.Run(a, b.packed, out, rows, panels, scratch);
}

// By Holder's inequality, or that of Cauchy and Schwarz. In attention they
// nearly always do.
bool MatrixProduct::SumsFitLanes(const std::byte* a, const Factor& b,
                                 Share rows) const {
  // It leaves room for the rounding of floats.
  constexpr double kLimit = 0x1.fp30;
  const RowSizes sizes = simd_.measure_rows(
      reinterpret_cast<const int16_t*>(a) + rows.begin * geometry_.channels,
      rows.end - rows.begin, geometry_.channels);
  return std::min(sizes.sum * std::sqrt(double{b.largest_square}),
                  std::sqrt(double{sizes.squares} * b.column_squares)) < kLimit;
}

void MatrixProduct::Pack(const Convolver& convolver, const Factor& b) const {
  const bool needs_no_conversion =
      IsFloat(type_) || (type_ == ScalarType::kInt16 && b_zero_point_ == 0 &&
                         convolver.planes() == 1);
  if (needs_no_conversion &&
      convolver.PackMatrix(b.values, is_transposed_, b.packed))
    return;
  const int64_t column_step = is_transposed_ ? geometry_.channels : 1;
  const int64_t row_step = is_transposed_ ? 1 : geometry_.filters;
  const auto pack = [&]<typename T>(T, auto convert, std::byte* to) {
    const T* values = reinterpret_cast<const T*>(b.values);
    convolver.Pack(
        [=](int64_t f, int64_t i) {
          return convert(values[f * column_step + i * row_step]);
        },
        to);
  };
  const auto centered = [zero_point = b_zero_point_](int x) -> int16_t {
    return x - zero_point;
  };
  if (IsFloat(type_)) return pack(float{}, [](float x) { return x; }, b.packed);
  if (type_ == ScalarType::kUint8) return pack(uint8_t{}, centered, b.packed);
  if (type_ != ScalarType::kInt16) return pack(int8_t{}, centered, b.packed);
  if (convolver.planes() == 1) return pack(int16_t{}, centered, b.packed);
  pack(int16_t{}, [](int x) -> int16_t { return x & 255; }, b.packed);
  pack(
      int16_t{}, [](int x) -> int16_t { return x >> 8; },
      b.packed + convolver.packed_bytes());
}

std::unique_ptr<HostKernel> MakeMatmul(const Node& node, const Simd& simd) {
  const auto matrices_of = [](const Node& x) {
    return x.tensor().elements() / x.shape().end()[-2] / x.shape().back();
  };
  const int64_t matrices = matrices_of(node);
  for (const Node* operand : node.operands()) {
    if (matrices_of(*operand) != 1 && matrices_of(*operand) != matrices)
      return nullptr;
  }
  auto product = MatrixProduct::Make(node, /*is_transposed=*/false, simd);
  if (product == nullptr) return nullptr;
  return std::make_unique<MatmulKernel>(std::move(product), matrices);
}

}  // namespace qmill
