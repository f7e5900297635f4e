// A made-up accelerator that runs a chain of int8 dense layers. The backend
// writes each region as a program of 32-bit words. The device reads nothing but
// that program, as hardware would.

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "qmill/backends/device.h"
#include "qmill/backends/version.h"
#include "qmill/ir/plugin.h"
#include "qmill/ir/requantization.h"

namespace tiny {
namespace {

using qmill::Node;
using qmill::Options;
using qmill::Requantization;
using Words = std::vector<int32_t>;

// A layer is these words, and then for each unit its bias, multiplier, shift
// and weights.
enum Header : uint8_t {
  kDepth,
  kUnits,
  kInputZero,
  kOutputZero,
  kMin,
  kMax,
  kHeaderWords
};
enum Unit : uint8_t { kBias, kMultiplier, kShift, kWeights };

absl::Status Accepts(const Node& node, const Options&) {
  QMILL_REQUIRE(node.Is("dense"), "has only dense");
  const auto stage = Requantization::Of(node);
  QMILL_REQUIRE(stage &&
                    stage->method == qmill::RequantizeMethod::kDoubleRound &&
                    stage->source_zero_point == 0,
                "has only double_round");
  QMILL_REQUIRE(node.scalar() == qmill::ScalarType::kInt8 &&
                    node.operand(0).scalar() == qmill::ScalarType::kInt8,
                "has only int8");
  QMILL_REQUIRE(node.operand(1).constant() != nullptr &&
                    node.operand(2).constant() != nullptr &&
                    node.Int("weight_zero_point") == 0,
                "needs constant, symmetric weights");
  return absl::OkStatus();
}

void AppendLayer(const Node& node, const Requantization& stage,
                 qmill::Ints& words) {
  const qmill::Ints weights = node.operand(1).constant()->ToInts();
  const qmill::Ints biases = node.operand(2).constant()->ToInts();
  const int64_t depth = node.operand(0).tensor().channels();
  words.insert(words.end(),
               {depth, std::ssize(biases), node.Int("input_zero_point"),
                stage.output_zero_point, stage.clamp.min, stage.clamp.max});
  for (int64_t unit = 0; unit < std::ssize(biases); ++unit) {
    const int64_t ratio = stage.shifts.size() == 1 ? 0 : unit;
    words.insert(words.end(),
                 {biases[unit], stage.multipliers[ratio], stage.shifts[ratio]});
    words.insert(words.end(), weights.begin() + unit * depth,
                 weights.begin() + (unit + 1) * depth);
  }
}

// After a refusal, `partition` offers smaller regions.
absl::StatusOr<std::string> Compile(const qmill::Graph& region,
                                    const Options& options) {
  qmill::Ints words;
  const Node* last = region.inputs().empty() ? nullptr : region.inputs()[0];
  for (const Node* node : region.nodes()) {
    if (node->op().Has(qmill::kStructural)) continue;
    if (&node->operand(0) != last) return qmill::Refusal("runs only chains");
    AppendLayer(*node, *Requantization::Of(*node), words);
    last = node;
  }
  if (&region.result() != last) return qmill::Refusal("gives only one result");
  if (std::ssize(words) > options.Int("words"))
    return qmill::Refusal("a program of ", words.size(), " words is too long");
  return std::string(
      qmill::Tensor::FromInts({qmill::ScalarType::kInt32, {std::ssize(words)}},
                              words)
          .bytes());
}

// The accelerator's own arithmetic, which must come to qmill's bytes.
int64_t Rescale(int32_t sum, int32_t multiplier, int32_t shift) {
  int64_t rounding = int64_t{1} << (shift - 1);
  if (shift > 31) rounding += sum >= 0 ? 1 << 30 : -(1 << 30);
  return (int64_t{sum} * multiplier + rounding) >> shift;
}

class Loaded : public qmill::LoadedRegion {
 public:
  explicit Loaded(Words program) : program_(std::move(program)) {}

  absl::Status Run(qmill::Inputs inputs, qmill::Outputs outputs) override {
    qmill::Ints x = inputs[0].ToInts();
    for (absl::Span<const int32_t> rest = program_; !rest.empty();) {
      QMILL_RETURN_IF_ERROR(RunLayer(rest, x));
    }
    QMILL_REQUIRE(std::ssize(x) == outputs[0].size(), kDamaged);
    outputs[0].AssignInts(x);
    return absl::OkStatus();
  }

 private:
  // A program comes from a file, so it is checked like any other input.
  static constexpr char kDamaged[] = "the program is damaged";

  static absl::Status RunLayer(absl::Span<const int32_t>& rest,
                               qmill::Ints& x) {
    QMILL_REQUIRE(rest.size() >= kHeaderWords, kDamaged);
    const int32_t* header = rest.data();
    const int64_t depth = header[kDepth];
    const int64_t words = kHeaderWords + header[kUnits] * (kWeights + depth);
    QMILL_REQUIRE(depth > 0 && header[kUnits] > 0 && x.size() % depth == 0 &&
                      words <= std::ssize(rest) && header[kMin] <= header[kMax],
                  kDamaged);
    qmill::Ints y;
    for (int64_t row = 0; row < std::ssize(x); row += depth) {
      for (const int32_t* unit = header + kHeaderWords; unit < header + words;
           unit += kWeights + depth) {
        QMILL_REQUIRE(unit[kShift] > 0 && unit[kShift] < 63, kDamaged);
        uint32_t sum = unit[kBias];
        for (int64_t k = 0; k < depth; ++k)
          sum += (x[row + k] - header[kInputZero]) * unit[kWeights + k];
        y.push_back(std::clamp<int64_t>(
            header[kOutputZero] + Rescale(sum, unit[kMultiplier], unit[kShift]),
            header[kMin], header[kMax]));
      }
    }
    x = std::move(y);
    rest.remove_prefix(words);
    return absl::OkStatus();
  }

  Words program_;
};

absl::StatusOr<std::unique_ptr<qmill::LoadedRegion>> Load(const Node& region) {
  const absl::string_view bytes = qmill::ProgramOf(region);
  if (bytes.size() < sizeof(int32_t) || region.operands().empty())
    return qmill::Refusal("it has no program");
  Words program(bytes.size() / sizeof(int32_t));
  std::memcpy(program.data(), bytes.data(), program.size() * sizeof(int32_t));
  return std::make_unique<Loaded>(std::move(program));
}

absl::Status Register(qmill::Registrar& registrar) {
  registrar.Add(qmill::BackendDef{.name = "tiny",
                                  .summary = "Chains of int8 dense layers",
                                  .options = {{"words", qmill::OptionKind::kInt,
                                               "65536", "The longest program"}},
                                  .accepts = Accepts,
                                  .compile = Compile});
  registrar.Add(qmill::DeviceDef{.name = "tiny",
                                 .summary = "Runs the programs of tiny",
                                 .backends = {"tiny"},
                                 .load = Load});
  return absl::OkStatus();
}

}  // namespace
}  // namespace tiny

QMILL_PLUGIN("tiny", "1.0.0", tiny::Register, qmill::kBackendsLibrary)
