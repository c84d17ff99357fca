// Resizing in any layout. An output line blends input lines, and the pixels along them.

#include "ops/image/resize.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/cpu_lowering.h"
#include "cpu/images/resize_geometry.h"
#include "ops/fused/channels_last.h"

namespace sardonyx::cpu {
namespace {

template <size_t kBytes>
void pick_small_pixels(std::span<const int32_t> pixels, const std::byte* in, std::byte* out) {
  for (const int32_t pixel : pixels) {
    std::memcpy(out, in + pixel * kBytes, kBytes);
    out += kBytes;
  }
}

constexpr int64_t kBytesOfBlock = 16;

/// Writes each pixel twice. There is at least a block of them. The compiler makes vector code of the blocks.
template <class Pixel>
void double_pixels(const std::byte* in, int64_t count, std::byte* out) {
  constexpr int64_t kBlock = kBytesOfBlock / sizeof(Pixel);
  for (int64_t next = 0; next < count; next += kBlock) {
    const int64_t first = std::min(next, count - kBlock);
    Pixel pixels[kBlock];
    Pixel pairs[2 * kBlock];
    std::memcpy(pixels, in + first * sizeof(Pixel), sizeof(pixels));
    for (int64_t i = 0; i < kBlock; ++i) pairs[2 * i] = pairs[2 * i + 1] = pixels[i];
    // In one copy, the pairs would go through the stack.
    std::memcpy(out + 2 * first * sizeof(Pixel), pairs, kBytesOfBlock);
    std::memcpy(out + 2 * first * sizeof(Pixel) + kBytesOfBlock, pairs + kBlock, kBytesOfBlock);
  }
}

/// Planar lines of four-byte elements, where most output lines have input lines of their own. It takes
/// several at a time, which share the work of finding their pixels.
class LineBatches {
 public:
  static bool suits(const Kernels& kernels, const ResizeGeometry& geometry,
                    const ResizeGeometry::Stretch& stretch) {
    const bool repeats_lines = geometry.line_taps == 1
                                   ? geometry.plane_output_lines >= 2 * geometry.plane_input_lines
                                   : !geometry.loses_lines;
    return geometry.channels == 1 && geometry.is_ascending && !geometry.doubles_pixels && !repeats_lines &&
           stretch.outputs.size() >= kernels.lanes;
  }

  static void run(const ImageKernels& kernels, const ResizeGeometry& geometry, const KernelContext& context,
                  const ResizeGeometry::Stretch& stretch, Range lines) {
    constexpr int64_t kMostLines = 8;
    constexpr int64_t kMostElements = 4096;
    const int64_t length = stretch.inputs.size();
    const int64_t together = std::clamp<int64_t>(kMostElements / length, 1, kMostLines);
    const int64_t taps = geometry.line_taps;
    const float* weights = geometry.line_weights.of<float>();
    const float* input = reinterpret_cast<const float*>(context.input(0).bytes()) + stretch.inputs.begin;
    float* output = reinterpret_cast<float*>(context.output().bytes()) + stretch.outputs.begin;
    std::vector<float> blends(taps == 1 ? 0 : together * in_whole_lines(length));
    std::vector<const void*> sources(taps);
    std::array<const float*, kMostLines> batch{};
    ResizeGeometry::LineSources from = geometry.sources_of(lines.begin);
    for (int64_t line = lines.begin; line < lines.end; line += together) {
      const int64_t count = std::min(together, lines.end - line);
      for (int64_t i = 0; i < count; ++i, geometry.advance(from)) {
        batch[i] = input + geometry.source_line(from, 0) * geometry.input_width;
        if (taps == 1) continue;
        for (int64_t tap = 0; tap < taps; ++tap)
          sources[tap] = input + geometry.source_line(from, tap) * geometry.input_width;
        float* blend = &blends[i * in_whole_lines(length)];
        kernels.floats.blend_lines({.lines = sources.data(),
                                    .weights = weights + from.first_tap,
                                    .count = taps,
                                    .length = length,
                                    .out = blend});
        batch[i] = blend;
      }
      kernels.sample_lines(geometry.taps_of<float>(stretch), {.lines = batch.data(),
                                                              .count = count,
                                                              .length = length,
                                                              .out = output + line * geometry.output_width,
                                                              .out_pitch = geometry.output_width});
    }
  }
};

/// The mode 'nearest', for elements of any size.
class NearestResize {
 public:
  NearestResize(const Kernels& kernels, const ResizeGeometry& geometry, int64_t element_bytes, int64_t pitch)
      : kernels_(kernels),
        geometry_(geometry),
        pixel_bytes_(geometry.channels * element_bytes),
        pitch_bytes_(pitch * element_bytes),
        is_one_word_(geometry.channels == 1 && element_bytes == sizeof(float)) {}

