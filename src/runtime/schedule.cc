#include "runtime/schedule.h"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <unordered_map>

#include "base/platform/page_return.h"
#include "ops/core/inference.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

/// Loading passes over a fault in a branch, and one that only rewriting reveals, but a kernel trusts the
/// shapes of the weights that it packs. If such a node ever runs, planning reports the fault.
bool has_faulty_weights(const Node& node) try {
  if (std::ranges::any_of(node.inputs(), [](const Wire* wire) { return wire && wire->constant(); }))
    infer_outputs(*node.op, input_facts(node), node.outputs().size());
  return false;
} catch (const Error&) {
  return true;
}

std::unique_ptr<Kernel> compile(const Node& node, const ProgramOptions& options, ThreadPool& pool) {
  const bool is_tuned = options.optimization != OptimizationLevel::kNone || options.tunes_each_node;
  if (!is_tuned || has_faulty_weights(node)) return nullptr;
  for (const auto& provider : options.providers) {
    if (std::unique_ptr<Kernel> kernel = provider->compile(node, pool)) return kernel;
  }
  return nullptr;
}

/// For the constants that no kernel has packed.
void hold_constants(Graph& graph, const ProgramOptions& options) {
  const PageReturn page_return;
  for (Wire& wire : graph.wires()) {
    if (!wire.constant()) continue;
    for (const auto& provider : options.providers) wire.fact.constant = provider->hold(*wire.constant());
  }
}

/// Gives a schedule's nodes their kernels, in order.
class Compiler {
 public:
  explicit Compiler(const BareSchedule& bare)
      : schedule_(bare.schedule), next_(bare.graph.nodes().begin()), packed_uses_(schedule_.wires.size()) {}

  /// From 0 to 1.
  double progress() const {
    return done_ == schedule_.nodes.size()
               ? 1
               : static_cast<double>(done_) / static_cast<double>(schedule_.nodes.size());
  }

  void compile_next(const ProgramOptions& options, ThreadPool& pool) {
    Node& node = *next_++;
    ScheduledNode& scheduled = schedule_.nodes[done_++];
    scheduled.subprograms = Program::of_subgraphs(node, options, pool);
    if (!scheduled.is_folded) scheduled.kernel = compile(node, options, pool);
    const PageReturn page_return;
    for (size_t i = 0; scheduled.kernel && i < node.inputs().size(); ++i) {
      Wire* wire = node.input(i);
      if (!wire || !scheduled.kernel->has_packed(i) || wire->is_graph_output()) continue;
      if (++packed_uses_[scheduled.inputs[i]] == wire->uses().size()) wire->fact.constant.reset();
    }
  }

 private:
  Schedule& schedule_;
  std::list<Node>::iterator next_;
  size_t done_ = 0;
  std::vector<size_t> packed_uses_;
};

}  // namespace

Schedule::Schedule(Graph& graph, const ProgramOptions& options, ThreadPool& pool, const NodeSet& folded)
    : Schedule(graph, folded) {
  add_kernels(std::array{BareSchedule{graph, *this}}, options, pool);
}

Schedule::Schedule(Graph& graph, const NodeSet& folded) {
  std::pmr::monotonic_buffer_resource table_memory;
  std::pmr::unordered_map<const Wire*, Slot> slots(graph.wires().size(), &table_memory);
  slots[nullptr] = kNoSlot;
  for (const Wire& wire : graph.wires()) {
    slots[&wire] = static_cast<Slot>(wires.size());
    wires.push_back(&wire);
  }
  for (const Wire* wire : graph.inputs()) inputs.push_back(wire->constant() ? kNoSlot : slots.at(wire));
  for (const GraphOutput& output : graph.outputs()) outputs.push_back(slots.at(output.wire));
  states = find_states(graph);

  nodes.reserve(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    ScheduledNode& scheduled = nodes.emplace_back(ScheduledNode{&node});
    for (const Wire* wire : node.inputs()) scheduled.inputs.push_back(slots.at(wire));
    for (const Wire* wire : node.outputs()) scheduled.outputs.push_back(slots.at(wire));
    scheduled.is_folded = folded.contains(&node);
  }
}

void add_kernels(std::span<const BareSchedule> schedules, const ProgramOptions& options, ThreadPool& pool) {
  std::vector<Compiler> compilers(schedules.begin(), schedules.end());
  while (!compilers.empty()) {
    Compiler& last = *std::ranges::min_element(compilers, {}, &Compiler::progress);
    if (last.progress() == 1) break;
    last.compile_next(options, pool);
  }
  for (const BareSchedule& bare : schedules) hold_constants(bare.graph, options);
}

Step plan_step(const ScheduledNode& node, const StepShapes& shapes) {
  const auto has_elements = [](const Fact& fact) { return product(*fact.shape) != 0; };
  const bool has_work = std::ranges::any_of(shapes.outputs, has_elements);
  if (Step step = node.kernel && has_work ? node.kernel->plan(shapes) : Step{};
      step.run || step.enqueue || step.is_view)
    return step;
  const Op* op = node.node->op.get();
  // A target that only the run will know must still be checked.
  const bool expands_nothing = node.node->is("Expand") && shapes.inputs[1]->constant &&
                               shapes.inputs[0]->shape == shapes.outputs[0].shape;
  return {.description = "portable",
          .run = [op](KernelContext& context) { run_portable(*op, context); },
          .is_view = op->is_view() || expands_nothing};
}

void fail_in_node(const Node& node, std::span<const Fact* const> inputs, const Error& error) {
  // What fails in a region has named its own node.
  if (node.is("Region")) throw error;
  if (node.domain != kInternalDomain)
    throw Error(error.code(), describe_failure(to_string(node), inputs, error.what()));
  // The name and inputs of an internal operator, whose axes may be in another order, would only mislead.
  const std::vector<std::string> origins = origins_of(node);
  const std::string names = join(origins, "', '");
  // More names than this would bury the cause, so they follow it.
  constexpr size_t kMostLeadingNames = 2;
  if (origins.size() <= kMostLeadingNames) {
    const std::string nodes = format_text("node{} '{}'", origins.size() == 1 ? "" : "s", names);
    throw Error(error.code(), describe_failure(nodes, {}, error.what()));
  }
  throw Error(error.code(), format_text("In fused nodes: {} (the nodes are '{}')", error.what(), names));
}

}  // namespace sardonyx
