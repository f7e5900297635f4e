#ifndef QMILL_TRANSFORMS_QUANTIZE_SEARCH_H_
#define QMILL_TRANSFORMS_QUANTIZE_SEARCH_H_

#include <optional>
#include <string>
#include <vector>

#include "quantize/scorer.h"

// Finds the cheapest layers to raise for a model to reach a goal.
namespace qmill {

struct Goal {
  std::optional<double> target_db;
  std::optional<double> max_top1_drop;
  // What layers may be raised to.
  std::vector<std::string> types;
  // The most measurements of groups of layers, for each type.
  int64_t probes = 0;
  // Whether any layer may go back to the first type, once all have had to leave
  // it. Else only those that read a rotation may, which takes few tries.
  bool returns_to_base = true;
  // Whether types change only between layers, so that every format takes them.
  bool keeps_types = false;
  bool scales_rows = false;
  // Whether the integer inputs of the model count as layers.
  bool raises_inputs = false;
  std::optional<double> target_metric;

  void KeepToIntegers();
  // By the option `target_types` of quantize.
  void KeepToTarget(const Options& options);
  bool IsMetBy(const Score& score, double spare_db = 0) const;
};

struct Raised {
  Graph graph;
  Score score;
  // Empty if no layer is raised.
  std::vector<Options> overrides;
  int64_t raised_layers = 0;
  int64_t layers = 0;
  double share_of_work = 0;

  // "raised 3 of 40 layers, with 12% of the work"
  std::string Summary() const;
  // As YAML, with those of `options` after them.
  std::string Overrides(const Options& options) const;
};

// `prepared` is from PrepareToQuantize, and `options` are those of `quantize`.
// It gives the best that it finds, which may fall short.
absl::StatusOr<Raised> RaiseLayers(const Graph& prepared,
                                   const Options& options, const Goal& goal,
                                   Scorer& scorer, PassContext& context);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_SEARCH_H_
