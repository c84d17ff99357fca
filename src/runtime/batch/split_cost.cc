#include "runtime/batch/split_cost.h"

#include <algorithm>

#include "runtime/batch/batch.h"

namespace sardonyx {
namespace {

// With less for each node of a part, calling the steps would take a noticeable share of the time.
constexpr double kLeastBytesOfPart = 64 << 10;
// Threads that share each step are busy for about this much of the time.
constexpr double kLeastBalance = 0.93;
// A product reads its weights once for about this many rows.
constexpr double kRowsOfPass = 256;
// A convolution with several taps may have larger weights, and one row for a whole tile of pixels.
constexpr double kGrowthOfWindowWeights = 4;
constexpr double kPixelsOfTile = 16;
constexpr size_t kLeastNodesOfStretch = 3;

bool has_window(const Fact& weights) {
  const Dims& shape = *weights.shape;
  return shape.size() > 2 && shape[1] != 1 && product(std::span(shape).subspan(2)) != 1;
}

}  // namespace

SplitCost::SplitCost(const Schedule& schedule, std::span<const size_t> nodes,
                     std::span<const Fact* const> facts) {
  for (const size_t index : nodes) {
    const ScheduledNode& node = schedule.nodes[index];
    Traffic& traffic = nodes_.emplace_back();
    const auto is_sized = [&](Slot slot) { return slot == kNoSlot || facts[slot]->is_sized(); };
    if (node.node->op->is_view() || node.outputs.empty() || node.outputs[0] == kNoSlot ||
        !std::ranges::all_of(node.inputs, is_sized) || !std::ranges::all_of(node.outputs, is_sized))
      continue;
    traffic.value_bytes = bytes_of(*facts[node.outputs[0]]);
    result_bytes_ += traffic.value_bytes;
    std::vector<const Fact*> inputs;
    double weights = 0;
    bool is_tiled = false;
    for (const Slot slot : node.inputs) {
      inputs.push_back(slot == kNoSlot ? nullptr : facts[slot]);
      if (slot == kNoSlot) continue;
      const Wire& wire = *schedule.wires[slot];
      if (wire.producer() || wire.is_graph_input()) {
        traffic.value_bytes += bytes_of(*facts[slot]);
      } else {
        traffic.weight_bytes += bytes_of(*facts[slot]);
        weights += static_cast<double>(facts[slot]->size());
        is_tiled |= has_window(*facts[slot]);
      }
    }
    const auto multiply_adds =
        static_cast<double>(node.node->op->multiply_adds(inputs, facts[node.outputs[0]]->size()));
    // Without a product, only a few elements of a large constant are read.
    if (multiply_adds == 0) traffic.weight_bytes = 0;
    if (is_tiled) traffic.weight_bytes *= kGrowthOfWindowWeights;
    traffic.weight_passes =
        multiply_adds / std::max(weights, 1.0) / kRowsOfPass / (is_tiled ? kPixelsOfTile : 1);
  }
}

double SplitCost::Traffic::gain(int64_t parts) const {
  return value_bytes -
         weight_bytes * std::max(static_cast<double>(parts) - std::max(weight_passes, 1.0), 0.0);
}

std::optional<int64_t> SplitCost::choose_parts(int64_t batch, int threads) const {
  const double mean_bytes = result_bytes_ / static_cast<double>(nodes_.size());
  if (!(mean_bytes >= kLeastBytesOfNode)) return std::nullopt;
  // The smallest parts are the likeliest to fit a cache.
  const auto most_parts =
      static_cast<int64_t>(std::min(mean_bytes / kLeastBytesOfPart, static_cast<double>(batch)));
  for (int64_t parts = most_parts; parts > 1; --parts) {
    const double balance = static_cast<double>(parts) / static_cast<double>(round_up(parts, threads));
    if (batch % parts != 0 || balance < kLeastBalance) continue;
    double gained = 0;
    double total = 0;
    for (const Traffic& node : nodes_) {
      gained += std::max(node.gain(parts), 0.0);
      total += node.value_bytes;
    }
    if (2 * gained >= total) return parts;
  }
  return std::nullopt;
}

std::vector<Stretch> SplitCost::choose_stretches(int64_t parts, const std::vector<bool>& may_split) const {
  std::vector<Stretch> stretches;
  for (size_t next = 0; next < nodes_.size();) {
    // A stretch ends where it has gained most, before it has lost all that again.
    Stretch stretch{next, next};
    double most = 0;
    for (double sum = 0; sum >= 0 && next < nodes_.size();) {
      sum = may_split[next] ? sum + nodes_[next].gain(parts) : -1;
      ++next;
      if (sum < most) continue;
      most = sum;
      stretch.end = next;
    }
    if (most > 0 && stretch.end - stretch.begin >= kLeastNodesOfStretch) stretches.push_back(stretch);
  }
  return stretches;
}

}  // namespace sardonyx
