#include "calibrate/loops.h"

#include <algorithm>
#include <utility>

#include "internal/excerpt.h"
#include "internal/stream.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/registry.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

// Each batch of the model is a stream for the body.
class StepsOfLoop : public DataSource {
 public:
  // `feeder` runs `operands`, which computes those of the loop.
  StepsOfLoop(const Graph& graph, const Node& loop, const Excerpt& operands,
              Executor& feeder, DataSource& data)
      : graph_(graph),
        body_(loop.graph()),
        scan_(Scan::Of(loop)),
        operands_(operands),
        feeder_(feeder),
        data_(data) {}

  int64_t size() const override { return data_.size() * scan_.steps; }
  bool has_streams() const override { return true; }

  absl::StatusOr<Batch> Read(int64_t index) override {
    if (index / scan_.steps != fed_)
      QMILL_RETURN_IF_ERROR(Feed(index / scan_.steps));
    const int64_t trip = index % scan_.steps;
    Batch batch{.continues = trip > 0};
    for (int64_t i = 0; const Node* input : body_.inputs()) {
      const Tensor& whole = feeder_.outputs()[i];
      if (i++ < scan_.carried) {
        batch.states[input->name()] = whole;
      } else {
        batch.inputs.push_back(whole.View(
            input->tensor(), scan_.ElementAt(trip) * input->tensor().bytes()));
      }
    }
    return batch;
  }

 private:
  absl::Status Feed(int64_t index) {
    QMILL_ASSIGN_OR_RETURN(const Batch batch, data_.Read(index));
    QMILL_ASSIGN_OR_RETURN(const auto all, StartingInputs(graph_, batch));
    QMILL_REQUIRE(all.size() == graph_.inputs().size(),
                  "a loop cannot be calibrated in a model that takes a tuple");
    std::vector<Tensor> inputs;
    inputs.reserve(operands_.inputs.size());
    for (const Node* input : operands_.inputs)
      inputs.push_back(all[std::ranges::find(graph_.inputs(), input) -
                           graph_.inputs().begin()]);
    fed_ = index;
    return feeder_.Run(inputs);
  }

  const Graph& graph_;
  const Graph& body_;
  const Scan scan_;
  const Excerpt& operands_;
  Executor& feeder_;
  DataSource& data_;
  int64_t fed_ = -1;
};

// Whether its body has just what it carries as states.
bool HasStatesMarked(const Node& loop) {
  const std::vector<State> states = StatesOf(loop.graph());
  return std::ssize(states) == Scan::Of(loop).carried &&
         std::ranges::all_of(states, [&](const State& state) {
           return state.input == state.output &&
                  state.input < std::ssize(states);
         });
}

absl::StatusOr<Graph> CalibratedBody(const Graph& graph, const Node& loop,
                                     const Options& options,
                                     PassContext context) {
  QMILL_ASSIGN_OR_RETURN(const Excerpt operands,
                         Excerpt::Cut(graph.registry(), loop.operands(),
                                      [](const Node&) { return false; }));
  QMILL_ASSIGN_OR_RETURN(const auto feeder,
                         context.make_executor(operands.graph));
  StepsOfLoop steps(graph, loop, operands, *feeder, *context.data);
  context.data = &steps;
  context.precedents = nullptr;
  // Calibrating the model has said it all.
  context.warn = [](absl::string_view) {};
  QMILL_ASSIGN_OR_RETURN(const PassDef* pass,
                         graph.registry().Find<PassDef>("calibrate"));
  Graph body = loop.graph().Clone();
  QMILL_RETURN_IF_ERROR(pass->run(body, options, context).status());
  return body;
}

}  // namespace

absl::Status CalibrateLoops(Graph& graph, const Options& options,
                            const PassContext& context) {
  const auto is_loop = [](const Node* node) {
    return node->Is(Structure::kScan) && HasStatesMarked(*node);
  };
  // A file of statistics has no place for those of a body.
  if (options.Has("load") || options.Has("save") ||
      std::ranges::none_of(graph.nodes(), is_loop))
    return absl::OkStatus();
  const auto calibrate = [&](const Node& node,
                             std::vector<const Node*> operands,
                             GraphBuilder& builder) -> NodeOr {
    NodeSpec spec = node.spec();
    spec.operands = std::move(operands);
    if (is_loop(&node)) {
      QMILL_ASSIGN_OR_RETURN(Graph body,
                             CalibratedBody(graph, node, options, context));
      spec.graphs = {std::make_shared<const Graph>(std::move(body))};
    }
    return builder.Add(std::move(spec));
  };
  QMILL_ASSIGN_OR_RETURN(graph, Rebuild(graph, {.node = calibrate}));
  return absl::OkStatus();
}

}  // namespace qmill
