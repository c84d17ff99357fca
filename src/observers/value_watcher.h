#pragma once

#include <optional>
#include <unordered_set>

#include "runtime/program.h"
#include "sardonyx/tools/inner_values.h"

namespace sardonyx {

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
