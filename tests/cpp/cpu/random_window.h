#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/kernel_case.h"

namespace sardonyx {

/// A sliding window, and an image that it fits.
struct RandomWindow {
  /// A third of the windows are as plain as most models' are.
  RandomWindow(KernelCase& test, int64_t rank, int64_t widest) {
    const bool is_plain = test.one_in(3);
    const int64_t slack = rank == 1 ? 70 : rank == 2 ? 17 : 5;
    kernel = test.several(rank, 1, rank == 3 ? 3 : widest);
    strides = test.several(rank, 1, is_plain ? 1 : 3);
    dilations = test.several(rank, 1, is_plain || test.one_in(2) ? 1 : 2);
    pads.resize(2 * rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t reach = (kernel[axis] - 1) * dilations[axis] + 1;
      pads[axis] = test.between(0, kernel[axis] - 1);
      pads[rank + axis] = test.between(0, kernel[axis] - 1);
      size.push_back(std::max<int64_t>(reach - pads[axis] - pads[rank + axis], 1) + test.between(0, slack));
    }
  }
  RandomWindow(Ints image_size, int64_t width, int64_t stride, Ints padding)
      : size(std::move(image_size)),
        kernel(size.size(), width),
        strides(size.size(), stride),
        dilations(size.size(), 1),
        pads(std::move(padding)) {}

  Attributes attributes() const {
    return {{"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }
  Tensor images(KernelCase& test, int64_t channels) const {
    return test.noise(joined({test.batch, channels}, size));
  }

  Ints size;
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;
};

/// A window over planes with long rows, which sometimes take several blocks.
inline RandomWindow wide_window(KernelCase& test) {
  RandomWindow window(test, test.between(1, 3), 7);
  window.size.back() += test.one_in(6) ? 900 / std::ssize(window.size) : 40;
  if (test.one_in(5)) window.strides.back() = test.between(4, 9);
  if (window.size.size() == 1 && test.one_in(3)) {
    window.dilations[0] = 700;
    window.size[0] += 700 * window.kernel[0];
  }
  return window;
}

struct Filters {
  /// These two count one group.
  int64_t channels;
  int64_t count;
  int64_t groups = 1;
  bool are_fed = false;
};

inline Wire* convolve(KernelCase& test, Wire* images, const RandomWindow& window, const Filters& filters) {
  const auto depth = static_cast<double>(filters.channels * element_count(window.kernel));
  const int64_t count = filters.groups * filters.count;
  const Tensor weights = test.noise(joined({count, filters.channels}, window.kernel), 1 / std::sqrt(depth));
  const auto given = [&](const Tensor& tensor) {
    return filters.are_fed ? test.input(tensor) : test.weights(tensor);
  };
  Attributes attributes = window.attributes();
  attributes.emplace_back("group", filters.groups);
  return test.add("Conv", {images, given(weights), test.one_in(3) ? nullptr : given(test.noise({count}))},
                  attributes);
}

}  // namespace sardonyx
