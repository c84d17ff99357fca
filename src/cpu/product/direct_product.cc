#include "cpu/product/direct_product.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

namespace sardonyx::cpu {
namespace {

/// The image as words, with its padding written out, so that every tap is a fixed distance from its window's
/// corner.
class PaddedImage {
 public:
  PaddedImage(PixelFormat format, int64_t batch, const Window& window)
      : format_(std::move(format)), input_{batch}, shape_{batch}, pads_{0} {
    for (size_t axis = 0; axis < window.rank(); ++axis) {
      input_.push_back(window.input[axis]);
      pads_.push_back(window.pads_begin[axis]);
      shape_.push_back(window.pads_begin[axis] + window.input[axis] + window.pads_end[axis]);
    }
    is_copy_ = format_.convert || shape_ != input_;
    if (window.rank() == 1 && !format_.convert) margin_ = (window.kernel[0] - 1) * window.dilations[0];
    shape_.push_back(format_.words);
    strides_ = strides_of(shape_);
  }

  /// For the batch, each spatial axis, and the channels.
  const Ints& strides() const { return strides_; }
  int64_t scratch_words() const { return is_copy_ ? element_count(shape_) : 0; }

  const Word* prepare(const void* input, Word padding, Word* scratch, ThreadPool& pool) const {
    if (!is_copy_) return static_cast<const Word*>(input);
    const int64_t channels = shape_.back();
    const int64_t width = shape_[input_.size() - 1];
    pool.for_ranges(element_count(shape_) / channels, channels / 2, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin / width; line * width < end; ++line) {
        const Range part{std::max<int64_t>(begin - line * width, 0), std::min(end - line * width, width)};
        const int64_t left_end = margin_ ? std::clamp(pads_[1] + *margin_, part.begin, part.end) : part.end;
        const int64_t right_begin =
            margin_ ? std::clamp(pads_[1] + input_[1] - *margin_, left_end, part.end) : part.end;
        for (const Range piece : {Range{part.begin, left_end}, Range{right_begin, part.end}})
          write_line(source_line(input, line), piece, padding, scratch + line * width * channels);
      }
    });
    return scratch;
  }

  /// Points the windows of a one-dimensional image that touch no padding at the input itself.
  void read_in_place(const void* input, const Word* image, std::span<const Word*> corners) const {
    if (!is_copy_ || !margin_) return;
    const int64_t channels = shape_.back();
    int64_t sample = (corners.front() - image) / strides_[0];
    for (const Word*& corner : corners) {
      if (corner - image >= (sample + 1) * strides_[0]) ++sample;
      const int64_t offset = corner - image - sample * strides_[0] - pads_[1] * channels;
      if (offset >= 0 && offset < (input_[1] - *margin_) * channels)
        corner = static_cast<const Word*>(input) + sample * input_[1] * channels + offset;
    }
  }

 private:
  /// The line of the input along the last axis, or null for a line of padding.
  const std::byte* source_line(const void* input, int64_t line) const {
    int64_t offset = 0;
    int64_t stride = input_.back() * format_.input_bytes;
    for (size_t axis = input_.size() - 1; axis-- > 0; line /= shape_[axis], stride *= input_[axis]) {
      const int64_t position = line % shape_[axis] - pads_[axis];
      if (position < 0 || position >= input_[axis]) return nullptr;
      offset += position * stride;
    }
    return static_cast<const std::byte*>(input) + offset;
  }

  void write_line(const std::byte* source, Range part, Word padding, Word* out) const {
    const int64_t channels = shape_.back();
    const int64_t first = source ? std::clamp(pads_.back(), part.begin, part.end) : part.end;
    const int64_t last = std::clamp(pads_.back() + input_.back(), first, part.end);
    std::fill(out + part.begin * channels, out + first * channels, padding);
    if (first < last) {
      const std::byte* pixels = source + (first - pads_.back()) * format_.input_bytes;
      if (format_.convert) {
        format_.convert(pixels, last - first, out + first * channels);
      } else {
        std::memcpy(out + first * channels, pixels, (last - first) * format_.input_bytes);
      }
    }
    std::fill(out + last * channels, out + part.end * channels, padding);
  }

  PixelFormat format_;
  Shape input_;
  Shape shape_;
  Ints pads_;
  Ints strides_;
  bool is_copy_;
  /// With one spatial axis, padding leaves the distances between taps as they are, so only this many pixels
  /// at each end of the input are copied.
  std::optional<int64_t> margin_;
};

/// Finds the corner of each output pixel's window.
class Corners {
 public:
  Corners(int64_t batch, const Window& window, const Ints& image_strides)
      : lengths_{batch}, steps_{image_strides[0]} {
    for (size_t axis = 0; axis < window.rank(); ++axis) {
      lengths_.push_back(window.output[axis]);
      steps_.push_back(window.strides[axis] * image_strides[axis + 1]);
    }
    merge_axes(lengths_, {&steps_, 1});
  }

  void find(const Word* image, Range pixels, const Word** out) const {
    const int64_t width = lengths_.back();
    const int64_t step = steps_.back();
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      int64_t offset = 0;
      int64_t rest = pixel;
      for (size_t axis = lengths_.size(); axis-- > 0; rest /= lengths_[axis])
        offset += rest % lengths_[axis] * steps_[axis];
      for (const int64_t end = std::min(pixels.end, (pixel / width + 1) * width); pixel < end;
           ++pixel, offset += step)
        *out++ = image + offset;
    }
  }

 private:
  Shape lengths_;
  Ints steps_;
};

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
        image(format, batch, window),
        corners(batch, window, image.strides()),
        offsets(segment_offsets(window, image.strides(), packed.taps_per_segment)),
        grid(packed.layout, batch * element_count(window.output), threads, packed.groups),
        group_words(format.words / packed.groups) {}

  const DirectWeights& weights;
  PaddedImage image;
  Corners corners;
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
  return PaddedImage(format, batch, window).scratch_words();
}

int64_t DirectProduct::scratch_words() const { return plan_->image.scratch_words(); }

const PanelLayout& DirectProduct::layout() const { return plan_->weights.layout; }

void DirectProduct::run(const void* input, Word padding, Word* scratch, ThreadPool& pool,
                        FunctionRef<void(const Task&)> multiply) const {
  const Plan& plan = *plan_;
  const DirectWeights& weights = plan.weights;
  const Word* image = plan.image.prepare(input, padding, scratch, pool);
  pool.for_each(plan.grid.size() * weights.groups, [&](int64_t task, int thread) {
    const int64_t group = task % weights.groups;
    const Range rows = plan.grid.rows(task / weights.groups);
    std::array<const Word*, PanelLayout::kMostRows> pointers;
    const std::span<const Word*> corners = std::span(pointers).first(rows.size());
    plan.corners.find(image, rows, corners.data());
    plan.image.read_in_place(input, image, corners);
    multiply({.left = {corners, plan.offsets.data(), group * plan.group_words},
              .weights = weights.group(group),
              .rows = rows,
              .columns = plan.grid.columns(task / weights.groups),
              .first_filter = group * weights.layout.columns(),
              .thread = thread});
  });
}

}  // namespace sardonyx::cpu
