#pragma once

#include <vector>

#include "runtime/padding/padding_plan.h"

namespace sardonyx {

/// One sample's tokens. Each is kept or dropped, and at least one is kept.
struct Sequence {
  int64_t sample = 0;
  std::vector<TokenRun> kept;
  std::vector<TokenRun> dropped;
  /// How many are kept.
  int64_t count = 0;
  /// Those that every mask hides. Some are kept all the same: one that is picked, a hole within reach of a
  /// window, and all of a sample whose result may depend on them.
  std::vector<TokenRun> hidden;
};

/// Which tokens one run computes.
struct TokenSelection {
  std::vector<Sequence> sequences;
  int64_t dropped_count = 0;
  /// The masks put a dropped key at least this far below some kept key, for every query that counts.
  float penalty = 0;
};

/// The plan's first stage must have run.
TokenSelection select_tokens(const PaddingPlan& plan, const StagedRun& run);

}  // namespace sardonyx
