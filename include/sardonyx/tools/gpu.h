#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "sardonyx/export.h"

// Whether a GPU works, and how a session has fared on it.
namespace sardonyx {

class Session;

struct GpuSelfTest {
  std::string gpu;
  /// 86 for compute capability 8.6.
  int capability = 0;
  /// The kinds of kernel and library call that are tried.
  std::vector<std::string> checks;
  double seconds = 0;
  /// Empty if the GPU passed.
  std::string failure;
};

/// Runs the CUDA provider's self-test, unless this process has done so. Throws if the GPU cannot be opened.
SARDONYX_API GpuSelfTest gpu_self_test(int device);

struct GpuActivity {
  /// Of CUDA graphs.
  int64_t captures = 0;
  int64_t failed_captures = 0;
  int64_t replays = 0;
  /// The reason for the last.
  std::string capture_failure;
  /// The calls of cuDNN and cuBLASLt that failed, and for which another way was then taken.
  int64_t refusals = 0;
  /// The reason for the last.
  std::string refusal;
  /// The nodes that no library took for some shape, and that ran on our slow kernels.
  std::set<std::string> plain_sum_nodes;
  /// The nodes that got only cuDNN's generic engine, or one of its fallbacks.
  std::set<std::string> last_resort_nodes;
};

/// Since the session was loaded. It is empty for a session on the CPU.
SARDONYX_API GpuActivity gpu_activity(const Session& session);

}  // namespace sardonyx