  void run(const KernelContext& context, const ResizeGeometry::Stretch& stretch, Range lines) const {
    const int64_t line_bytes = geometry_.output_width * pitch_bytes_;
    int64_t previous = -1;
    const int64_t width = stretch.inputs.size();
    const bool doubles =
        geometry_.doubles_pixels && pitch_bytes_ == pixel_bytes_ && width * pixel_bytes_ >= kBytesOfBlock;
    const std::byte* input = context.input(0).bytes() + stretch.inputs.begin * pixel_bytes_;
    std::byte* output = context.output().bytes() + stretch.outputs.begin * pitch_bytes_;
    ResizeGeometry::LineSources sources = geometry_.sources_of(lines.begin);
    for (int64_t line = lines.begin; line < lines.end; ++line, geometry_.advance(sources)) {
      const int64_t source = geometry_.source_line(sources, 0);
      const std::byte* in = input + source * geometry_.input_width * pixel_bytes_;
      std::byte* out = output + line * line_bytes;
      if (doubles && pixel_bytes_ == sizeof(uint32_t)) {
        double_pixels<uint32_t>(in, width, out);
      } else if (doubles && pixel_bytes_ == 1) {
        double_pixels<uint8_t>(in, width, out);
      } else if (std::exchange(previous, source) == source && pitch_bytes_ == pixel_bytes_) {
        std::memcpy(out, out - line_bytes, stretch.outputs.size() * pixel_bytes_);
      } else {
        pick(stretch, in, out);
      }
    }
  }

 private:
  void pick(const ResizeGeometry::Stretch& stretch, const std::byte* in, std::byte* out) const {
    const std::span<const int32_t> pixels = std::span(stretch.pixels).first(stretch.outputs.size());
    if (pitch_bytes_ == pixel_bytes_) {
      if (is_one_word_) {
        return kernels_.images->floats.sample_planes(geometry_.taps_of<float>(stretch),
                                                     {.planes = reinterpret_cast<const float*>(in),
                                                      .area = stretch.inputs.size(),
                                                      .channels = 1,
                                                      .out = reinterpret_cast<float*>(out),
                                                      .is_ascending = geometry_.is_ascending});
      }
      switch (pixel_bytes_) {
        case 1: return pick_small_pixels<1>(pixels, in, out);
        case 2: return pick_small_pixels<2>(pixels, in, out);
        case 3: return pick_small_pixels<3>(pixels, in, out);
        case 4: return pick_small_pixels<4>(pixels, in, out);
        case 8: return pick_small_pixels<8>(pixels, in, out);
        case 12: return pick_small_pixels<12>(pixels, in, out);
        default: break;
      }
    }
    for (const int32_t pixel : pixels) {
      std::memcpy(out, in + pixel * pixel_bytes_, pixel_bytes_);
      out += pitch_bytes_;
    }
  }

  const Kernels& kernels_;
  const ResizeGeometry& geometry_;
  int64_t pixel_bytes_;
  int64_t pitch_bytes_;
  bool is_one_word_;
};

/// The other modes. Sums of floats are floats. Those of bytes are doubles with the very bits of the portable
/// kernel's, since the last bit decides a tie.
template <class Sum>
class BlendingResize {
 public:
  BlendingResize(const Kernels& kernels, const Resize& resize, const ResizeGeometry& geometry,
                 const KernelContext& context, const ResizeGeometry::Stretch& stretch, int64_t pitch)
      : kernels_(kernels),
        geometry_(geometry),
        context_(context),
        stretch_(stretch),
        pitch_(pitch),
        rounding_{.is_signed = context.output().dtype() == DType::kInt8,
                  .rounds = resize.rounds_integers(),
                  .tolerance = kIntegerTolerance},
        input_length_(stretch.inputs.size() * geometry.channels),
        output_length_(stretch.outputs.size() * geometry.channels),
        spills_(geometry.channels > 1 && geometry.channels < kernels.lanes),
        // Blending along a line costs most where a pixel does not fill a vector, so then it goes to whichever
        // side has fewer lines. The portable kernel always does that.
        pixels_go_first_((kHasBytes || geometry.channels < kernels.lanes) && geometry.line_taps > 1 &&
                         !geometry.loses_lines),
        slot_size_(in_whole_lines(output_length_ + kernels.lanes)),
        sources_(geometry.line_taps),
        held_(geometry.line_taps, -1),
        before_(input_length_ + kernels.lanes),
        after_(slot_size_ * (pixels_go_first_ ? geometry.line_taps + 1 : 1)) {}

