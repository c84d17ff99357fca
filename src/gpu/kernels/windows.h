#pragma once

#include "gpu/kernels/elements.h"

// Pooling, and the plain sums of products that stand in where a library has no routine.
namespace sardonyx::gpu {

/// Calls body(tap, input pixel) for the taps of an output pixel that lie in the input. Pixels are numbered
/// through the batch. Returns how many taps lie in the input or its padding.
template <class Body>
SARDONYX_DEVICE int64_t for_taps(const Window3& window, int64_t pixel, const Body& body) {
  int64_t starts[3];
  int64_t ends[3];
  int64_t padded_taps = 1;
  SARDONYX_UNROLLED for (int axis = 2; axis >= 0; --axis) {
    starts[axis] = take_digit(pixel, window.output[axis]) * window.strides[axis] - window.pads_begin[axis];
    const int64_t reach = window.input[axis] + window.pads_end[axis] - starts[axis];
    ends[axis] = clamped<int64_t>((reach + window.dilations[axis] - 1) / window.dilations[axis], 0,
                                  window.kernel[axis]);
    padded_taps *= ends[axis];
  }
  const auto along = [&](int axis, int64_t tap, int64_t source, const auto& inner) {
    for (int64_t i = 0; i < ends[axis]; ++i) {
      const int64_t position = starts[axis] + i * window.dilations[axis];
      if (position >= 0 && position < window.input[axis])
        inner(tap * window.kernel[axis] + i, source * window.input[axis] + position);
    }
  };
  along(0, 0, pixel, [&](int64_t plane_tap, int64_t plane) {
    along(1, plane_tap, plane, [&](int64_t line_tap, int64_t line) { along(2, line_tap, line, body); });
  });
  return padded_taps;
}

/// The same for a transposed convolution, whose taps lead from the input to the output.
template <class Body>
SARDONYX_DEVICE void for_transposed_taps(const Window3& window, int64_t pixel, const Body& body) {
  int64_t positions[3];
  SARDONYX_UNROLLED for (int axis = 2; axis >= 0; --axis) {
    positions[axis] = take_digit(pixel, window.output[axis]) + window.pads_begin[axis];
  }
  const auto along = [&](int axis, int64_t tap, int64_t source, const auto& inner) {
    SARDONYX_ROLLED for (int64_t i = 0; i < window.kernel[axis]; ++i) {
      int64_t position = positions[axis] - i * window.dilations[axis];
      if (position >= 0 && take_digit(position, window.strides[axis]) == 0 && position < window.input[axis])
        inner(tap * window.kernel[axis] + i, source * window.input[axis] + position);
    }
  };
  along(0, 0, pixel, [&](int64_t plane_tap, int64_t plane) {
    along(1, plane_tap, plane, [&](int64_t line_tap, int64_t line) { along(2, line_tap, line, body); });
  });
}

SARDONYX_DEVICE void run(const PoolJob& job) {
  if (global_index() >= job.packs) return;
  int64_t pixel = global_index();
  const auto span_at = [&, pack = take_digit(pixel, job.packs_of_pixel)](int64_t at) {
    return span_of(at * job.channels, pack, job.channels, job.is_packed);
  };
  Pack<float> result;
  SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) result.items[i] = job.is_max ? -kInfinity : 0;
  int64_t taps = 0;
  const int64_t padded_taps = for_taps(job.window, pixel, [&](int64_t, int64_t source) {
    const Pack<float> x = load_pack(job.in, span_at(source));
    SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) result.items[i] =
        job.is_max ? greater_of(result.items[i], x.items[i]) : result.items[i] + x.items[i];
    ++taps;
  });
  if (!job.is_max) {
    const auto divisor = static_cast<float>(greater_of<int64_t>(job.counts_padding ? padded_taps : taps, 1));
    SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) result.items[i] /= divisor;
  }
  store_pack(job.out, span_at(pixel), result);
}

