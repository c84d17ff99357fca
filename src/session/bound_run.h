#pragma once

#include <span>
#include <vector>

#include "runtime/program.h"
#include "sardonyx/model_info.h"

namespace sardonyx {

class Accelerator;

/// Runs a program on inputs that may be on any device, and puts each output where `context.outputs` says. It
/// copies only what the program could not use or fill in place.
std::vector<Value> run_bound(const Program& program, std::span<const Value> inputs,
                             const std::vector<Port>& outputs, const RunContext& context,
                             const Accelerator* accelerator);

}  // namespace sardonyx
