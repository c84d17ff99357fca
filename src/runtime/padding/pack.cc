#include "runtime/padding/pack.h"

#include <algorithm>

#include "ops/shape/movement.h"
#include "runtime/padding/spill_checks.h"
#include "runtime/plan/memory_plan.h"

namespace sardonyx {
namespace {

/// The rows and columns of a mask that belong to a sequence's kept tokens.
Tensor mask_of(const Tensor& mask, const Sequence& sequence) {
  constexpr size_t kRank = 4;
  Shape whole = mask.shape();
  whole.insert(whole.begin(), kRank - whole.size(), 1);
  const auto [samples, heads, rows, columns] = std::tuple(whole[0], whole[1], whole[2], whole[3]);
  Tensor own(mask.dtype(), {1, heads, rows == 1 ? 1 : sequence.count, columns == 1 ? 1 : sequence.count});
  const std::vector<TokenRun> only{{.count = 1}};
  int64_t written = 0;
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t matrix = (samples == 1 ? 0 : sequence.sample) * heads + head;
    for (const TokenRun& queries : rows == 1 ? only : sequence.kept) {
      for (int64_t row = queries.first; row < queries.first + queries.count; ++row) {
        for (const TokenRun& keys : columns == 1 ? only : sequence.kept) {
          copy_elements(mask, (matrix * rows + row) * columns + keys.first, own, written, keys.count);
          written += keys.count;
        }
      }
    }
  }
  return own;
}

/// One sequence's part of a packed tensor. It is a view where it can be.
class SequencePart {
 public:
  SequencePart(const PaddingPlan& plan, Slot slot, Tensor packed, int64_t tokens, const TokenRun& run,
               const BufferPool& buffers)
      : packed_(std::move(packed)),
        run_(run),
        layout_(plan.layout(slot, plan.analysis.packed.at(slot)).packed(tokens)) {
    Shape shape = packed_.shape();
    shape[plan.analysis.packed.at(slot).position.axis] = run.count;
    own_ = is_view() ? Tensor(DType::kFloat32, std::move(shape), packed_.data<float>() + layout_.start(run))
                     : buffers.take(DType::kFloat32, std::move(shape));
  }

  Tensor read() {
    if (!is_view())
      copy_tokens(packed_, layout_, run_, own_, layout_.packed(run_.count), {.count = run_.count});
    return own_;
  }
  const Tensor& place() const { return own_; }
  void write_back() {
    if (!is_view())
      copy_tokens(own_, layout_.packed(run_.count), {.count = run_.count}, packed_, layout_, run_);
  }

 private:
  bool is_view() const { return layout_.keeps_runs_together(); }

  Tensor packed_;
  TokenRun run_;
  TokenLayout layout_;
  Tensor own_;
};

/// Expand's own kernel reads the target, which has the padded lengths.
void expand(KernelContext& context) {
  const Tensor& input = context.input(0);
  Tensor& output = context.output();
  copy_box(context.pool(), output.shape(), input, {0, broadcast_strides(input.shape(), output.shape())},
           output, {0, strides_of(output.shape())});
}

void run_alone(const ScheduledNode& node, std::span<const Value> inputs, Value output, ThreadPool& pool,
               const BufferPool& buffers, float penalty) {
  std::vector<const Value*> given;
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> known;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_given = inputs[i].is_tensor();
    if (is_given) facts[i] = Fact::tensor(inputs[i].tensor().dtype(), to_dims(inputs[i].tensor().shape()));
    given.push_back(is_given ? &inputs[i] : nullptr);
    known.push_back(is_given ? &facts[i] : nullptr);
  }
  const std::array result{Fact::tensor(DType::kFloat32, to_dims(output.tensor().shape()))};
  const Step step = plan_step(node, {known, result, pool.threads()});
  const std::shared_ptr<void> scratch = buffers.take(step.scratch_bytes);
  const std::array outputs{&output};
  KernelContext context(given, outputs, pool, nullptr, static_cast<std::byte*>(scratch.get()));
  check_scores(*node.node->as<FusedAttention>(), context, penalty);
  step.run(context);
}

}  // namespace

Pack::Pack(const PaddingPlan& plan, const StagedRun& run, const BufferPool& buffers,
           std::span<const Sequence* const> sequences, float penalty)
    : plan_(plan), run_(run), buffers_(buffers), sequences_(sequences), penalty_(penalty) {
  for (const Sequence* sequence : sequences) tokens_ += sequence->count;
}

void Pack::run(Executor& executor, const RunContext& context, std::span<const Tensor> outputs) {
  std::vector<Value> inputs;
  for (const Slot slot : plan_.body_inputs)
    inputs.emplace_back(plan_.analysis.packed.contains(slot) ? packed(slot) : plan_.tensor(run_, slot));
  // The plan points to this pack, and the executor never runs it again.
  executor.use(std::make_shared<const Plan>(make_plan(context.pool.threads())));
  const std::vector<Value> results = executor.run(inputs, context);
  for (size_t i = 0; i < results.size(); ++i) unpack(results[i].tensor(), plan_.body_outputs[i], outputs[i]);
}

