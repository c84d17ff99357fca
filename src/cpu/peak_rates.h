#pragma once

#include "sardonyx/export.h"

namespace sardonyx {

struct CpuLimits {
  /// In float32, with a multiply-add as two.
  double flops = 0;
  /// Of reading what no cache holds.
  double bytes_per_second = 0;
};

/// The best of several rounds on that many threads. It takes about half a second, and 512 MiB.
SARDONYX_API CpuLimits measure_cpu_limits(int threads);

}  // namespace sardonyx
