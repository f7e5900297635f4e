#ifndef QMILL_IR_FINDINGS_H_
#define QMILL_IR_FINDINGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/arithmetic.h"

// What was measured of a model. `analysis` fills these in and `report` draws
// them, and neither library needs the other.

namespace qmill {

struct Evaluation {
  int64_t samples = 0;
  // The share of labelled samples whose first output peaks at their label.
  std::optional<double> top1;
  // Against the other model: the SQNR of each output and of the worst, and the
  // share of samples on which their first outputs peak at the same place.
  Floats output_sqnr_db;
  std::optional<double> sqnr_db;
  std::optional<double> agreement;
  // One for each input whose data is unlike what the model was calibrated on.
  std::vector<std::string> warnings;
  // Whether the first output is a score for each class. Else `agreement` says
  // little.
  bool has_class_scores = true;
  // What the user's metric gave.
  std::optional<double> metric;
};

struct ErrorFigures {
  double sqnr_db = 0;
  double mse = 0;
  double mae = 0;
};

// How many values other than 0 lie in each equal part of `span`.
struct Distribution {
  Range span;
  Floats counts;
};

// How far one layer of a quantized model is from the float model.
struct QMILL_API LayerError {
  // The node's name, operator and backend in the quantized model.
  std::string name;
  std::string op;
  std::string backend;
  // A `match` for it in the overrides of `quantize`.
  std::string glob;
  // The type that it computes in, and that of its weights if it has any.
  ScalarType precision = ScalarType::kFloat32;
  std::optional<ScalarType> weights;
  // In the running model, with the errors of all earlier layers.
  ErrorFigures accumulated;
  // With the float model's values at its inputs.
  ErrorFigures isolated;
  // What an integer result can hold, and the share of float values beyond it.
  std::optional<Range> range;
  double clipped = 0;
  // Its span includes `range`.
  Distribution float_values;

  // The entry of `overrides` that raises the layer a step.
  std::string Cure() const;
};

// One step of a run on the host: a node, or several that share a kernel.
struct StepTime {
  static constexpr char kReference[] = "reference evaluator";

  // Of its last node: the first source name, if there is one.
  std::string name;
  std::vector<std::string> ops;
  Shape shape;
  // What ran it, or kReference.
  std::string kernel;
  double median_ms = 0;
  int64_t macs = 0;
  // Its products a second, over the most that its threads do on its type.
  std::optional<double> share_of_peak;
};

// A quantized model against its float model.
struct QMILL_API Findings {
  // As the user knows the files.
  std::string model_name;
  std::string reference_name;
  Evaluation evaluation;
  // In execution order.
  std::vector<LayerError> layers;
  // By node index after InlineRegions: the working memory that is live.
  Ints live_bytes;
  int64_t weight_bytes = 0;
  // On one thread of this host. It may be empty.
  std::vector<StepTime> profile;

  // By its own error. Null if there are no layers.
  const LayerError* WorstLayer() const;
};

}  // namespace qmill

#endif  // QMILL_IR_FINDINGS_H_
