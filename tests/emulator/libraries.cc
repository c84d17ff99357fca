#include "emulator/libraries.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/narrow_float.h"
#include "sardonyx/error.h"

namespace sardonyx::emulator {
namespace {

using gpu::Type;

/// The tensors of one call.
class Operands {
 public:
  Operands(Type type, bool allows_tf32, const AddressSpace& memory)
      : type_(type), rounds_(allows_tf32), memory_(memory) {}

  std::vector<float> read(const void* data, int64_t count) const {
    check(data, count);
    std::vector<float> values(count);
    const auto* bits = static_cast<const uint16_t*>(data);
    for (int64_t i = 0; i < count; ++i)
      values[i] = type_ == Type::kFloat32   ? static_cast<const float*>(data)[i]
                  : type_ == Type::kFloat16 ? from_float16(bits[i])
                                            : from_bfloat16(bits[i]);
    return values;
  }

  /// TF32 has 10 bits after the point.
  std::vector<float> factors(const void* data, int64_t count) const {
    std::vector<float> values = read(data, count);
    for (float& value : values)
      value = rounds_ && std::isfinite(value)
                  ? std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0x1fffU)
                  : value;
    return values;
  }

  void finish(const std::vector<float>& sums, int64_t columns, const gpu::Finish& finish,
              const gpu::Routine::Arguments& arguments) const {
    const auto count = std::ssize(sums);
    check(arguments.y, count);
    if (arguments.y == arguments.addend || arguments.y == arguments.x)
      throw Error(ErrorCode::kProviderFailed, "a library was asked to work in place");
    const std::vector<float> bias =
        finish.has_bias ? read(arguments.bias, columns) : std::vector<float>(columns);
    const std::vector<float> addend =
        finish.has_addend ? read(arguments.addend, count) : std::vector<float>(count);
    for (int64_t i = 0; i < count; ++i) {
      float y = sums[i] + bias[i % columns] + addend[i];
      if (finish.activation == gpu::Finish::Activation::kGeluTanh)
        y = y / 2 * (1 + std::tanh(0.7978846F * (y + 0.044715F * y * y * y)));
      if (type_ == Type::kFloat32) {
        static_cast<float*>(arguments.y)[i] = y;
      } else {
        static_cast<uint16_t*>(arguments.y)[i] = type_ == Type::kFloat16 ? to_float16(y) : to_bfloat16(y);
      }
    }
  }

 private:
  void check(const void* data, int64_t count) const {
    if (count <= 0 || reinterpret_cast<uintptr_t>(data) % 16 != 0 ||
        !memory_.holds(data, count * (type_ == Type::kFloat32 ? 4 : 2)))
      throw Error(ErrorCode::kProviderFailed,
                  "a library was given a tensor that is empty, misaligned or not on the device");
  }

  Type type_;
  bool rounds_;
  const AddressSpace& memory_;
};

[[gnu::optimize("O3")]] void add_scaled(float* __restrict sums, float factor, const float* __restrict row,
                                        int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += factor * row[i];
}

/// Turns [any, rows, columns] into [any, columns, rows].
std::vector<float> swap_last_axes(const std::vector<float>& values, int64_t rows, int64_t columns) {
  std::vector<float> swapped(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i)
    swapped[(i / columns / rows * columns + i % columns) * rows + i / columns % rows] = values[i];
  return swapped;
}

}  // namespace

