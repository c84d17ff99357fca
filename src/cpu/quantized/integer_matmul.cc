// A MatMulInteger of two activations, such as those of attention. Each right operand is packed in each run.

#include "cpu/cpu_lowering.h"
#include "cpu/quantized/integer_operands.h"
#include "ops/linear/matmul.h"

namespace sardonyx::cpu {
namespace {

enum Input : uint8_t { kLeft, kRight, kLeftZero, kRightZero };

Step plan(const Kernels& kernels, const StepShapes& shapes) {
  const MatMul::Geometry geometry(shapes.input(kLeft), shapes.input(kRight));
  const auto is_single = [&](Input zero) {
    return !shapes.has_input(zero) || shapes.inputs[zero]->size() == 1;
  };
  if (geometry.depth == 0 || !is_single(kLeftZero) || !is_single(kRightZero)) return {};
  const InputWords input(kernels, shapes.inputs[kLeft]->dtype);
  const PixelFormat format = input.format(1, geometry.depth);
  const bool shares = geometry.count < int64_t{2} * shapes.threads;
  const int64_t slice = format.convert ? in_whole_lines(geometry.rows * format.words) : 0;
  const auto run = [=, &kernels, offsets = std::vector<int32_t>(geometry.columns)](KernelContext& context) {
    const int32_t zero = input.shifted(zero_point_of(context.optional_input(kLeftZero)));
    const Ints right_zeros(geometry.columns, zero_point_of(context.optional_input(kRightZero)));
    const Tensor& right = context.input(kRight);
    ThreadPool& pool = shares ? context.pool() : ThreadPool::serial();
    ThreadPool& across_matrices = shares ? ThreadPool::serial() : context.pool();
    across_matrices.for_each(geometry.count, [&](int64_t index, int thread) {
      const Tensor matrix(right.dtype(), {geometry.depth, geometry.columns},
                          const_cast<std::byte*>(right.bytes()) + geometry.right_offset(index));
      const auto weights = IntegerWeights::of_matrix(kernels, matrix, right_zeros, pool, nullptr);
      float* sums =
          reinterpret_cast<float*>(context.output().bytes()) + index * geometry.rows * geometry.columns;
      const Requantization job =
          weights.completed({.offsets = offsets.data(), .reals = {sums, geometry.columns}}, zero);
      DirectProduct(weights.packed(), format, geometry.rows, pool.threads())
          .run(context.input(kLeft).bytes() + geometry.left_offset(index), 0,
               scratch_floats(context) + thread * slice, pool,
               [&](const DirectProduct::Task& task) { weights.multiply(task, job); });
    });
  };
  return {"int8 gemm with packing", run, slice * (shares ? 1 : shapes.threads) * sizeof(Word)};
}

std::unique_ptr<Kernel> lower_matmul_integer(const Lowering& lowering) {
  if (!lowering.node.is("MatMulInteger")) return nullptr;
  return make_kernel(
      [&kernels = lowering.kernels](const StepShapes& shapes) { return plan(kernels, shapes); });
}

const KernelRegistration kRegistration{is_byte, {lower_matmul_integer}};

}  // namespace
}  // namespace sardonyx::cpu
