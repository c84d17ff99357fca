#pragma once

#include "emulator/address_space.h"
#include "gpu/backend.h"

// What cuDNN and cuBLASLt are asked for, computed from the words of gpu/backend.h. These throw if an argument
// is misaligned or not wholly on the device.
namespace sardonyx::emulator {

void solve(const gpu::ConvProblem& problem, const gpu::Routine::Arguments& arguments,
           const AddressSpace& memory);
void solve(const gpu::ProductProblem& problem, const gpu::Routine::Arguments& arguments,
           const AddressSpace& memory);

}  // namespace sardonyx::emulator
