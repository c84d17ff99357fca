#include "graph/assumptions.h"

#include <algorithm>
#include <utility>

namespace sardonyx {
namespace {

// Keeps loading linear in the number of nodes. Layers repeat the same few assumptions.
constexpr size_t kMostAssumptions = 1024;

thread_local Assumptions* recorded = nullptr;

bool evaluate(const std::vector<Dims>& lists, SymbolValues& symbols, std::vector<Ints>& values) {
  values.resize(lists.size());
  for (size_t i = 0; i < lists.size(); ++i) {
    values[i].clear();
    for (const Dim& dim : lists[i]) {
      const std::optional<int64_t> value = symbols.evaluate(dim);
      if (!value) return false;
      values[i].push_back(*value);
    }
  }
  return true;
}

}  // namespace

bool assume(Assumption assumption) {
  std::vector<Ints> values;
  if (!recorded || !evaluate(assumption.lists, recorded->checkable_, values)) return false;
  std::vector<Assumption>& made = recorded->made_;
  if (std::ranges::find(made, assumption) != made.end()) return true;
  if (made.size() == kMostAssumptions) return false;
  made.push_back(std::move(assumption));
  return true;
}

bool assume_nonnegative(const Dim& value) {
  if (value.is_known() || value.is_nonnegative()) return value.is_nonnegative();
  return assume({{{value}}, [](std::span<const Ints> lists) { return lists[0][0] >= 0; }});
}

Assumptions::Assumptions(const Graph& graph) {
  for (const Wire* input : graph.inputs()) {
    input_shapes_.push_back(input->fact.shape.value_or(Dims{}));
    for (const Dim& length : input_shapes_.back()) checkable_.set(length, 1);
  }
}

Assumptions::Recording::Recording(Assumptions& assumptions) : outer_(std::exchange(recorded, &assumptions)) {}

Assumptions::Recording::~Recording() { recorded = outer_; }

void Assumptions::check(std::span<const Value> inputs) const {
  // A decoder has hundreds of lengths, and those of its first inputs are often all that matter.
  constexpr size_t kGrowth = 4;
  std::vector<Ints> values;
  auto next = made_.begin();
  for (size_t count = kGrowth; next != made_.end(); count *= kGrowth) {
    SymbolValues symbols;
    for (size_t i = 0; i < std::min(count, input_shapes_.size()); ++i) {
      if (!inputs[i].is_tensor() || inputs[i].tensor().rank() != input_shapes_[i].size()) continue;
      for (size_t axis = 0; axis < input_shapes_[i].size(); ++axis)
        symbols.set(input_shapes_[i][axis], inputs[i].tensor().shape()[axis]);
    }
    for (; next != made_.end() && evaluate(next->lists, symbols, values); ++next) {
      if (!next->holds(values)) throw BrokenAssumption{};
    }
    if (next != made_.end() && count >= input_shapes_.size()) throw BrokenAssumption{};
  }
}

}  // namespace sardonyx
