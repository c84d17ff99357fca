#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "runtime/program.h"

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

/// Shows a visitor each named tensor that a run keeps on the host. Those inside a fused step are never
/// stored.
class ValueWatcher final : public StepObserver {
 public:
  explicit ValueWatcher(ValueVisitor visitor) : visitor_(std::move(visitor)) {}

  void before_step(const StepRecord& step) override;
  void after_step(const StepRecord& step) override;

 private:
  /// Returns the last replacement that the visitor gave, in the wire's own layout and type.
  std::optional<Tensor> show(const Wire& wire, const Value& value, bool is_replaceable);

  ValueVisitor visitor_;
  std::unordered_set<const Wire*> made_by_steps_;
  int enclosing_loops_ = 0;
};

}  // namespace sardonyx
