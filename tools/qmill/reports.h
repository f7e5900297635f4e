#ifndef QMILL_TOOLS_QMILL_REPORTS_H_
#define QMILL_TOOLS_QMILL_REPORTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "qmill/analysis/evaluation.h"

// What the commands print to stdout.
namespace qmill::cli {

struct Timing {
  std::string isa;
  int threads;
  // Of each run, sorted.
  Floats milliseconds;
};

struct CompileSummary {
  std::string output;
  uintmax_t bytes_before;
  uintmax_t bytes_after;
  int64_t weight_bytes_before;
  std::optional<Evaluation> against_float;
};

void PrintEvaluation(const Evaluation& evaluation, bool as_json);
void PrintTiming(const Timing& timing, bool as_json);
void PrintInspection(const Graph& graph, int64_t arena_bytes, bool as_json);
void PrintCompileSummary(const Graph& graph, const CompileSummary& summary);

}  // namespace qmill::cli

#endif  // QMILL_TOOLS_QMILL_REPORTS_H_
