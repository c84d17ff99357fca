#pragma once

#include <span>

#include "runtime/schedule.h"

namespace sardonyx {

/// A loop without iterations leaves its scan outputs unset. This makes them empty tensors, with the rank that
/// any iteration would have given them.
void supply_empty_scan_outputs(const ScheduledNode& node, std::span<const Value* const> inputs,
                               std::span<Value* const> outputs);

}  // namespace sardonyx
