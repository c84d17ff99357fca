// Loop and SequenceMap, and the reasoning about iterations that Scan shares with them.
#include <algorithm>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/control/iteration.h"
#include "ops/control/subgraph.h"
#include "ops/core/registry.h"
#include "ops/sequence/items.h"
#include "ops/shape/concat.h"

namespace sardonyx {
namespace {

Fact type_of(const Fact& fact) { return either(fact, {}); }

/// Withdraws what `assumed` claims of a state that the next iteration's does not keep. Returns whether there
/// was any such claim. A length that no longer equals the initial one is a symbol that claims nothing.
bool withdraw_broken_claims(Fact& assumed, const Fact& initial, const Fact& next) {
  const Fact joined = either(assumed, next);
  if (!joined.shape) {
    const bool had_shape = assumed.shape.has_value();
    const bool learns_type = onnx_type_name(assumed) != onnx_type_name(joined);
    assumed = type_of(joined);
    return had_shape || learns_type;
  }
  bool withdrew = false;
  for (size_t axis = 0; axis < joined.shape->size(); ++axis) {
    Dim& length = (*assumed.shape)[axis];
    if (length != (*initial.shape)[axis] || length == (*next.shape)[axis]) continue;
    length = Dim::unknown();
    withdrew = true;
  }
  return withdrew;
}

/// A state after the loop, from what holds before each iteration and after it.
Fact final_state(Fact assumed, const Fact& initial, const Fact& next) {
  // The standard lets a body turn an optional sequence into a sequence, and types the result so.
  if (assumed.kind == Fact::Kind::kOptional && next.kind == Fact::Kind::kSequence) return type_of(next);
  // A length that varies is, after the last iteration, no longer the one that the body and its items saw.
  for (size_t axis = 0; assumed.shape && axis < assumed.shape->size(); ++axis) {
    if ((*assumed.shape)[axis] != (*initial.shape)[axis]) (*assumed.shape)[axis] = Dim::unknown();
  }
  return assumed;
}

}  // namespace

BodyFacts infer_iterations(std::span<const Fact> initial_states,
                           FunctionRef<std::vector<Fact>(const std::vector<Fact>&)> infer_body) {
  std::vector<Fact> states;
  for (const Fact& state : initial_states)
    states.push_back(state.is_tensor() ? state.without_values() : type_of(state));
  std::vector<Fact> results;
  for (bool changed = true; changed;) {
    results = infer_body(states);
    changed = false;
    for (size_t i = 0; i < states.size(); ++i)
      changed |= withdraw_broken_claims(states[i], initial_states[i], results.at(i));
  }
  for (size_t i = 0; i < states.size(); ++i)
    states[i] = final_state(states[i], initial_states[i], results[i]);
  results.erase(results.begin(), results.begin() + std::ssize(states));
  return {std::move(states), std::move(results)};
}

Fact stacked_fact(const Fact& item, const Dim& count, int64_t axis) {
  require(item.is_tensor(), "a scan output must be a tensor, but the body gives {}", item);
  // Without iterations a symbolic length becomes 0, whatever it would have been.
  Fact fact = count.is_known() && count.value() > 0 ? item.without_values() : with_fresh_symbols(item);
  if (fact.shape) {
    const auto added = static_cast<int64_t>(normalize_axis(axis, fact.shape->size() + 1));
    fact.shape->insert(fact.shape->begin() + added, count);
  }
  return fact;
}

Tensor IteratingOp::empty_output(size_t output, const Fact& fact) const {
  const auto found = stated_shapes_.find(output);
  const Dims stated = found == stated_shapes_.end() ? Dims{0} : found->second;
  const Dims inferred = fact.shape.value_or(stated);
  Shape shape(inferred.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool takes_stated = !inferred[axis].is_known() && stated.size() == shape.size();
    const Dim& length = takes_stated ? stated[axis] : inferred[axis];
    shape[axis] = length.is_known() ? length.value() : 0;
  }
  return zeros(fact.dtype, std::move(shape));
}

void IteratingOp::note_stated_shape(size_t output, const GraphOutput& item, int64_t axis) {
  if (!item.declared || !item.declared->shape) return;
  const int64_t rank = std::ssize(*item.declared->shape) + 1;
  if (axis >= -rank && axis < rank) stated_shapes_[output] = *stacked_fact(*item.declared, 0, axis).shape;
}

void Iterations::advance(std::span<Value> results) {
  require(results.size() == states.size() + items.size(), "the body gives {} values, but {} were expected",
          results.size(), states.size() + items.size());
  std::ranges::move(results.first(states.size()), states.begin());
  for (size_t i = 0; i < items.size(); ++i) items[i].push_back(std::move(results[states.size() + i]));
}

namespace {

/// The node's inputs are the trip count, the condition and the states. The body takes the iteration's number,
/// the condition and the states, and gives the condition, the states and the items. As in ONNX Runtime, the
/// body's condition counts even where the node has none.
class Loop final : public IteratingOp {
 public:
  explicit Loop(AttributeReader& attributes)
      : body_(attributes.subgraph("body")), first_capture_(own_input_count(attributes.node())) {
    const Node& node = attributes.node();
    const Graph& body = *node.subgraphs()[body_];
    has_trip_count_ = first_capture_ > 0 && node.input(0);
    has_condition_ = first_capture_ > 1 && node.input(1);
    state_count_ = std::max(first_capture_, kFirstState) - kFirstState;
    const size_t body_inputs = body.inputs().size() - node.capture_count;
    require(body_inputs == kFirstState + state_count_,
            "the body must take an iteration number, a condition and {} states, but takes {} values",
            state_count_, body_inputs);
    require(body.outputs().size() > std::max(state_count_, node.outputs().size()),
            "the body must give a condition, {} states and the node's {} outputs, but gives {} values",
            state_count_, node.outputs().size(), body.outputs().size());
    scan_output_count_ = body.outputs().size() - 1 - state_count_;
    for (size_t i = state_count_; i < state_count_ + scan_output_count_; ++i)
      note_stated_shape(i, body.outputs()[1 + i], 0);
    number_shape_ = single_value_shape(*body.inputs()[0]);
    condition_shape_ = single_value_shape(*body.inputs()[1]);
  }

