#include "cpu/product/image_windows.h"

#include <algorithm>
#include <cstring>

namespace sardonyx::cpu {
namespace {

/// Copies parts of the image's lines along its last axis, with their padding.
struct LineCopier {
  /// `part` counts from the start of the padding. `source` is null for a line of nothing but padding.
  void copy(const std::byte* source, Range part, Word padding, Word* out) const {
    const int64_t first = source ? std::clamp(pad, part.begin, part.end) : part.end;
    const int64_t last = std::clamp(pad + width, first, part.end);
    out = std::fill_n(out, (first - part.begin) * format.words, padding);
    if (first < last) {
      const std::byte* pixels = source + (first - pad) * format.input_bytes;
      if (format.convert) {
        format.convert(pixels, last - first, out);
      } else {
        std::memcpy(out, pixels, (last - first) * format.input_bytes);
      }
    }
    std::fill_n(out + (last - first) * format.words, (part.end - last) * format.words, padding);
  }

  const std::byte* line(const void* image, int64_t index) const {
    return static_cast<const std::byte*>(image) + index * width * format.input_bytes;
  }

  PixelFormat format;
  int64_t width;
  /// At the start of a line.
  int64_t pad;
};

/// The whole image, copied if it has padding or must be converted.
class WholeImage final : public ImageWindows {
 public:
  WholeImage(const PixelFormat& format, int64_t batch, const Window& window)
      : lines_{.format = format, .width = window.input.back(), .pad = window.pads_begin.back()},
        input_{batch},
        shape_{batch},
        pads_{0},
        outputs_{batch} {
    for (size_t axis = 0; axis < window.rank(); ++axis) {
      input_.push_back(window.input[axis]);
      pads_.push_back(window.pads_begin[axis]);
      shape_.push_back(window.pads_begin[axis] + window.input[axis] + window.pads_end[axis]);
      outputs_.push_back(window.output[axis]);
    }
    is_copy_ = format.convert || shape_ != input_;
    shape_.push_back(format.words);
    steps_ = strides_of(shape_);
    steps_.pop_back();
    for (size_t axis = 0; axis < window.rank(); ++axis) steps_[axis + 1] *= window.strides[axis];
    merge_axes(outputs_, {&steps_, 1});
  }

  Ints strides() const override { return strides_of(shape_); }
  int64_t scratch_words() const override { return is_copy_ ? element_count(shape_) : 0; }

  void prepare(const void* input, Word padding, Word* scratch, ThreadPool& pool) const override {
    if (!is_copy_) return;
    const int64_t channels = shape_.back();
    const int64_t width = shape_[input_.size() - 1];
    pool.for_ranges(element_count(shape_) / channels, channels / 2, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin / width; line * width < end; ++line) {
        const Range part{std::max<int64_t>(begin - line * width, 0), std::min(end - line * width, width)};
        lines_.copy(source_line(input, line), part, padding,
                    scratch + (line * width + part.begin) * channels);
      }
    });
  }

  void find_corners(const void* input, const Word* scratch, Range pixels, const Word** out) const override {
    const Word* image = is_copy_ ? scratch : static_cast<const Word*>(input);
    const int64_t width = outputs_.back();
    const int64_t step = steps_.back();
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      int64_t offset = 0;
      int64_t rest = pixel;
      for (size_t axis = outputs_.size(); axis-- > 0; rest /= outputs_[axis])
        offset += rest % outputs_[axis] * steps_[axis];
      for (const int64_t end = std::min(pixels.end, (pixel / width + 1) * width); pixel < end;
           ++pixel, offset += step)
        *out++ = image + offset;
    }
  }

 private:
  /// Null for a line of padding.
  const std::byte* source_line(const void* input, int64_t line) const {
    int64_t index = 0;
    int64_t stride = 1;
    for (size_t axis = input_.size() - 1; axis-- > 0; line /= shape_[axis], stride *= input_[axis]) {
      const int64_t position = line % shape_[axis] - pads_[axis];
      if (position < 0 || position >= input_[axis]) return nullptr;
      index += position * stride;
    }
    return lines_.line(input, index);
  }

  LineCopier lines_;
  Shape input_;
  Shape shape_;
  Ints pads_;
  bool is_copy_;
  /// The axes of the output, merged where they can be, and how far a corner moves along each.
  Shape outputs_;
  Ints steps_;
};

/// Along one axis, the windows at each end that touch padding. What they cover is laid end to end, as the
/// axis's rim. Positions count from the start of the padding.
struct Edges {
  /// Of an axis that the image lacks.
  Edges() = default;
  Edges(const Window& window, size_t axis)
      : length(window.input[axis]),
        pad(window.pads_begin[axis]),
        padded_length(pad + length + window.pads_end[axis]),
        stride(window.strides[axis]),
        outputs(window.output[axis]) {
    const int64_t extent = (window.kernel[axis] - 1) * window.dilations[axis] + 1;
    const int64_t room = pad + length - extent;
    inner.begin = std::min(ceil_div(pad, stride), outputs);
    inner.end = std::clamp(room < 0 ? 0 : room / stride + 1, inner.begin, outputs);
    if (inner.begin > 0) low = {0, (inner.begin - 1) * stride + extent};
    if (inner.end < outputs) high = {inner.end * stride, (outputs - 1) * stride + extent};
  }

