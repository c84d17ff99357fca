#include "runtime/padding/token_links.h"

#include <algorithm>

namespace sardonyx {

bool TokenLinks::is_plain(const ScheduledNode& node) const {
  const auto test = [&](Slot slot) {
    if (slot == kNoSlot) return true;
    const Fact& fact = *facts_.by_slot()[slot];
    return fact.is_sized() && fact.dtype != DType::kString && fact.size() > 0;
  };
  return !node.inputs.empty() && !node.outputs.empty() && node.outputs[0] != kNoSlot &&
         std::ranges::all_of(node.inputs, test) && std::ranges::all_of(node.outputs, test);
}

std::optional<InputTokens> TokenLinks::backward(const ScheduledNode& node, const TokenAxes& results) const {
  if (!is_plain(node)) return std::nullopt;
  InputTokens tokens(node.inputs.size());
  if (node.node->op->is_view()) {
    tokens[0] = reshaped(results, grid_, shape_of(node.outputs[0]), shape_of(node.inputs[0]));
    return tokens[0] ? std::optional(tokens) : std::nullopt;
  }
  const std::vector<const Fact*> inputs = facts_.inputs(node);
  const auto follow = [&](const TokenPlace& place) -> std::optional<Ints> {
    if (!place.exists()) return Ints(inputs.size(), kNoAxis);
    return input_axes(*node.node, inputs, *facts_.by_slot()[node.outputs[0]]->shape, place.axis);
  };
  const std::optional<Ints> positions = follow(results.position);
  const std::optional<Ints> samples = positions ? follow(results.sample) : std::nullopt;
  if (!samples) return std::nullopt;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool has_samples = (*samples)[i] != kNoAxis;
    if ((*positions)[i] == kNoAxis) {
      // A value for each sample has no place among packed tokens.
      if (has_samples) return std::nullopt;
      continue;
    }
    if (node.kernel && node.kernel->has_packed(i)) return std::nullopt;
    tokens[i] = {has_samples ? TokenPlace{(*samples)[i], results.sample.step} : TokenPlace{},
                 {(*positions)[i], results.position.step}};
  }
  return tokens;
}

std::optional<TokenAxes> TokenLinks::forward(const ScheduledNode& node, size_t input,
                                             const TokenAxes& axes) const {
  if (!is_plain(node)) return std::nullopt;
  if (node.node->op->is_view())
    return input == 0 ? reshaped(axes, grid_, shape_of(node.inputs[0]), shape_of(node.outputs[0]))
                      : std::nullopt;
  const std::vector<const Fact*> inputs = facts_.inputs(node);
  const Dims& result = *facts_.by_slot()[node.outputs[0]]->shape;
  TokenAxes found;
  for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
    const std::optional<Ints> links = input_axes(*node.node, inputs, result, axis);
    if (!links || (*links)[input] == kNoAxis) continue;
    if ((*links)[input] == axes.sample.axis) found.sample = {axis, axes.sample.step};
    if ((*links)[input] == axes.position.axis) found.position = {axis, axes.position.step};
  }
  const bool is_whole = found.position.exists() && found.sample.exists() == axes.sample.exists();
  return is_whole ? std::optional(found) : std::nullopt;
}

std::optional<TokenAxes> TokenLinks::on_axes(Slot slot, int64_t sample_axis, int64_t position_axis) const {
  const Shape shape = shape_of(slot);
  if (shape[sample_axis] != grid_.samples || shape[position_axis] != grid_.length) return std::nullopt;
  return TokenAxes{{grid_.samples > 1 ? sample_axis : kNoAxis}, {position_axis}};
}

}  // namespace sardonyx
