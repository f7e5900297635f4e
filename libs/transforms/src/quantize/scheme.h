#ifndef QMILL_TRANSFORMS_QUANTIZE_SCHEME_H_
#define QMILL_TRANSFORMS_QUANTIZE_SCHEME_H_

#include <vector>

#include "qmill/ir/options.h"
#include "qmill/ir/requantization.h"

namespace qmill {

enum class BiasCorrection : uint8_t { kNone, kPlain, kIterative };

// What keeps int8 weights from saturating a multiply of byte pairs in 16 bits.
enum class Headroom : uint8_t {
  kNone,
  kSevenBits,
  kPairs,  // The sum of each two neighbours is within +-128.
};

// How one node is to be quantized.
struct Scheme {
  ScalarType activations = ScalarType::kInt8;
  ScalarType weights = ScalarType::kInt8;
  Headroom headroom = Headroom::kNone;
  // Whether the weights are integers although the activations are not.
  bool weights_only = false;
  bool row_scales = false;
  bool symmetric = false;
  bool per_channel = true;
  bool power_of_two = false;
  bool balanced = true;
  bool fit_weights = false;
  bool keeps_type = false;
  BiasCorrection bias_correction = BiasCorrection::kNone;
  RequantizeMethod method = RequantizeMethod::kDoubleRound;

  // The options that the pass and each of its overrides share. Only the pass's
  // have defaults.
  static std::vector<OptionSpec> OptionSpecs(bool with_defaults);
  // This scheme, changed by the options that are set.
  absl::StatusOr<Scheme> With(const Options& options) const;

  bool is_integer() const { return !IsFloat(activations); }
  // Whether a layer needs its inputs in the model as it is quantized so far.
  bool replays_data() const {
    return fit_weights || bias_correction == BiasCorrection::kIterative;
  }
  bool is_symmetric() const {
    return symmetric || activations == ScalarType::kInt16;
  }
  // The nearest scale that is allowed and not smaller.
  double RoundScale(double scale) const;
  // The type in which a node of this scheme takes or gives the value of a float
  // node, from its calibrated range or its constant.
  absl::StatusOr<TensorType> TypeOf(const Node& value) const;
};

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_SCHEME_H_
