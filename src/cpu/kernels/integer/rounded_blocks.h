#pragma once

#include "cpu/kernels/blocked/blocked_records.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA::blocked {

/// As BlockedByteKernels::round_row.
void round_row(const BlockedMatrix& matrix, const float* row, int64_t depth, int64_t parts, std::byte* out);

}  // namespace sardonyx::cpu::SARDONYX_ISA::blocked
HWY_AFTER_NAMESPACE();
