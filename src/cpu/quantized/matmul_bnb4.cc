#include "ops/quantize/matmul_bnb4.h"

#include "base/blocked_loop.h"
#include "cpu/kernels/matrices/matrices.h"
#include "cpu/quantized/blocked_product.h"

namespace sardonyx::cpu {
namespace {

/// Nothing unless the weights are constants whose blocks are segments of rows.
std::optional<BlockedProduct> pack_bnb4(const Lowering& lowering, const MatMulBnb4& op) {
  using enum MatMulBnb4::Input;
  const Tensor* codes = lowering.weights(kCodes);
  const Tensor* scales = lowering.weights(kScales);
  const int64_t count = op.depth * op.columns;
  if (!codes || !scales || !op.is_transposed || count == 0 || op.depth % op.block_size != 0 ||
      codes->size() != count / 2 || scales->size() != count / op.block_size)
    return std::nullopt;
  Tensor low_first(DType::kUInt8, codes->shape());
  generate_blocked(low_first.data<uint8_t>(), codes->size(), [in = codes->data<uint8_t>()](int64_t i) {
    return static_cast<uint8_t>(in[i] << 4 | in[i] >> 4);
  });
  const MatMulNBits::Settings settings{op.depth, op.columns, 4, op.block_size};
  return BlockedProduct(lowering, settings, {settings, low_first, *scales, nullptr}, op.levels.data());
}

Step plan_packed_bnb4(const BlockedProduct& product, const StepShapes& shapes) {
  const int64_t rows = element_count(shapes.output()) / product.columns();
  const auto run = [&product, rows](KernelContext& context) {
    const Destination out{.data = context.output().data<float>(), .pitch = product.columns()};
    product.multiply(
        {floats(context, 0), rows, out, context.pool(), scratch_floats(context), [](Range, Range) {}});
  };
  return {.description = product.description(rows),
          .run = run,
          .scratch_bytes = product.scratch_floats(rows, shapes.threads) * sizeof(float)};
}

std::unique_ptr<Kernel> lower_matmul_bnb4(const Lowering& lowering) {
  using enum MatMulBnb4::Input;
  const auto* op = lowering.as<MatMulBnb4>();
  const auto has = [&](size_t input, DType dtype) {
    return lowering.has_input(input) && lowering.node.input(input)->fact.dtype == dtype;
  };
  if (!op || !lowering.node.output() || !has(kCodes, DType::kUInt8) || !has(kScales, DType::kFloat32))
    return nullptr;
  if (std::optional<BlockedProduct> packed = pack_bnb4(lowering, *op)) {
    return make_kernel([product = std::move(*packed)](
                           const StepShapes& shapes) { return plan_packed_bnb4(product, shapes); },
                       {kCodes, kScales});
  }
  return make_kernel([op, &arithmetic = lowering.kernels.matrices->rows](const StepShapes&) {
    return Step{.description = "row products",
                .run = [op, &arithmetic](KernelContext& context) { op->compute_with(arithmetic, context); }};
  });
}

const KernelRegistration kRegistration{lower_matmul_bnb4};

}  // namespace
}  // namespace sardonyx::cpu
