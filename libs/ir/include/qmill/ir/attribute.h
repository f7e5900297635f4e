#ifndef QMILL_IR_ATTRIBUTE_H_
#define QMILL_IR_ATTRIBUTE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>

#include "qmill/ir/tensor.h"

namespace qmill {

// The kinds of value that an attribute or an annotation can have.
using Attribute =
    std::variant<int64_t, double, std::string, Ints, Floats, Tensor>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// Annotations are notes on a node that never change what it computes. These
// are the keys that the built-in passes write.
namespace annotation {

// Floats: the least and greatest finite values seen in calibration.
inline constexpr char kObserved[] = "observed";
// Floats: the part of that range that 8 bits should cover.
inline constexpr char kRange[] = "range";
// Int: present when calibration saw an infinity or a NaN.
inline constexpr char kNotFinite[] = "not_finite";
// Floats: what each channel of the node has been multiplied by, against the
// source model. Empty if its channels are not on the last axis.
inline constexpr char kChannelGains[] = "channel_gains";
// String: why the quantizer left the node in float.
inline constexpr char kWhyFloat[] = "why_float";
// String: why the backends of higher priority did not take the node.
inline constexpr char kWhyFallback[] = "why_fallback";

// String, on an input: the output that it gets in the next run.
inline constexpr char kState[] = "state";
// Int, on the state that counts what a decoder's caches hold: their capacity.
inline constexpr char kCapacity[] = "state.capacity";

// Keys that start so say what an integer node stands for. They stay with the
// node when it is rebuilt, where the others stay with its value.
inline constexpr char kMeaningPrefix[] = "meaning.";
// String: the operator that a `table` was built from. Its attributes are under
// this key, a dot, and their names.
inline constexpr char kFunction[] = "meaning.function";
// Int: present on a `mean` that stands for a sum.
inline constexpr char kSum[] = "meaning.sum";

}  // namespace annotation
}  // namespace qmill

#endif  // QMILL_IR_ATTRIBUTE_H_
