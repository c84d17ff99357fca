#pragma once

#include <string>
#include <vector>

#include "sardonyx/export.h"

// What this machine's processor can do.
namespace sardonyx {

struct CpuSummary {
  /// The instruction set in use.
  std::string isa;
  std::vector<std::string> available_isas;
  int default_threads = 0;
  /// Whether the CPU provider can work in the precision bf16.
  bool has_bfloat16 = false;
};

SARDONYX_API CpuSummary summarize_cpu();

struct CpuLimits {
  /// In float32, with a multiply-add as two.
  double flops = 0;
  /// Of reading what no cache holds.
  double bytes_per_second = 0;
};

/// The best of several rounds on that many threads. It takes about half a second, and 512 MiB.
SARDONYX_API CpuLimits measure_cpu_limits(int threads);

}  // namespace sardonyx
