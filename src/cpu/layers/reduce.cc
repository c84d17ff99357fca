// Reductions over adjacent axes, and Softmax.

#include "ops/reduce/reduce.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/cpu_lowering.h"
#include "cpu/row_math.h"
#include "ops/reduce/softmax.h"

namespace sardonyx::cpu {
namespace {

// The columns that one task takes, where the reduced axis is not the last.
constexpr int64_t kColumnsOfTask = 256;
constexpr int64_t kRowsOfBand = 32;
constexpr int64_t kLongestShortRow = 16;

/// Calls body(outer index, first column, columns) for each part of an [outer, length, inner] tensor.
void for_column_parts(ThreadPool& pool, const AxisSplit& split,
                      FunctionRef<void(int64_t, int64_t, int64_t)> body) {
  const int64_t width = pool.threads() > 1 && split.outer == 1
                            ? std::min(kColumnsOfTask, round_up(ceil_div(split.inner, pool.threads()), 16))
                            : kColumnsOfTask;
  const int64_t parts = ceil_div(split.inner, width);
  pool.for_ranges(
      split.outer * parts, split.length * split.inner / parts / 4, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task)
          body(task / parts, task % parts * width, std::min(width, split.inner - task % parts * width));
      });
}

std::optional<Reduction> reduction_of(Reduce::Function function) {
  switch (function) {
    case Reduce::Function::kSum:
    case Reduce::Function::kMean: return Reduction::kSum;
    case Reduce::Function::kSumSquare:
    case Reduce::Function::kL2: return Reduction::kSumOfSquares;
    case Reduce::Function::kMax: return Reduction::kMax;
    case Reduce::Function::kMin: return Reduction::kMin;
    default: return std::nullopt;
  }
}

/// Nothing if a kept axis lies among the reduced ones.
std::optional<AxisSplit> split_around(const Shape& shape, const Ints& axes) {
  if (axes.empty()) return std::nullopt;
  const int64_t length = element_count(shape, axes.front(), axes.back() + 1);
  if (length == 0 || length != element_count(permuted(shape, axes))) return std::nullopt;
  return AxisSplit{element_count(shape, 0, axes.front()), length,
                   element_count(shape, axes.back() + 1, shape.size())};
}

/// Reduces long columns in bands of rows and then the bands' results, so that a thread reads the rows that it
/// wrote.
Step plan_in_bands(const Kernels& kernels, const AxisSplit& split, Reduce::Function function) {
  const int64_t bands = ceil_div(split.length, kRowsOfBand);
  const auto run = [&kernels, split, function, bands](KernelContext& context) {
    const Reduction kind = reduction_of(function).value();
    float* partial = scratch_floats(context);
    context.pool().for_ranges(
        split.outer * bands, kRowsOfBand * split.inner / 4, [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t first = task % bands * kRowsOfBand;
            kernels.reduce_columns(
                kind, floats(context, 0) + (task / bands * split.length + first) * split.inner, split.inner,
                std::min(kRowsOfBand, split.length - first), split.inner, 1, partial + task * split.inner);
          }
        });
    const float divisor = function == Reduce::Function::kMean ? static_cast<float>(split.length) : 1;
    for_column_parts(context.pool(), {split.outer, bands, split.inner},
                     [&](int64_t outer, int64_t first, int64_t columns) {
                       kernels.reduce_columns(kind, partial + outer * bands * split.inner + first,
                                              split.inner, bands, columns, divisor,
                                              context.output().data<float>() + outer * split.inner + first);
                     });
  };
  return {"reduce", run, split.outer * bands * split.inner * sizeof(float)};
}

std::unique_ptr<Kernel> lower_reduce(const Lowering& lowering) {
  const auto* reduce = lowering.as<Reduce>();
  if (!reduce || !reduction_of(reduce->function)) return nullptr;
  return make_kernel([&kernels = lowering.kernels, reduce](const StepShapes& shapes) -> Step {
    const std::optional<AxisSplit> found = split_around(shapes.input(0), reduce->axes(shapes.context()));
    if (!found) return {};
    const bool is_sum = reduction_of(reduce->function) == Reduction::kSum;
    if (is_sum && found->inner > 1 && found->length > kRowsOfBand)
      return plan_in_bands(kernels, *found, reduce->function);
    return {"reduce", [&kernels, split = *found, function = reduce->function](KernelContext& context) {
              const Reduction kind = reduction_of(function).value();
              const float divisor =
                  function == Reduce::Function::kMean ? static_cast<float>(split.length) : 1;
              const float* in = floats(context, 0);
              float* out = context.output().data<float>();
              if (split.inner == 1) {
                context.pool().for_ranges(split.outer, split.length / 4, [&](int64_t begin, int64_t end) {
                  kernels.reduce_rows(kind, in + begin * split.length, end - begin, split.length, divisor,
                                      out + begin);
                });
              } else {
                for_column_parts(context.pool(), split, [&](int64_t outer, int64_t first, int64_t columns) {
                  kernels.reduce_columns(kind, in + outer * split.length * split.inner + first, split.inner,
                                         split.length, columns, divisor, out + outer * split.inner + first);
                });
              }
              if (function == Reduce::Function::kL2)
                map_row(kernels, Opcode::kSqrt, out, out, context.output().size());
            }};
  });
}

