#include "cpu/images/tiled_pool.h"

#include "cpu/numbers/line_walk.h"

namespace sardonyx::cpu {
namespace {

bool tiles_its_image(const Window& window) {
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    if (window.output[axis] * window.kernel[axis] != window.input[axis] || window.dilations[axis] != 1 ||
        window.pads_begin[axis] != 0 || window.pads_end[axis] != 0 ||
        (window.strides[axis] != window.kernel[axis] && window.output[axis] != 1))
      return false;
  }
  return true;
}

}  // namespace

Step plan_tiled_pool(const Kernels& kernels, const Pool& pool, const Window& window,
                     const StepShapes& shapes) {
  constexpr int64_t kLeastWidth = 4;
  if (!is_float32(shapes.inputs[0]->dtype) || window.kernel.back() < kLeastWidth || !tiles_its_image(window))
    return {};
  const bool is_max = pool.function == Pool::Function::kMax;
  std::vector<std::pair<LineWalk, int64_t>> passes;
  int64_t size = element_count(shapes.input(0));
  int64_t scratch = 0;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    if (window.kernel[axis] == 1) continue;
    const bool is_last = axis + 1 == window.rank();
    const int64_t inner = element_count(window.input, axis + 1, window.rank());
    size /= window.kernel[axis];
    const LineSettings settings{
        .function = is_max ? LineFunction::kMax : LineFunction::kSum,
        .divisor = is_last && !is_max ? static_cast<double>(element_count(window.kernel)) : 1};
    passes.emplace_back(
        LineWalk(kernels, settings, DType::kFloat32, {size / inner, window.kernel[axis], inner}), scratch);
    if (!is_last) scratch += in_whole_lines(size) * int64_t{sizeof(float)};
  }
  auto run = [passes = std::move(passes)](KernelContext& context) {
    const std::byte* in = context.input(0).bytes();
    for (const auto& [walk, offset] : passes) {
      std::byte* out = &walk == &passes.back().first ? context.output().bytes() : context.scratch() + offset;
      walk.run(context.pool(), in, out);
      in = out;
    }
  };
  return {
      .description = "planar tiles", .run = std::move(run), .scratch_bytes = static_cast<size_t>(scratch)};
}

}  // namespace sardonyx::cpu
