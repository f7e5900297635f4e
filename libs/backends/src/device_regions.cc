#include "device_regions.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace qmill {

absl::StatusOr<std::shared_ptr<DeviceRegions>> DeviceRegions::Load(
    const Graph& graph, const DeviceDef& device,
    const std::function<void(absl::string_view)>& warn) {
  QMILL_REQUIRE(device.load, "device '", device.name, "' loads nothing");
  if (device.available) {
    QMILL_RETURN_IF_ERROR(InContext(Guarded(device.available), "device '",
                                    device.name, "' is not available"));
  }
  auto regions = std::make_shared<DeviceRegions>(graph, device);
  bool has_any = false;
  for (const Node* node : regions->graph_.nodes()) {
    if (!node->Is(Structure::kRegion) ||
        std::ranges::count(device.backends, node->backend()) == 0)
      continue;
    has_any = true;
    auto loaded = Guarded([&] { return regions->device_.load(*node); });
    if (absl::IsUnimplemented(loaded.status())) {
      warn(absl::StrCat("the host runs region '", node->name(),
                        "', as device '", device.name,
                        "' refuses it: ", loaded.status().message()));
      continue;
    }
    if (loaded.ok() && *loaded == nullptr)
      loaded = Invalid("it loaded nothing");
    QMILL_RETURN_IF_ERROR(regions->InRegion(loaded.status(), *node));
    regions->loaded_[node->name()] = *std::move(loaded);
  }
  if (!has_any) {
    warn(absl::StrCat(
        "the host runs it all: device '", device.name, "' takes regions of ",
        absl::StrJoin(device.backends, " and "), ", and the model has none"));
  }
  return regions;
}

std::vector<std::string> DeviceRegions::names() const {
  std::vector<std::string> names;
  for (const Node* node : graph_.nodes()) {
    if (Holds(*node)) names.push_back(node->name());
  }
  return names;
}

absl::Status DeviceRegions::Run(const Node& region, Inputs inputs,
                                Outputs outputs) {
  const std::lock_guard lock(mutex_);
  return InRegion(
      Guarded([&] { return loaded_.at(region.name())->Run(inputs, outputs); }),
      region);
}

absl::StatusOr<std::vector<StepTime>> DeviceRegions::Profile(
    const Node& region) {
  const std::lock_guard lock(mutex_);
  auto steps = Guarded([&] { return loaded_.at(region.name())->Profile(); });
  QMILL_RETURN_IF_ERROR(InRegion(steps.status(), region));
  return steps;
}

absl::Status DeviceRegions::InRegion(const absl::Status& status,
                                     const Node& region) const {
  return InContext(status, "region '", region.name(), "' on device '", device(),
                   "'");
}

}  // namespace qmill
