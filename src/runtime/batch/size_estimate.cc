#include "runtime/batch/size_estimate.h"

#include <algorithm>

namespace sardonyx {
namespace {

// Keeps loading linear in the number of nodes. Layers repeat the same few shapes.
constexpr size_t kMostComparedShapes = 64;

}  // namespace

SizeEstimate::SizeEstimate(const Schedule& schedule) : schedule_(schedule) {
  for (const ScheduledNode& scheduled : schedule.nodes) {
    const Node& node = *scheduled.node;
    for (const Wire* wire : node.outputs()) {
      if (!wire || node.op->is_view() || wire->is_graph_output()) continue;
      // A result of unknown rank could be of any size.
      const bool is_described = wire->fact.shape && wire->fact.dtype != DType::kUndefined;
      const Dims shape = is_described ? *wire->fact.shape : Dims{INT32_MAX};
      const auto recent = std::span(results_).last(std::min(results_.size(), kMostComparedShapes));
      const auto same = std::ranges::find(recent, shape, &std::pair<Dims, double>::first);
      double& bytes = same != recent.end() ? same->second : results_.emplace_back(shape, 0).second;
      bytes += is_described ? static_cast<double>(element_size(wire->fact.dtype)) : 1;
    }
  }
}

double SizeEstimate::written_bytes(std::span<const Value> inputs) const {
  SymbolValues symbols;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (schedule_.inputs[i] == kNoSlot) continue;
    const std::optional<Dims>& shape = schedule_.wires[schedule_.inputs[i]]->fact.shape;
    if (!shape || !inputs[i].is_tensor() || inputs[i].tensor().rank() != shape->size()) continue;
    for (size_t axis = 0; axis < shape->size(); ++axis)
      symbols.set((*shape)[axis], inputs[i].tensor().shape()[axis]);
  }
  double total = 0;
  for (const auto& [shape, element_bytes] : results_) {
    double bytes = element_bytes;
    for (const Dim& length : shape)
      bytes *= static_cast<double>(symbols.evaluate(length).value_or(length.hint()));
    total += bytes;
  }
  return total;
}

}  // namespace sardonyx
