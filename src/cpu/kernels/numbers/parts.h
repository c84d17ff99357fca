#pragma once

#include "cpu/kernels/numbers/numbers.h"

// What the files of one instruction set give to its NumberKernels.
namespace sardonyx::cpu::SARDONYX_ISA {

CheckedLoop find_element_loop(Opcode function, DType dtype);
CheckedLoop find_conversion(DType from, DType to);
bool map_doubles(const ElementFunction& function, const double* in, int64_t count, double* out);
void subtract_rows(const RowSubtraction& job);
bool normalize_planes(const PlaneGroup& given);

// The baseline has these for float32 alone, which keeps the build short.
LineKernel find_fold(LineFunction function, DType dtype);
LineKernel find_position(DType dtype);
LineKernel find_scan(LineFunction function, DType dtype);
LineKernel find_softmax(LineFunction function, DType dtype);

}  // namespace sardonyx::cpu::SARDONYX_ISA
