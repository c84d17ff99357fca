#include "cpu/conv/idle_taps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/product/gemm.h"
#include "ops/nn/conv.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"

namespace sardonyx::cpu {
namespace {

/// The taps of an axis that must stay. As much padding goes as the others span, so the output keeps its
/// length.
Range needed_taps(const WindowAttributes& window, size_t axis, int64_t taps, const Dim& input,
                  const Dim& output) {
  const Range all{0, taps};
  if (!input.is_known() || !output.is_known() || input.value() == 0 || output.value() == 0) return all;
  const int64_t dilation = window.dilation(axis);
  if (window.pads_same()) {
    // Automatic padding follows the kernel, so it is right only where none is left.
    const int64_t before = window.leading_share((taps - 1) * dilation);
    return input == 1 && before % dilation == 0 ? Range{before / dilation, before / dilation + 1} : all;
  }
  const int64_t before = window.pad_begin(axis);
  const int64_t always_before = before - (output.value() - 1) * window.stride(axis);
  const int64_t always_after = (taps - 1) * dilation + 1 - before - input.value();
  const auto idle = [&](int64_t length, int64_t padding) {
    return std::min(ceil_div(std::max<int64_t>(length, 0), dilation), padding / dilation);
  };
  const Range needed{idle(always_before, before), taps - idle(always_after, window.pad_end(axis))};
  return needed.size() > 0 ? needed : all;
}

Proposal without_idle_taps(const Node& node, Builder& builder) {
  const auto* conv = node.as<Conv>();
  const Tensor* weights = conv ? node.input(1)->constant() : nullptr;
  if (!weights || weights->dtype() != DType::kFloat32) return {};
  WindowAttributes window = conv->window;
  const size_t rank = weights->rank() - 2;
  Ints begins;
  Ints ends;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t taps = weights->dim(axis + 2);
    const Range needed = needed_taps(conv->window, axis, taps, shape_of(node.input(0))[axis + 2],
                                     shape_of(node.output())[axis + 2]);
    begins.push_back(needed.begin);
    ends.push_back(needed.end);
    if (needed.size() == taps || window.pads_same()) continue;
    window.pads[axis] -= needed.begin * window.dilation(axis);
    window.pads[rank + axis] -= (taps - needed.end) * window.dilation(axis);
  }
  const auto is_zero = [](int64_t tap) { return tap == 0; };
  if (std::ranges::all_of(begins, is_zero) && std::ranges::equal(ends, spatial_axes(weights->shape())))
    return {};
  // The padding times any other weight is not zero.
  const auto is_finite = [](float weight) { return std::isfinite(weight); };
  if (!builder.may_rewrite(node.input(1)) ||
      !std::all_of(weights->data<float>(), weights->data<float>() + weights->size(), is_finite))
    return {};

  window.kernel_shape.clear();
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 2);
  Wires inputs = node.inputs();
  inputs[1] =
      builder.compute("Slice", {inputs[1], builder.ints(begins), builder.ints(ends), builder.ints(axes)});
  return builder.add_op("Conv", std::make_shared<Conv>(std::move(window), conv->groups), inputs);
}

}  // namespace

void drop_idle_taps(Graph& graph) {
  apply_rules(graph, Stage::kLower, {{"drop_idle_taps", {"Conv"}, without_idle_taps}});
}

}  // namespace sardonyx::cpu