  void infer(ShapeContext& context) const override {
    forget_outputs(context);
    std::vector<Fact> initial;
    for (size_t i = 0; i < state_count_; ++i) initial.push_back(context.input(kFirstState + i));
    bool may_stop_early = true;
    const BodyFacts facts = infer_iterations(initial, [&](const std::vector<Fact>& states) {
      std::vector<Fact> inputs{Fact::tensor(DType::kInt64, to_dims(number_shape_)),
                               Fact::tensor(DType::kBool, to_dims(condition_shape_))};
      inputs[1].constant = true_condition();
      inputs.insert(inputs.end(), states.begin(), states.end());
      append_inputs(context, first_capture_, inputs);
      std::vector<Fact> results = context.infer_subgraph(body_, std::move(inputs));
      may_stop_early = !is_always_true(results.front());
      results.erase(results.begin());
      return results;
    });
    may_stop_early |= has_condition_ && !is_always_true(context.input(1));
    const Dim count = may_stop_early ? Dim::unknown() : trip_count(context);
    for (size_t i = 0; i < state_count_; ++i) context.set_output(i, facts.states[i]);
    for (size_t i = 0; i < scan_output_count_; ++i)
      context.set_output(state_count_ + i, stacked_fact(facts.items[i], count, 0));
  }

