// Where the time of a run goes.

#include <algorithm>
#include <array>
#include <cmath>

#include "clock.h"
#include "host_program.h"
#include "kernels/simd.h"
#include "qmill/analysis/counts.h"
#include "qmill/ir/threads.h"

namespace qmill {
namespace {

// The products a millisecond of the widest loop for operands of `size` bytes,
// when they lie in the first-level cache and the sums are only stored.
double PeakOf(const Simd& simd, int64_t size) {
  constexpr int64_t kRows = 96;
  constexpr int64_t kSteps = 128;
  constexpr int kRepeats = 8;
  constexpr int kTries = 50;
  Packing packing = size > 2 ? Packing::kFloats : Packing::kPairs;
  if (size == 1 && simd.Has(Packing::kQuads)) packing = Packing::kQuads;
  if (size <= 2 && simd.Has(Packing::kTiles)) packing = Packing::kTiles;
  const auto multiply = simd.multiply[static_cast<int>(packing)];
  const Tensor zeros({ScalarType::kInt32, {kSteps * 2 * kMaxLanes}});
  Tensor sums({ScalarType::kInt32, {kRows * 2 * kMaxLanes}});
  std::array<int32_t, kRows> offsets;
  for (int64_t row = 0; row < kRows; ++row) offsets[row] = 64 * row;
  const Segment segment{0, kSteps};
  double least = INFINITY;
  for (int i = 0; i < kTries; ++i) {
    const Clock::time_point start = Clock::now();
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      multiply({zeros.data(),
                offsets.data(),
                kRows,
                &segment,
                1,
                zeros.data(),
                zeros.data(),
                2,
                sums.mutable_data(),
                0,
                nullptr,
                nullptr,
                {.stride = 64}});
    }
    least = std::min(least, MillisecondsSince(start));
  }
  // Tiles take an int16 as two bytes.
  const int64_t per_step =
      SlotsPerStep(packing) / (packing == Packing::kTiles ? size : 1);
  return kRepeats * kRows * kSteps * per_step * 2 * simd.lanes / least;
}

// Adds a node to its step. Gives the size of the operands of its products, or
// 0.
int64_t Describe(const Node& node, StepTime& step) {
  step.name = node.sources().empty() ? node.name() : node.sources().front();
  step.ops.push_back(node.spec().op);
  const auto* macs = node.op().Find<CountMacs>();
  if (macs == nullptr) return 0;
  step.macs += macs->count(node);
  // A layer that rounds its own rows multiplies in the type of its weights.
  const bool rounds_rows = node.operands().size() > 1 &&
                           IsFloat(node.operand(0).scalar()) &&
                           !IsFloat(node.operand(1).scalar());
  return rounds_rows ? 1 : SizeOf(node.operand(0).scalar());
}

}  // namespace

absl::StatusOr<std::vector<StepTime>> PlannedProgram::Profile(
    Inputs inputs, int threads, double seconds) const {
  return Guarded([&]() -> absl::StatusOr<std::vector<StepTime>> {
    if (threads == 0) threads = CountUsableCores();
    QMILL_ASSIGN_OR_RETURN(std::vector<Floats> times,
                           TimeSteps(inputs, threads, seconds));
    const Simd* simd = FindSimd(isa_);
    std::map<int64_t, double> peaks;
    std::vector<StepTime> steps;
    for (size_t i = 0; i < times.size(); ++i) {
      const PlannedStep& planned = ScheduleFor(threads).steps[i];
      const Node* node = planned.nodes.back();
      Floats& own = times[i];
      if (own.empty()) continue;
      std::ranges::sort(own);
      if (node->Is(Structure::kRegion)) {
        QMILL_ASSIGN_OR_RETURN(const auto inside, device_->Profile(*node));
        steps.insert(steps.end(), inside.begin(), inside.end());
        if (!inside.empty()) continue;
      }
      StepTime& step = steps.emplace_back();
      step.median_ms = own[own.size() / 2];
      if (!node->type().elements().empty()) step.shape = node->shape();
      step.kernel = planned.kernel != nullptr      ? planned.kernel->name()
                    : node->Is(Structure::kRegion) ? device_->device()
                    : nested(*node).empty()        ? StepTime::kReference
                                                   : "nested steps";
      int64_t size = 0;
      for (const Node* each : planned.nodes)
        size = std::max(size, Describe(*each, step));
      if (step.macs == 0 || simd == nullptr || step.median_ms == 0) continue;
      if (!peaks.contains(size)) peaks[size] = PeakOf(*simd, size);
      step.share_of_peak = step.macs / step.median_ms / peaks[size] / threads;
    }
    return steps;
  });
}

}  // namespace qmill
