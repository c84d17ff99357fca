#pragma once

#include <span>
#include <string>
#include <string_view>

#include "sardonyx/profile.h"
#include "sardonyx/tools/staged_file.h"

// The JSON of ONNX Runtime's profiles.
namespace sardonyx {

/// Whether a trace already says something else of each node under this name.
bool is_trace_argument(std::string_view name);

void write_trace(StagedFile& file, int process, std::span<const ProfiledPhase> loading,
                 const Profile& profile, std::span<const std::string> counter_labels);

}  // namespace sardonyx
