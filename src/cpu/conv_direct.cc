#include "cpu/convolution.h"
#include "cpu/float_product.h"

namespace sardonyx::cpu {
namespace {

DirectWeights pack(const ConvWeights& weights, const Bfloat16Kernels* bfloat16) {
  const float* source = weights.tensor.data<float>();
  Shape shape = weights.tensor.shape();
  std::shared_ptr<Word> pairs;
  if (bfloat16) {
    pairs = pair_along_depth(*bfloat16, source, shape[0], shape[1], weights.taps(), weights.pool);
    shape[1] = ceil_div(shape[1], 2);
  }
  return DirectWeights::of_convolution(
      weights.kernels, bfloat16 ? bfloat16->tiles : weights.kernels.float_tiles,
      bfloat16 ? pairs.get() : source, shape, weights.window, weights.groups, weights.pool, weights.memory);
}

}  // namespace

int64_t direct_scratch_floats(const ConvShapes& shapes) {
  return DirectProduct::scratch_words(PixelFormat::of_floats(shapes.channels), shapes.batch, shapes.window);
}

ConvPlanner direct_convolution(const ConvWeights& weights) {
  const Bfloat16Kernels* bfloat16 = weights.bfloat16();
  return [packed = pack(weights, bfloat16), bfloat16](const ConvShapes& shapes) {
    const DirectProduct product(packed, float_pixels(bfloat16, shapes.channels, packed.groups), shapes.batch,
                                shapes.window, shapes.threads);
    const std::string name = element_count(shapes.window.kernel) == 1 ? "pointwise" : "direct";
    return float_product_step(bfloat16 ? name + " bf16" : name, product, shapes.epilogue);
  };
}

}  // namespace sardonyx::cpu
