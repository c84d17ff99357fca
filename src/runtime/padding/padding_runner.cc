#include "runtime/padding/padding_runner.h"

#include <algorithm>

#include "runtime/padding/pack.h"
#include "runtime/padding/spill_checks.h"

namespace sardonyx {
namespace {

/// A pack of this many tokens repays reading the weights, and its values still fit the caches.
constexpr int64_t kTokensOfPack = 512;
/// With fewer tokens for each, threads do better to share out the weights.
constexpr int64_t kLeastTokensOfThread = 128;
/// How much longer than the others a thread may work on its own packs.
constexpr double kMostImbalance = 1.08;

/// What packing costs, in multiply-adds: to plan a node, and to call an attention for one sequence.
constexpr double kCostOfNode = 1e5;
constexpr double kCostOfSequence = 2.5e5;
/// A batch is not even looked at unless this share of padding would repay that.
constexpr double kLikelyShare = 0.25;

bool repays_packing(const PaddingAnalysis& analysis, double dropped_share) {
  const auto calls = static_cast<double>(analysis.grid.samples * std::ssize(analysis.attentions));
  return dropped_share * analysis.multiply_adds >
         kCostOfNode * static_cast<double>(analysis.body.size()) + kCostOfSequence * calls;
}

using Sequences = std::vector<const Sequence*>;

struct Deal {
  std::vector<Sequences> packs;
  /// The most tokens in one.
  int64_t largest = 0;
};

/// Makes the packs about equal, by giving the longest sequence that is left to the smallest.
Deal deal_out(const std::vector<Sequence>& all, int64_t count) {
  Sequences sorted;
  for (const Sequence& sequence : all) sorted.push_back(&sequence);
  std::ranges::stable_sort(sorted, std::greater(), &Sequence::count);
  Deal deal{std::vector<Sequences>(std::min(count, std::ssize(all)))};
  std::multimap<int64_t, Sequences*> by_size;
  for (Sequences& pack : deal.packs) by_size.emplace(0, &pack);
  for (const Sequence* sequence : sorted) {
    auto smallest = by_size.extract(by_size.begin());
    smallest.mapped()->push_back(sequence);
    deal.largest = std::max(deal.largest, smallest.key() += sequence->count);
    by_size.insert(std::move(smallest));
  }
  return deal;
}

/// The epilogue, with a check before each attention that reads the body's keys.
RunStage with_checked_scores(const PaddingPlan& plan, float penalty) {
  if (!may_be_outweighed(penalty)) return plan.epilogue;
  Plan checked = *plan.epilogue.plan;
  for (PlannedStep& planned : checked.steps) {
    if (std::ranges::count(plan.analysis.attentions, planned.node) == 0) continue;
    planned.step.run =
        [run = planned.step.run, penalty,
         attention = plan.schedule.nodes[planned.node].node->as<FusedAttention>()](KernelContext& context) {
          check_scores(*attention, context, penalty);
          run(context);
        };
  }
  return {std::make_shared<const Plan>(std::move(checked)), plan.epilogue.releases};
}

void zero_hidden_tokens(const PaddingPlan& plan, std::span<const TokenRun> hidden, std::span<Value> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto zeroed = plan.analysis.zeroed_outputs.find(plan.schedule.outputs[i]);
    if (zeroed == plan.analysis.zeroed_outputs.end()) continue;
    const TokenLayout layout = plan.layout(zeroed->first, zeroed->second);
    for (const TokenRun& run : hidden) zero_tokens(outputs[i].tensor(), layout, run);
  }
}

}  // namespace

