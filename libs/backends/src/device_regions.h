#ifndef QMILL_BACKENDS_DEVICE_REGIONS_H_
#define QMILL_BACKENDS_DEVICE_REGIONS_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "qmill/backends/device.h"

namespace qmill {

// The regions of a graph that are loaded on a device. They are known by name,
// so a rewritten graph finds them too. Threads may share them.
class DeviceRegions {
 public:
  static absl::StatusOr<std::shared_ptr<DeviceRegions>> Load(
      const Graph& graph, const DeviceDef& device,
      const std::function<void(absl::string_view)>& warn);

  DeviceRegions(const Graph& graph, DeviceDef device)
      : graph_(graph.Snapshot()), device_(std::move(device)) {}

  const std::string& device() const { return device_.name; }
  std::vector<std::string> names() const;
  bool Holds(const Node& region) const {
    return loaded_.contains(region.name());
  }
  absl::Status Run(const Node& region, Inputs inputs, Outputs outputs);
  absl::StatusOr<std::vector<StepTime>> Profile(const Node& region);

 private:
  absl::Status InRegion(const absl::Status& status, const Node& region) const;

  Graph graph_;
  DeviceDef device_;
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<LoadedRegion>> loaded_;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_DEVICE_REGIONS_H_
