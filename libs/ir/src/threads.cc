#include "qmill/ir/threads.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

namespace qmill {
namespace {

namespace fs = std::filesystem;

// In cores. Version 2 has "QUOTA PERIOD" in one file, and version 1 has two.
double QuotaOf(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

}  // namespace

int CountUsableCores(const fs::path& root) {
  cpu_set_t set;
  double cores =
      sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : 1;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') &&
         std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    // Each group on the way down may have a quota.
    fs::path group = root / "sys/fs/cgroup" / controllers;
    for (const fs::path& part : fs::path(path)) {
      group /= part.relative_path();
      cores = std::min(cores, std::ceil(QuotaOf(group)));
    }
  }
  return static_cast<int>(cores);
}

}  // namespace qmill
