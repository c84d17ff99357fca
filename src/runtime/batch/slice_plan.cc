#include "runtime/batch/slice_plan.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "passes/core/decline.h"
#include "runtime/batch/independence.h"
#include "runtime/plan/concrete_facts.h"

namespace sardonyx {
namespace {

// The default size of a slice's intermediate values, which gives each thread long steps.
constexpr double kBytesOfSlice = 96e6;
constexpr double kBytesOfThread = 3e6;
// Costs, in multiply-adds: of writing a byte of a result, and of fetching a weight from memory.
constexpr double kCostOfByte = 4;
constexpr double kCostOfWeight = 32;
// How much more a slice must do for its own samples than it repeats of what the other slices do.
constexpr double kLeastOwnWork = 32;

class SlicePlanner {
 public:
  SlicePlanner(const Schedule& schedule, const Assumptions& assumptions, std::span<const Value> inputs,
               SlicePlan& plan)
      : schedule_(schedule),
        assumptions_(assumptions),
        inputs_(inputs),
        plan_(plan),
        whole_(schedule, plan.key.signature),
        live_(find_live_nodes(schedule, whole_)) {}

  /// Only the default size may be exceeded for the sake of speed.
  void choose(double slice_bytes, bool is_default) {
    const auto total = static_cast<double>(plan_.total);
    const double fitting = std::max(total * slice_bytes / std::max(peak_bytes(), 1.0), 1.0);
    // Halving a batch would save too little.
    if (2 * std::floor(fitting) > total) return;
    int64_t samples = for_threads(static_cast<int64_t>(fitting));
    if (!prove(samples)) return;
    if (const double least = kLeastOwnWork * total * repeated_work_ / std::max(own_work_, 1.0);
        is_default && least > static_cast<double>(samples)) {
      if (2 * least > total) return;
      samples = std::min(round_up(static_cast<int64_t>(least), plan_.key.threads), plan_.total / 2);
      if (!prove(samples)) return;
    }
    if (plan_.total % samples != 0 && !prove(plan_.total % samples)) return;
    plan_.samples = samples;
    plan_.verdict = format_text("runs in slices of {}", samples);
  }

 private:
  /// A number that shares out evenly, so that the slice can in turn be taken in parts.
  int64_t for_threads(int64_t samples) const {
    const int64_t threads = plan_.key.threads;
    return samples < threads ? samples : samples / threads * threads;
  }

  /// The most that the intermediate values take at one time. A plan for the whole batch would tell that too,
  /// but is refused if one of them exceeds the memory.
  double peak_bytes() const {
    // Going backwards, a value comes to life at its last reader.
    std::vector<bool> is_alive(schedule_.wires.size());
    const auto bytes = [&](Slot slot) {
      const Wire& wire = *schedule_.wires[slot];
      return wire.producer() && !wire.is_graph_output() ? bytes_of(*whole_.by_slot()[slot]) : 0;
    };
    double alive = 0;
    double peak = 0;
    for (size_t time = live_.size(); time-- > 0;) {
      const ScheduledNode& node = schedule_.nodes[live_[time]];
      for (const Slot slot : node.inputs) {
        if (slot == kNoSlot || is_alive[slot]) continue;
        is_alive[slot] = true;
        alive += bytes(slot);
      }
      if (!node.node->op->is_view()) peak = std::max(peak, alive);
      for (const Slot slot : node.outputs) {
        if (slot != kNoSlot && is_alive[slot]) alive -= bytes(slot);
      }
    }
    return peak;
  }

  /// Whether slices of this size give the whole batch's results. Fills in what else it finds out.
  bool prove(int64_t samples) {
    plan_.verdict = format_text("stays whole, since the model does not take a batch of {}", samples);
    const std::vector<Value> inputs = shapes_of_part(schedule_, inputs_, samples);
    assumptions_.check(inputs);
    const ConcreteFacts part(schedule_, signature_of(inputs));
    const BatchFacts facts(whole_.by_slot(), plan_.total, part.by_slot(), samples);
    const Independence independence(schedule_, facts);
    if (!independence.holds()) {
      const Node* obstacle = independence.obstacle();
      plan_.verdict = obstacle ? format_text("stays whole, since the node '{}' may mix its samples",
                                             origins_of(*obstacle).front())
                               : "stays whole, since it has strings";
      return false;
    }
    BatchAxes axes;
    plan_.outputs.clear();
    for (const Slot slot : schedule_.outputs) {
      const Fact& fact = facts.whole(slot);
      axes.push_back(independence.is_shared(slot) ? std::nullopt : facts.batch_axis(slot));
      plan_.outputs.push_back(axes.back() ? SizedSlot{slot, fact.dtype, to_shape(*fact.shape)} : SizedSlot{});
    }
    if (!plan_.output_axes.empty() && axes != plan_.output_axes) return false;
    plan_.output_axes = std::move(axes);
    weigh(independence);
    return true;
  }

  void weigh(const Independence& independence) {
    own_work_ = repeated_work_ = 0;
    const auto is_sized = [](const Fact* fact) { return !fact || fact->is_sized(); };
    for (const size_t index : live_) {
      const ScheduledNode& node = schedule_.nodes[index];
      const std::vector<const Fact*> inputs = whole_.inputs(node);
      const Fact& result = whole_.outputs(index).front();
      if (node.node->op->is_view() || !result.is_sized() || !std::ranges::all_of(inputs, is_sized)) continue;
      const auto multiply_adds = static_cast<double>(node.node->op->multiply_adds(inputs, result.size()));
      const auto is_shared = [&](Slot slot) { return slot == kNoSlot || independence.is_shared(slot); };
      (std::ranges::all_of(node.outputs, is_shared) ? repeated_work_ : own_work_) +=
          multiply_adds + kCostOfByte * bytes_of(result);
      for (const Slot slot : node.inputs) {
        if (multiply_adds > 0 && slot != kNoSlot && is_shared(slot))
          repeated_work_ += kCostOfWeight * static_cast<double>(whole_.by_slot()[slot]->size());
      }
    }
  }

  const Schedule& schedule_;
  const Assumptions& assumptions_;
  std::span<const Value> inputs_;
  SlicePlan& plan_;
  ConcreteFacts whole_;
  std::vector<size_t> live_;
  /// What the whole batch does for its samples, and what each slice would do again.
  double own_work_ = 0;
  double repeated_work_ = 0;
};

}  // namespace

SlicePlan make_slice_plan(const Schedule& schedule, const SizeEstimate& estimate,
                          const Assumptions& assumptions, std::span<const Value> inputs, int threads,
                          std::optional<double> slice_bytes) {
  SlicePlan plan{.key = {.signature = signature_of(inputs), .threads = threads},
                 .total = batch_size(schedule, inputs)};
  const double bytes = slice_bytes.value_or(std::max(kBytesOfSlice, kBytesOfThread * threads));
  if (estimate.written_bytes(inputs) < 2 * bytes) return plan;
  assumptions.check(inputs);
  plan.input_axes = batch_axes(schedule, inputs);
  // A fault in the whole batch is left to the run, and the model need not be valid for a slice.
  try_part([&] { SlicePlanner(schedule, assumptions, inputs, plan).choose(bytes, !slice_bytes); });
  return plan;
}

}  // namespace sardonyx
