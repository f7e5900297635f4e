// Spells a plan out in slices and concats, most of which LayOutArena makes
// free.

#include <algorithm>
#include <map>

#include "fit/bands.h"
#include "qmill/ir/model_notes.h"
#include "qmill/ir/rewriter.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

using Nodes = std::vector<const Node*>;

class RunWriter {
 public:
  RunWriter(const Graph& graph, const Lifetimes& lifetimes, bool loads)
      : graph_(graph),
        lifetimes_(lifetimes),
        loads_(loads),
        builder_(graph.registry()),
        values_(graph.nodes().size()),
        stored_(graph.nodes().size()) {}

  absl::StatusOr<Graph> Write(absl::Span<const Run> runs) {
    for (const Node* node : graph_.nodes()) builder_.ReserveName(node->name());
    for (const Node* node : graph_.nodes()) {
      if (!node->operands().empty()) continue;
      QMILL_ASSIGN_OR_RETURN(values_[node->index()], builder_.Copy(*node, {}));
    }
    for (const Run& run : runs) {
      loaded_.clear();
      QMILL_RETURN_IF_ERROR(
          InContext(run.height > 0 ? WriteBands(run) : WriteWhole(run),
                    run.nodes[0]->Describe()));
    }
    QMILL_ASSIGN_OR_RETURN(
        Graph result,
        builder_.Finish(OutputOf(graph_.result()), graph_.output_names()));
    result.RemoveDeadNodes();
    AttachNotes(NotesOf(graph_), result);
    return result;
  }

 private:
  // The rows of a member that are at hand.
  struct Held {
    const Node* node = nullptr;
    int64_t first = 0;
  };

  const Node* OutputOf(const Node& node) const {
    return stored_[node.index()] != nullptr ? stored_[node.index()]
                                            : values_[node.index()];
  }

  NodeOr Copied(const NodeOr& x) {
    return x.ok() ? builder_.Cast(x, (*x)->scalar()) : x;
  }
  bool MustLoad(const Node& node) const {
    return loads_ && lifetimes_.IsOutside(node);
  }

  // An operand, as the nodes of a run read it whole.
  NodeOr Whole(const Node& operand) {
    if (!MustLoad(operand)) return values_[operand.index()];
    const Node*& loaded = loaded_[operand.index()];
    if (loaded == nullptr) {
      QMILL_ASSIGN_OR_RETURN(loaded, Copied(values_[operand.index()]));
    }
    return loaded;
  }

  NodeOr Cut(const Held& held, Rows rows, int64_t axis = 1) {
    Shape shape = held.node->shape();
    if (rows.size() == shape[axis]) return held.node;
    shape[axis] = rows.size();
    Ints begin(shape.size());
    begin[axis] = rows.begin - held.first;
    return builder_.Op(
        "slice", {held.node},
        {{"begin", begin}, {"steps", Ints(shape.size(), 1)}, {"shape", shape}});
  }

  NodeOr Join(Nodes parts, int64_t axis) {
    if (parts.size() == 1) return parts[0];
    return builder_.Add({.op = "concat",
                         .operands = std::move(parts),
                         .attributes = {{"axis", axis}}});
  }

  // The arithmetic does not use the scales of weights.
  NodeOr LoadFilters(const Tensor& all, Rows filters) {
    TensorType type{all.scalar(), all.shape()};
    type.shape[0] = filters.size();
    return Copied(builder_.Constant(
        all.View(type, all.type().bytes() / all.shape()[0] * filters.begin)));
  }

  // `spec` has the first operand in place.
  NodeOr ByFilters(const Node& node, const NodeSpec& spec, int64_t parts) {
    const int64_t count = node.tensor().channels();
    const int64_t each = (count + parts - 1) / parts;
    Nodes results;
    for (int64_t first = 0; first < count; first += each) {
      const Rows filters{first, std::min(first + each, count)};
      NodeSpec part = spec;
      for (const int i : {1, 2}) {
        QMILL_ASSIGN_OR_RETURN(
            part.operands[i],
            LoadFilters(*node.operand(i).constant(), filters));
      }
      for (const char* name : {"multiplier", "shift"}) {
        const Ints& all = node.IntList(name);
        if (all.size() > 1)
          part.attributes[name] =
              Ints(all.begin() + filters.begin, all.begin() + filters.end);
      }
      QMILL_ASSIGN_OR_RETURN(results.emplace_back(),
                             builder_.Add(std::move(part)));
    }
    return Join(std::move(results), node.tensor().rank() - 1);
  }

  // Operands that are null in `spec` are read whole.
  NodeOr Compute(const Node& node, NodeSpec spec, int64_t parts) {
    for (size_t i = 0; i < (parts > 1 ? 1 : spec.operands.size()); ++i) {
      if (spec.operands[i] != nullptr) continue;
      QMILL_ASSIGN_OR_RETURN(spec.operands[i], Whole(node.operand(i)));
    }
    return parts > 1 ? ByFilters(node, spec, parts)
                     : builder_.Add(std::move(spec));
  }

