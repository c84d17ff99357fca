#include "ops/nn/normalization.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/numbers/numbers.h"
#include "ops/fused/channels_last.h"

namespace sardonyx::cpu {
namespace {

std::unique_ptr<Kernel> lower_layer_norm(const Lowering& lowering) {
  const auto* norm = lowering.as<LayerNorm>();
  if (!norm || !lowering.node.output()) return nullptr;
  const bool gives_statistics = !lowering.has_one_result();
  if (gives_statistics && norm->stash_type != DType::kFloat32) return nullptr;
  return make_kernel([&kernels = lowering.kernels, norm, gives_statistics](const StepShapes& shapes) -> Step {
    const Shape shape = shapes.input(0);
    if (norm->axis >= std::ssize(shape) || shapes.outputs[0].dtype != DType::kFloat32) return {};
    const size_t axis = normalize_axis(norm->axis, shape.size());
    const int64_t length = element_count(shape, axis, shape.size());
    const auto is_row = [&](size_t input) {
      const Shape given = shapes.input(input);
      const size_t leading = given.size() - std::min(given.size(), shape.size() - axis);
      return shapes.inputs[input]->dtype == DType::kFloat32 && element_count(given) == length &&
             element_count(given, 0, leading) == 1;
    };
    if (length == 0 || !is_row(1) || (shapes.has_input(2) && !is_row(2))) return {};
    const auto run = [&kernels, norm, length, gives_statistics](KernelContext& context) {
      context.pool().for_ranges(context.output().size() / length, length, [&](int64_t begin, int64_t end) {
        const auto statistic = [&](size_t output) {
          return gives_statistics && context.has_output(output) ? context.output(output).data<float>() + begin
                                                                : nullptr;
        };
        const Normalization job{.scale = floats(context, 1),
                                .bias = context.has_input(2) ? floats(context, 2) : nullptr,
                                .epsilon = norm->epsilon,
                                .subtracts_mean = !norm->is_rms,
                                .means = norm->is_rms ? nullptr : statistic(1),
                                .factors = statistic(norm->is_rms ? 1 : 2)};
        kernels.normalize_rows(job, floats(context, 0) + begin * length, end - begin, length,
                               context.output().data<float>() + begin * length);
      });
    };
    return {.description = "normalize", .run = run, .overwritable_inputs = {0}};
  });
}

float variance_about(float mean, float mean_square) { return std::max(mean_square - mean * mean, 0.0F); }

/// Subtracting a greater one could overflow.
bool is_safe_mean(float mean) { return std::abs(mean) < 1e30F; }

/// Where the elements of one group of one sample lie, and its channels' parameters.
struct Group {
  int64_t channels;
  int64_t channel_stride;
  int64_t pixels;
  int64_t pixel_stride;
  const float* scale;
  const float* bias;
  float epsilon;
};

/// For a group whose sums overflow or underflow float32.
void normalize_in_double(const Group& group, const float* in, float* out) {
  const auto for_elements = [&](const auto& visit) {
    for (int64_t channel = 0; channel < group.channels; ++channel) {
      for (int64_t pixel = 0; pixel < group.pixels; ++pixel)
        visit(channel * group.channel_stride + pixel * group.pixel_stride, channel);
    }
  };
  const auto count = static_cast<double>(group.channels * group.pixels);
  double mean = 0;
  for_elements([&](int64_t i, int64_t /*channel*/) { mean += in[i]; });
  mean /= count;
  double squares = 0;
  for_elements([&](int64_t i, int64_t /*channel*/) { squares += (in[i] - mean) * (in[i] - mean); });
  const double factor = 1 / std::sqrt(squares / count + group.epsilon);
  for_elements([&](int64_t i, int64_t channel) {
    out[i] = static_cast<float>((in[i] - mean) * factor * group.scale[channel] + group.bias[channel]);
  });
}

/// One group of one channels-first sample.
void normalize_group(const Kernels& kernels, const Group& group, const float* in, float* out) {
  const PlaneGroup planes{.in = in,
                          .planes = group.channels,
                          .pixels = group.pixels,
                          .scale = group.scale,
                          .bias = group.bias,
                          .epsilon = group.epsilon,
                          .out = out};
  if (!kernels.numbers->normalize_planes(planes)) normalize_in_double(group, in, out);
}

/// Channels [first, first + count), which are whole groups, of one channels-last sample.
void normalize_columns(const Kernels& kernels, const GroupNorm& norm, const KernelContext& context,
                       int64_t sample, int64_t first, int64_t count) {
  const int64_t pitch = context.output().shape().back();
  const int64_t pixels = context.output().size() / context.output().dim(0) / pitch;
  const int64_t group_size = norm.groups == 0 ? 1 : pitch / norm.groups;
  const float* in = floats(context, 0) + sample * pixels * pitch + first;
  float* out = context.output().data<float>() + sample * pixels * pitch + first;
  const float* scale = floats(context, 1) + first;
  const float* bias = floats(context, 2) + first;
  const auto finish_in_double = [&](const float* data) {
    for (int64_t i = 0; i < count; i += group_size) {
      const Group group{.channels = group_size,
                        .channel_stride = 1,
                        .pixels = pixels,
                        .pixel_stride = pitch,
                        .scale = scale + i,
                        .bias = bias + i,
                        .epsilon = norm.epsilon};
      normalize_in_double(group, data + i, out + i);
    }
  };
  const auto averages = [&](Reduction kind, const float* data) {
    std::vector<float> results(count);
    kernels.reduce_columns(kind, data, pitch, pixels, count, static_cast<float>(pixels * group_size),
                           results.data());
    for (auto group = results.begin(); group != results.end(); group += group_size)
      std::fill_n(group, group_size, static_cast<float>(std::accumulate(group, group + group_size, 0.0)));
    return results;
  };
  const std::vector<float> means = averages(Reduction::kSum, in);
  if (!std::ranges::all_of(means, is_safe_mean)) return finish_in_double(in);
  kernels.elementwise({.opcode = Opcode::kSub,
                       .a = {in, pitch},
                       .b = {means.data()},
                       .out = out,
                       .out_pitch = pitch,
                       .rows = pixels,
                       .columns = count});
  std::vector<float> shifts = averages(Reduction::kSum, out);
  std::vector<float> factors = averages(Reduction::kSumOfSquares, out);
  for (int64_t i = 0; i < count; ++i) {
    const float variance = variance_about(shifts[i], factors[i]) + norm.epsilon;
    if (!is_safe_variance(variance)) return finish_in_double(out);
    factors[i] = scale[i] / std::sqrt(variance);
    shifts[i] = bias[i] - shifts[i] * factors[i];
  }
  kernels.elementwise({.opcode = Opcode::kMul,
                       .a = {out, pitch},
                       .b = {factors.data()},
                       .out = out,
                       .out_pitch = pitch,
                       .rows = pixels,
                       .columns = count});
  kernels.elementwise({.opcode = Opcode::kAdd,
                       .a = {out, pitch},
                       .b = {shifts.data()},
                       .out = out,
                       .out_pitch = pitch,
                       .rows = pixels,
                       .columns = count});
}

std::unique_ptr<Kernel> lower_group_norm(const Lowering& lowering) {
  const GroupNorm* wrapped = channels_last<GroupNorm>(lowering.op());
  const GroupNorm* norm = wrapped ? wrapped : lowering.as<GroupNorm>();
  if (!norm) return nullptr;
  return make_kernel([&kernels = lowering.kernels, norm,
                      is_channels_last = wrapped != nullptr](const StepShapes& shapes) -> Step {
    const Shape shape = shapes.input(0);
    const int64_t channels = is_channels_last ? shape.back() : shape[1];
    const int64_t pixels = element_count(shape) / shape[0] / channels;
    const int64_t group_size = norm->groups == 0 ? 1 : channels / norm->groups;
    // In a channels-last image, a task takes enough groups to fill cache lines.
    const int64_t width =
        is_channels_last ? std::min(std::lcm(group_size, int64_t{16}), channels) : group_size;
    const int64_t parts = ceil_div(channels, width);
    const auto run = [=, &kernels, batch = shape[0]](KernelContext& context) {
      context.pool().for_ranges(batch * parts, pixels * width, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t first = task % parts * width;
          const int64_t offset = task * width * pixels;
          if (is_channels_last) {
            normalize_columns(kernels, *norm, context, task / parts, first,
                              std::min(width, channels - first));
          } else {
            const Group group{.channels = width,
                              .channel_stride = pixels,
                              .pixels = pixels,
                              .pixel_stride = 1,
                              .scale = floats(context, 1) + first,
                              .bias = floats(context, 2) + first,
                              .epsilon = norm->epsilon};
            normalize_group(kernels, group, floats(context, 0) + offset,
                            context.output().data<float>() + offset);
          }
        }
      });
    };
    return {.description = "normalize", .run = run, .overwritable_inputs = {0}};
  });
}

const KernelRegistration kRegistration{lower_layer_norm, lower_group_norm};

}  // namespace
}  // namespace sardonyx::cpu