  void run(Range lines) {
    Element* output = reinterpret_cast<Element*>(context_.output().bytes());
    ResizeGeometry::LineSources from = geometry_.sources_of(lines.begin);
    for (int64_t line = lines.begin; line < lines.end; ++line, geometry_.advance(from)) {
      const int64_t first = (line * geometry_.output_width + stretch_.outputs.begin) * pitch_;
      Element* out = output + first;
      if constexpr (kHasBytes) {
        compute(from, after_.data());
        kernels_.images->round_to_bytes(rounding_, after_.data(), output_length_, out);
      } else if (spills_ && !pixels_go_first_) {
        compute(from, after_.data());
        std::copy_n(after_.data(), output_length_, out);
      } else {
        compute(from, out);
      }
    }
  }

 private:
  static constexpr bool kHasBytes = std::is_same_v<Sum, double>;
  using Element = std::conditional_t<kHasBytes, uint8_t, float>;

  const SamplingKernels<Sum>& sampling() const {
    if constexpr (kHasBytes) {
      return kernels_.images->doubles;
    } else {
      return kernels_.images->floats;
    }
  }

  const Element* input_line(int64_t line) const {
    return reinterpret_cast<const Element*>(context_.input(0).bytes()) +
           (line * geometry_.input_width + stretch_.inputs.begin) * geometry_.channels;
  }

  /// The blend of input lines, where blend_pixels() can read it.
  const Sum* blend_inputs(const void* const* lines, const Sum* weights, int64_t count) {
    if (!kHasBytes && count == 1 && !spills_) return static_cast<const Sum*>(lines[0]);
    const LineBlend<Sum> job{
        .lines = lines, .weights = weights, .count = count, .length = input_length_, .out = before_.data()};
    if constexpr (kHasBytes) {
      kernels_.images->blend_bytes(job, rounding_.is_signed);
    } else {
      sampling().blend_lines(job);
    }
    return before_.data();
  }

  void blend_pixels(const Sum* line, Sum* out) const {
    const PointTaps<Sum> taps = geometry_.taps_of<Sum>(stretch_);
    if (geometry_.channels == 1) {
      sampling().sample_planes(taps, {.planes = line,
                                      .area = input_length_,
                                      .channels = 1,
                                      .out = out,
                                      .is_ascending = geometry_.is_ascending});
    } else {
      sampling().sample_pixels(taps, {.image = line,
                                      .pixel_pitch = geometry_.channels,
                                      .channels = geometry_.channels,
                                      .out = out,
                                      .out_pitch = pitch_});
    }
  }

  /// An input line with its pixels blended, which is kept for the next output lines.
  const Sum* resized_line(int64_t line, int64_t slot) {
    static constexpr Sum kOne = 1;
    Sum* kept = &after_[(1 + slot) * slot_size_];
    const void* source = input_line(line);
    if (std::exchange(held_[slot], line) != line) blend_pixels(blend_inputs(&source, &kOne, 1), kept);
    return kept;
  }

  void compute(const ResizeGeometry::LineSources& from, Sum* out) {
    const int64_t taps = geometry_.line_taps;
    const Sum* weights = geometry_.line_weights.of<Sum>() + from.first_tap;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = geometry_.source_line(from, tap);
      if (pixels_go_first_) {
        sources_[tap] = resized_line(source, geometry_.slots[from.first_tap + tap]);
      } else {
        sources_[tap] = input_line(source);
      }
    }
    if (!pixels_go_first_) return blend_pixels(blend_inputs(sources_.data(), weights, taps), out);
    sampling().blend_lines(
        {.lines = sources_.data(), .weights = weights, .count = taps, .length = output_length_, .out = out});
  }