  void compute(KernelContext& context) const override {
    const int64_t trips = has_trip_count_ ? to_int(context.input(0)) : INT64_MAX;
    bool condition = !has_condition_ || is_true(context.input(1));
    std::vector<Value> inputs(kFirstState);
    append_inputs(context, std::min(first_capture_, kFirstState), inputs);
    const auto states = std::span(inputs).subspan(kFirstState, state_count_);
    Iterations iterations({states.begin(), states.end()}, scan_output_count_);
    inputs[1] = true_condition();
    for (int64_t number = 0; number < trips && condition; ++number) {
      inputs[0] = Tensor::of<int64_t>(number_shape_, {number});
      std::ranges::move(iterations.states, states.begin());
      std::vector<Value> results = context.run_subgraph(body_, inputs);
      condition = is_true(results.front().tensor());
      iterations.advance(std::span(results).subspan(1));
    }
    set_outputs(context, iterations.states);
    for (size_t i = 0; i < scan_output_count_; ++i) {
      const std::vector<Value>& items = iterations.items[i];
      if (!items.empty()) context.set_output(state_count_ + i, stacked(items, 0, context.pool()));
    }
  }

 private:
  static constexpr size_t kFirstState = 2;

  /// The standard says "scalar", but some exporters write bodies for a vector of one.
  static Shape single_value_shape(const Wire& input) {
    const bool is_vector = input.declared && input.declared->shape && input.declared->shape->size() == 1;
    return is_vector ? Shape{1} : Shape{};
  }

  static bool is_always_true(const Fact& condition) {
    return condition.constant && is_true(*condition.constant);
  }

  /// The body runs only while the condition is true.
  Tensor true_condition() const { return Tensor::of<bool>(condition_shape_, {true}); }

  Dim trip_count(const ShapeContext& context) const {
    const std::optional<Dims> given = has_trip_count_ ? context.input(0).known_elements() : std::nullopt;
    return given && given->size() == 1 ? max(given->front(), 0) : Dim::unknown();
  }

  size_t body_;
  size_t first_capture_;
  bool has_trip_count_ = false;
  bool has_condition_ = false;
  size_t state_count_ = 0;
  size_t scan_output_count_ = 0;
  Shape number_shape_;
  Shape condition_shape_;
};

/// The body takes one item of each sequence input, and each other input whole.
class SequenceMap final : public Op {
 public:
  explicit SequenceMap(AttributeReader& attributes)
      : body_(attributes.subgraph("body")), first_capture_(own_input_count(attributes.node())) {}

  void infer(ShapeContext& context) const override {
    forget_outputs(context);
    std::vector<Fact> inputs;
    append_inputs(context, 0, inputs);
    for (size_t i = 0; i < first_capture_; ++i) {
      if (i == 0 || inputs[i].kind == Fact::Kind::kSequence) inputs[i] = item_fact(context, i);
    }
    const std::vector<Fact> items = context.infer_subgraph(body_, std::move(inputs));
    require(items.size() == context.output_count(), "the node has {} outputs, but its body gives {}",
            context.output_count(), items.size());
    for (size_t i = 0; i < items.size(); ++i) context.set_output(i, sequence_fact(items[i]));
  }

  void compute(KernelContext& context) const override {
    std::vector<Value> inputs;
    append_inputs(context, 0, inputs);
    const size_t count = inputs.front().items().size();
    std::vector<size_t> sequences;
    for (size_t i = 0; i < first_capture_; ++i) {
      if (inputs[i].kind() != Value::Kind::kSequence) continue;
      require(inputs[i].items().size() == count, "input {} has {} items, but input 0 has {}", i,
              inputs[i].items().size(), count);
      sequences.push_back(i);
    }
    Iterations iterations({}, context.output_count());
    for (size_t position = 0; position < count; ++position) {
      for (const size_t i : sequences) inputs[i] = context.input_value(i).items()[position];
      std::vector<Value> results = context.run_subgraph(body_, inputs);
      iterations.advance(results);
    }
    for (size_t i = 0; i < context.output_count(); ++i)
      context.set_output(i, Value::sequence(std::move(iterations.items[i])));
  }

 private:
  size_t body_;
  size_t first_capture_;
};

const OpRegistration kRegistration{
    {"Loop", make_op<Loop>, {PrecisionRole::kKept}},
    {"SequenceMap", make_op<SequenceMap>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
