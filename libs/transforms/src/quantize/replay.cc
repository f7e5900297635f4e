#include "quantize/replay.h"

#include <algorithm>
#include <set>

#include "internal/excerpt.h"
#include "internal/parallel.h"
#include "internal/stream.h"
#include "qmill/analysis/liveness.h"

namespace qmill {

void Replay::Feed(const Node& input, std::vector<Tensor> batches) {
  held_[&input] = std::move(batches);
}

absl::Status Replay::FeedInputs(const Graph& graph) {
  DataSource& data = *context_.data;
  for (int64_t i = 0; i < batches_; ++i) {
    // From all over the data, which may be sorted by class.
    QMILL_ASSIGN_OR_RETURN(const Batch batch,
                           data.Read(i * data.size() / batches_));
    QMILL_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs,
                           StartingInputs(graph, batch));
    QMILL_REQUIRE(inputs.size() == graph.inputs().size(),
                  "weights cannot be fitted in a model that takes a tuple");
    for (size_t n = 0; n < inputs.size(); ++n) {
      std::vector<Tensor>& held = held_[graph.inputs()[n]];
      // Caches that start empty are large, and all alike.
      held.push_back(i > 0 && held[0] == inputs[n] ? held[0] : inputs[n]);
    }
  }
  return absl::OkStatus();
}

absl::Status Replay::AdvanceTo(absl::Span<const Node* const> wanted) {
  const std::set<const Node*> kept(wanted.begin(), wanted.end());
  const auto is_held = [&](const Node& node) { return held_.contains(&node); };
  std::vector<const Node*> missing;
  for (const Node* node : wanted) {
    if (!is_held(*node) && std::ranges::count(missing, node) == 0) {
      missing.push_back(node);
    }
  }
  if (!missing.empty()) {
    QMILL_ASSIGN_OR_RETURN(const Excerpt stretch,
                           Excerpt::Cut(registry_, missing, is_held));
    for (const Node* input : stretch.inputs) {
      QMILL_REQUIRE(is_held(*input), input->Describe(), " is no longer held");
    }
    QMILL_ASSIGN_OR_RETURN(const auto executors,
                           MakeExecutors(stretch.graph, batches_, context_));
    for (const Node* node : missing) held_[node].resize(batches_);
    const auto run = [&](int worker, int64_t batch) -> absl::Status {
      std::vector<Tensor> inputs;
      for (const Node* input : stretch.inputs) {
        Tensor& held = held_.at(input)[batch];
        // Letting go early halves the peak.
        inputs.push_back(kept.contains(input) ? held : std::exchange(held, {}));
      }
      QMILL_RETURN_IF_ERROR(executors[worker]->Run(inputs));
      for (size_t i = 0; i < missing.size(); ++i) {
        held_.at(missing[i])[batch] = executors[worker]->outputs()[i].Clone();
      }
      return absl::OkStatus();
    };
    QMILL_RETURN_IF_ERROR(ParallelFor(batches_, std::ssize(executors), run));
  }
  std::erase_if(held_,
                [&](const auto& entry) { return !kept.contains(entry.first); });
  return absl::OkStatus();
}

TwinReplay::TwinReplay(const Graph& exact, int64_t batches,
                       PassContext& context)
    : context_(context),
      exact_(exact.registry(), batches, context),
      quantized_(exact.registry(), batches, context),
      uses_(CountUses(exact)) {}

absl::StatusOr<std::unique_ptr<TwinReplay>> TwinReplay::Start(
    const Graph& exact, int64_t most_batches, PassContext& context) {
  // For the float tensors. The quantized ones take less.
  constexpr int64_t kMostHeldBytes = int64_t{1} << 30;
  QMILL_REQUIRE(context.data != nullptr && context.data->size() > 0,
                "fit_weights and iterative bias correction need data; pass "
                "some with -c");
  QMILL_REQUIRE(most_batches > 0, "'fit_samples' must be at least 1");
  const int64_t peak = std::ranges::max(LiveBytes(exact)) + 1;
  const int64_t count =
      std::min({most_batches, context.data->size(), kMostHeldBytes / peak + 1});
  std::unique_ptr<TwinReplay> twins(new TwinReplay(exact, count, context));
  QMILL_RETURN_IF_ERROR(twins->exact_.FeedInputs(exact));
  twins->inputs_ = exact.inputs();
  return twins;
}

void TwinReplay::Pair(const Node& exact, const Node& quantized) {
  for (const Node* x : exact.operands()) --uses_[x->index()];
  if (exact.Is(Structure::kConstant) || exact.type().is_tuple()) return;
  open_.emplace_back(&exact, &quantized);
  if (!exact.Is(Structure::kPlaceholder)) return;
  std::erase(inputs_, &exact);
  std::vector<Tensor> batches = exact_.Of(exact);
  for (Tensor& batch : batches) {
    if (quantized.type() == exact.type()) break;
    batch = Tensor::FromReal(quantized.tensor(), batch.Real());
  }
  quantized_.Feed(quantized, std::move(batches));
}

absl::StatusOr<LayerInputs> TwinReplay::InputsOf(const Node& layer,
                                                 const Node& x) {
  context_.progress("fitting layers", layer.index(), std::ssize(uses_));
  std::erase_if(
      open_, [&](const auto& pair) { return uses_[pair.first->index()] == 0; });
  std::vector<const Node*> exact = inputs_;
  exact.push_back(&layer.operand(0));
  std::vector<const Node*> quantized = {&x};
  for (const auto& [value, made] : open_) {
    // If only this layer is still to read it, `x` is all that is needed.
    if (value == &layer.operand(0) && uses_[value->index()] == 1) continue;
    exact.push_back(value);
    quantized.push_back(made);
  }
  QMILL_RETURN_IF_ERROR(exact_.AdvanceTo(exact));
  QMILL_RETURN_IF_ERROR(quantized_.AdvanceTo(quantized));
  return LayerInputs{exact_.Of(layer.operand(0)), quantized_.Of(x)};
}

}  // namespace qmill
