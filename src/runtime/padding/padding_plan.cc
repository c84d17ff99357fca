#include "runtime/padding/padding_plan.h"

namespace sardonyx {

PaddingPlan::PaddingPlan(const Schedule& whole, std::unique_ptr<const ConcreteFacts> known,
                         PaddingAnalysis found, int threads)
    : schedule(whole), facts(std::move(known)), analysis(std::move(found)) {
  std::vector<size_t> nodes;
  const auto append = [&](const std::vector<size_t>& group) {
    nodes.insert(nodes.end(), group.begin(), group.end());
    return Stretch{nodes.size() - group.size(), nodes.size()};
  };
  const Stretch of_masks = append(analysis.mask_nodes);
  const Stretch of_prologue = append(analysis.prologue);
  const Stretch of_body = append(analysis.body);
  const Stretch of_epilogue = append(analysis.epilogue);
  const StageCutter cutter(schedule, nodes);
  if (!cutter.makes_all_outputs()) return;
  masks = cutter.plan(of_masks, *facts, threads);
  prologue = cutter.plan(of_prologue, *facts, threads);
  epilogue = cutter.plan(of_epilogue, *facts, threads);
  body_inputs = cutter.operands(of_body);
  std::erase_if(body_inputs, [&](Slot slot) {
    const Wire& wire = *schedule.wires[slot];
    return !wire.producer() && !wire.is_graph_input() && !wire.constant();
  });
  body_outputs = cutter.results(of_body);
  body_releases = cutter.releases(of_body);
}

const Tensor& PaddingPlan::tensor(const StagedRun& run, Slot slot) const {
  const Value* value = run.find(slot);
  return value ? value->tensor() : fact(slot).constant.value();
}

}  // namespace sardonyx