std::vector<Value> PaddingRunner::run(std::span<const Value> inputs, const RunContext& context,
                                      FunctionRef<std::vector<Value>()> run_padded) {
  const bool is_watched = context.observer && context.observer->reads_values();
  if (!is_on_ || is_watched || !context.may_split_batch || attentions_.are_all_ones(inputs))
    return run_padded();
  const int threads = context.pool.threads();
  const std::shared_ptr<const KeptPlan> kept =
      plans_.find_or_make([&](const KeptPlan& other) { return other.key.fits(inputs, threads); },
                          [&] { return make_plan(inputs, threads); });
  if (!kept->plan) return run_padded();
  const PaddingPlan& plan = *kept->plan;

  std::optional<StagedRun> run(std::in_place, schedule_, buffers_, inputs, context);
  run->run(plan.masks, stage_executors_);
  const TokenSelection selection = select_tokens(plan, *run);
  std::optional<std::vector<Value>> outputs;
  const double share = static_cast<double>(selection.dropped_count) /
                       static_cast<double>(plan.analysis.grid.samples * plan.analysis.grid.length);
  const bool is_wanted = may_zero_outputs_ ? share > 0 : repays_packing(plan.analysis, share);
  if (is_wanted && !has_large_scores_) outputs = run_packed(plan, selection, *run, context);
  run.reset();
  const bool is_packed = outputs.has_value();
  if (!is_packed) outputs = run_padded();
  for (const Sequence& sequence : selection.sequences) {
    // Unpacking has zeroed what was dropped.
    if (!is_packed || sequence.hidden != sequence.dropped)
      zero_hidden_tokens(plan, sequence.hidden, *outputs);
  }
  return std::move(*outputs);
}

PaddingRunner::KeptPlan PaddingRunner::make_plan(std::span<const Value> inputs, int threads) const {
  assumptions_.check(inputs);
  KeptPlan kept{{.signature = signature_of(inputs), .threads = threads}};
  auto facts = std::make_unique<const ConcreteFacts>(schedule_, kept.key.signature);
  std::optional<PaddingAnalysis> analysis =
      analyze_padding(schedule_, attentions_, *facts, may_zero_outputs_);
  if (analysis && (may_zero_outputs_ || repays_packing(*analysis, kLikelyShare)))
    kept.plan =
        std::make_unique<const PaddingPlan>(schedule_, std::move(facts), std::move(*analysis), threads);
  if (kept.plan && !kept.plan->masks.plan) kept.plan.reset();
  return kept;
}

std::optional<std::vector<Value>> PaddingRunner::run_packed(const PaddingPlan& plan,
                                                            const TokenSelection& selection, StagedRun& run,
                                                            const RunContext& context) try {
  run.run(plan.prologue, stage_executors_);
  run_body(plan, selection, run, context);
  run.run(with_checked_scores(plan, selection.penalty), stage_executors_);
  return run.take_outputs();
} catch (const WildPadding&) {
  return std::nullopt;
} catch (const LargeScores&) {
  if (context.observer) context.observer->abandon_step();
  has_large_scores_ = true;
  return std::nullopt;
}

void PaddingRunner::run_body(const PaddingPlan& plan, const TokenSelection& selection, StagedRun& run,
                             const RunContext& context) {
  std::vector<Tensor> outputs;
  for (const Slot slot : plan.body_outputs)
    outputs.push_back(run.allocate(slot, plan.fact(slot).dtype, to_shape(*plan.fact(slot).shape)));
  const auto run_pack = [&](const Sequences& sequences, ThreadPool& pool) {
    std::unique_ptr<Executor> executor = pack_executors_.take(schedule_, buffers_);
    Pack(plan, run, buffers_, sequences, selection.penalty)
        .run(*executor, {.pool = pool, .observer = context.observer, .may_share_outputs = true}, outputs);
    pack_executors_.give_back(std::move(executor));
  };

  const int64_t tokens = plan.analysis.grid.samples * plan.analysis.grid.length - selection.dropped_count;
  const int64_t threads = context.pool.threads();
  const int64_t count = round_up(ceil_div(tokens, kTokensOfPack), threads);
  const Deal deal = deal_out(selection.sequences, count);
  const bool is_even =
      static_cast<double>(deal.largest * count) <= kMostImbalance * static_cast<double>(tokens);
  if (is_even && tokens >= kLeastTokensOfThread * threads && !context.observer) {
    context.pool.for_each(std::ssize(deal.packs), [&](int64_t index, int /*thread*/) {
      run_pack(deal.packs[index], ThreadPool::serial());
    });
  } else {
    for (const Sequences& pack : deal_out(selection.sequences, count / threads).packs)
      run_pack(pack, context.pool);
  }
  run.release(plan.body_releases);
}

void PaddingRunner::release_memory() {
  plans_.clear();
  stage_executors_.clear();
  pack_executors_.clear();
}

}  // namespace sardonyx