void softmax_rows(const Kernels& kernels, const float* in, int64_t rows, int64_t length, float* out) {
  for (int64_t row = 0; row < rows; ++row, in += length, out += length) {
    const float factor = 1 / kernels.exponentiate({}, in, length, out).sum;
    combine_row(kernels, Opcode::kMul, out, factor, out, length);
  }
}

/// Each row of `out` serves as scratch memory first.
void log_softmax_rows(const Kernels& kernels, const float* in, int64_t rows, int64_t length, float* out) {
  for (int64_t row = 0; row < rows; ++row, in += length, out += length) {
    const Exponentials found = kernels.exponentiate({}, in, length, out);
    // Summing without the greatest element's own 1 keeps a log-probability near zero accurate.
    float others = found.sum;
    if (float* one = std::find(out, out + length, 1.0F); one != out + length) {
      *one = 0;
      kernels.reduce_rows(Reduction::kSum, out, 1, length, 1, &others);
    }
    const float log_sum = std::log1p(others);
    combine_row(kernels, Opcode::kSub, in, found.greatest, out, length);
    combine_row(kernels, Opcode::kSub, out, log_sum, out, length);
  }
}

void softmax_columns(const Kernels& kernels, const float* in, int64_t pitch, int64_t rows, int64_t columns,
                     float* out) {
  std::array<float, kColumnsOfTask> reduced;
  kernels.reduce_columns(Reduction::kMax, in, pitch, rows, columns, 1, reduced.data());
  kernels.elementwise({.opcode = Opcode::kSub,
                       .a = {in, pitch},
                       .b = {reduced.data()},
                       .out = out,
                       .out_pitch = pitch,
                       .rows = rows,
                       .columns = columns});
  kernels.elementwise({.opcode = Opcode::kExp,
                       .a = {out, pitch},
                       .out = out,
                       .out_pitch = pitch,
                       .rows = rows,
                       .columns = columns});
  kernels.reduce_columns(Reduction::kSum, out, pitch, rows, columns, 1, reduced.data());
  kernels.elementwise({.opcode = Opcode::kDiv,
                       .a = {out, pitch},
                       .b = {reduced.data()},
                       .out = out,
                       .out_pitch = pitch,
                       .rows = rows,
                       .columns = columns});
}

/// Rows that are too short to repay being taken one at a time are turned into columns.
void softmax_short_rows(const Kernels& kernels, const float* in, int64_t rows, int64_t length, float* out) {
  alignas(64) std::array<float, kLongestShortRow * kColumnsOfTask> block;
  for (int64_t first = 0; first < rows; first += kColumnsOfTask) {
    const int64_t count = std::min(kColumnsOfTask, rows - first);
    kernels.transpose(in + first * length, length, count, length, block.data(), count);
    softmax_columns(kernels, block.data(), count, length, count, block.data());
    kernels.transpose(block.data(), count, length, count, out + first * length, length);
  }
}

std::unique_ptr<Kernel> lower_softmax(const Lowering& lowering) {
  const auto* softmax = lowering.as<Softmax>();
  if (!softmax || softmax->function == Softmax::Function::kHardmax) return nullptr;
  return make_kernel([&kernels = lowering.kernels, softmax](const StepShapes& shapes) -> Step {
    const Shape shape = shapes.input(0);
    if (shape.empty() || softmax->axis >= std::ssize(shape)) return {};
    AxisSplit split = split_at_axis(shape, normalize_axis(softmax->axis, shape.size()));
    if (softmax->flattens) split.length *= std::exchange(split.inner, 1);
    const bool takes_log = softmax->function == Softmax::Function::kLogSoftmax;
    if (takes_log && split.inner != 1) return {};
    const auto plain_rows = split.length <= kLongestShortRow ? softmax_short_rows : softmax_rows;
    const auto run = [&kernels, split,
                      of_rows = takes_log ? log_softmax_rows : plain_rows](KernelContext& context) {
      const float* in = floats(context, 0);
      float* out = context.output().data<float>();
      if (split.inner == 1) {
        return context.pool().for_ranges(split.outer, 2 * split.length, [&](int64_t begin, int64_t end) {
          of_rows(kernels, in + begin * split.length, end - begin, split.length, out + begin * split.length);
        });
      }
      for_column_parts(context.pool(), split, [&](int64_t outer, int64_t first, int64_t columns) {
        const int64_t offset = outer * split.length * split.inner + first;
        softmax_columns(kernels, in + offset, split.inner, split.length, columns, out + offset);
      });
    };
    return {
        .description = "softmax", .run = run, .overwritable_inputs = std::vector<size_t>(takes_log ? 0 : 1)};
  });
}

const KernelRegistration kRegistration{lower_reduce, lower_softmax};

}  // namespace
}  // namespace sardonyx::cpu
