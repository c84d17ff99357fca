#include <algorithm>
#include <cmath>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/images/images.h"
#include "ops/fused/channels_last.h"
#include "ops/nn/normalization.h"

namespace sardonyx::cpu {
namespace {

constexpr int64_t kNormalizedAtOnce = 2048;

LocalNormalization with_constants_of(const Lrn& lrn, LocalNormalization job) {
  job.bias = lrn.bias;
  job.factor = lrn.alpha / static_cast<float>(lrn.size);
  job.beta = lrn.beta;
  return job;
}

void normalize_planes(const Kernels& kernels, const Lrn& lrn, KernelContext& context) {
  const AxisSplit split = split_at_axis(context.output().shape(), 1);
  const int64_t parts = ceil_div(split.inner, kNormalizedAtOnce);
  const int64_t cost = split.inner / parts * (2 + std::min(lrn.size, split.length) / 4);
  // The channels of one part follow each other, so that their neighbours are still in the cache.
  context.pool().for_ranges(split.outer * parts * split.length, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t channel = task % split.length;
      const int64_t first = task / split.length % parts * kNormalizedAtOnce;
      const int64_t offset = (task / split.length / parts * split.length + channel) * split.inner + first;
      const int64_t before = std::min((lrn.size - 1) / 2, channel);
      const int64_t after = std::min(lrn.size / 2, split.length - 1 - channel);
      kernels.images->normalize_locally(
          with_constants_of(lrn, {.first = floats(context, 0) + (offset - before * split.inner),
                                  .tap_step = split.inner,
                                  .taps = before + 1 + after,
                                  .center = floats(context, 0) + offset,
                                  .rows = 1,
                                  .columns = std::min(kNormalizedAtOnce, split.inner - first),
                                  .out = context.output().data<float>() + offset}));
    }
  });
}

void normalize_pixels(const Kernels& kernels, const Lrn& lrn, KernelContext& context) {
  const int64_t channels = context.output().shape().back();
  const int64_t before = std::min((lrn.size - 1) / 2, channels);
  const int64_t taps = before + 1 + std::min(lrn.size / 2, channels);
  const int64_t pitch = channels + taps;
  const int64_t most_pixels = ceil_div(kNormalizedAtOnce, pitch);
  const int64_t cost = channels * (2 + taps / 4);
  context.pool().for_ranges(context.output().size() / channels, cost, [&](int64_t begin, int64_t end) {
    // Pixels with zeros between them.
    std::vector<float> padded(most_pixels * pitch);
    for (int64_t pixel = begin; pixel < end; pixel += most_pixels) {
      const int64_t count = std::min(most_pixels, end - pixel);
      kernels.images->take_rows({.in = floats(context, 0) + pixel * channels,
                                 .in_pitch = channels,
                                 .stride = 1,
                                 .rows = count,
                                 .columns = channels,
                                 .out = &padded[before],
                                 .out_pitch = pitch});
      kernels.images->normalize_locally(
          with_constants_of(lrn, {.first = padded.data(),
                                  .tap_step = 1,
                                  .taps = taps,
                                  .center = &padded[before],
                                  .in_pitch = pitch,
                                  .rows = count,
                                  .columns = channels,
                                  .out = context.output().data<float>() + pixel * channels}));
    }
  });
}

std::unique_ptr<Kernel> lower_lrn(const Lowering& lowering) {
  const Lrn* wrapped = channels_last<Lrn>(lowering.op());
  const Lrn* lrn = wrapped ? wrapped : lowering.as<Lrn>();
  // The power goes through a logarithm, so its base must be positive.
  if (!lrn || !(lrn->bias > 0 && lrn->alpha >= 0) || lrn->beta == 0 || !std::isfinite(lrn->beta))
    return nullptr;
  return make_kernel([&kernels = lowering.kernels, lrn,
                      is_wrapped = wrapped != nullptr](const StepShapes& shapes) -> Step {
    if (is_wrapped || shapes.output().size() == 2) {
      return {.description = "normalize",
              .run = [&kernels, lrn](KernelContext& context) { normalize_pixels(kernels, *lrn, context); },
              .overwritable_inputs = {0}};
    }
    return {.description = "planar",
            .run = [&kernels, lrn](KernelContext& context) { normalize_planes(kernels, *lrn, context); }};
  });
}

const KernelRegistration kRegistration{lower_lrn};

}  // namespace
}  // namespace sardonyx::cpu
