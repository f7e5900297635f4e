#include "qmill/ir/threads.h"

#include "support/support.h"

namespace qmill::test {
namespace {

int CoresWith(const std::string& groups, const std::string& folder,
              const std::map<std::string, std::string>& files) {
  const TempFolder root;
  std::filesystem::create_directories(root / "proc/self");
  std::filesystem::create_directories(root / folder);
  root.Write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files)
    root.Write(absl::StrCat(folder, "/", name), text);
  return CountUsableCores(root / "");
}

TEST(UsableCores, AreWithinTheQuotaOfEachGroupAbove) {
  const int all = CountUsableCores("/nonexistent");
  EXPECT_EQ(CoresWith("0::/a/b\n", "sys/fs/cgroup/a",
                      {{"cpu.max", "50000 100000\n"}}),
            1);
  EXPECT_EQ(
      CoresWith("0::/a/b\n", "sys/fs/cgroup/a", {{"cpu.max", "max 100000\n"}}),
      all);
  EXPECT_EQ(
      CoresWith("0::/c\n", "sys/fs/cgroup/a", {{"cpu.max", "1 100000\n"}}),
      all);
  EXPECT_EQ(
      CoresWith("2:pids:/\n1:cpu,cpuacct:/a\n", "sys/fs/cgroup/cpu,cpuacct",
                {{"cpu.cfs_quota_us", "100000\n"},
                 {"cpu.cfs_period_us", "100000\n"}}),
      1);
}

}  // namespace
}  // namespace qmill::test
