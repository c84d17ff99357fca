#pragma once

#include "ops/elementwise/opcode.h"

// Which elementwise functions the kernels have arithmetic for. The answers come from the kernels' own
// switches.
namespace sardonyx::gpu {

bool has_float_arithmetic(Opcode opcode);
bool has_integer_arithmetic(Opcode opcode);
/// Whether the kernels that take an Activation have it too.
bool is_activation(Opcode opcode);

}  // namespace sardonyx::gpu
