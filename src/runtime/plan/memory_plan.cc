#include "runtime/plan/memory_plan.h"

#include <algorithm>

#include "ops/shape/concat.h"
#include "ops/shape/movement.h"
#include "runtime/plan/arena_layout.h"

namespace sardonyx {
namespace {

using Mode = PlannedStep::Mode;

size_t byte_size(const Fact& fact) { return element_count(to_shape(*fact.shape)) * element_size(fact.dtype); }

/// Copies those inputs of a Concat along the last axis that their producers did not write in place.
Step concat_remainder(std::vector<bool> is_in_place) {
  return {"in place", [is_in_place = std::move(is_in_place)](KernelContext& context) {
            Tensor& whole = context.output();
            int64_t offset = 0;
            for (size_t i = 0; i < context.input_count(); ++i) {
              const Tensor& part = context.input(i);
              if (!is_in_place[i]) {
                copy_box(context.pool(), part.shape(), part, {0, strides_of(part.shape())}, whole,
                         {offset, strides_of(whole.shape())});
              }
              offset += part.shape().back();
            }
          }};
}

class MemoryPlanner {
 public:
  MemoryPlanner(const Schedule& schedule, std::span<const Fact* const> facts, const ConcatPlaces& places,
                Plan& plan)
      : schedule_(schedule), facts_(facts), places_(places), plan_(plan), slots_(facts.size()) {}

  void run() {
    find_lifetimes();
    std::vector<PlannedStep> steps = std::move(plan_.steps);
    plan_.steps.clear();
    for (size_t time = 0; time < steps.size(); ++time) {
      if (place_step(steps[time], time)) plan_.steps.push_back(std::move(steps[time]));
    }
    plan_.arena_bytes = layout_.size();
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (slots_[slot].is_owned) plan_.final_releases.push_back(static_cast<Slot>(slot));
    }
    std::ranges::remove_copy(plan_.inputs, std::back_inserter(plan_.final_releases), kNoSlot);
  }

 private:
  static constexpr size_t kNever = SIZE_MAX;

  struct SlotState {
    /// The value whose memory this one is a view or a part of, or itself.
    Slot root = kNoSlot;
    /// The last step that reads the value; for a root, that reads any view of it.
    size_t last_use = 0;
    bool is_in_arena = false;
    bool is_in_concat = false;
    /// Made by a step outside the arena, and so to be released.
    bool is_owned = false;
    /// For a root: whether it still has to give its memory back.
    bool holds_memory = false;
    size_t offset = 0;
  };

  void find_lifetimes() {
    for (size_t slot = 0; slot < slots_.size(); ++slot) slots_[slot].root = static_cast<Slot>(slot);
    const auto touch = [&](Slot slot, size_t time) {
      if (slot != kNoSlot) slots_[slot].last_use = slots_[slots_[slot].root].last_use = time;
    };
    for (size_t time = 0; time < plan_.steps.size(); ++time) {
      const ScheduledNode& node = schedule_.nodes[plan_.steps[time].node];
      if (plan_.steps[time].mode == Mode::kView) slots_[node.outputs[0]].root = slots_[node.inputs[0]].root;
      for (const Slot slot : node.inputs) touch(slot, time);
      for (const Slot slot : node.outputs) touch(slot, time);
    }
    for (const SizedSlot& output : plan_.outputs) touch(output.slot, kNever);
  }

  SizedSlot sized(Slot slot) const { return {slot, facts_[slot]->dtype, to_shape(*facts_[slot]->shape)}; }

  void put_in_arena(Slot slot, size_t offset) {
    slots_[slot].is_in_arena = true;
    slots_[slot].offset = offset;
    plan_.arena_tensors.emplace_back(sized(slot), offset);
  }

  void take_memory(Slot slot) {
    if (slots_[slot].is_in_arena) return;
    put_in_arena(slot, layout_.take(byte_size(*facts_[slot])));
    slots_[slot].holds_memory = true;
  }

