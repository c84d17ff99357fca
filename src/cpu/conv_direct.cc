#include <algorithm>
#include <array>

#include "cpu/convolution.h"

namespace sardonyx::cpu {
namespace {

struct DirectWeights {
  /// Of one group.
  PanelLayout layout;
  /// How many taps along the last axis make one run, because they are adjacent in the image.
  int64_t taps_per_run;
  int64_t groups;
  std::shared_ptr<float> data;
};

/// The image with its padding written out, so that every tap is a fixed distance from its window's corner.
class PaddedImage {
 public:
  explicit PaddedImage(const ConvShapes& shapes) : input_{shapes.batch}, shape_{shapes.batch}, pads_{0} {
    const Window& window = shapes.window;
    for (size_t axis = 0; axis < window.rank(); ++axis) {
      input_.push_back(window.input[axis]);
      pads_.push_back(window.pads_begin[axis]);
      shape_.push_back(window.pads_begin[axis] + window.input[axis] + window.pads_end[axis]);
    }
    is_copy_ = shape_ != input_;
    if (window.rank() == 1) margin_ = (window.kernel[0] - 1) * window.dilations[0];
    shape_.push_back(shapes.channels);
    strides_ = strides_of(shape_);
  }

  /// For the batch, each spatial axis, and the channels.
  const Ints& strides() const { return strides_; }
  int64_t scratch_floats() const { return is_copy_ ? element_count(shape_) : 0; }

  const float* prepare(const float* input, float* scratch, ThreadPool& pool) const {
    if (!is_copy_) return input;
    const int64_t channels = shape_.back();
    const int64_t width = shape_[input_.size() - 1];
    pool.for_ranges(element_count(shape_) / channels, channels / 2, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin / width; line * width < end; ++line) {
        const Range part{std::max<int64_t>(begin - line * width, 0), std::min(end - line * width, width)};
        const int64_t left_end = margin_ ? std::clamp(pads_[1] + *margin_, part.begin, part.end) : part.end;
        const int64_t right_begin =
            margin_ ? std::clamp(pads_[1] + input_[1] - *margin_, left_end, part.end) : part.end;
        for (const Range piece : {Range{part.begin, left_end}, Range{right_begin, part.end}})
          write_line(source_line(input, line), piece, scratch + line * width * channels);
      }
    });
    return scratch;
  }

  /// Points the windows of a one-dimensional image that touch no padding at the input itself.
  void read_in_place(const float* input, const float* image, std::span<const float*> corners) const {
    if (!is_copy_ || !margin_) return;
    const int64_t channels = shape_.back();
    int64_t sample = (corners.front() - image) / strides_[0];
    for (const float*& corner : corners) {
      if (corner - image >= (sample + 1) * strides_[0]) ++sample;
      const int64_t offset = corner - image - sample * strides_[0] - pads_[1] * channels;
      if (offset >= 0 && offset < (input_[1] - *margin_) * channels)
        corner = input + sample * input_[1] * channels + offset;
    }
  }

 private:
  /// The line of the input along the last axis, or null for a line of padding.
  const float* source_line(const float* input, int64_t line) const {
    int64_t offset = 0;
    int64_t stride = input_.back() * shape_.back();
    for (size_t axis = input_.size() - 1; axis-- > 0; line /= shape_[axis], stride *= input_[axis]) {
      const int64_t position = line % shape_[axis] - pads_[axis];
      if (position < 0 || position >= input_[axis]) return nullptr;
      offset += position * stride;
    }
    return input + offset;
  }

