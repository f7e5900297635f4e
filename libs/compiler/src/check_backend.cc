// A device against the host, on random layers.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "qmill/compiler/compiler.h"
#include "qmill/driver/pipeline.h"
#include "qmill/ir/file.h"
#include "qmill/ir/text.h"
#include "random_layer.h"
#include "workspace.h"

namespace qmill::compiler {
namespace {

constexpr int64_t kRuns = 8;
// A smaller layer has fewer results in which a rare fault can show.
constexpr int64_t kRunsToShrink = 512;
// For each layer that is asked for, as a backend may take few kinds.
constexpr int64_t kMostTries = 200;
constexpr int kMostShrinkingTries = 300;

std::vector<Tensor> RandomInputs(const Graph& graph, float size,
                                 uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<Tensor> inputs;
  for (const Node* input : graph.inputs())
    inputs.push_back(RandomTensor(input->tensor(), size, random));
  return inputs;
}

class RandomData : public DataSource {
 public:
  explicit RandomData(const Graph& graph) : graph_(graph.Clone()) {}

  int64_t size() const override { return 4; }
  absl::StatusOr<Batch> Read(int64_t index) override {
    return Batch{RandomInputs(graph_, 1, index)};
  }

 private:
  Graph graph_;
};

// One layer, compiled and run.
struct Trial {
  std::string op;
  Graph graph;
  bool ran = false;
  // What the device did wrong, and on which inputs.
  absl::Status failure;
  std::vector<Tensor> inputs;
};

class Checker {
 public:
  Checker(Workspace& workspace, const DeviceDef& device,
          const CheckOptions& options)
      : workspace_(workspace),
        device_(CheckedAgainstHost(device)),
        options_(options) {}

  absl::StatusOr<Trial> Try(int64_t number, Choices& choices,
                            int64_t runs) const {
    QMILL_RETURN_IF_ERROR(workspace_.CheckCancelled());
    QMILL_ASSIGN_OR_RETURN(
        RandomLayer layer,
        RandomLayer::Make(number, choices, *workspace_.registry()));
    QMILL_RETURN_IF_ERROR(InContext(Compile(layer), "a random ", layer.op));
    Trial trial{layer.op, std::move(layer.graph)};
    trial.inputs = RandomInputs(trial.graph, 1, choices.seed());
    trial.failure = Run(trial, choices.seed(), runs);
    return trial;
  }

  // Lowers each choice for as long as the layer still fails.
  absl::StatusOr<Trial> Shrink(int64_t number, Choices choices,
                               Trial trial) const {
    int tries = 0;
    for (size_t i = 0; i < choices.made().size(); ++i) {
      for (int64_t step = choices.made()[i];
           step > 0 && tries < kMostShrinkingTries; ++tries) {
        Ints lower = choices.made();
        lower[i] -= step;
        Choices simpler(choices.seed(), std::move(lower));
        QMILL_ASSIGN_OR_RETURN(Trial again,
                               Try(number, simpler, kRunsToShrink));
        if (again.failure.code() == trial.failure.code()) {
          trial = std::move(again);
          choices = std::move(simpler);
          step = std::min(step, choices.made()[i]);
        } else {
          step /= 2;
        }
      }
    }
    return trial;
  }

 private:
  absl::Status Compile(RandomLayer& layer) const {
    std::vector<std::string>& settings = layer.settings;
    settings.push_back(absl::StrCat("partition.backends=[",
                                    absl::StrJoin(device_.backends, ", "),
                                    ", cpu]"));
    settings.insert(settings.end(), options_.settings.begin(),
                    options_.settings.end());
    QMILL_ASSIGN_OR_RETURN(
        const Pipeline pipeline,
        Pipeline::FromPasses({"calibrate", "quantize", "hoist-requantize",
                              "fuse-requantize", "partition"},
                             workspace_.plugins(), settings));
    RandomData data(layer.graph);
    PassContext context{.data = &data, .keeps_history = false};
    context.make_executor = workspace_.Context(nullptr).make_executor;
    return pipeline.Run(layer.graph, context);
  }

