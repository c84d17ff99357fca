#include "base/platform/core_count.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <vector>

namespace sardonyx {
namespace {

namespace fs = std::filesystem;

/// A made-up machine with four cores of two threads each.
class CoreCount : public testing::Test {
 protected:
  void SetUp() override {
    for (int cpu = 0; cpu < 8; ++cpu) {
      write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
            std::to_string(cpu % 4) + "," + std::to_string(cpu % 4 + 4));
    }
  }
  void TearDown() override { fs::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text << '\n';
  }
  int count(const std::vector<int>& cpus = {0, 1, 2, 3, 4, 5, 6, 7}) const {
    return usable_cores(cpus, root_);
  }

 private:
  fs::path root_ = fs::path(testing::TempDir()) / ("sardonyx_cores_" + std::to_string(getpid()));
};

TEST_F(CoreCount, CountsPhysicalCoresWithinTheMask) {
  EXPECT_EQ(count(), 4);
  EXPECT_EQ(count({0, 4}), 1);
  EXPECT_EQ(count({0, 5}), 2);
  EXPECT_EQ(count({20, 21, 22}), 3);
  EXPECT_EQ(count({}), 1);
}

TEST_F(CoreCount, TakesTheLeastVersion2QuotaOfAnyAncestorRoundedUp) {
  write("proc/self/cgroup", "0::/pod/app");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000");
  EXPECT_EQ(count(), 4);
  write("sys/fs/cgroup/pod/app/cpu.max", "300000 100000");
  EXPECT_EQ(count(), 3);
  write("sys/fs/cgroup/pod/cpu.max", "150000 100000");
  EXPECT_EQ(count(), 2);
}

TEST_F(CoreCount, ReadsTheVersion1QuotaOfAContainerThatSeesOnlyItsOwnGroup) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(count(), 4);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000");
  EXPECT_EQ(count(), 1);
}

}  // namespace
}  // namespace sardonyx
