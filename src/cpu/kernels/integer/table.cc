#include "cpu/kernels/kernels.h"

namespace sardonyx::cpu::SARDONYX_ISA {

void add_blocked_byte_kernels(Kernels& table);
void add_int8_kernels(Kernels& table);

/// Only for a processor that has this instruction set, and its extension if it names one.
void add_integer_kernels(Kernels& table) {
  add_blocked_byte_kernels(table);
  add_int8_kernels(table);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
