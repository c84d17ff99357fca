#include "cpu/kernels/kernels.h"

namespace sardonyx::cpu::SARDONYX_ISA {

/// Only for a processor that has this instruction set, and its extension if it names one.
void add_integer_kernels([[maybe_unused]] Kernels& table) {}

}  // namespace sardonyx::cpu::SARDONYX_ISA
