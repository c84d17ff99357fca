#pragma once

#include <variant>

#include "cuda/descriptor.h"
#include "gpu/backend.h"

namespace sardonyx::cuda {

/// The GPU to plan for: one that is there, or one of which cuDNN has only the properties.
using PlanTarget = std::variant<cudnnHandle_t, Descriptor>;

struct ConvolutionPlan {
  Descriptor descriptor;
  size_t workspace_bytes;
  bool is_last_resort;
};

/// At most `wanted` plans that are deterministic and as exact as the problem asks, the most promising first.
std::vector<ConvolutionPlan> find_plans(const PlanTarget& target, const gpu::ConvProblem& problem,
                                        gpu::RoutineLimits limits, size_t wanted);

}  // namespace sardonyx::cuda
