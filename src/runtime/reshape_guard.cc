#include "runtime/reshape_guard.h"

#include <algorithm>

#include "ops/shape/reshape.h"

namespace sardonyx {

ReshapeGuard::ReshapeGuard(const Graph& graph) {
  // Keeps loading linear in the number of nodes. Layers repeat the same few lengths.
  constexpr size_t kMostAssumptions = 256;
  for (const Wire* input : graph.inputs()) input_shapes_.push_back(input->fact.shape.value_or(Dims{}));
  for (const Node& node : graph.nodes()) {
    if (!node.as<Reshape>() || !node.input(0)->fact.shape || !node.input(1)->fact.elements) continue;
    const Dim count = product(*node.input(0)->fact.shape);
    for (const Dim& length : *node.input(1)->fact.elements) {
      const auto is_same = [&](const Assumption& known) {
        return known.length == length && known.element_count == count;
      };
      if (!length.is_known() && assumptions_.size() < kMostAssumptions &&
          std::ranges::none_of(assumptions_, is_same))
        assumptions_.push_back({to_string(node), length, count});
    }
  }
}

void ReshapeGuard::check(std::span<const Value> inputs) const {
  std::vector<std::pair<Dim, int64_t>> symbols;
  for (size_t i = 0; i < input_shapes_.size() && !assumptions_.empty(); ++i) {
    if (!inputs[i].is_tensor() || inputs[i].tensor().rank() != input_shapes_[i].size()) continue;
    for (size_t axis = 0; axis < input_shapes_[i].size(); ++axis)
      symbols.emplace_back(input_shapes_[i][axis], inputs[i].tensor().shape()[axis]);
  }
  for (const Assumption& assumption : assumptions_) {
    const Dim length = assumption.length.given(symbols);
    if (!length.is_known() || length.value() > 0) continue;
    const Dim count = assumption.element_count.given(symbols);
    require(!count.is_known() || count == 0,
            "In {}: a computed length of the target shape is {}, while the data has {} elements. To have it "
            "copy or infer a length, load the model with ORT_DISABLE_ALL",
            assumption.node, length, count);
  }
}

}  // namespace sardonyx
