#pragma once

#include <string>
#include <vector>

namespace sardonyx {

struct LabelledEvent {
  /// libpfm4's name.
  std::string event;
  std::string label;
};

/// Reads ProfilerOptions::counters_file, in the file's order. Throws the reason if it cannot.
std::vector<LabelledEvent> read_counters_file(const std::string& path);

}  // namespace sardonyx
