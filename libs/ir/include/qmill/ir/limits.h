#ifndef QMILL_IR_LIMITS_H_
#define QMILL_IR_LIMITS_H_

#include <cstdint>

// What qmill refuses, well above real use. A later release may raise these.

namespace qmill {

// A file that is read whole: any model but a .qm, without its external data.
inline constexpr int64_t kMaxFileBytes = (int64_t{1} << 31) - 1;

inline constexpr int64_t kMaxRank = 8;
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 32;
// All the tensors that are live at once in a run.
inline constexpr int64_t kMaxWorkingBytes = int64_t{1} << 34;

inline constexpr int64_t kMaxEntryPoints = 64;
// Nodes in a model file.
inline constexpr int64_t kMaxNodes = 1'000'000;
// Nodes in one GraphBuilder, as importers and passes make several out of one.
inline constexpr int64_t kMaxBuiltNodes = 4 * kMaxNodes;
// How deep graphs may nest inside one another.
inline constexpr int kMaxNesting = 32;
// How often the pieces of an operator may have pieces of their own.
inline constexpr int kMaxDecompositionDepth = 16;
// Trips of one `while`, with those of the loops inside it.
inline constexpr int64_t kMaxLoopTrips = 200'000;

// The elements that one constant may have beyond those that it is made from, as
// when a value is broadcast.
inline constexpr int64_t kMaxConstantGrowth = int64_t{1} << 26;
// Once a graph's constants take this much, no more are made from others.
inline constexpr int64_t kMaxConstantBytes = int64_t{1} << 36;

}  // namespace qmill

#endif  // QMILL_IR_LIMITS_H_
