#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sardonyx/session.h"

// Looking at the values inside a run.
namespace sardonyx {

/// A value that the file names, as a run has just computed it.
struct SeenValue {
  std::string name;
  /// All the names of the same elements, this one included.
  std::vector<std::string> aliases;
  /// A copy, in the layout that the file means.
  std::function<Tensor()> read;
  /// The step that made it, and the nodes of the file that the step stands for.
  std::string label;
  std::string op_type;
  std::vector<std::string> origins;
  /// The names of the step's inputs, other than constants. For an input without one, those of its sources.
  std::vector<std::string> input_names;
  /// Whether a replacement would take effect. Not in a loop, and not for a value that is only a view.
  bool is_replaceable = false;
  bool is_random = false;
  /// The number of elements.
  int64_t size = 0;
};

/// May return a tensor of the same shape, with which the run then goes on.
using ValueVisitor = std::function<std::optional<Tensor>(const SeenValue&)>;

/// As Session::run_by_index, showing the visitor each named tensor that the run keeps on the host. Those
/// inside a fused step are never stored; SessionOptions::exposed_values gets at them.
SARDONYX_API std::vector<Value> watch_values(const Session& session, std::span<const Value> feeds,
                                             const ValueVisitor& visitor);

}  // namespace sardonyx
