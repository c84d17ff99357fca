#pragma once

#include "cpu/kernels/kernels.h"

// Kernels::elementwise on a single row. `out` may be an operand.
namespace sardonyx::cpu {

/// One number in every place of an operand.
inline Operand splat(const float* number) { return {.data = number, .is_splat = true}; }

/// out[i] = opcode(in[i])
inline void map_row(const Kernels& kernels, Opcode opcode, const float* in, float* out, int64_t count) {
  kernels.elementwise({.opcode = opcode, .a = {in}, .out = out, .rows = 1, .columns = count});
}

/// out[i] = opcode(in[i], number)
inline void combine_row(const Kernels& kernels, Opcode opcode, const float* in, float number, float* out,
                        int64_t count) {
  kernels.elementwise(
      {.opcode = opcode, .a = {in}, .b = splat(&number), .out = out, .rows = 1, .columns = count});
}

}  // namespace sardonyx::cpu