  void write_line(const float* source, Range part, float* out) const {
    const int64_t channels = shape_.back();
    const int64_t first = source ? std::clamp(pads_.back(), part.begin, part.end) : part.end;
    const int64_t last = std::clamp(pads_.back() + input_.back(), first, part.end);
    std::fill(out + part.begin * channels, out + first * channels, 0.0F);
    if (first < last)
      std::copy_n(source + (first - pads_.back()) * channels, (last - first) * channels,
                  out + first * channels);
    std::fill(out + last * channels, out + part.end * channels, 0.0F);
  }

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
  Corners(const ConvShapes& shapes, const Ints& image_strides)
      : lengths_{shapes.batch}, steps_{image_strides[0]} {
    for (size_t axis = 0; axis < shapes.window.rank(); ++axis) {
      lengths_.push_back(shapes.window.output[axis]);
      steps_.push_back(shapes.window.strides[axis] * image_strides[axis + 1]);
    }
    merge_axes(lengths_, {&steps_, 1});
  }

  void find(const float* image, Range pixels, const float** out) const {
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

Ints run_offsets(const Window& window, const Ints& image_strides, int64_t taps_per_run) {
  Shape runs = window.kernel;
  runs.back() /= taps_per_run;
  Ints steps(window.rank());
  for (size_t axis = 0; axis < steps.size(); ++axis)
    steps[axis] = window.dilations[axis] * image_strides[axis + 1];
  Ints offsets;
  Ints index(runs.size());
  do {
    offsets.push_back(offset_of(index, steps));
  } while (next_index(index, runs));
  return offsets;
}

Step plan(const DirectWeights& weights, const ConvShapes& shapes) {
  const PaddedImage padded(shapes);
  const Grid grid(weights.layout, shapes.epilogue.rows(), shapes.threads, weights.groups);
  const auto run = [&weights, padded, grid, corners = Corners(shapes, padded.strides()),
                    offsets = run_offsets(shapes.window, padded.strides(), weights.taps_per_run),
                    group_channels = shapes.channels / weights.groups,
                    epilogue = shapes.epilogue](KernelContext& context) {
    const float* image = padded.prepare(floats(context, 0), scratch_floats(context), context.pool());
    const Destination out = epilogue.destination(context);
    const PanelLayout& layout = weights.layout;
    context.pool().for_each(grid.size() * weights.groups, [&](int64_t task, int /*thread*/) {
      const int64_t group = task % weights.groups;
      const Range rows = grid.rows(task / weights.groups);
      const Range columns = grid.columns(task / weights.groups);
      const int64_t first_filter = group * layout.columns();
      std::array<const float*, PanelLayout::kMostRows> pointers;
      corners.find(image, rows, pointers.data());
      padded.read_in_place(floats(context, 0), image, std::span(pointers).first(rows.size()));
      layout.multiply({std::span(pointers).first(rows.size()), offsets.data(), group * group_channels},
                      weights.data.get() + group * layout.size(), columns, out.at(rows.begin, first_filter));
      epilogue.finish(context, rows, {first_filter + columns.begin, first_filter + columns.end});
    });
  };
  return shapes.epilogue.step(element_count(shapes.window.kernel) == 1 ? "pointwise" : "direct", run,
                              padded.scratch_floats());
}

}  // namespace

int64_t direct_scratch_floats(const ConvShapes& shapes) { return PaddedImage(shapes).scratch_floats(); }

ConvPlanner direct_convolution(const ConvWeights& weights) {
  const size_t last_axis = weights.tensor.rank() - 3;
  const int64_t taps_per_run =
      weights.groups == 1 && weights.window.dilation(last_axis) == 1 ? weights.tensor.shape().back() : 1;
  const PanelLayout layout(weights.kernels, taps_per_run * weights.group_channels(),
                           weights.filters() / weights.groups, weights.taps() / taps_per_run);
  const DirectWeights packed{layout, taps_per_run, weights.groups,
                             weights.allocate(layout.size() * weights.groups)};
  for (int64_t group = 0; group < weights.groups; ++group) {
    const float* source = weights.tensor.data<float>() + group * layout.columns() * layout.depth();
    layout.pack({source, 1, layout.depth(), weights.taps()}, packed.data.get() + group * layout.size(),
                weights.pool);
  }
  return [packed](const ConvShapes& shapes) { return plan(packed, shapes); };
}

}  // namespace sardonyx::cpu