  bool is_inner(int64_t output) const { return output >= inner.begin && output < inner.end; }
  int64_t rim_length() const { return low.size() + high.size(); }
  /// For an output that is not inner.
  int64_t corner_in_rim(int64_t output) const {
    return output < inner.begin ? output * stride : low.size() + (output - inner.end) * stride;
  }
  int64_t position_of(int64_t in_rim) const {
    return in_rim < low.size() ? in_rim : high.begin + in_rim - low.size();
  }

  int64_t length = 1;
  int64_t pad = 0;
  int64_t padded_length = 1;
  int64_t stride = 1;
  int64_t outputs = 1;
  /// The outputs whose windows lie inside the image.
  Range inner{0, 1};
  Range low{0, 0};
  Range high{0, 0};
};

/// An image of one or two axes that is read in place, but for the windows that touch padding. Their copies
/// have the image's own pitch, so the taps keep their distances. For each sample, the scratch memory has
/// first the rim of every padded line, and then the whole lines of the rim at the top and the bottom.
class RimmedImage final : public ImageWindows {
 public:
  RimmedImage(const PixelFormat& format, int64_t batch, const Window& window)
      : batch_(batch),
        rank_(window.rank()),
        down_(rank_ == 2 ? Edges(window, 0) : Edges()),
        across_(window, rank_ - 1),
        lines_{.format = format, .width = across_.length, .pad = across_.pad},
        pitch_(across_.length * format.words),
        side_lines_(across_.rim_length() > 0 ? down_.padded_length : 0),
        sample_lines_(side_lines_ + down_.rim_length()) {}

  /// Whether the rim fits in a line, and is at most half of what a whole copy would be.
  bool is_worthwhile() const {
    const int64_t copied = side_lines_ * across_.rim_length() + down_.rim_length() * across_.length;
    return copied > 0 && across_.rim_length() <= across_.length &&
           2 * copied <= down_.padded_length * across_.padded_length;
  }

  Ints strides() const override {
    if (rank_ == 1) return {pitch_, lines_.format.words, 1};
    return {down_.length * pitch_, pitch_, lines_.format.words, 1};
  }
  int64_t scratch_words() const override { return batch_ * sample_lines_ * pitch_; }

  void prepare(const void* input, Word padding, Word* scratch, ThreadPool& pool) const override {
    const int64_t channels = lines_.format.words;
    const int64_t cost = across_.rim_length() * channels + down_.rim_length() * pitch_ / sample_lines_;
    pool.for_ranges(batch_ * sample_lines_, cost / 2, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t line = index % sample_lines_;
        const bool is_side = line < side_lines_;
        const int64_t y = (is_side ? line : down_.position_of(line - side_lines_)) - down_.pad;
        const std::byte* source = y >= 0 && y < down_.length
                                      ? lines_.line(input, index / sample_lines_ * down_.length + y)
                                      : nullptr;
        Word* out = scratch + index * pitch_;
        if (is_side) {
          lines_.copy(source, across_.low, padding, out);
          lines_.copy(source, across_.high, padding, out + across_.low.size() * channels);
        } else {
          lines_.copy(source, {across_.pad, across_.pad + across_.length}, padding, out);
        }
      }
    });
  }

  void find_corners(const void* input, const Word* scratch, Range pixels, const Word** out) const override {
    const int64_t channels = lines_.format.words;
    for (int64_t line = pixels.begin / across_.outputs; line * across_.outputs < pixels.end; ++line) {
      const int64_t sample = line / down_.outputs;
      const int64_t y = line % down_.outputs;
      const Word* copies = scratch + sample * sample_lines_ * pitch_;
      const Word* middle = down_.is_inner(y)
                               ? static_cast<const Word*>(input) +
                                     (sample * down_.length + y * down_.stride - down_.pad) * pitch_
                               : copies + (side_lines_ + down_.corner_in_rim(y)) * pitch_;
      const int64_t first = line * across_.outputs;
      const int64_t end = std::min(pixels.end - first, across_.outputs);
      for (int64_t x = std::max<int64_t>(pixels.begin - first, 0); x < end; ++x) {
        *out++ = across_.is_inner(x)
                     ? middle + (x * across_.stride - across_.pad) * channels
                     : copies + y * down_.stride * pitch_ + across_.corner_in_rim(x) * channels;
      }
    }
  }

 private:
  int64_t batch_;
  size_t rank_;
  Edges down_;
  Edges across_;
  LineCopier lines_;
  int64_t pitch_;
  int64_t side_lines_;
  int64_t sample_lines_;
};

}  // namespace

std::unique_ptr<const ImageWindows> ImageWindows::make(const PixelFormat& format, int64_t batch,
                                                       const Window& window) {
  if (!format.convert && window.rank() <= 2) {
    auto rimmed = std::make_unique<const RimmedImage>(format, batch, window);
    if (rimmed->is_worthwhile()) return rimmed;
  }
  return std::make_unique<const WholeImage>(format, batch, window);
}

}  // namespace sardonyx::cpu
