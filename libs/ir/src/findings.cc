#include "qmill/ir/findings.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace qmill {

std::string LayerError::Cure() const {
  const char* change = weights == ScalarType::kInt4     ? "weights: int8"
                       : precision == ScalarType::kInt8 ? "activations: int16"
                                                        : "activations: float";
  return absl::StrCat(
      "{match: \"",
      absl::StrReplaceAll(absl::Utf8SafeCHexEscape(glob), {{"\\'", "'"}}),
      "\", ", change, "}");
}

const LayerError* Findings::WorstLayer() const {
  const auto worst = std::ranges::min_element(
      layers, {},
      [](const LayerError& layer) { return layer.isolated.sqnr_db; });
  return worst == layers.end() ? nullptr : &*worst;
}

}  // namespace qmill
