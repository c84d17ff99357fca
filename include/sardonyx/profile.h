#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sardonyx/tensor.h"

// What a profiler has recorded.
namespace sardonyx {

struct ProfiledTensor {
  /// As ONNX names it: "float".
  std::string type;
  Shape shape;
};

/// What all executions of one node on the same shapes have in common.
struct ProfiledStep {
  std::string label;
  /// The name in the file, or else the operator and the index.
  std::string name;
  std::string op_type;
  std::string domain;
  /// The nodes of the file that the step stands for.
  std::vector<std::string> origins;
  std::string kernel;
  /// The one that ran it: "CPUExecutionProvider".
  std::string provider;
  size_t index = 0;
  /// How many subgraphs it lies within.
  size_t depth = 0;
  /// Absent for what is omitted or is not a tensor.
  std::vector<std::optional<ProfiledTensor>> inputs, outputs;
  int64_t activation_bytes = 0, parameter_bytes = 0, output_bytes = 0, scratch_bytes = 0;
  /// The least that it must read and write.
  int64_t moved_bytes = 0;
  int64_t multiply_adds = 0;
};

/// Something that took time on one thread, such as reading a model. Times are as in Profile::events.
struct ProfiledPhase {
  std::string name;
  int64_t thread = 0;
  int64_t start = 0;
  int64_t duration = 0;
};

struct Profile {
  enum Column : uint8_t { kStep, kThread, kStart, kDuration, kFirstCounter };
  /// In the column kStep for a whole run, and in a counter's for a count that is not known.
  static constexpr int64_t kNone = -1;

  std::vector<ProfiledStep> steps;
  /// A row for each step that ran and for each whole run, whose kStep is an index into `steps`.
  /// int64[events, columns], in the order in which a run's events end. Times are in nanoseconds since the
  /// profiler was made.
  Tensor events;
  int64_t dropped_events = 0;
  size_t arena_bytes = 0;
  /// For each event that was asked for: why some or all of its counts are missing, or nothing.
  std::vector<std::string> counter_problems;
};

}  // namespace sardonyx
