#ifndef QMILL_PLUGINS_OPENCL_CODE_H_
#define QMILL_PLUGINS_OPENCL_CODE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/substitute.h"
#include "qmill/backends/device.h"

// The OpenCL C of single nodes.
namespace qmill::opencl {

// What all code may use.
extern const char kPrelude[];
// Readable bytes after each tensor and table: a vector of 16 longs.
inline constexpr int64_t kSlack = 128;

// A node whose work items each give several elements.
struct ItemCode {
  // Statements for the item `i`. They may use X0(j)..., `y`, and `t0`, `t1`...
  // for the tables. Y(j, value) stores an element through the output stage.
  std::string body;
  std::vector<Tensor> tables;
  int64_t items = 0;
  // Whether it reads the first operand from memory, as `x0`, and no other.
  bool reads_x0 = false;
};

// Each gives nothing for a node that is not its kind.
std::optional<ItemCode> FiltersCode(const Node& node);
std::optional<ItemCode> RowsCode(const Node& node);

// From the node's EmitOpenCl facet, or else the built-in table.
absl::StatusOr<ElementCode> ElementCodeOf(const Node& node);

std::string TypeName(ScalarType type);
std::string FloatLiteral(float value);
std::string LongLiteral(int64_t value);
Tensor IntTable(const Ints& values);

// The strides of a row-major shape.
Ints StridesOf(const Shape& shape);
// The sum of each coordinate of element `index` of `shape`, times its stride.
std::string OffsetOf(const std::string& index, const Shape& shape,
                     const Ints& strides);
// Of the element of `operand` that is broadcast to element `index` of `shape`.
std::string BroadcastOffset(const std::string& index, const Shape& operand,
                            const Shape& shape);

// The multipliers of a node's output stage and then its shifts, if each channel
// has its own.
std::optional<Tensor> RatiosOf(const Node& node);
// `x` through that stage, or through its clip. It is a long, a float, or a long
// vector of `lanes` channels from `channel` on. `ratios` names that table.
std::string Staged(const Node& node, const std::string& x,
                   const std::string& ratios, const std::string& channel,
                   int lanes = 1);

}  // namespace qmill::opencl

#endif  // QMILL_PLUGINS_OPENCL_CODE_H_