  absl::Status Run(Trial& trial, uint32_t seed, int64_t runs) const {
    QMILL_ASSIGN_OR_RETURN(const auto program,
                           CompileForDevice(trial.graph, device_));
    const std::vector<std::string> names = program->device_regions();
    if (names.empty()) return absl::OkStatus();
    // Conversions alone say nothing of the layer.
    trial.ran = std::ranges::all_of(trial.graph.nodes(), [&](const Node* node) {
      return node->Is(Structure::kRegion)
                 ? std::ranges::count(names, node->name()) > 0
                 : node->op().Has(kStructural) || node->op().Has(kConverts);
    });
    QMILL_ASSIGN_OR_RETURN(const auto session, program->NewSession(1));
    for (int64_t run = 0; run < runs; ++run) {
      // Past what calibration saw, so that some values saturate.
      trial.inputs = RandomInputs(trial.graph, 1.25, seed + run);
      QMILL_RETURN_IF_ERROR(session->Run(trial.inputs));
    }
    return absl::OkStatus();
  }

  Workspace& workspace_;
  DeviceDef device_;
  const CheckOptions& options_;
};

absl::StatusOr<const DeviceDef*> FindDevice(Workspace& workspace,
                                            const std::string& name) {
  const Registry& registry = *workspace.registry();
  QMILL_RETURN_IF_ERROR(workspace.LoadBundledPlugins());
  if (!registry.Find<DeviceDef>(name).ok() &&
      !registry.Find<BackendDef>(name).ok())
    QMILL_RETURN_IF_ERROR(workspace.plugins().LoadByName(name));
  if (auto device = registry.Find<DeviceDef>(name); device.ok()) return device;
  for (const DeviceDef* device : registry.All<DeviceDef>()) {
    if (std::ranges::count(device->backends, name) > 0) return device;
  }
  return Invalid("no device that is loaded runs '", name, "'");
}

absl::Status Save(const Trial& trial, std::filesystem::path path) {
  QMILL_RETURN_IF_ERROR(WriteFile(path, PrintText(trial.graph)));
  std::vector<std::pair<std::string, Tensor>> arrays;
  for (const Tensor& input : trial.inputs) {
    TensorType one_sample = input.type();
    one_sample.shape.insert(one_sample.shape.begin(), 1);
    arrays.emplace_back(absl::StrCat("in", arrays.size()),
                        input.View(one_sample));
  }
  return WriteNpz(path.replace_extension(".npz"), arrays);
}

absl::StatusOr<BackendCheck> Check(Workspace& workspace,
                                   const std::string& name,
                                   const CheckOptions& options) {
  QMILL_REQUIRE(options.count > 0 && options.count <= 1'000'000,
                "the count must be from 1 to 1000000");
  QMILL_REQUIRE(
      options.output.empty() || ExtensionOf(options.output) == ".qmir",
      options.output.string(), ": a failure is written as a .qmir");
  QMILL_ASSIGN_OR_RETURN(const DeviceDef* device, FindDevice(workspace, name));
  if (device->available) {
    QMILL_RETURN_IF_ERROR(InContext(device->available(), "device '",
                                    device->name, "' is not available"));
  }
  const Checker checker(workspace, *device, options);
  std::mt19937 seeds(options.seed);
  BackendCheck check;
  for (int64_t number = 0, passed = 0; passed < options.count; ++number) {
    QMILL_REQUIRE(number < kMostTries * (passed + 1), "'", name, "' took ",
                  passed, " of ", number, " random layers");
    Choices choices(seeds());
    QMILL_ASSIGN_OR_RETURN(Trial trial, checker.Try(number, choices, kRuns));
    if (!trial.failure.ok()) {
      QMILL_ASSIGN_OR_RETURN(trial,
                             checker.Shrink(number, choices, std::move(trial)));
      check.failure = absl::StrCat(trial.op, ": ", trial.failure.message());
      if (!options.output.empty())
        QMILL_RETURN_IF_ERROR(Save(trial, options.output));
      break;
    }
    ++(trial.ran ? check.passed[trial.op] : check.left_out);
    passed += trial.ran ? 1 : 0;
    workspace.callbacks().progress("layers", passed, options.count);
  }
  return check;
}

}  // namespace

absl::StatusOr<BackendCheck> CheckBackend(const std::string& name,
                                          const CheckOptions& options,
                                          const Setup& setup) {
  return Workspace::With(setup, [&](Workspace& workspace) {
    return Check(workspace, name, options);
  });
}

}  // namespace qmill::compiler
