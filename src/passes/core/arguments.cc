#include "passes/core/arguments.h"

#include "base/convert.h"
#include "ops/core/inference.h"
#include "ops/shape/pad.h"
#include "passes/core/pattern.h"

namespace sardonyx {

std::optional<Ints> listed(const Node& node, std::string_view attribute, size_t input) {
  if (find_attribute(node.attributes, attribute)) return attribute_or(node, attribute, Ints{});
  if (!node.input(input)) return std::nullopt;
  if (!node.input(input)->constant()) throw NotKnownYet{};
  return to_ints(*node.input(input)->constant());
}

Padding padding_of(const Node& pad) {
  const std::optional<Ints> widths =
      pad.input(3) ? pad.as<Pad>()->pads({input_facts(pad), {}}) : listed(pad, "pads", 1);
  if (!widths) throw NotKnownYet{};
  if (attribute_or<std::string>(pad, "mode", "constant") != "constant") return {*widths};
  return {*widths, pad.input(2) ? scalar_value(pad.input(2)) : attribute_or(pad, "value", 0.0F)};
}

Ints merged_pads(const Node& window, const Padding& padding, size_t spatial_rank) {
  const size_t rank = spatial_rank + 2;
  const auto auto_pad = attribute_or<std::string>(window, "auto_pad", "");
  Ints pads = auto_pad == "VALID" ? Ints{} : attribute_or(window, "pads", Ints{});
  pads.resize(2 * spatial_rank);
  if (auto_pad.starts_with("SAME") || padding.widths.size() != 2 * rank) throw NotKnownYet{};
  auto next = pads.begin();
  for (size_t i = 0; i < padding.widths.size(); ++i) {
    const bool is_spatial = i % rank >= 2;
    if (is_spatial ? padding.widths[i] < 0 : padding.widths[i] != 0) throw NotKnownYet{};
    if (is_spatial && __builtin_add_overflow(*next, padding.widths[i], &*next)) throw NotKnownYet{};
    next += is_spatial ? 1 : 0;
  }
  return pads;
}

}  // namespace sardonyx
