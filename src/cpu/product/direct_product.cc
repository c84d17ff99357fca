#include "cpu/product/direct_product.h"

#include <array>

namespace sardonyx::cpu {
namespace {

Ints segment_offsets(const Window& window, const Ints& image_strides, int64_t taps_per_segment) {
  Shape segments = window.kernel;
  segments.back() /= taps_per_segment;
  Ints steps(window.rank());
  for (size_t axis = 0; axis < steps.size(); ++axis)
    steps[axis] = window.dilations[axis] * image_strides[axis + 1];
  Ints offsets;
  Ints index(segments.size());
  do {
    offsets.push_back(offset_of(index, steps));
  } while (next_index(index, segments));
  return offsets;
}

/// A matrix product is a convolution with one tap, over a line that has a pixel for each row.
Window pointwise_window(int64_t rows) {
  return {.input = {rows},
          .output = {rows},
          .kernel = {1},
          .strides = {1},
          .dilations = {1},
          .pads_begin = {0},
          .pads_end = {0}};
}

}  // namespace

DirectWeights DirectWeights::skipping_zeros(ThreadPool& pool, WeightMemory& memory) && {
  layout.skip_zeros_with(data.get(), groups * layout.size(), pool, memory);
  return std::move(*this);
}

DirectWeights DirectWeights::of_convolution(const Kernels& kernels, const Tiles& tiles, const Word* words,
                                            const Shape& shape, const WindowAttributes& window,
                                            int64_t groups, ThreadPool& pool, WeightMemory* memory) {
  const int64_t taps = element_count(spatial_axes(shape));
  const int64_t taps_per_segment = groups == 1 && window.dilation(shape.size() - 3) == 1 ? shape.back() : 1;
  const PanelLayout layout(kernels, tiles, taps_per_segment * shape[1], shape[0] / groups,
                           taps / taps_per_segment);
  const auto fill = [&](Word* packed) {
    for (int64_t group = 0; group < groups; ++group) {
      layout.pack({words + group * layout.columns() * layout.depth(), 1, layout.depth(), taps},
                  packed + group * layout.size(), pool);
    }
  };
  return {.layout = layout,
          .taps_per_segment = taps_per_segment,
          .groups = groups,
          .data = pack_into(memory, layout.size() * groups, fill)};
}

DirectWeights DirectWeights::of_matrix(const Kernels& kernels, const Tiles& tiles, const MatrixSource& words,
                                       int64_t depth, int64_t columns, ThreadPool& pool,
                                       WeightMemory* memory) {
  const PanelLayout layout(kernels, tiles, depth, columns);
  const auto fill = [&](Word* packed) { layout.pack(words, packed, pool); };
  return {
      .layout = layout, .taps_per_segment = 1, .groups = 1, .data = pack_into(memory, layout.size(), fill)};
}

struct DirectProduct::Plan {
  Plan(const DirectWeights& packed, const PixelFormat& format, int64_t batch, const Window& window,
       int threads)
      : weights(packed),
        image(ImageWindows::make(format, batch, window)),
        offsets(segment_offsets(window, image->strides(), packed.taps_per_segment)),
        grid(packed.layout, batch * element_count(window.output), threads, packed.groups),
        group_words(format.words / packed.groups) {}

  const DirectWeights& weights;
  std::unique_ptr<const ImageWindows> image;
  Ints offsets;
  Grid grid;
  int64_t group_words;
};

DirectProduct::DirectProduct(const DirectWeights& weights, const PixelFormat& format, int64_t batch,
                             const Window& window, int threads)
    : plan_(std::make_shared<Plan>(weights, format, batch, window, threads)) {}

DirectProduct::DirectProduct(const DirectWeights& weights, const PixelFormat& format, int64_t rows,
                             int threads)
    : DirectProduct(weights, format, 1, pointwise_window(rows), threads) {}

int64_t DirectProduct::scratch_words(const PixelFormat& format, int64_t batch, const Window& window) {
  return ImageWindows::make(format, batch, window)->scratch_words();
}

int64_t DirectProduct::scratch_words() const { return plan_->image->scratch_words(); }

const PanelLayout& DirectProduct::layout() const { return plan_->weights.layout; }

void DirectProduct::run(const void* input, Word padding, Word* scratch, ThreadPool& pool,
                        FunctionRef<void(const Task&)> multiply) const {
  const Plan& plan = *plan_;
  const DirectWeights& weights = plan.weights;
  plan.image->prepare(input, padding, scratch, pool);
  pool.for_each(plan.grid.size() * weights.groups, [&](int64_t task, int thread) {
    const int64_t group = task % weights.groups;
    const Range rows = plan.grid.rows(task / weights.groups);
    std::array<const Word*, PanelLayout::kMostRows> pointers;
    const std::span<const Word*> corners = std::span(pointers).first(rows.size());
    plan.image->find_corners(input, scratch, rows, corners.data());
    multiply({.left = {corners, plan.offsets.data(), group * plan.group_words},
              .weights = weights.group(group),
              .rows = rows,
              .columns = plan.grid.columns(task / weights.groups),
              .first_filter = group * weights.layout.columns(),
              .thread = thread});
  });
}

}  // namespace sardonyx::cpu
