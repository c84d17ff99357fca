#pragma once

#include <span>
#include <utility>
#include <vector>

#include "runtime/schedule.h"

namespace sardonyx {

/// Tells a small run from a big one in far less time than planning takes.
class SizeEstimate {
 public:
  explicit SizeEstimate(const Schedule& schedule);

  /// Roughly what the nodes write in a run, outputs apart.
  double written_bytes(std::span<const Value> inputs) const;

 private:
  const Schedule& schedule_;
  /// Each distinct shape of a result, and the bytes that all such results take for each of its elements.
  std::vector<std::pair<Dims, double>> results_;
};

}  // namespace sardonyx
