#include "base/platform/core_count.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <numeric>
#include <set>
#include <thread>
#include <vector>

#include "base/text.h"

namespace sardonyx {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

std::vector<int> allowed_cpus() {
  std::vector<int> cpus;
#ifdef __linux__
  // One cpu_set_t has room for only 1024 processors, and the call fails on a machine with more.
  std::vector<cpu_set_t> mask(8);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) {
    for (size_t cpu = 0; cpu < bytes * 8; ++cpu) {
      if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(static_cast<int>(cpu));
    }
    return cpus;
  }
#endif
  cpus.resize(std::thread::hardware_concurrency());
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

int64_t physical_cores(std::span<const int> cpus, const std::string& root) {
  // The threads of one core list the same siblings.
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    std::string siblings;
    std::ifstream(format_text("{}/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", root, cpu)) >>
        siblings;
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return std::ssize(cores);
}

int64_t own_quota(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream version2(folder + "/cpu.max"); version2) {
    version2 >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : kNoLimit;
}

/// A group is bound by the quotas of its ancestors too. In a container, only the last of them may be visible.
int64_t inherited_quota(const std::string& mount, std::string group) {
  int64_t limit = own_quota(mount);
  for (; group.size() > 1 && group.starts_with('/'); group.erase(group.rfind('/')))
    limit = std::min(limit, own_quota(mount + group));
  return limit;
}

int64_t cgroup_quota(const std::string& root) {
  int64_t limit = kNoLimit;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    const bool is_version2 = controllers.empty();
    if (!is_version2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    limit = std::min(limit, inherited_quota(root + "/sys/fs/cgroup" + (is_version2 ? "" : "/cpu"), group));
  }
  return limit;
}

}  // namespace

int usable_cores() { return usable_cores(allowed_cpus(), ""); }

int usable_cores(std::span<const int> cpus, const std::string& root) {
  return static_cast<int>(std::max<int64_t>(1, std::min(physical_cores(cpus, root), cgroup_quota(root))));
}

}  // namespace sardonyx