  const Kernels& kernels_;
  const ResizeGeometry& geometry_;
  const KernelContext& context_;
  const ResizeGeometry::Stretch& stretch_;
  int64_t pitch_;
  ByteRounding rounding_;
  int64_t input_length_;
  int64_t output_length_;
  /// Whether blend_pixels() reads and writes past the end of a line.
  bool spills_;
  bool pixels_go_first_;
  int64_t slot_size_;
  std::vector<const void*> sources_;
  /// The input line in each slot.
  Ints held_;
  std::vector<Sum> before_;
  /// A finished line, and then the slots.
  std::vector<Sum> after_;
};

void resize_lines(const Kernels& kernels, const Resize& resize, const ResizeGeometry& geometry, int64_t pitch,
                  const KernelContext& context) {
  const DType dtype = context.output().dtype();
  const int64_t lines = geometry.lines;
  context.pool().for_ranges(
      std::ssize(geometry.stretches) * lines, geometry.cost_of_stretch(), [&](int64_t begin, int64_t end) {
        for (int64_t index = begin / lines; index * lines < end; ++index) {
          const ResizeGeometry::Stretch& stretch = geometry.stretches[index];
          const Range part{std::max<int64_t>(begin - index * lines, 0), std::min(end - index * lines, lines)};
          if (element_size(dtype) == sizeof(float) && LineBatches::suits(kernels, geometry, stretch)) {
            LineBatches::run(*kernels.images, geometry, context, stretch, part);
          } else if (resize.mode == Interpolation::kNearest) {
            NearestResize(kernels, geometry, static_cast<int64_t>(element_size(dtype)), pitch)
                .run(context, stretch, part);
          } else if (is_byte(dtype)) {
            BlendingResize<double>(kernels, resize, geometry, context, stretch, pitch).run(part);
          } else {
            BlendingResize<float>(kernels, resize, geometry, context, stretch, pitch).run(part);
          }
        }
      });
}

Step plan_resize(const Kernels& kernels, const Resize& resize, std::vector<AxisSampling> axes,
                 const StepShapes& shapes) {
  const DType dtype = shapes.inputs[0]->dtype;
  std::optional<ResizeGeometry> geometry = ResizeGeometry::of(axes, resize.mode, dtype, kernels.lanes);
  if (!geometry) return {};
  const bool extrapolates =
      std::ranges::any_of(axes, [](const AxisSampling& axis) { return !axis.outside.empty(); });
  const bool uses_pitch = shapes.offered_pitch != 0 && !extrapolates && is_float32(dtype) &&
                          geometry->channels == shapes.output().back() &&
                          geometry->channels >= std::max(kernels.lanes, 2);
  if (!extrapolates) axes.clear();
  const int64_t pitch = uses_pitch ? shapes.offered_pitch : geometry->channels;
  return {.description = "resize",
          .run =
              [&kernels, &resize, geometry = std::move(*geometry), axes = std::move(axes),
               pitch](KernelContext& context) {
                resize_lines(kernels, resize, geometry, pitch, context);
                resize.extrapolate(axes, context.output());
              },
          .uses_pitch = uses_pitch};
}

std::unique_ptr<Kernel> lower_resize(const Lowering& lowering) {
  const Resize* wrapped = channels_last<Resize>(lowering.op());
  const Resize* resize = wrapped ? wrapped : lowering.as<Resize>();
  const DType dtype = lowering.node.input(0)->fact.dtype;
  if (!resize || !(resize->mode == Interpolation::kNearest || is_float32(dtype) || is_byte(dtype)))
    return nullptr;
  return make_kernel([&kernels = lowering.kernels, resize, wrapped](const StepShapes& shapes) {
    if (!wrapped) return plan_resize(kernels, *resize, resize->sampling(shapes.context()), shapes);
    const ChannelsLast::InnerInputs inputs(shapes.context());
    std::vector<AxisSampling> axes = resize->sampling({inputs.facts(), {}});
    std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
    return plan_resize(kernels, *resize, std::move(axes), shapes);
  });
}

constexpr bool has_plain_elements(DType dtype) { return dtype != DType::kString; }

const KernelRegistration kRegistration{has_plain_elements, {lower_resize}};

}  // namespace
}  // namespace sardonyx::cpu
