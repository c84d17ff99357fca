#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "sardonyx/export.h"

// Settings as pairs of strings, under ONNX Runtime's keys and a few of our own. Any other key gives a warning
// and has no effect.
namespace sardonyx {

using Config = std::map<std::string, std::string, std::less<>>;

/// For a session. With "1", denormal floats count as zero. Some processors take a hundred times as long over
/// them.
inline constexpr char kDenormalsAsZeroKey[] = "session.set_denormal_as_zero";
/// For a session. The path of ProfilerOptions::counters_file.
inline constexpr char kCountersFileKey[] = "session.profiler.perf_config_file_name";
/// For a session. The megabytes that the intermediate values of a slice of a big batch should take.
inline constexpr char kSliceMegabytesKey[] = "sardonyx.slice_megabytes";
/// For a session. The folder in which prepared weights are cached, in place of SARDONYX_CACHE_DIR. "" for
/// none.
inline constexpr char kCacheFolderKey[] = "sardonyx.cache_dir";
/// For a session. The most megabytes that the cache may hold, in place of SARDONYX_CACHE_MEGABYTES.
inline constexpr char kCacheMegabytesKey[] = "sardonyx.cache_megabytes";
/// For a run. With any value but "", the run ends with Session::release_memory().
inline constexpr char kArenaShrinkageKey[] = "memory.enable_memory_arena_shrinkage";

SARDONYX_API bool is_session_key(std::string_view key);
SARDONYX_API bool is_run_key(std::string_view key);

}  // namespace sardonyx
