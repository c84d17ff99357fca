#include "cpu/epilogue.h"
#include "cpu/quantized/blocked_product.h"

namespace sardonyx::cpu {
namespace {

Step plan_blocked_product(const BlockedProduct& product, const Epilogue::Bound& bound, int threads) {
  const auto run = [&product, bound, rows = bound.rows()](KernelContext& context) {
    product.multiply({floats(context, 0), rows, bound.destination(context), context.pool(),
                      scratch_floats(context),
                      [&](Range done, Range columns) { bound.finish(context, done, columns); }});
  };
  return bound.step(product.description(bound.rows()), run, product.scratch_floats(bound.rows(), threads));
}

std::unique_ptr<Kernel> lower_matmul_nbits(const Lowering& lowering) {
  const auto* product = lowering.as<MatMulNBits>();
  if (!product || !product->has_plain_weights(lowering.node)) return nullptr;
  const MatMulNBits::Weights source(product->settings, *lowering.weights(MatMulNBits::kCodes),
                                    *lowering.weights(MatMulNBits::kScales),
                                    lowering.weights(MatMulNBits::kZeroPoints));
  std::vector<size_t> packed = {MatMulNBits::kCodes, MatMulNBits::kScales};
  if (lowering.has_input(MatMulNBits::kZeroPoints)) packed.push_back(MatMulNBits::kZeroPoints);
  Epilogue::MainOp main_op{.takes_addend = is_one_block(lowering.kernels, product->settings.depth)};
  if (lowering.has_input(MatMulNBits::kBias)) main_op.bias_input = MatMulNBits::kBias;
  return make_kernel(
      [blocked = BlockedProduct(lowering, product->settings, source),
       epilogue = Epilogue(lowering, main_op)](const StepShapes& shapes) {
        return plan_blocked_product(blocked, epilogue.bind(shapes), shapes.threads);
      },
      std::move(packed));
}

const KernelRegistration kRegistration{lower_matmul_nbits};

}  // namespace
}  // namespace sardonyx::cpu