void solve(const gpu::ConvProblem& problem, const gpu::Routine::Arguments& arguments,
           const AddressSpace& memory) {
  const auto volume = [&](const std::array<int64_t, 3>& lengths) {
    return lengths[0] * lengths[1] * (problem.spatial_rank == 3 ? lengths[2] : 1);
  };
  const int64_t taps = volume(problem.kernel);
  const int64_t depth = problem.channels / problem.groups;
  const int64_t group_filters = problem.filters / problem.groups;
  const Operands operands(problem.type, problem.allows_tf32, memory);
  std::vector<float> x =
      operands.factors(arguments.x, problem.batch * volume(problem.input) * problem.channels);
  std::vector<float> given = operands.factors(arguments.weights, problem.filters * taps * depth);
  if (problem.is_channels_first) {
    if (problem.finish != gpu::Finish{})
      throw Error(ErrorCode::kProviderFailed, "a library was asked to fuse with channels first");
    x = swap_last_axes(x, problem.channels, volume(problem.input));
    given = swap_last_axes(given, problem.is_transposed ? group_filters : depth, taps);
  }
  // As [tap, channel, filter of its group].
  std::vector<float> weights(given.size());
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    const int64_t tap = i / group_filters / problem.channels;
    const int64_t channel = i / group_filters % problem.channels;
    const int64_t filter = channel / depth * group_filters + i % group_filters;
    weights[i] = given[problem.is_transposed ? (channel * taps + tap) * group_filters + i % group_filters
                                             : (filter * taps + tap) * depth + channel % depth];
  }

  // The window slides over one image, and stops once for each pixel of the other.
  const auto& covered = problem.is_transposed ? problem.output : problem.input;
  const auto& stops = problem.is_transposed ? problem.input : problem.output;
  for (int axis = 0; axis < problem.spatial_rank; ++axis) {
    const int64_t room = covered[axis] + problem.pads_begin[axis] + problem.pads_end[axis] -
                         (problem.kernel[axis] - 1) * problem.dilations[axis] - 1;
    if (std::min(problem.pads_begin[axis], problem.pads_end[axis]) < 0 ||
        room / problem.strides[axis] + 1 != stops[axis])
      throw Error(ErrorCode::kProviderFailed, "a library was given a window that does not fit its images");
  }
  std::vector<float> sums(problem.batch * volume(problem.output) * problem.filters);
  for (int64_t pixel = 0; pixel < problem.batch * volume(stops); ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t touched = pixel / volume(stops) * volume(covered);
      bool is_inside = true;
      for (int64_t axis = problem.spatial_rank - 1, pixels = pixel, rest = tap, stride = 1; axis >= 0;
           --axis) {
        const int64_t at = pixels % stops[axis] * problem.strides[axis] +
                           rest % problem.kernel[axis] * problem.dilations[axis] - problem.pads_begin[axis];
        is_inside &= at >= 0 && at < covered[axis];
        touched += at * stride;
        stride *= covered[axis];
        pixels /= stops[axis];
        rest /= problem.kernel[axis];
      }
      const int64_t from = problem.is_transposed ? pixel : touched;
      const int64_t to = problem.is_transposed ? touched : pixel;
      for (int64_t channel = 0; is_inside && channel < problem.channels; ++channel) {
        add_scaled(&sums[to * problem.filters + channel / depth * group_filters],
                   x[from * problem.channels + channel],
                   &weights[(tap * problem.channels + channel) * group_filters], group_filters);
      }
    }
  }
  if (problem.is_channels_first) sums = swap_last_axes(sums, volume(problem.output), problem.filters);
  operands.finish(sums, problem.filters, problem.finish, arguments);
}

void solve(const gpu::ProductProblem& problem, const gpu::Routine::Arguments& arguments,
           const AddressSpace& memory) {
  const Operands operands(problem.type, problem.allows_tf32, memory);
  const std::vector<float> x =
      operands.factors(arguments.x, (problem.count - 1) * problem.x_stride + problem.rows * problem.depth);
  std::vector<float> weights = operands.factors(
      arguments.weights, (problem.count - 1) * problem.weights_stride + problem.depth * problem.columns);
  if (problem.has_transposed_weights) weights = swap_last_axes(weights, problem.columns, problem.depth);
  std::vector<float> sums(problem.count * problem.rows * problem.columns);
  for (int64_t row = 0; row < problem.count * problem.rows; ++row) {
    const int64_t matrix = row / problem.rows;
    for (int64_t k = 0; k < problem.depth; ++k) {
      add_scaled(&sums[row * problem.columns],
                 x[matrix * problem.x_stride + row % problem.rows * problem.depth + k],
                 &weights[matrix * problem.weights_stride + k * problem.columns], problem.columns);
    }
  }
  operands.finish(sums, problem.columns, problem.finish, arguments);
}

}  // namespace sardonyx::emulator
