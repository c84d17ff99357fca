#pragma once

#include "gpu/kernels/elements.h"

namespace sardonyx::gpu {

/// Calls body(offset in the input, weight) for every combination of taps, from an axis on.
template <int kAxis, class Body>
SARDONYX_DEVICE void for_resize_taps(const ResizeJob& job, const int64_t (&positions)[ResizeJob::kAxes],
                                     int64_t offset, float weight, const Body& body) {
  if constexpr (kAxis == ResizeJob::kAxes) {
    body(offset, weight);
  } else {
    const ResizeJob::Axis& axis = job.axes[kAxis];
    SARDONYX_ROLLED for (int64_t i = 0; i < axis.tap_count; ++i) {
      const ResizeJob::Tap* tap = axis.taps ? &axis.taps[positions[kAxis] * axis.tap_count + i] : nullptr;
      for_resize_taps<kAxis + 1>(job, positions, offset * axis.input + (tap ? tap->index : positions[kAxis]),
                                 tap ? weight * tap->weight : weight, body);
    }
  }
}

SARDONYX_DEVICE void run(const ResizeJob& job) {
  constexpr int kLast = ResizeJob::kAxes - 1;
  int64_t rest = global_index();
  if (rest >= job.threads) return;
  const int64_t length = job.row_length;
  const int width = job.axes[kLast].taps ? 1 : kPack;
  int64_t positions[ResizeJob::kAxes];
  positions[kLast] = take_digit(rest, job.axes[kLast].places) * width;
  const Span target{rest * length + positions[kLast], 1,
                    static_cast<int>(lesser_of<int64_t>(length - positions[kLast], width)),
                    width == kPack && length % kPack == 0};
  bool is_outside = false;
  SARDONYX_UNROLLED for (int index = kLast; index >= 0; --index) {
    const ResizeJob::Axis& axis = job.axes[index];
    if (index < kLast) positions[index] = take_digit(rest, axis.places);
    is_outside |= axis.taps && axis.taps[positions[index] * axis.tap_count].index < 0;
  }
  Pack<float> sums;
  SARDONYX_UNROLLED for (float& sum : sums.items) sum = is_outside ? job.outside : 0;
  if (!is_outside) {
    for_resize_taps<0>(job, positions, 0, 1, [&](int64_t offset, float weight) {
      const Pack<float> x = load_pack(job.in, {offset, 1, target.count, target.is_packed});
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) sums.items[i] += weight * x.items[i];
    });
  }
  store_pack(job.out, target, sums);
}

}  // namespace sardonyx::gpu
