#pragma once

#include <vector>

#include "runtime/program.h"

namespace sardonyx {

/// Computes a node whose inputs are all constant, on the host's providers among those of `options`.
std::vector<Value> run_on_tuned_kernels(const Node& node, const ProgramOptions& options, ThreadPool& pool);

}  // namespace sardonyx
