#include "runtime/plan/stages.h"

#include <algorithm>

#include "runtime/plan/concrete_facts.h"

namespace sardonyx {

StageCutter::StageCutter(const Schedule& schedule, std::span<const size_t> nodes)
    : schedule_(schedule),
      nodes_(nodes),
      made_at_(schedule.wires.size(), kNever),
      last_read_(made_at_.size()) {
  for (size_t time = 0; time < nodes.size(); ++time) {
    for (const Slot slot : schedule.nodes[nodes[time]].inputs) {
      if (slot != kNoSlot) last_read_[slot] = time;
    }
    for (const Slot slot : schedule.nodes[nodes[time]].outputs) {
      if (slot != kNoSlot) made_at_[slot] = time;
    }
  }
  for (const Slot slot : schedule.outputs) last_read_[slot] = kNever;
}

bool StageCutter::makes_all_outputs() const {
  std::vector<Slot> outputs = schedule_.outputs;
  std::ranges::sort(outputs);
  return std::ranges::adjacent_find(outputs) == outputs.end() &&
         std::ranges::none_of(outputs, [&](Slot slot) { return made_at_[slot] == kNever; });
}

std::vector<Slot> StageCutter::operands(Stretch stretch) const {
  std::vector<Slot> read;
  for (const size_t index : nodes_of(stretch)) {
    std::ranges::copy_if(schedule_.nodes[index].inputs, std::back_inserter(read), [&](Slot slot) {
      return slot != kNoSlot && (made_at_[slot] < stretch.begin || made_at_[slot] == kNever);
    });
  }
  std::ranges::sort(read);
  read.erase(std::ranges::unique(read).begin(), read.end());
  return read;
}

std::vector<Slot> StageCutter::results(Stretch stretch) const {
  std::vector<Slot> made;
  for (const size_t index : nodes_of(stretch)) {
    std::ranges::copy_if(schedule_.nodes[index].outputs, std::back_inserter(made),
                         [&](Slot slot) { return slot != kNoSlot && last_read_[slot] >= stretch.end; });
  }
  return made;
}

std::vector<Slot> StageCutter::releases(Stretch stretch) const {
  std::vector<Slot> slots = operands(stretch);
  std::erase_if(slots,
                [&](Slot slot) { return made_at_[slot] == kNever || last_read_[slot] >= stretch.end; });
  return slots;
}

RunStage StageCutter::plan(Stretch stretch, const ConcreteFacts& facts, int threads) const {
  Plan plan{.threads = threads};
  for (const Slot slot : operands(stretch)) {
    const Wire& wire = *schedule_.wires[slot];
    if (made_at_[slot] != kNever || (wire.is_graph_input() && !wire.constant())) {
      plan.inputs.push_back(slot);
    } else if (wire.producer()) {
      plan.constants.emplace_back(slot, *facts.by_slot()[slot]->constant);
    }
  }
  add_steps(schedule_, facts, nodes_of(stretch), results(stretch), plan);
  return {std::make_shared<const Plan>(std::move(plan)), releases(stretch)};
}

}  // namespace sardonyx
