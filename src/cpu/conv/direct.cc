#include "cpu/conv/convolution.h"
#include "cpu/kernels/images/images.h"

namespace sardonyx::cpu {
namespace {

const Tiles& float_tiles_for(const ConvWeights& weights) {
  return cost_as_dots(weights) ? weights.kernels.images->dot_tiles : weights.kernels.float_tiles;
}

DirectWeights pack(const ConvWeights& weights, const Bfloat16Kernels* bfloat16) {
  const float* source = weights.tensor.data<float>();
  Shape shape = weights.tensor.shape();
  std::shared_ptr<Word> pairs;
  if (bfloat16) {
    const int64_t channels = std::exchange(shape[1], ceil_div(shape[1], 2));
    const int64_t taps = weights.taps();
    pairs = allocate_floats(element_count(shape));
    weights.pool.for_ranges(shape[0], channels * taps, [&](int64_t begin, int64_t end) {
      for (int64_t filter = begin; filter < end; ++filter) {
        pair_along_depth(*bfloat16, {source + filter * channels * taps, taps, 1}, channels, taps,
                         pairs.get() + filter * shape[1] * taps);
      }
    });
  }
  DirectWeights packed = DirectWeights::of_convolution(
      weights.kernels, bfloat16 ? bfloat16->tiles : float_tiles_for(weights), bfloat16 ? pairs.get() : source,
      shape, weights.window, weights.groups, weights.pool, weights.memory);
  return weights.memory ? std::move(packed).skipping_zeros(weights.pool, *weights.memory) : packed;
}

}  // namespace

std::optional<int64_t> cost_as_dots(const ConvWeights& weights) {
  constexpr int64_t kSumOfLanes = 12;
  const int64_t lanes = weights.kernels.lanes;
  const int64_t filters = weights.filters() / weights.groups;
  const int64_t depth = weights.group_channels() * weights.taps();
  const bool joins_taps = weights.groups == 1 && weights.window.dilation(weights.tensor.rank() - 3) == 1;
  const int64_t segment = weights.group_channels() * (joins_taps ? weights.tensor.shape().back() : 1);
  // Each multiply-add has a load of its own, which makes it half as slow again.
  const int64_t cost = filters * (depth / segment * ceil_div(segment, lanes) * 3 / 2 + kSumOfLanes);
  return cost < depth ? std::optional(cost) : std::nullopt;
}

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
