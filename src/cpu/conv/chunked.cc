#include "cpu/conv/chunked.h"

#include <algorithm>
#include <array>

#include "cpu/kernels/float/depthwise_chunks.h"

namespace sardonyx::cpu {
namespace {

constexpr int64_t kMostReach = 16;
constexpr int64_t kMostStride = 4;
constexpr int64_t kWidestChunk = 32;
// The smallest first-level cache. A smaller ring would lose more by its shorter calls than it gained.
constexpr int64_t kRingFloats = 8192;
// With shorter lines, a product has too few rows at a time to be fast.
constexpr int64_t kLeastProductRows = 24;
// Fewer outputs than this do not repay waking a thread.
constexpr int64_t kLeastOutputsOfChunkTask = 4096;

int64_t gray_code(int64_t number) { return number ^ (number >> 1); }

}  // namespace

bool suits_chunks(const WindowAttributes& window, const Shape& weights) {
  const auto fits = [&](size_t axis) {
    return (weights[axis + 2] - 1) * window.dilation(axis) < kMostReach && window.stride(axis) <= kMostStride;
  };
  return weights.size() == 4 && fits(0) && fits(1);
}

PackedFloats pack_chunks(const ConvWeights& weights) {
  const int64_t width = weights.kernels.chunks->width;
  const int64_t members = weights.group_channels();
  const int64_t taps = weights.taps();
  const int64_t size = round_up(weights.filters(), width) * members * taps;
  return pack_into(weights.memory, size, [&](float* packed) {
    std::fill_n(packed, size, 0.0F);
    const float* source = weights.tensor.data<float>();
    for (int64_t channel = 0; channel < weights.filters(); ++channel) {
      const int64_t member = channel % members;
      float* out = packed + channel / width * width * members * taps + channel % width;
      for (int64_t turn = 0; turn < members; ++turn) {
        const int64_t filter = channel ^ gray_code(turn) ^ gray_code(members - 1);
        for (int64_t tap = 0; tap < taps; ++tap, out += width)
          *out = source[(filter * members + member) * taps + tap];
      }
    }
  });
}

ChunkedConv::ChunkedConv(const Kernels& kernels, const float* weights, int64_t group_size,
                         const ConvShapes& shapes, int64_t source_depth, bool hands_on)
    : kernels_(*kernels.chunks),
      lanes_(kernels.lanes),
      weights_(weights),
      group_size_(group_size),
      window_(shapes.window),
      epilogue_(shapes.epilogue),
      batch_(shapes.batch),
      channels_(shapes.channels),
      chunks_(ceil_div(channels_, kernels_.width)),
      threads_(shapes.threads),
      hands_on_(hands_on),
      reach_((window_.kernel[0] - 1) * window_.dilations[0] + 1) {
  const int64_t height = window_.output[0];
  const int64_t width = window_.output[1];
  const int64_t stride = window_.strides[0];
  const int64_t read_pixels = (width - 1 + ChunkKernels::kSparePixels) * window_.strides[1] +
                              (window_.kernel[1] - 1) * window_.dilations[1] + 1;
  slot_size_ = std::max(read_pixels, window_.pads_begin[1] + input_width()) * kernels_.width;

  const int64_t fitting_slots = kRingFloats / std::max((input_width() + 2) * kernels_.width, slot_size_ / 2);
  const int64_t most_lines = fitting_slots >= window_.input[0]
                                 ? height
                                 : std::max<int64_t>((fitting_slots - reach_) / stride + 1, 1);
  lines_at_once_ = ceil_div(height, ceil_div(height, most_lines));
  slots_ = std::clamp<int64_t>(window_.input[0], 1, (lines_at_once_ - 1) * stride + reach_);
  joins_lines_ = source_depth > 0 && input_width() < kLeastProductRows;
  spare_size_ = std::max(lines_at_once_ * width, most_source_pixels()) * kernels_.width;

  // Every chunk reads the input of a strip, and writes a little of each of its outputs.
  const int64_t cache = l2_cache_bytes() / int64_t{sizeof(float)};
  const int64_t line_inputs = stride * input_width() * (source_depth > 0 ? source_depth : channels_);
  const int64_t output_room = hands_on ? cache / 4 : cache;
  const int64_t fitting_lines =
      std::min(cache / 4 / std::max<int64_t>(line_inputs, 1), output_room / (width * channels_));
  strip_lines_ = round_up(std::max<int64_t>(fitting_lines, 1), lines_at_once_);

  // The share of the time for an output line that goes into getting its input.
  const double source_share = source_depth > 0 ? 0.8 : 0.25;
  divide_work(source_share * static_cast<double>(std::max<int64_t>(reach_ - stride, 0)) /
              static_cast<double>(stride));
  // A band may need fewer lines than a ring could hold.
  lines_at_once_ = std::min(lines_at_once_, ceil_div(batch_ * height, bands_));
  slots_ = std::min(slots_, (lines_at_once_ - 1) * stride + reach_);
  const bool has_strips = strip_lines_ < std::min(height, ceil_div(batch_ * height, bands_));
  rings_ = has_strips ? ceil_div(chunks_, channel_parts_) : 1;
  if (hands_on) strip_size_ = std::min(strip_lines_, height) * width * channels_;
}

/// A band leaves its pixels with the core that the steps before and after give them to. But it starts by
/// getting the input lines above it again, which takes as long as `halo_lines` of the output. Parts of the
/// channels repeat nothing.
void ChunkedConv::divide_work(double halo_lines) {
  if (threads_ == 1) return;
  constexpr double kCostOfSharedPixels = 1.07;
  // A second task lets a thread make up for another that is late.
  constexpr double kCostOfLoneTasks = 1.03;
  const int64_t lines = batch_ * window_.output[0];
  const auto cost = [&](int64_t bands, int64_t parts) {
    const int64_t rounds = ceil_div(bands * parts, threads_);
    const double height =
        static_cast<double>(ceil_div(lines, bands)) + (batch_ % bands == 0 ? 0 : halo_lines);
    return static_cast<double>(rounds * ceil_div(chunks_, parts)) * height *
           (bands < threads_ && parts > 1 ? kCostOfSharedPixels : 1) * (rounds == 1 ? kCostOfLoneTasks : 1);
  };
  const int64_t most_tasks = std::clamp<int64_t>(
      lines * window_.output[1] * channels_ / kLeastOutputsOfChunkTask, 1, int64_t{2} * threads_);
  for (int64_t bands = std::min(most_tasks, lines); bands > 0; --bands) {
    for (const int64_t tasks : {std::min<int64_t>(most_tasks, threads_), most_tasks}) {
      const int64_t most_parts = hands_on_ ? 1 : std::clamp<int64_t>(tasks / bands, 1, chunks_);
      const int64_t parts = ceil_div(chunks_, ceil_div(chunks_, most_parts));
      if (cost(bands, parts) >= cost(bands_, channel_parts_)) continue;
      bands_ = bands;
      channel_parts_ = parts;
    }
  }
}

class ChunkedConv::Task {
 public:
  Task(const ChunkedConv& conv, const KernelContext& context, Source source, const StripEnds* ends,
       float* scratch)
      : conv_(conv),
        window_(conv.window_),
        context_(context),
        source_(source),
        ends_(ends),
        out_(conv.hands_on_ ? conv.epilogue_.destination_aside(context)
                            : conv.epilogue_.destination(context)),
        spare_(scratch),
        rings_(scratch + in_whole_lines(conv.spare_size_) + in_whole_lines(conv.strip_size_)) {
    if (conv.hands_on_) {
      out_.data = scratch + in_whole_lines(conv.spare_size_);
      out_.pitch = conv.channels_;
    }
    std::fill_n(rings_, conv.rings_ * conv.ring_size(), 0.0F);
  }