Tensor Pack::packed(Slot slot) const {
  const Tensor& whole = plan_.tensor(run_, slot);
  const TokenAxes& axes = plan_.analysis.packed.at(slot);
  const TokenLayout layout = plan_.layout(slot, axes);
  check_dropped_tokens(whole, layout, sequences_, penalty_);
  Tensor result =
      buffers_.take(whole.dtype(), packed_shape(whole.shape(), axes, plan_.analysis.grid, tokens_));
  int64_t next = 0;
  for (const Sequence* sequence : sequences_) {
    for (const TokenRun& run : sequence->kept)
      copy_tokens(whole, layout, run, result, layout.packed(tokens_),
                  {0, std::exchange(next, next + run.count), run.count});
  }
  return result;
}

void Pack::unpack(const Tensor& packed, Slot slot, Tensor whole) const {
  const TokenLayout layout = plan_.layout(slot, plan_.analysis.packed.at(slot));
  int64_t next = 0;
  for (const Sequence* sequence : sequences_) {
    for (const TokenRun& run : sequence->kept)
      copy_tokens(packed, layout.packed(tokens_), {0, std::exchange(next, next + run.count), run.count},
                  whole, layout, run);
    for (const TokenRun& run : sequence->dropped) zero_tokens(whole, layout, run);
  }
}

Plan Pack::make_plan(int threads) {
  // The shape rules have accepted the padded shapes, and every node treats each token alone.
  std::vector<const Fact*> facts = plan_.facts->by_slot();
  std::vector<Fact> packed_facts;
  packed_facts.reserve(plan_.analysis.packed.size());
  const auto as_packed = [&](const Fact& fact, const TokenAxes& axes) {
    return Fact::tensor(fact.dtype,
                        to_dims(packed_shape(to_shape(*fact.shape), axes, plan_.analysis.grid, tokens_)));
  };
  for (const auto& [slot, axes] : plan_.analysis.packed)
    facts[slot] = &packed_facts.emplace_back(as_packed(*facts[slot], axes));

  Plan plan{.threads = threads, .inputs = plan_.body_inputs};
  for (const size_t index : plan_.analysis.body) {
    const ScheduledNode& node = plan_.schedule.nodes[index];
    PlannedStep& planned = plan.steps.emplace_back(PlannedStep{PlannedStep::Mode::kKernel, index});
    if (const auto* attention = node.node->as<FusedAttention>()) {
      planned.step = {"attention by sequence",
                      [this, &node](KernelContext& context) { attend(node, context); }};
      const FusedAttention::Geometry geometry = attention->geometry(plan_.facts->inputs(node));
      int64_t scores = 0;
      for (const Sequence* sequence : sequences_)
        scores += sequence->count * sequence->count * geometry.heads;
      planned.multiply_adds = scores * (geometry.key_features + geometry.value_features);
      continue;
    }
    std::vector<const Fact*> inputs;
    for (const Slot slot : node.inputs) inputs.push_back(slot == kNoSlot ? nullptr : facts[slot]);
    std::vector<Fact> outputs;
    for (const Fact& output : plan_.facts->outputs(index))
      outputs.push_back(as_packed(output, plan_.analysis.packed.at(node.outputs[0])));
    planned.step =
        node.node->is("Expand") ? Step{"expand", expand} : plan_step(node, {inputs, outputs, threads});
    if (planned.step.is_view) planned.mode = PlannedStep::Mode::kView;
  }
  for (const Slot slot : plan_.body_outputs)
    plan.outputs.push_back({slot, facts[slot]->dtype, to_shape(*facts[slot]->shape)});
  plan_memory(plan_.schedule, facts, {}, plan);
  return plan;
}

const std::vector<Tensor>& Pack::masks_of(Slot slot) {
  std::vector<Tensor>& masks = masks_[slot];
  while (masks.size() < sequences_.size())
    masks.push_back(mask_of(plan_.tensor(run_, slot), *sequences_[masks.size()]));
  return masks;
}

void Pack::attend(const ScheduledNode& node, KernelContext& context) {
  TokenRun run;
  for (size_t number = 0; number < sequences_.size(); ++number) {
    run = {0, run.first + run.count, sequences_[number]->count};
    std::vector<Value> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i <= FusedAttention::kValue) {
        inputs[i] = SequencePart(plan_, node.inputs[i], context.input(i), tokens_, run, buffers_).read();
      } else if (context.has_input(i)) {
        inputs[i] =
            std::ranges::count(kMaskInputs, i) != 0 ? masks_of(node.inputs[i])[number] : context.input(i);
      }
    }
    SequencePart output(plan_, node.outputs[0], context.output(), tokens_, run, buffers_);
    run_alone(node, inputs, output.place(), context.pool(), buffers_, penalty_);
    output.write_back();
  }
}

}  // namespace sardonyx