/// For PoolJob::is_plain. A thread has kCount channels of one pixel.
template <class T, int kCount>
SARDONYX_DEVICE void run_plain_pool(const PoolJob& job) {
  constexpr int kAtOnce = 4;
  struct Reach {
    int begin, end;
    /// The taps in the input or its padding.
    int padded;
  };
  const Window3& window = job.window;
  const auto reach = [&](int axis, int64_t place) -> Reach {
    const auto start = static_cast<int>(place * window.strides[axis] - window.pads_begin[axis]);
    const int stop = start + static_cast<int>(window.kernel[axis]);
    const auto length = static_cast<int>(window.input[axis]);
    const int begin = greater_of(start, 0);
    return {begin, greater_of(lesser_of(stop, length), begin),
            greater_of(lesser_of(stop, length + static_cast<int>(window.pads_end[axis])) - start, 0)};
  };
  int64_t image = global_index();
  if (image >= job.packs) return;
  const int64_t pitch = job.packs_of_pixel.value;
  const auto* in = static_cast<const Pack<T, kCount>*>(job.in.data) + take_digit(image, job.packs_of_pixel);
  const Reach across = reach(2, take_digit(image, job.output_width));
  const Reach down = reach(1, take_digit(image, job.output_height));
  Pack<float, kCount> result;
  SARDONYX_UNROLLED for (float& item : result.items) item = job.is_max ? -kInfinity : 0;
  SARDONYX_ROLLED for (int row = down.begin; row < down.end; ++row) {
    const Pack<T, kCount>* line = in + (image * window.input[1] + row) * window.input[2] * pitch;
    SARDONYX_ROLLED for (int first = across.begin; first < across.end; first += kAtOnce) {
      Pack<T, kCount> pixels[kAtOnce]{};
      SARDONYX_UNROLLED for (int at = 0; at < kAtOnce; ++at) {
        if (first + at < across.end) pixels[at] = line[(first + at) * pitch];
      }
      SARDONYX_UNROLLED for (int at = 0; at < kAtOnce; ++at) {
        if (first + at >= across.end) break;
        const Pack<float, kCount> x = cast_pack<float>(pixels[at]);
        SARDONYX_UNROLLED for (int i = 0; i < kCount; ++i) result.items[i] =
            job.is_max ? greater_of(result.items[i], x.items[i]) : result.items[i] + x.items[i];
      }
    }
  }
  if (!job.is_max) {
    const int64_t taps = job.counts_padding ? int64_t{down.padded} * across.padded
                                            : int64_t{down.end - down.begin} * (across.end - across.begin);
    const auto divisor = static_cast<float>(greater_of<int64_t>(taps, 1));
    SARDONYX_UNROLLED for (float& item : result.items) item /= divisor;
  }
  static_cast<Pack<T, kCount>*>(job.out.data)[global_index()] = cast_pack<T>(result);
}

SARDONYX_DEVICE void run(const ConvJob& job) {
  if (global_index() >= job.count) return;
  const auto volume = [](const int64_t(&lengths)[3]) { return lengths[0] * lengths[1] * lengths[2]; };
  // In a tensor of [outer, channels, places] or [outer, places, channels]. A place counts through `outer`.
  const auto offset = [&](int64_t place, int64_t places, int64_t channel, int64_t channels) {
    if (!job.is_channels_first) return place * channels + channel;
    const int64_t within = take_digit(place, places);
    return (place * channels + channel) * places + within;
  };
  const int64_t filter = global_index() % job.filters;
  const int64_t pixel = global_index() / job.filters;
  const int64_t depth = job.channels / job.groups;
  const int64_t group_filters = job.filters / job.groups;
  const int64_t first_channel = filter / group_filters * depth;
  const int64_t taps = volume(job.window.kernel);
  const int64_t pixels = volume(job.window.input);
  const int64_t x_step = job.is_channels_first ? pixels : 1;
  const int64_t forward_step = job.is_channels_first ? taps : 1;
  const int64_t weights_step = job.is_transposed ? taps * group_filters : forward_step;
  float sum = 0;
  const auto add = [&](int64_t tap, int64_t source) {
    const int64_t x = offset(source, pixels, first_channel, job.channels);
    const int64_t weight =
        job.is_transposed ? offset(first_channel * taps + tap, taps, filter % group_filters, group_filters)
                          : offset(filter * taps + tap, taps, 0, depth);
    SARDONYX_ROLLED for (int64_t i = 0; i < depth; ++i) {
      sum += load(job.x, x + i * x_step) * load(job.weights, weight + i * weights_step);
    }
  };
  if (job.is_transposed) {
    for_transposed_taps(job.window, pixel, add);
  } else {
    for_taps(job.window, pixel, add);
  }
  store(job.y, offset(pixel, volume(job.window.output), filter, job.filters), sum);
}

SARDONYX_DEVICE void run(const ProductJob& job) {
  if (global_index() >= job.count) return;
  const int64_t row = global_index() / job.columns;
  const int64_t matrix = row / job.rows;
  const int64_t left = (offset_at(matrix, job.batch, job.x_strides) * job.rows + row % job.rows) * job.depth;
  const int64_t right = offset_at(matrix, job.batch, job.weights_strides) * job.depth * job.columns +
                        global_index() % job.columns * (job.has_transposed_weights ? job.depth : 1);
  const int64_t step = job.has_transposed_weights ? 1 : job.columns;
  float sum = 0;
  for (int64_t i = 0; i < job.depth; ++i) sum += load(job.x, left + i) * load(job.weights, right + i * step);
  store(job.y, global_index(), sum);
}

}  // namespace sardonyx::gpu
