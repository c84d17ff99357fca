#include "cpu/images/window_blocks.h"

#include <algorithm>
#include <numeric>

#include "cpu/row_math.h"

namespace sardonyx::cpu {
namespace {

/// The longest part, when `length` is cut as evenly as it can be into parts of about `most`.
int64_t even_part(int64_t length, int64_t most) { return ceil_div(length, ceil_div(length, most)); }

}  // namespace

void WindowBlocks::Axis::find_runs() {
  run_step = block == 1 ? dilation : stride;
  // Taps this many apart read the same run, if the block is long enough to bridge the distance between them.
  const int64_t period = run_step / std::gcd(run_step, dilation);
  const int64_t distance = period * dilation / run_step;
  tap_places.resize(kernel);
  for (int64_t first = 0; first < std::min(period, kernel); ++first) {
    for (int64_t tap = first; tap < kernel; tap += period) {
      if (tap == first || distance > block) {
        runs.push_back({.shift = tap * dilation - pad, .place = patch_length, .length = block});
      } else {
        runs.back().length += distance;
      }
      patch_length = runs.back().place + runs.back().length;
      tap_places[tap] = patch_length - block;
    }
  }
}

WindowBlocks::WindowBlocks(const Window& window, int64_t channels) {
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const bool is_idle = window.input[axis] == 1 && window.output[axis] == 1 && window.kernel[axis] == 1 &&
                         window.pads_begin[axis] == 0;
    if (is_idle) continue;
    axes_.push_back({.input = window.input[axis],
                     .output = window.output[axis],
                     .kernel = window.kernel[axis],
                     .stride = window.strides[axis],
                     .dilation = window.dilations[axis],
                     .pad = window.pads_begin[axis]});
  }
  while (axes_.size() < 2) axes_.emplace(axes_.begin());

  constexpr int64_t kInputsOfBlock = 4096;
  constexpr int64_t kLeastOutputs = 256;
  constexpr int64_t kLeastColumns = 64;
  constexpr int64_t kWidestVector = 16;
  Axis& across = axes_.back();
  Axis& down = axes_[axes_.size() - 2];
  const int64_t outputs = std::max(
      kInputsOfBlock / channels / std::min(across.stride, across.kernel) / std::min(down.stride, down.kernel),
      kLeastOutputs);
  // Long rows are read fastest, but a low block would copy the rows that it shares with the next too often.
  const int64_t wanted_rows = std::min(down.output, 2 * ceil_div(down.kernel, down.stride) - 1);
  across.block = even_part(across.output, std::max(outputs / wanted_rows, kLeastColumns));
  if (across.block < across.output) across.block = round_up(across.block, kWidestVector);
  down.block = even_part(down.output, ceil_div(outputs, across.block));

  Shape patch;
  for (Axis& axis : axes_) {
    axis.find_runs();
    count_ *= ceil_div(axis.output, axis.block);
    patch.push_back(axis.patch_length);
  }
  patch_size_ = element_count(patch);
}

bool WindowBlocks::is_compact() const {
  constexpr int64_t kAlwaysAllowed = 1 << 16;
  constexpr int64_t kMostPlanes = 16;
  int64_t area = 1;
  for (const Axis& axis : axes_) area *= axis.input;
  return patch_size_ <= kAlwaysAllowed || patch_size_ / kMostPlanes <= area;
}

Ints WindowBlocks::line_offsets() const {
  Ints offsets{0};
  for (size_t axis = 0; axis + 1 < axes_.size(); ++axis) {
    Ints longer;
    for (const int64_t outer : offsets) {
      for (const int64_t place : axes_[axis].tap_places)
        longer.push_back((outer + place) * axes_[axis + 1].patch_length);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

WindowBlocks::Patches::Patches(const Kernels& kernels, const WindowBlocks& blocks, int64_t channels,
                               float padding)
    : kernels_(kernels),
      blocks_(blocks),
      padding_(padding),
      data_(channels * blocks.patch_size() + kernels.lanes) {}

bool WindowBlocks::Patches::split_pieces(size_t index, int64_t first_output) {
  const Axis& axis = blocks_.axes_[index];
  const size_t axes_after = blocks_.axes_.size() - 1 - index;
  bool has_padding = false;
  spare_pieces_.clear();
  for (const Run& run : axis.runs) {
    const int64_t first = first_output * axis.stride + run.shift;
    const int64_t begin = ceil_div(std::max<int64_t>(-first, 0), axis.run_step);
    const int64_t end =
        std::min(ceil_div(std::max<int64_t>(axis.input - first, 0), axis.run_step), run.length);
    has_padding |= end - begin < run.length;
    // Only along the last two axes can a piece be longer than one.
    const int64_t length = axes_after < 2 ? end - begin : 1;
    for (int64_t i = begin; i < end; i += length) {
      for (const Piece& outer : pieces_) {
        spare_pieces_.push_back({.from = outer.from * axis.input + first + i * axis.run_step,
                                 .to = outer.to * axis.patch_length + run.place + i,
                                 .rows = outer.columns,
                                 .columns = length});
      }
    }
  }
  pieces_.swap(spare_pieces_);
  return has_padding;
}

void WindowBlocks::Patches::move_to(int64_t block) {
  if (std::exchange(block_, block) == block) return;
  pieces_.assign(1, {});
  first_output_ = 0;
  bool has_padding = false;
  int64_t inner_blocks = blocks_.count();
  for (size_t index = 0; index < blocks_.axes_.size(); ++index) {
    const Axis& axis = blocks_.axes_[index];
    inner_blocks /= ceil_div(axis.output, axis.block);
    const int64_t first = block / inner_blocks * axis.block;
    block %= inner_blocks;
    first_output_ = first_output_ * axis.output + first;
    rows_ = std::exchange(columns_, std::min(axis.block, axis.output - first));
    has_padding |= split_pieces(index, first);
  }
  if (!has_padding) return;
  kernels_.elementwise({.opcode = Opcode::kCopy,
                        .a = splat(&padding_),
                        .out = data_.data(),
                        .rows = 1,
                        .columns = std::ssize(data_)});
}

void WindowBlocks::Patches::load(int64_t channel, const float* plane) {
  for (const Piece& piece : pieces_) {
    kernels_.images->take_rows({.in = plane + piece.from,
                                .in_pitch = blocks_.vertical().run_step * blocks_.horizontal().input,
                                .stride = blocks_.horizontal().run_step,
                                .rows = piece.rows,
                                .columns = piece.columns,
                                .out = &data_[channel * blocks_.patch_size() + piece.to],
                                .out_pitch = blocks_.patch_pitch()});
  }
}

void WindowBlocks::Patches::load(const uint8_t* plane, bool is_signed) {
  const int flip = is_signed ? -INT8_MIN : 0;
  const int64_t step = blocks_.horizontal().run_step;
  for (const Piece& piece : pieces_) {
    for (int64_t row = 0; row < piece.rows; ++row) {
      const uint8_t* in = plane + piece.from + row * blocks_.vertical().run_step * blocks_.horizontal().input;
      float* out = &data_[piece.to + row * blocks_.patch_pitch()];
      for (int64_t i = 0; i < piece.columns; ++i) out[i] = static_cast<float>((in[i * step] ^ flip) - flip);
    }
  }
}

}  // namespace sardonyx::cpu
