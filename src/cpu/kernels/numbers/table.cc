#include "cpu/kernels/kernels.h"
#include "cpu/kernels/numbers/parts.h"

namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

LineKernel find_line_kernel(LineFunction function, DType dtype) {
  switch (function) {
    case LineFunction::kArgMax:
    case LineFunction::kArgMin: return find_position(dtype);
    case LineFunction::kProduct:
    case LineFunction::kCumSum:
    case LineFunction::kCumProd: return find_scan(function, dtype);
    case LineFunction::kLogSumExp:
    case LineFunction::kSoftmax:
    case LineFunction::kLogSoftmax: return find_softmax(function, dtype);
    default: return find_fold(function, dtype);
  }
}

constexpr NumberKernels kKernels{.element_loop = find_element_loop,
                                 .conversion = find_conversion,
                                 .map_doubles = map_doubles,
                                 .line_kernel = find_line_kernel,
                                 .subtract_rows = subtract_rows,
                                 .normalize_planes = normalize_planes};

LineFunction function_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum: return LineFunction::kSum;
    case Reduction::kSumOfSquares: return LineFunction::kSumOfSquares;
    case Reduction::kMax: return LineFunction::kMax;
    default: return LineFunction::kMin;
  }
}

void reduce_rows(Reduction reduction, const float* in, int64_t rows, int64_t length, float divisor,
                 float* out) {
  const LineFunction function = function_of(reduction);
  find_fold(function, DType::kFloat32)
      .rows({.settings = {.function = function, .divisor = divisor},
             .in = in,
             .in_pitch = length,
             .out = out,
             .out_pitch = 1,
             .count = rows,
             .length = length});
}

void reduce_columns(Reduction reduction, const float* in, int64_t pitch, int64_t rows, int64_t columns,
                    float divisor, float* out) {
  const LineFunction function = function_of(reduction);
  find_fold(function, DType::kFloat32)
      .columns({.settings = {.function = function, .divisor = divisor},
                .in = in,
                .in_pitch = pitch,
                .out = out,
                .count = columns,
                .length = rows});
}

}  // namespace

void add_number_kernels(Kernels& table) {
  table.numbers = &kKernels;
  table.reduce_rows = reduce_rows;
  table.reduce_columns = reduce_columns;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
