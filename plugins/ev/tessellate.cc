#include <algorithm>
#include <cstring>

#include "absl/strings/substitute.h"
#include "ev.h"
#include "lines.h"
#include "qmill/backends/device.h"

namespace qmill::ev {
namespace {

constexpr int64_t kBlock = 16;

int64_t DivideUp(int64_t n, int64_t d) { return (n + d - 1) / d; }

// A tensor seen as NHWC, and its tiles. The last axis is the channels, the one
// before it the width, and all between that and the batch make the height.
struct Tiling {
  int64_t batch = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 1;
  int64_t tile_height;
  int64_t tile_width;

  Tiling(const Shape& shape, const Ints& tile) {
    if (!shape.empty()) channels = shape.back();
    if (shape.size() >= 2) batch = shape[0];
    if (shape.size() >= 3) width = shape[shape.size() - 2];
    if (shape.size() >= 4) height = Product(shape) / (batch * width * channels);
    tile_height = std::min(tile[0], height);
    tile_width = std::min(tile[1], width);
  }

  int64_t rows() const { return DivideUp(height, tile_height); }
  int64_t columns() const { return DivideUp(width, tile_width); }
  int64_t blocks() const { return DivideUp(channels, kBlock); }
  Shape TiledShape() const {
    return {batch,       rows(),     columns(), blocks(),
            tile_height, tile_width, kBlock};
  }

