#pragma once

#include <array>
#include <span>
#include <vector>

#include "runtime/plan/plan.h"

namespace sardonyx {

/// Everything about a step's inputs.
struct InputFacts {
  explicit InputFacts(std::span<const Value* const> inputs);

  std::vector<Fact> facts;
  std::vector<const Fact*> pointers;
};

/// Plans a node during a run. In a loop the same shapes tend to come again, so the step is kept for as long
/// as they do. If the node's planning reads short lists of integers, such as lengths, those must stay too. If
/// it reads any other elements, nothing is kept.
class DeferredStep {
 public:
  void fit(const ScheduledNode& node, std::span<const Value* const> inputs, int threads);

  /// Without a function to run, it stands for the portable kernel.
  const Step& step() const { return step_; }
  /// An output that the kernel must supply has no type here.
  const std::vector<SizedSlot>& outputs() const { return outputs_; }

 private:
  /// What planning has been found to need.
  enum class Need : uint8_t { kShapes, kShortLists, kEverything };
  /// An input whose elements the step was planned for. The step may point to them.
  struct ShortList {
    static constexpr int64_t kMostLength = 8;

    size_t input;
    const int64_t* place;
    std::array<int64_t, kMostLength> elements;
  };

  bool still_fits(std::span<const Value* const> inputs, int threads) const;
  /// Returns whether `need_` was enough.
  bool plan_to_keep(const ScheduledNode& node, std::span<const Value* const> inputs, int threads);
  void plan(const ScheduledNode& node, std::span<const Fact* const> inputs, std::span<const Fact> outputs,
            int threads);

  Step step_;
  std::vector<SizedSlot> outputs_;
  /// What the step is for. `threads_` is zero unless it may be used again.
  Signature signature_;
  std::vector<ShortList> lists_;
  int threads_ = 0;
  Need need_ = Need::kShapes;
};

}  // namespace sardonyx