  /// Lets output 0 have the memory of an input that ends here and is read in no other way.
  bool overwrite_input(const PlannedStep& planned, const ScheduledNode& node, size_t time) {
    const std::vector<size_t>& allowed = planned.step.overwritable_inputs;
    const Slot output = node.outputs[0];
    for (const size_t input : allowed) {
      const Slot root = slots_[node.inputs[input]].root;
      SlotState& old = slots_[root];
      if (!old.holds_memory || old.last_use != time || byte_size(*facts_[root]) != byte_size(*facts_[output]))
        continue;
      bool is_read_otherwise = false;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == kNoSlot || slots_[node.inputs[i]].root != root) continue;
        is_read_otherwise |= std::ranges::count(allowed, i) == 0;
      }
      if (is_read_otherwise) continue;
      old.holds_memory = false;
      put_in_arena(output, old.offset);
      return slots_[output].holds_memory = true;
    }
    return false;
  }

  void place_output(PlannedStep& planned, const ScheduledNode& node, size_t index, size_t time) {
    const Slot slot = node.outputs[index];
    SlotState& state = slots_[slot];
    const Fact& fact = *facts_[slot];
    // A Concat whose parts are written in place stays where they are, even if it is to be copied out.
    if (state.is_in_arena) return;
    if (planned.mode == Mode::kView && slots_[node.inputs[0]].is_in_arena) {
      put_in_arena(slot, slots_[node.inputs[0]].offset);
    } else if (planned.mode != Mode::kKernel || state.last_use == kNever || fact.dtype == DType::kString) {
      state.is_owned = true;
      if (fact.is_sized()) planned.sized_outputs.push_back(sized(slot));
    } else if (index == 0 && planned.step.uses_pitch) {
      const ConcatPlace& place = places_.at(slot);
      take_memory(place.whole);
      put_in_arena(slot, slots_[place.whole].offset + place.offset * element_size(fact.dtype));
      state.is_in_concat = true;
      planned.output_pitch = place.pitch;
    } else if (index != 0 || !overwrite_input(planned, node, time)) {
      take_memory(slot);
    }
  }

  void release(PlannedStep& planned, Slot slot, size_t time) {
    if (slot == kNoSlot) return;
    for (const Slot ended : {slot, slots_[slot].root}) {
      SlotState& state = slots_[ended];
      if (state.last_use != time) continue;
      if (std::exchange(state.is_owned, false)) planned.releases.push_back(ended);
      if (std::exchange(state.holds_memory, false))
        layout_.give_back(state.offset, byte_size(*facts_[ended]));
    }
  }

  /// Returns whether the step has anything left to do.
  bool place_step(PlannedStep& planned, size_t time) {
    const ScheduledNode& node = schedule_.nodes[planned.node];
    const auto is_in_concat = [&](Slot slot) { return slot != kNoSlot && slots_[slot].is_in_concat; };
    if (std::ranges::any_of(node.inputs, is_in_concat)) {
      std::vector<bool> is_in_place;
      for (const Slot slot : node.inputs) is_in_place.push_back(is_in_concat(slot));
      planned.step = concat_remainder(std::move(is_in_place));
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (node.outputs[index] != kNoSlot) place_output(planned, node, index, time);
    }
    planned.scratch_offset = layout_.take(planned.step.scratch_bytes);
    layout_.give_back(planned.scratch_offset, planned.step.scratch_bytes);
    for (const Slot slot : node.inputs) release(planned, slot, time);
    for (const Slot slot : node.outputs) release(planned, slot, time);
    if (planned.mode != Mode::kView || !planned.sized_outputs.empty()) return true;
    // The view's other inputs are done with as soon as the step before it is.
    if (!plan_.steps.empty())
      std::ranges::copy(planned.releases, std::back_inserter(plan_.steps.back().releases));
    return false;
  }

  const Schedule& schedule_;
  std::span<const Fact* const> facts_;
  const ConcatPlaces& places_;
  Plan& plan_;
  std::vector<SlotState> slots_;
  ArenaLayout layout_;
};

/// Whether a value's memory is likely to become an output of the graph, which is best made outside the arena.
bool may_leave_graph(const Wire& wire) {
  std::vector<const Wire*> reachable{&wire};
  while (!reachable.empty()) {
    const Wire* next = reachable.back();
    reachable.pop_back();
    if (next->is_graph_output()) return true;
    for (const Use& use : next->uses()) {
      if (use.input == 0 && (use.node->op->is_view() || use.node->is("Transpose")))
        reachable.push_back(use.node->output());
    }
  }
  return false;
}

}  // namespace

ConcatPlaces find_concat_places(const Schedule& schedule, std::span<const size_t> live_nodes,
                                std::span<const Fact* const> facts) {
  ConcatPlaces places;
  for (const size_t index : live_nodes) {
    const ScheduledNode& node = schedule.nodes[index];
    const auto* concat = node.node->as<Concat>();
    if (!concat) continue;
    const Slot whole = node.outputs[0];
    const auto is_sized = [&](Slot slot) { return facts[slot]->is_sized(); };
    if (!is_sized(whole) || !std::ranges::all_of(node.inputs, is_sized) ||
        may_leave_graph(*schedule.wires[whole]))
      continue;
    const Dims& shape = *facts[whole]->shape;
    if (normalize_axis(concat->axis, shape.size()) + 1 != shape.size()) continue;
    int64_t offset = 0;
    for (const Slot part : node.inputs) {
      if (facts[part]->shape->size() != shape.size()) break;
      if (schedule.wires[part]->has_one_use()) places[part] = {whole, offset, shape.back().value()};
      offset += facts[part]->shape->back().value();
    }
  }
  return places;
}

void plan_memory(const Schedule& schedule, std::span<const Fact* const> facts, const ConcatPlaces& places,
                 Plan& plan) {
  MemoryPlanner(schedule, facts, places, plan).run();
}

}  // namespace sardonyx
