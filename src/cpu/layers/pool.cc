#include "ops/nn/pool.h"

#include <algorithm>

#include "cpu/conv/window_lines.h"
#include "cpu/cpu_lowering.h"
#include "cpu/kernels/bytes/bytes.h"
#include "cpu/product/gemm.h"
#include "cpu/row_math.h"
#include "ops/fused/channels_last.h"

namespace sardonyx::cpu {
namespace {

/// Output pixels of a line whose windows have the same taps inside the input, and in the padding.
struct Stretch {
  Range pixels;
  Range taps;
};

std::vector<Stretch> find_stretches(const Window& window) {
  // Bounded, so that a one-dimensional image has work for several threads.
  constexpr int64_t kMostPixels = 512;
  const int64_t dilation = window.dilations.back();
  const int64_t kernel = window.kernel.back();
  std::vector<Stretch> stretches;
  for (int64_t x = 0; x < window.output.back(); ++x) {
    const int64_t first = x * window.strides.back() - window.pads_begin.back();
    const int64_t begin = std::min(ceil_div(std::max<int64_t>(-first, 0), dilation), kernel);
    const int64_t end =
        std::clamp(ceil_div(std::max<int64_t>(window.input.back() - first, 0), dilation), begin, kernel);
    Stretch* last = stretches.empty() ? nullptr : &stretches.back();
    if (last && end - begin == kernel && last->taps.size() == kernel && last->pixels.size() < kMostPixels) {
      ++last->pixels.end;
    } else {
      stretches.push_back({{x, x + 1}, {begin, end}});
    }
  }
  return stretches;
}

/// `T` is float, or uint8_t for the maximum of codes of either sign.
template <class T>
Step plan(const Kernels& kernels, const Pool& pool, const StepShapes& shapes) {
  const Shape input = shapes.input(0);
  const Window window = pool.resolve(std::span(input).subspan(1, input.size() - 2));
  const bool is_max = pool.function == Pool::Function::kMax;
  const int64_t channels = input.back();
  const int64_t pitch = shapes.offered_pitch != 0 ? shapes.offered_pitch : channels;
  const auto run = [&kernels, window, is_max, channels, pitch, batch = input.front(),
                    lines = WindowLines(window), stretches = find_stretches(window),
                    divisors = is_max ? Ints{} : pool.divisors(window)](KernelContext& context) {
    const int64_t count = std::ssize(stretches);
    const int64_t width = window.output.back();
    const int64_t window_taps = element_count(window.kernel);
    context.pool().for_ranges(
        batch * lines.output_lines() * count, width * channels * window_taps / count / 4,
        [&](int64_t begin, int64_t end) {
          std::vector<const T*> taps;
          for (int64_t task = begin; task < end; ++task) {
            const Stretch& stretch = stretches[task % count];
            const int64_t line = task / count % lines.output_lines();
            const int64_t first_line = task / count / lines.output_lines() * lines.input_lines();
            const int64_t first_column =
                stretch.pixels.begin * window.strides.back() - window.pads_begin.back();
            taps.clear();
            for (const WindowLines::Source& source : lines.sources(line)) {
              const T* pixels = reinterpret_cast<const T*>(context.input(0).bytes()) +
                                (first_line + source.input_line) * window.input.back() * channels;
              for (int64_t tap = stretch.taps.begin; tap < stretch.taps.end; ++tap)
                taps.push_back(pixels + (first_column + tap * window.dilations.back()) * channels);
            }
            T* out = reinterpret_cast<T*>(context.output().bytes()) +
                     (task / count * width + stretch.pixels.begin) * pitch;
            const int64_t step = window.strides.back() * channels;
            if constexpr (std::is_same_v<T, uint8_t>) {
              kernels.bytes->max_pool_segment({.taps = taps.data(),
                                               .tap_count = std::ssize(taps),
                                               .pixels = stretch.pixels.size(),
                                               .input_step = step,
                                               .channels = channels,
                                               .out = out,
                                               .out_pitch = pitch,
                                               .is_signed = context.output().dtype() == DType::kInt8});
            } else if (taps.empty()) {
              const float nothing = is_max ? -kInfinity : 0;
              kernels.elementwise({.opcode = Opcode::kCopy,
                                   .a = splat(&nothing),
                                   .out = out,
                                   .out_pitch = pitch,
                                   .rows = stretch.pixels.size(),
                                   .columns = channels});
            } else {
              kernels.pool_segment(
                  {.taps = taps.data(),
                   .tap_count = std::ssize(taps),
                   .pixels = stretch.pixels.size(),
                   .input_step = step,
                   .channels = channels,
                   .out = out,
                   .out_pitch = pitch,
                   .is_max = is_max,
                   .divisor =
                       is_max ? 1 : static_cast<float>(divisors[line * width + stretch.pixels.begin])});
            }
          }
        });
  };
  return {.description = "pool", .run = run, .uses_pitch = shapes.offered_pitch != 0};
}

template <class T>
std::unique_ptr<Kernel> lower_pool(const Lowering& lowering) {
  const Pool* pool = channels_last<Pool>(lowering.op());
  if (!pool || pool->function == Pool::Function::kLp) return nullptr;
  return make_kernel([&kernels = lowering.kernels, pool](const StepShapes& shapes) {
    return plan<T>(kernels, *pool, shapes);
  });
}

const KernelRegistration kRegistration{lower_pool<float>};
const KernelRegistration kByteRegistration{is_byte, {lower_pool<uint8_t>}};

}  // namespace
}  // namespace sardonyx::cpu