  /// For lines of one image.
  void run(int64_t image, Range lines, Range chunks) const {
    const int64_t chunk_width = conv_.kernels_.width;
    for (int64_t strip = lines.begin; strip < lines.end; strip += conv_.strip_lines_) {
      const int64_t strip_end = std::min(strip + conv_.strip_lines_, lines.end);
      const Range outputs = pixels_of(window_.output, image, {strip, strip_end});
      if (ends_) ends_->start(pixels_of(window_.input, image, new_lines(lines, {strip, strip_end})));
      for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
        const Range channels{chunk * chunk_width, std::min((chunk + 1) * chunk_width, conv_.channels_)};
        float* ring = rings_ + (conv_.rings_ == 1 ? 0 : chunk - chunks.begin) * conv_.ring_size();
        for (int64_t line = strip; line < strip_end; line += conv_.lines_at_once_) {
          const Range part{line, std::min(line + conv_.lines_at_once_, strip_end)};
          fill(image, new_lines(lines, part), channels, ring);
          convolve(image, part, channels, ring, conv_.hands_on_ ? outputs.begin : 0);
        }
      }
      if (conv_.hands_on_) ends_->finish(outputs, out_.data);
    }
  }

 private:
  int64_t top_of(int64_t output_line) const {
    return output_line * window_.strides[0] - window_.pads_begin[0];
  }

  /// The input lines that a part of a band needs, but for those that the lines above it have left in the
  /// ring.
  Range new_lines(Range band, Range part) const {
    const int64_t held_end = part.begin == band.begin ? 0 : top_of(part.begin - 1) + conv_.reach_;
    const int64_t begin = std::max({top_of(part.begin), held_end, int64_t{0}});
    return {begin, std::max(begin, std::min(top_of(part.end - 1) + conv_.reach_, window_.input[0]))};
  }

  static Range pixels_of(const Ints& size, int64_t image, Range lines) {
    return {(image * size[0] + lines.begin) * size[1], (image * size[0] + lines.end) * size[1]};
  }

