#include <algorithm>
#include <cstring>

#include "ev.h"
#include "qmill/ir/facets.h"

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

  // Calls copy(plain offset, tiled offset, count) for each block of each pixel.
  template <typename Copy>
  void ForEachBlock(Copy copy) const {
    const int64_t tile_size = tile_height * tile_width * kBlock;
    for (int64_t line = 0; line < batch * height; ++line) {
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

absl::Status Tessellate(const Node& node, Inputs in, Outputs out) {
  const int64_t size = SizeOf(in[0].scalar());
  std::memset(out[0].mutable_data(), 0, out[0].type().bytes());
  Tiling(in[0].shape(), node.IntList("tile"))
      .ForEachBlock([&](int64_t plain, int64_t tiled, int64_t count) {
        std::memcpy(out[0].mutable_data() + tiled * size,
                    in[0].data() + plain * size, count * size);
      });
  return absl::OkStatus();
}

absl::Status Detessellate(const Node& node, Inputs in, Outputs out) {
  const int64_t size = SizeOf(in[0].scalar());
  Tiling(out[0].shape(), node.IntList("tile"))
      .ForEachBlock([&](int64_t plain, int64_t tiled, int64_t count) {
        std::memcpy(out[0].mutable_data() + plain * size,
                    in[0].data() + tiled * size, count * size);
      });
  return absl::OkStatus();
}

}  // namespace

void AddTessellationOps(Registrar& registrar) {
  registrar.AddOp("ev.tessellate")
      .Summary("Cuts NHWC into tiles, with channels in blocks of 16")
      .Input("x")
      .RequiredAttr("tile", Ints{})
      .Traits(kPure | kMovesData)
      .Infer(InferTessellate)
      .Attach(Evaluate{Tessellate});
  registrar.AddOp("ev.detessellate")
      .Summary("Joins tiles into a tensor of the given shape")
      .Input("x")
      .RequiredAttr("tile", Ints{})
      .RequiredAttr("shape", Ints{})
      .Traits(kPure | kMovesData)
      .Infer(InferDetessellate)
      .Attach(Evaluate{Detessellate});
}

}  // namespace qmill::ev
