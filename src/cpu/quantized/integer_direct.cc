// Chooses the algorithm for an IntegerProduct, and computes one as a direct product of words.

#include "cpu/quantized/integer_layer.h"
#include "cpu/quantized/integer_operands.h"
#include "ops/fused/channels_last.h"

namespace sardonyx::cpu {
namespace {

using enum IntegerProduct::Input;

IntegerWeights pack(const Lowering& lowering, const Conv* conv) {
  const Tensor& codes = *lowering.weights(kWeights);
  const Ints zeros = weight_zeros_of(lowering, codes.dim(conv ? 0 : 1));
  if (!conv) return IntegerWeights::of_matrix(lowering.kernels, codes, zeros, lowering.pool, lowering.memory);
  return IntegerWeights::of_convolution(lowering.kernels, codes, zeros, conv->window, conv->groups,
                                        lowering.pool, lowering.memory);
}

class DirectLayer {
 public:
  DirectLayer(const Lowering& lowering, const IntegerProduct& product)
      : layer_(lowering, product),
        weights_(pack(lowering, product.conv())),
        input_(lowering.kernels, weights_.word(), lowering.node.input(kInput)->fact.dtype) {}

  Step plan(const StepShapes& shapes) const {
    const Epilogue::Bound epilogue = layer_.epilogue.bind(shapes);
    const Shape input = shapes.input(kInput);
    const DirectWeights& packed = weights_.packed();
    const PixelFormat format = input_.format(packed.groups, input.back() / packed.groups);
    const Conv* conv = layer_.product.conv();
    if (!conv) return step("int8 gemm", {packed, format, epilogue.rows(), shapes.threads}, epilogue);
    const Window window = window_of(*conv, shapes);
    return step(element_count(window.kernel) == 1 ? "int8 pointwise" : "int8 direct",
                {packed, format, input.front(), window, shapes.threads}, epilogue);
  }

 private:
  Step step(std::string description, const DirectProduct& product, const Epilogue::Bound& epilogue) const {
    const auto run = [this, product, epilogue](KernelContext& context) {
      const int32_t zero = input_.shifted(zero_point_of(context.optional_input(kInputZero)));
      const Requantization job = weights_.completed(layer_.requantization(context, epilogue), zero);
      product.run(context.input(kInput).bytes(), input_.repeated(zero), scratch_floats(context),
                  context.pool(), [&](const DirectProduct::Task& task) {
                    weights_.multiply(task, job);
                    epilogue.finish(context, task.rows, task.filters());
                  });
    };
    if (weights_.is_paired()) description += " in pairs";
    return epilogue.step(std::move(description), run, product.scratch_words());
  }

  IntegerLayer layer_;
  IntegerWeights weights_;
  InputWords input_;
};

std::unique_ptr<Kernel> lower_integer_product(const Lowering& lowering) {
  const IntegerProduct* product = as_integer_product(lowering.op());
  if (!product || (product->conv() && !lowering.as<ChannelsLast>())) return nullptr;
  if (product->conv() && lowering.weights(kWeights)->dim(0) % product->conv()->groups != 0) return nullptr;
  IntegerPlanner planner = depthwise_windows(lowering, *product);
  if (!planner) planner = integer_depthwise(lowering, *product);
  if (!planner) planner = integer_winograd(lowering, *product);
  if (!planner) {
    planner = [layer = std::make_shared<const DirectLayer>(lowering, *product)](const StepShapes& shapes) {
      return layer->plan(shapes);
    };
  }
  return make_kernel(std::move(planner), {kWeights});
}

const KernelRegistration kRegistration{is_byte, {lower_integer_product}};

}  // namespace
}  // namespace sardonyx::cpu
