#pragma once

#include <vector>

#include "ops/nn/window.h"

namespace sardonyx::cpu {

/// For one image, seen as lines along its last spatial axis: which lines of the input each line of the output
/// reads. Lines of padding are left out.
class WindowLines {
 public:
  struct Source {
    int64_t input_line;
    /// The position among the kernel's lines.
    int64_t kernel_line;
  };

  explicit WindowLines(const Window& window);

  int64_t input_lines() const { return input_lines_; }
  int64_t output_lines() const { return std::ssize(starts_) - 1; }
  int64_t kernel_lines() const { return kernel_lines_; }
  std::span<const Source> sources(int64_t output_line) const {
    return std::span(sources_).subspan(starts_[output_line], starts_[output_line + 1] - starts_[output_line]);
  }

 private:
  int64_t input_lines_;
  int64_t kernel_lines_;
  std::vector<Source> sources_;
  std::vector<size_t> starts_;
};

}  // namespace sardonyx::cpu
