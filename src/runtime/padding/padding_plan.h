#pragma once

#include <memory>
#include <optional>

#include "runtime/padding/analysis.h"
#include "runtime/plan/stages.h"
#include "runtime/staged_run.h"

namespace sardonyx {

/// How batches of one shape run without their padding. The body is planned in each run, for its tokens.
struct PaddingPlan {
  PaddingPlan(const Schedule& whole, std::unique_ptr<const ConcreteFacts> known, PaddingAnalysis found,
              int threads);

  const Fact& fact(Slot slot) const { return *facts->by_slot()[slot]; }
  /// A constant, or a value that a stage of the run has made.
  const Tensor& tensor(const StagedRun& run, Slot slot) const;
  TokenLayout layout(Slot slot, const TokenAxes& axes) const {
    return {to_shape(*fact(slot).shape), axes, analysis.grid};
  }

  const Schedule& schedule;
  std::unique_ptr<const ConcreteFacts> facts;
  PaddingAnalysis analysis;
  /// Null plans, if the graph has an output that no stage would give.
  RunStage masks;
  RunStage prologue;
  RunStage epilogue;
  /// The body's inputs include every constant that has its elements.
  std::vector<Slot> body_inputs;
  std::vector<Slot> body_outputs;
  std::vector<Slot> body_releases;
};

}  // namespace sardonyx
