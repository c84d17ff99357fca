#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/plan/stages.h"

namespace sardonyx {

/// Estimates where it pays to take a batch in parts. A part's values stay in its core's caches from node to
/// node, and no thread waits for another, but each part reads all the weights.
class SplitCost {
 public:
  /// A batch whose nodes give fewer bytes than this, on average, would not repay the planning.
  static constexpr size_t kLeastBytesOfNode = 256 << 10;

  /// `facts` are those of the whole batch, by slot.
  SplitCost(const Schedule& schedule, std::span<const size_t> nodes, std::span<const Fact* const> facts);

  /// A number of equal parts that keeps the threads evenly busy, unless none would pay.
  std::optional<int64_t> choose_parts(int64_t batch, int threads) const;
  /// The stretches, in order, that pay and have only nodes that `may_split`.
  std::vector<Stretch> choose_stretches(int64_t parts, const std::vector<bool>& may_split) const;

 private:
  struct Traffic {
    double value_bytes = 0;
    double weight_bytes = 0;
    /// How often the whole batch reads the weights.
    double weight_passes = 0;

    /// In bytes.
    double gain(int64_t parts) const;
  };

  std::vector<Traffic> nodes_;
  double result_bytes_ = 0;
};

}  // namespace sardonyx