  absl::Status Keep(const Node& node, const NodeOr& value) {
    QMILL_ASSIGN_OR_RETURN(values_[node.index()], value);
    if (lifetimes_.IsStored(node)) {
      QMILL_ASSIGN_OR_RETURN(stored_[node.index()], Copied(value));
    }
    return absl::OkStatus();
  }

  absl::Status WriteWhole(const Run& run) {
    const Node& node = *run.nodes[0];
    builder_.SetSources(node.sources());
    NodeSpec spec = node.spec();
    for (const Node*& operand : spec.operands) {
      operand = &node == &graph_.result() && node.Is(Structure::kTuple)
                    ? OutputOf(*operand)
                : SharesOperandBuffers(node) ? values_[operand->index()]
                                             : nullptr;
    }
    return Keep(node, Compute(node, std::move(spec), run.parts));
  }

  NodeOr ComputeRows(const BandedChain& chain, int64_t i, Rows rows,
                     const std::vector<Held>& held, int64_t parts) {
    const auto& [node, window, reads, readers, done, total] = chain[i];
    builder_.SetSources(node->sources());
    NodeSpec spec = Rewriter::Like(*node);
    spec.name = node->name();
    const Rows under = chain.RowsUnder(i, rows);
    for (size_t o = 0; o < reads.size(); ++o) {
      NodeOr operand = reads[o] < 0 ? nullptr : Cut(held[reads[o]], under);
      if (reads[o] >= chain.size() && MustLoad(node->operand(o)))
        operand = Copied(operand);
      QMILL_ASSIGN_OR_RETURN(spec.operands[o], operand);
    }
    if (const int64_t axis = SourceAxisOf(*node); axis != 1) {
      QMILL_ASSIGN_OR_RETURN(
          spec.operands[0],
          Cut({values_[node->operand(0).index()]}, rows, axis));
    }
    if (const auto* flow = node->op().Find<RowFlow>();
        flow != nullptr && flow->pad) {
      flow->pad(spec, under.begin - window.Source(rows.begin, 0),
                window.Source(rows.end - 1, window.kernel - 1) + 1 - under.end);
    }
    return Compute(*node, std::move(spec), parts);
  }

  // Puts new rows after those that are still needed.
  absl::Status Extend(Held& held, int64_t first_needed, const Node* fresh,
                      Rows rows) {
    if (first_needed >= rows.begin) {
      held = {fresh, rows.begin};
      return absl::OkStatus();
    }
    QMILL_ASSIGN_OR_RETURN(const Node* kept,
                           Cut(held, {first_needed, rows.begin}));
    QMILL_ASSIGN_OR_RETURN(held.node, Join({kept, fresh}, 1));
    held.first = first_needed;
    return absl::OkStatus();
  }

  absl::Status WriteBands(const Run& run) {
    BandedChain chain = *BandedChain::Of(run.nodes, lifetimes_);
    std::vector<Held> held(chain.members());
    for (int64_t i = chain.size(); i < chain.members(); ++i)
      held[i].node = values_[chain[i].node->index()];
    std::vector<Nodes> bands(chain.size());
    const auto step = [&](int64_t i, Rows rows) -> absl::Status {
      QMILL_ASSIGN_OR_RETURN(const Node* fresh,
                             ComputeRows(chain, i, rows, held, run.parts));
      if (!chain[i].readers.empty())
        return Extend(held[i], chain.FirstNeeded(i), fresh, rows);
      QMILL_ASSIGN_OR_RETURN(
          bands[i].emplace_back(),
          lifetimes_.IsOnlyStored(*chain[i].node) ? Copied(fresh) : fresh);
      return absl::OkStatus();
    };
    absl::Status status;
    chain.Walk(run.height, [&](int64_t i, Rows rows) {
      if (status.ok()) status = step(i, rows);
    });
    for (int64_t i = 0; i < chain.size() && status.ok(); ++i) {
      if (bands[i].empty()) continue;
      const Node& node = *chain[i].node;
      if (lifetimes_.IsOnlyStored(node)) {
        QMILL_ASSIGN_OR_RETURN(stored_[node.index()], Join(bands[i], 1));
      } else {
        status = Keep(node, Join(bands[i], 1));
      }
    }
    return status;
  }

  const Graph& graph_;
  const Lifetimes& lifetimes_;
  bool loads_;
  GraphBuilder builder_;
  // By the index of a node: what stands for it, and its copy outside the arena.
  Nodes values_;
  Nodes stored_;
  // For the run in hand.
  std::map<int64_t, const Node*> loaded_;
};

}  // namespace

absl::StatusOr<Graph> RewriteInRuns(const Graph& graph,
                                    absl::Span<const Run> runs,
                                    const Lifetimes& lifetimes, bool loads) {
  return RunWriter(graph, lifetimes, loads).Write(runs);
}

}  // namespace qmill
