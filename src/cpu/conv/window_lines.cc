#include "cpu/conv/window_lines.h"

namespace sardonyx::cpu {

WindowLines::WindowLines(const Window& window) : starts_{0} {
  const size_t outer = window.rank() - 1;
  input_lines_ = element_count(window.input, 0, outer);
  kernel_lines_ = element_count(window.kernel, 0, outer);
  Ints position(outer);
  Ints tap(outer);
  do {
    int64_t kernel_line = 0;
    do {
      int64_t line = 0;
      bool is_inside = true;
      for (size_t axis = 0; axis < outer; ++axis) {
        const int64_t index = position[axis] * window.strides[axis] + tap[axis] * window.dilations[axis] -
                              window.pads_begin[axis];
        is_inside = is_inside && index >= 0 && index < window.input[axis];
        if (is_inside) line = line * window.input[axis] + index;
      }
      if (is_inside) sources_.push_back({line, kernel_line});
      ++kernel_line;
    } while (next_index(tap, window.kernel));
    starts_.push_back(sources_.size());
  } while (next_index(position, window.output));
}

}  // namespace sardonyx::cpu
