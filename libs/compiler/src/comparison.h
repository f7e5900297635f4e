#ifndef QMILL_COMPILER_COMPARISON_H_
#define QMILL_COMPILER_COMPARISON_H_

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "internal/subset.h"
#include "qmill/analysis/counts.h"
#include "qmill/analysis/layer_errors.h"
#include "qmill/ir/rewriter.h"
#include "recorded.h"
#include "retyped.h"
#include "workspace.h"

namespace qmill::compiler {

inline bool TakeSameShapes(const Graph& a, const Graph& b) {
  return std::ranges::equal(InputsOf(a), InputsOf(b),
                            [](const Port& x, const Port& y) {
                              return x.type.shape == y.type.shape;
                            });
}

// The inputs and states of a graph, with zeros for all that it computes.
inline absl::StatusOr<Graph> OnlyPorts(const Graph& graph) {
  const auto zeros = [](NamedNodes& outputs, GraphBuilder& builder) {
    for (auto& [name, node] : outputs) {
      QMILL_ASSIGN_OR_RETURN(node, builder.Constant(Tensor(node->tensor())));
    }
    return absl::OkStatus();
  };
  return Rebuild(graph, {.outputs = zeros});
}

// What a float model gives on a few batches, and a compiled form of it that
// still takes the same data, which one with pre-processing or another batch
// size does not.
class Comparison {
 public:
  Comparison(const Graph& source, DataSource& data, const Workspace& workspace)
      : data_(data),
        workspace_(workspace),
        exact_(source.Snapshot()),
        compiled_(source.Snapshot()) {}

  // Sees the graph after each pass.
  void Follow(const Graph& now) {
    follows_ = follows_ && TakeSameShapes(now, exact_) &&
               (!IsQuantized(compiled_) ||
                std::ranges::equal(now.inputs(), compiled_.inputs(), {},
                                   &Node::type, &Node::type));
    if (follows_) compiled_ = now.Snapshot();
    if (!std::exchange(is_first_, false)) return;
    // The first pass simplifies, which makes the reference faster to run.
    if (follows_ && !IsQuantized(now)) exact_ = now.Snapshot();
    // A graph this long is too large to hold on to, and too slow to blame.
    constexpr size_t kMostNodesKept = 20'000;
    if (exact_.nodes().size() > kMostNodesKept) recording_ = RecordAndForget();
  }

  absl::StatusOr<Evaluation> Compare() {
    QMILL_RETURN_IF_ERROR(recording_ ? *recording_ : Record());
    Subset few = Subset::First(data_, batches_);
    Retyped retyped(few, compiled_);
    QMILL_ASSIGN_OR_RETURN(
        const auto session,
        workspace_.Context(nullptr).make_executor(compiled_));
    const Runnable against{exact_, in_float_};
    return EvaluateModel({compiled_, *session}, retyped, {&against});
  }

  // A sentence on the layer that loses most. Empty if none can be found.
  std::string Blame() const {
    if (recording_) return "";
    // Comparing every layer costs many times what a run does.
    Subset few = Subset::First(data_, batches_ / 4);
    PassContext context = workspace_.Context(&few);
    const absl::StatusOr<Findings> findings =
        AnalyzeLayers(compiled_, exact_, context);
    const LayerError* worst = findings.ok() ? findings->WorstLayer() : nullptr;
    if (worst == nullptr) return "";
    return absl::StrFormat(
        " Most is lost in %s '%s' (%.1f dB); the cheapest cure is the override "
        "%s.",
        worst->op, worst->glob, worst->isolated.sqnr_db, worst->Cure());
  }

  bool is_decoder() const { return CapacityOf(exact_) > 0; }

 private:
  absl::Status Record() {
    // Enough to tell a ruined model from a sound one, in a small part of the
    // time.
    constexpr int64_t kMacBudget = 400'000'000;
    batches_ =
        std::clamp<int64_t>(kMacBudget / (CountGraph(compiled_).macs + 1), 4,
                            32 * StepsPerSample(data_));
    Subset few = Subset::First(data_, batches_);
    Retyped retyped(few, compiled_);
    return in_float_.Record(exact_, retyped,
                            workspace_.Context(nullptr).make_executor);
  }

  absl::Status RecordAndForget() {
    QMILL_RETURN_IF_ERROR(Record());
    QMILL_ASSIGN_OR_RETURN(exact_, OnlyPorts(exact_));
    return absl::OkStatus();
  }

  DataSource& data_;
  const Workspace& workspace_;
  Graph exact_;
  Graph compiled_;
  bool follows_ = true;
  bool is_first_ = true;
  int64_t batches_ = 0;
  Recorded in_float_;
  // How it went, if the float model was run early.
  std::optional<absl::Status> recording_;
};

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_COMPARISON_H_