  void fill(int64_t image, Range lines, Range channels, float* ring) const {
    const int64_t width = conv_.input_width();
    if (lines.size() <= 0 || width == 0) return;
    const int64_t pitch = conv_.kernels_.width;
    const int64_t first = (image * window_.input[0] + lines.begin) * width;
    if (conv_.joins_lines_) source_({first, first + lines.size() * width}, channels, spare_, pitch);
    int64_t slot = lines.begin % conv_.slots_;
    for (int64_t i = 0; i < lines.size(); ++i, slot = slot + 1 == conv_.slots_ ? 0 : slot + 1) {
      float* out = ring + slot * conv_.slot_size_ + window_.pads_begin[1] * pitch;
      if (conv_.joins_lines_) {
        conv_.kernels_.copy_pixels(spare_ + i * width * pitch, pitch, width, channels.size(), out, pitch);
      } else {
        source_({first + i * width, first + (i + 1) * width}, channels, out, pitch);
      }
    }
  }

  /// `first_row` is the pixel at which `out_` starts.
  void convolve(int64_t image, Range lines, Range channels, const float* ring, int64_t first_row) const {
    const Epilogue::Bound& epilogue = conv_.epilogue_;
    const int64_t width = window_.output[1];
    const Range rows = pixels_of(window_.output, image, lines);
    const Destination place = out_.at(rows.begin - first_row, channels.begin);
    const int64_t stored = round_up(channels.size(), conv_.lanes_);
    // Functions are faster on adjacent rows, and the kernel writes only whole vectors.
    const bool finishes_aside = epilogue.has_instructions() && context_.output_count() <= 1;
    const bool goes_aside = finishes_aside || stored != channels.size();

    Destination out = place;
    std::array<float, kWidestChunk> bias{};
    if (!place.bias || stored != channels.size()) {
      if (place.bias) std::copy_n(place.bias, channels.size(), bias.begin());
      out.bias = bias.data();
    }
    if (goes_aside) {
      out.data = spare_;
      out.pitch = stored;
    }
    conv_.kernels_.convolve({.ring = ring,
                             .slots = conv_.slots_,
                             .slot_size = conv_.slot_size_,
                             .input_height = window_.input[0],
                             .top = top_of(lines.begin),
                             .lines = lines.size(),
                             .output_width = width,
                             .kernel = {window_.kernel[0], window_.kernel[1]},
                             .strides = {window_.strides[0], window_.strides[1]},
                             .dilations = {window_.dilations[0], window_.dilations[1]},
                             .group_size = conv_.group_size_,
                             .weights = conv_.weights_ + channels.begin * conv_.group_size_ *
                                                             window_.kernel[0] * window_.kernel[1],
                             .vectors = stored / conv_.lanes_,
                             .out = out,
                             .is_far = !goes_aside});
    if (finishes_aside) epilogue.finish_aside(context_, rows, channels, spare_, stored);
    if (goes_aside)
      conv_.kernels_.copy_pixels(spare_, stored, rows.size(), channels.size(), place.data, place.pitch);
    if (!finishes_aside) epilogue.finish(context_, rows, channels);
  }

  const ChunkedConv& conv_;
  const Window& window_;
  const KernelContext& context_;
  Source source_;
  const StripEnds* ends_;
  Destination out_;
  float* spare_;
  float* rings_;
};

void ChunkedConv::run(const KernelContext& context, int64_t task, int thread, Source source,
                      const StripEnds* ends) const {
  const int64_t height = window_.output[0];
  const Range band = share_of(batch_ * height, bands_, task / channel_parts_);
  const Task work(*this, context, source, ends, cpu::scratch_floats(context) + thread * slice());
  for (int64_t image = band.begin / height; image * height < band.end; ++image) {
    work.run(image,
             {std::max<int64_t>(band.begin - image * height, 0), std::min(band.end - image * height, height)},
             share_of(chunks_, channel_parts_, task % channel_parts_));
  }
}

ConvPlanner chunked_convolution(const ConvWeights& weights) {
  return [packed = pack_chunks(weights), &kernels = weights.kernels,
          group_size = weights.group_channels()](const ConvShapes& shapes) {
    const ChunkedConv conv(kernels, packed.get(), group_size, shapes, 0);
    const auto run = [conv, copy = kernels.chunks->copy_pixels,
                      all = shapes.channels](KernelContext& context) {
      const auto source = [&, image = floats(context, 0)](Range pixels, Range channels, float* out,
                                                          int64_t pitch) {
        copy(image + pixels.begin * all + channels.begin, all, pixels.size(), channels.size(), out, pitch);
      };
      context.pool().for_each(conv.tasks(),
                              [&](int64_t task, int thread) { conv.run(context, task, thread, source); });
    };
    return shapes.epilogue.step(group_size == 1 ? "depthwise in chunks" : "narrow groups in chunks", run,
                                conv.scratch_floats());
  };
}

}  // namespace sardonyx::cpu
