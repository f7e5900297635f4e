// A device whose every result is compared with the host's.

#include <algorithm>
#include <cmath>

#include "qmill/backends/device.h"
#include "qmill/backends/session.h"

namespace qmill {
namespace {

// Of the largest value of a float result.
constexpr double kFloatTolerance = 1e-4;

// Conversions and moves are exact even on floats.
bool RoundsFloats(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    const OpDef& op = node->op();
    return !op.Has(kStructural) && !op.Has(kConverts) && !op.Has(kMovesData) &&
           IsFloat(node->scalar());
  });
}

template <typename T>
absl::Status Compare(const std::vector<T>& given,
                     const std::vector<T>& expected, double tolerance) {
  Ints wrong;
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    const double a = given[i];
    const double b = expected[i];
    if (given[i] != expected[i] && !(std::isnan(a) && std::isnan(b)) &&
        !(tolerance > 0 && std::fabs(a - b) <= tolerance))
      wrong.push_back(i);
  }
  if (wrong.empty()) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat(wrong.size(), " of ", given.size(),
                   " elements are wrong; element ", wrong[0], " is ",
                   given[wrong[0]], ", and should be ", expected[wrong[0]]));
}

absl::Status Compare(const Tensor& given, const Tensor& expected, bool rounds) {
  if (!IsFloat(given.scalar()))
    return Compare(given.ToInts(), expected.ToInts(), rounds ? 1 : 0);
  const std::vector<float> values = expected.ToFloats();
  float largest = 0;
  for (const float value : values) {
    if (std::isfinite(value)) largest = std::max(largest, std::fabs(value));
  }
  const double share = IsHalfFloat(given.scalar()) ? 0x1p-6 : kFloatTolerance;
  return Compare(given.ToFloats(), values, rounds ? share * largest : 0);
}

class CheckedRegion : public LoadedRegion {
 public:
  CheckedRegion(const Graph& graph, std::unique_ptr<LoadedRegion> loaded,
                std::unique_ptr<Executor> host)
      : rounds_(RoundsFloats(graph)),
        loaded_(std::move(loaded)),
        host_(std::move(host)) {}

  absl::Status Run(Inputs inputs, Outputs outputs) override {
    QMILL_RETURN_IF_ERROR(loaded_->Run(inputs, outputs));
    QMILL_RETURN_IF_ERROR(host_->Run(inputs));
    ++runs_;
    for (size_t i = 0; i < outputs.size(); ++i) {
      QMILL_RETURN_IF_ERROR(
          InContext(Compare(outputs[i], host_->outputs()[i], rounds_),
                    "result ", i, " differs from the host's in run ", runs_));
    }
    return absl::OkStatus();
  }

 private:
  bool rounds_;
  std::unique_ptr<LoadedRegion> loaded_;
  std::unique_ptr<Executor> host_;
  int64_t runs_ = 0;
};

}  // namespace

DeviceDef CheckedAgainstHost(DeviceDef device) {
  if (!device.load) return device;
  device.load =
      [load = device.load](
          const Node& region) -> absl::StatusOr<std::unique_ptr<LoadedRegion>> {
    QMILL_ASSIGN_OR_RETURN(auto loaded, load(region));
    if (loaded == nullptr) return loaded;
    QMILL_ASSIGN_OR_RETURN(auto host, MakeSession(region.graph()));
    return std::make_unique<CheckedRegion>(region.graph(), std::move(loaded),
                                           std::move(host));
  };
  return device;
}

}  // namespace qmill
