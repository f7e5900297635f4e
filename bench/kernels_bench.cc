// One node at a time, on one thread. QMILL_ISA chooses the instruction set.

#include <benchmark/benchmark.h>

#include "absl/strings/str_replace.h"
#include "qmill/analysis/counts.h"
#include "qmill/backends/register.h"
#include "qmill/backends/session.h"
#include "qmill/ir/text.h"

namespace qmill {
namespace {

struct Precision {
  const char* name;
  const char* weights;
  const char* bias;
  const char* stage;
  const char* sum_attributes;
};

constexpr char kRescaledInputs[] =
    "input_zero_points = [0, 0], input_multipliers = [1073741824, 1500000000], "
    "input_shifts = [31, 33], to = \"$X\", multiplier = [1500000000], shift = "
    "[50]";

constexpr Precision kPrecisions[] = {
    {"float32", "float32", "float32", "clip = [0, 6]", "clip = [0, 6]"},
    {"int8", "int8", "int32",
     R"(to = "int8", multiplier = [1500000000], shift = [40])",
     kRescaledInputs},
    {"int16", "int8", "int48",
     R"(to = "int16", method = "single_round", multiplier = [23000], shift = [24])",
     kRescaledInputs},
};

struct Problem {
  const char* name;
  const char* input;
  const char* weights;
  const char* filters;
  const char* node;
};

constexpr Problem kProblems[] = {
    {"conv3x3_first", "1,112,112,3", "32,3,3,3", "32",
     "conv2d(%x, %w, %b) {pads = [1,1,1,1], $S}"},
    {"conv3x3_16", "1,32,32,16", "16,3,3,16", "16",
     "conv2d(%x, %w, %b) {pads = [1,1,1,1], $S}"},
    {"conv3x3_128", "1,28,28,128", "128,3,3,128", "128",
     "conv2d(%x, %w, %b) {pads = [1,1,1,1], $S}"},
    {"conv1x1_64", "1,25,5,64", "64,1,1,64", "64", "conv2d(%x, %w, %b) {$S}"},
    {"depthwise3x3", "1,28,28,64", "64,3,3,1", "64",
     "conv2d(%x, %w, %b) {groups = 64, pads = [1,1,1,1], $S}"},
    {"dense", "128,384", "384,384", "384", "dense(%x, %w, %b) {$S}"},
    {"matmul", "12,64,64", "1", "1", "matmul(%x, %x) {$S}"},
    {"add", "1,32,32,16", "1", "1", "add(%x, %x) {$A}"},
    {"max_pool", "1,56,56,64", "1", "1",
     "max_pool(%x) {window = [3,3], strides = [2,2]}"},
    {"avg_pool", "1,56,56,64", "1", "1",
     "avg_pool(%x) {window = [2,2], strides = [2,2]}"},
};

std::string TextOf(const Problem& problem, const Precision& precision) {
  const std::string node = absl::StrReplaceAll(
      problem.node,
      {{"$S", precision.stage}, {"$A", precision.sum_attributes}});
  return absl::StrCat(
      "graph { %x = placeholder() : ", precision.name, "[", problem.input, "]",
      " %w = constant() {value = ", precision.weights, "[", problem.weights,
      "] [9]}", " %b = constant() {value = ", precision.bias, "[",
      problem.filters, "] [1]}",
      " %y = ", absl::StrReplaceAll(node, {{"$X", precision.name}}),
      " return %y }");
}

absl::Status Measure(benchmark::State& state, const std::string& text) {
  Registry registry;
  QMILL_RETURN_IF_ERROR(RegisterIr(registry));
  QMILL_RETURN_IF_ERROR(RegisterBackends(registry));
  QMILL_ASSIGN_OR_RETURN(const Graph graph, ParseText(text, registry));
  QMILL_ASSIGN_OR_RETURN(const auto session, MakeSession(graph));
  const Tensor input(graph.inputs()[0]->tensor());
  while (state.KeepRunning()) QMILL_RETURN_IF_ERROR(session->Run({&input, 1}));

  const auto rate = [](int64_t count) {
    return benchmark::Counter(count / 1e9,
                              benchmark::Counter::kIsIterationInvariantRate);
  };
  if (const int64_t macs = CountGraph(graph).macs; macs > 0) {
    state.counters["GMAC"] = rate(macs);
  } else {
    state.counters["Gelements"] = rate(input.size());
  }
  return absl::OkStatus();
}

void Run(benchmark::State& state, const std::string& text) {
  const absl::Status status = Measure(state, text);
  if (!status.ok()) state.SkipWithError(status.ToString().c_str());
}

}  // namespace
}  // namespace qmill

int main(int argc, char** argv) {
  for (const qmill::Problem& problem : qmill::kProblems) {
    for (const qmill::Precision& precision : qmill::kPrecisions) {
      benchmark::RegisterBenchmark(
          absl::StrCat(problem.name, "/", precision.name).c_str(), qmill::Run,
          qmill::TextOf(problem, precision))
          ->Unit(benchmark::kMicrosecond);
    }
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
