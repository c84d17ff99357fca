#include "ops/image/resize.h"

#include <cstring>

#include "gpu/gpu_lowering.h"
#include "ops/fused/channels_last.h"

namespace sardonyx::gpu {
namespace {

std::string obstacle(const Node& node) {
  return node.input(0)->fact.shape->size() <= ResizeJob::kAxes
             ? needs_one_float_result(node)
             : format_text("the GPU resizes tensors of at most {} axes", ResizeJob::kAxes);
}

/// In the order in which the axes lie in memory.
std::vector<AxisSampling> sampling_of(const Planning& planning) {
  const Resize& op = *main_op_as<Resize>(planning.node);
  if (planning.node.as<Resize>()) return op.sampling(planning.shapes.context());
  const ChannelsLast::InnerInputs inputs(planning.shapes.context());
  const std::vector<AxisSampling> axes = op.sampling({inputs.facts(), {}});
  return permuted(axes, to_channels_last(axes.size()));
}

std::shared_ptr<void> upload_taps(const AxisSampling& axis, const DeviceMemory& memory) {
  require(axis.input_length <= INT32_MAX, "an axis of {} elements is too long for the GPU",
          axis.input_length);
  std::vector<ResizeJob::Tap> taps;
  for (size_t i = 0; i < axis.indices.size(); ++i)
    taps.push_back({static_cast<int32_t>(axis.indices[i]), static_cast<float>(axis.weights[i])});
  for (const int64_t position : axis.outside) taps[position * axis.taps].index = -1;
  Tensor table(DType::kInt32, {std::ssize(taps), 2});
  std::memcpy(table.bytes(), taps.data(), table.byte_size());
  return memory.upload(table);
}

Step plan(const Planning& planning) {
  std::vector<AxisSampling> axes = sampling_of(planning);
  axes.insert(axes.begin(), ResizeJob::kAxes - axes.size(), AxisSampling{1, 1});
  ResizeJob job{.in = planning.input_memory(0),
                .out = planning.output_memory(),
                .outside = main_op_as<Resize>(planning.node)->extrapolation_value};
  std::vector<std::shared_ptr<void>> tables;
  for (const AxisSampling& axis : axes) {
    const auto& table =
        tables.emplace_back(axis.is_unchanged ? nullptr : upload_taps(axis, planning.target.memory));
    job.axes[tables.size() - 1] = {axis.input_length, axis.output_length,
                                   static_cast<const ResizeJob::Tap*>(table.get()), table ? axis.taps : 1};
  }
  job.row_length = axes.back().output_length;
  const int64_t threads_of_row = tables.back() ? job.row_length : ceil_div(job.row_length, kPack);
  job.axes[ResizeJob::kAxes - 1].places = threads_of_row;
  job.threads = element_count(planning.shapes.output()) / job.row_length * threads_of_row;
  return planning.step("resize", job, thread_for_each(job.threads),
                       [tables](ResizeJob& bound, const DeviceCall& call) { kBindInAndOut(bound, call); });
}

const FamilyRegistration kRegistration{{has_main_op<Resize>, plan, obstacle, {1, 2, 3}}};

}  // namespace
}  // namespace sardonyx::gpu
