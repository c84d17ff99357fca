#pragma once

#include <span>
#include <string>

namespace sardonyx {

/// The physical cores that this process may run on, and no more than its cgroup quota rounded up.
int usable_cores();

/// The same for the logical processors `cpus`, as told by the /proc and /sys under `root`.
int usable_cores(std::span<const int> cpus, const std::string& root);

}  // namespace sardonyx
