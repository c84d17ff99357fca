#pragma once

#include "cpu/kernel_case.h"

namespace sardonyx {

/// Follows a float32 value, whose first axis is the batch, with random elementwise nodes, and makes the last
/// result an output, and sometimes an earlier one. Images have their channels on axis 1.
void output_with_epilogue(KernelCase& test, Wire* value, bool is_image);

}  // namespace sardonyx