  // Calls copy(plain offset, tiled offset, count) for each block of each pixel
  // of those lines, which are counted through the batch.
  template <typename Copy>
  void ForEachBlock(Share lines, Copy copy) const {
    const int64_t tile_size = tile_height * tile_width * kBlock;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t y = line % height;
      const int64_t tile_row = line / height * rows() + y / tile_height;
      for (int64_t x = 0; x < width; ++x) {
        const int64_t tile = tile_row * columns() + x / tile_width;
        const int64_t within =
            (y % tile_height * tile_width + x % tile_width) * kBlock;
        for (int64_t c = 0; c < channels; c += kBlock) {
          copy((line * width + x) * channels + c,
               (tile * blocks() + c / kBlock) * tile_size + within,
               std::min(kBlock, channels - c));
        }
      }
    }
  }
};

absl::StatusOr<Tiling> CheckedTiling(const Node& node,
                                     const TensorType& plain) {
  const Ints& tile = node.IntList("tile");
  QMILL_REQUIRE(tile.size() == 2 && std::ranges::min(tile) > 0,
                "'tile' must be a height and a width");
  QMILL_RETURN_IF_ERROR(plain.Validate());
  QMILL_REQUIRE(plain.elements() > 0 && !plain.quantization.per_channel(),
                "cannot tessellate ", ToString(plain));
  return Tiling(plain.shape, tile);
}

absl::StatusOr<Type> InferTessellate(const Node& node) {
  TensorType type = node.operand(0).tensor();
  QMILL_ASSIGN_OR_RETURN(const Tiling tiling, CheckedTiling(node, type));
  type.shape = tiling.TiledShape();
  return type;
}

absl::StatusOr<Type> InferDetessellate(const Node& node) {
  TensorType type = node.operand(0).tensor();
  type.shape = node.IntList("shape");
  QMILL_ASSIGN_OR_RETURN(const Tiling tiling, CheckedTiling(node, type));
  QMILL_REQUIRE(tiling.TiledShape() == node.operand(0).shape(),
                ToString(type.shape), " tessellates to ",
                ToString(tiling.TiledShape()), ", not to ",
                ToString(node.operand(0).shape()));
  return type;
}

Tiling TilingOf(const Node& node, const Node& plain) {
  return {plain.shape(), node.IntList("tile")};
}

// `rows` are those of tiles, through the batch.
void TessellateRows(const Tiling& tiling, int64_t size, const std::byte* x,
                    Share rows, std::byte* y) {
  const int64_t row_bytes = tiling.columns() * tiling.blocks() *
                            tiling.tile_height * tiling.tile_width * kBlock *
                            size;
  std::memset(y + rows.begin * row_bytes, 0,
              (rows.end - rows.begin) * row_bytes);
  const auto line_of = [&](int64_t row) {
    return row / tiling.rows() * tiling.height +
           row % tiling.rows() * tiling.tile_height;
  };
  tiling.ForEachBlock({line_of(rows.begin), line_of(rows.end)},
                      [&](int64_t plain, int64_t tiled, int64_t count) {
                        std::memcpy(y + tiled * size, x + plain * size,
                                    count * size);
                      });
}

void DetessellateLines(const Tiling& tiling, int64_t size, const std::byte* x,
                       Share lines, std::byte* y) {
  tiling.ForEachBlock(lines, [&](int64_t plain, int64_t tiled, int64_t count) {
    std::memcpy(y + plain * size, x + tiled * size, count * size);
  });
}

absl::Status Tessellate(const Node& node, Inputs in, Outputs out) {
  const Tiling tiling = TilingOf(node, node.operand(0));
  TessellateRows(tiling, SizeOf(node.scalar()), in[0].data(),
                 {0, tiling.batch * tiling.rows()}, out[0].mutable_data());
  return absl::OkStatus();
}

absl::Status Detessellate(const Node& node, Inputs in, Outputs out) {
  const Tiling tiling = TilingOf(node, node);
  DetessellateLines(tiling, SizeOf(node.scalar()), in[0].data(),
                    {0, tiling.batch * tiling.height}, out[0].mutable_data());
  return absl::OkStatus();
}

bool IsOneImage(const Node& node, absl::string_view isa) {
  return isa != "scalar" && node.tensor().rank() == 4 && node.shape()[0] == 1;
}

std::unique_ptr<HostKernel> TessellateKernel(const Node& node,
                                             absl::string_view isa) {
  if (!IsOneImage(node.operand(0), isa)) return nullptr;
  const Tiling tiling = TilingOf(node, node.operand(0));
  return std::make_unique<Lines>(
      node, tiling.tile_height,
      std::bind_front(TessellateRows, tiling, SizeOf(node.scalar())));
}

std::unique_ptr<HostKernel> DetessellateKernel(const Node& node,
                                               absl::string_view isa) {
  if (!IsOneImage(node, isa)) return nullptr;
  return std::make_unique<Lines>(
      node, 0,
      std::bind_front(DetessellateLines, TilingOf(node, node),
                      SizeOf(node.scalar())));
}

ElementCode WithTiling(const Tiling& t, const char* body) {
  return {absl::Substitute(
              "enum { H = $0, W = $1, C = $2, TH = $3, TW = $4, ROWS = $5, "
              "COLUMNS = $6, BLOCKS = $7, B = $8 };\n$9",
              t.height, t.width, t.channels, t.tile_height, t.tile_width,
              t.rows(), t.columns(), t.blocks(), kBlock, body),
          {},
          /*reads_once=*/true};
}

absl::StatusOr<ElementCode> TessellateOnOpenCl(const Node& node) {
  return WithTiling(TilingOf(node, node.operand(0)), R"(
const int block = i / (TH * TW * B), tile = block / BLOCKS, c = block % BLOCKS * B + i % B;
const int y = tile / COLUMNS % ROWS * TH + i / (TW * B) % TH, x = tile % COLUMNS * TW + i / B % TW;
return y < H && x < W && c < C ? X0(((tile / (ROWS * COLUMNS) * H + y) * W + x) * C + c) : 0;)");
}

absl::StatusOr<ElementCode> DetessellateOnOpenCl(const Node& node) {
  return WithTiling(TilingOf(node, node), R"(
const int c = i % C, x = i / C % W, y = i / (W * C) % H;
const int tile = (i / (H * W * C) * ROWS + y / TH) * COLUMNS + x / TW;
return X0((((tile * BLOCKS + c / B) * TH + y % TH) * TW + x % TW) * B + c % B);)");
}

}  // namespace

void AddTessellationOps(Registrar& registrar) {
  registrar.AddOp("ev.tessellate")
      .Summary("Cuts NHWC into tiles, with channels in blocks of 16")
      .Input("x")
      .RequiredAttr("tile", Ints{})
      .Traits(kPure | kMovesData)
      .Infer(InferTessellate)
      .Attach(Evaluate{Tessellate})
      .Attach(EmitOpenCl{TessellateOnOpenCl})
      .Attach(Kernel{TessellateKernel});
  registrar.AddOp("ev.detessellate")
      .Summary("Joins tiles into a tensor of the given shape")
      .Input("x")
      .RequiredAttr("tile", Ints{})
      .RequiredAttr("shape", Ints{})
      .Traits(kPure | kMovesData)
      .Infer(InferDetessellate)
      .Attach(Evaluate{Detessellate})
      .Attach(EmitOpenCl{DetessellateOnOpenCl})
      .Attach(Kernel{DetessellateKernel});
}

}  // namespace qmill::ev
