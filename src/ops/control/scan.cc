#include <algorithm>

#include "base/convert.h"
#include "ops/control/iteration.h"
#include "ops/control/subgraph.h"
#include "ops/core/registry.h"
#include "ops/sequence/items.h"
#include "ops/shape/concat.h"
#include "ops/shape/movement.h"

namespace sardonyx {
namespace {

/// A list attribute with an entry for each of `count` inputs or outputs, which are 0 by default.
Ints one_for_each(AttributeReader& attributes, std::string_view name, size_t count) {
  Ints values = attributes.get<Ints>(name, Ints(count, 0));
  require(values.size() == count, "the attribute '{}' must have {} values, but it is {}", name, count,
          values);
  return values;
}

Ints directions(AttributeReader& attributes, std::string_view name, size_t count) {
  Ints values = one_for_each(attributes, name, count);
  require(std::ranges::all_of(values, [](int64_t value) { return value == 0 || value == 1; }),
          "the attribute '{}' may hold only 0 and 1, but it is {}", name, values);
  return values;
}

/// Removes an axis from a tensor's fact, and checks its length against what other inputs say of it.
void take_axis(Fact& fact, int64_t axis, std::optional<Dim>& length) {
  fact = fact.without_values();
  if (!fact.shape) return;
  const auto place = fact.shape->begin() + static_cast<int64_t>(normalize_axis(axis, fact.shape->size()));
  if (length) require(may_equal(*length, *place), "the scanned lengths {} and {} differ", *length, *place);
  length = better_known(length.value_or(*place), *place);
  fact.shape->erase(place);
}

/// Runs a body along its scan inputs. Its arguments are the states, then the scan inputs, then the captures.
class ScanOp : public IteratingOp {
 protected:
  /// `first_argument` is the node's input that holds the first of the arguments.
  ScanOp(AttributeReader& attributes, size_t first_argument) : body_(attributes.subgraph("body")) {
    const Node& node = attributes.node();
    const auto scanned = attributes.get<int64_t>("num_scan_inputs");
    const int64_t given = static_cast<int64_t>(own_input_count(node)) - static_cast<int64_t>(first_argument);
    require(scanned >= 1 && scanned <= given,
            "num_scan_inputs is {}, but the node has {} states and scan inputs", scanned, given);
    state_count_ = given - scanned;
    const size_t results = node.subgraphs()[body_]->outputs().size();
    require(results >= std::max(state_count_, node.outputs().size()),
            "the body must give {} states and the node's {} outputs, but gives {} values", state_count_,
            node.outputs().size(), results);
    scan_output_count_ = results - state_count_;
    input_axes_ = one_for_each(attributes, "scan_input_axes", scanned);
    input_directions_ =
        directions(attributes, attributes.opset() < 9 ? "directions" : "scan_input_directions", scanned);
  }

  size_t state_count() const { return state_count_; }
  size_t scan_output_count() const { return scan_output_count_; }
  /// The number of arguments before the captures.
  size_t own_argument_count() const { return state_count_ + input_axes_.size(); }

  /// Also sets the length of the scan, if any input's shape tells it.
  BodyFacts infer_body(const ShapeContext& context, std::vector<Fact> arguments,
                       std::optional<Dim>& length) const {
    for (size_t i = 0; i < input_axes_.size(); ++i)
      take_axis(arguments[state_count_ + i], input_axes_[i], length);
    return infer_iterations(std::span(arguments).first(state_count_), [&](const std::vector<Fact>& states) {
      std::vector<Fact> inputs = arguments;
      std::ranges::copy(states, inputs.begin());
      return context.infer_subgraph(body_, std::move(inputs));
    });
  }

  /// Scans the whole of the scan inputs, or only their first `limit` positions.
  Iterations scan(const KernelContext& context, const std::vector<Value>& arguments,
                  std::optional<int64_t> limit = std::nullopt) const {
    const auto scanned = [&](size_t i) -> const Tensor& { return arguments[state_count_ + i].tensor(); };
    const int64_t length = scanned(0).dim(input_axes_[0]);
    for (size_t i = 1; i < input_axes_.size(); ++i) {
      const int64_t other = scanned(i).dim(input_axes_[i]);
      require(other == length, "the scanned lengths {} and {} differ", length, other);
    }
    const int64_t steps = limit.value_or(length);
    require(steps >= 0 && steps <= length, "the sequence length {} is outside [0, {}]", steps, length);
    std::vector<Value> inputs = arguments;
    Iterations iterations({inputs.begin(), inputs.begin() + static_cast<int64_t>(state_count_)},
                          scan_output_count_);
    for (int64_t step = 0; step < steps; ++step) {
      std::ranges::move(iterations.states, inputs.begin());
      for (size_t i = 0; i < input_axes_.size(); ++i) {
        inputs[state_count_ + i] =
            layer_of(scanned(i), normalize_axis(input_axes_[i], scanned(i).rank()),
                     input_directions_[i] == 0 ? step : steps - 1 - step, context.pool());
      }
      std::vector<Value> results = context.run_subgraph(body_, inputs);
      iterations.advance(results);
    }
    return iterations;
  }

 private:
  size_t body_;
  size_t state_count_ = 0;
  size_t scan_output_count_ = 0;
  Ints input_axes_;
  Ints input_directions_;
};

class Scan final : public ScanOp {
 public:
  explicit Scan(AttributeReader& attributes)
      : ScanOp(attributes, 0),
        output_axes_(one_for_each(attributes, "scan_output_axes", scan_output_count())),
        output_directions_(directions(attributes, "scan_output_directions", scan_output_count())) {
    const Graph& body = *attributes.node().subgraphs().front();
    for (size_t i = 0; i < scan_output_count(); ++i)
      note_stated_shape(state_count() + i, body.outputs()[state_count() + i], output_axes_[i]);
  }

  void infer(ShapeContext& context) const override {
    forget_outputs(context);
    std::vector<Fact> arguments;
    append_inputs(context, 0, arguments);
    std::optional<Dim> length;
    const BodyFacts facts = infer_body(context, std::move(arguments), length);
    for (size_t i = 0; i < state_count(); ++i) context.set_output(i, facts.states[i]);
    for (size_t i = 0; i < scan_output_count(); ++i)
      context.set_output(state_count() + i,
                         stacked_fact(facts.items[i], length.value_or(Dim::unknown()), output_axes_[i]));
  }

  void compute(KernelContext& context) const override {
    std::vector<Value> arguments;
    append_inputs(context, 0, arguments);
    Iterations iterations = scan(context, arguments);
    set_outputs(context, iterations.states);
    for (size_t i = 0; i < scan_output_count(); ++i) {
      std::vector<Value>& items = iterations.items[i];
      if (output_directions_[i] == 1) std::ranges::reverse(items);
      if (!items.empty())
        context.set_output(state_count() + i, stacked(items, output_axes_[i], context.pool()));
    }
  }

 private:
  Ints output_axes_;
  Ints output_directions_;
};

/// Scan in opset 8: every state, input and output has a leading batch axis, and input 0 may give each sample
/// a shorter length, beyond which its scan outputs are zero.
class BatchedScan final : public ScanOp {
 public:
  explicit BatchedScan(AttributeReader& attributes) : ScanOp(attributes, 1) {}

  void infer(ShapeContext& context) const override {
    forget_outputs(context);
    std::vector<Fact> arguments;
    append_inputs(context, 1, arguments);
    std::optional<Dim> batch;
    std::optional<Dim> length;
    for (size_t i = 0; i < own_argument_count(); ++i) take_axis(arguments[i], 0, batch);
    const BodyFacts facts = infer_body(context, std::move(arguments), length);
    const Dim samples = batch.value_or(Dim::unknown());
    for (size_t i = 0; i < state_count(); ++i)
      context.set_output(i, stacked_fact(facts.states[i], samples, 0));
    for (size_t i = 0; i < scan_output_count(); ++i) {
      const Fact sample = stacked_fact(facts.items[i], length.value_or(Dim::unknown()), 0);
      // Every sample's length may be 0.
      context.set_output(state_count() + i, with_fresh_symbols(stacked_fact(sample, samples, 0)));
    }
  }

  void compute(KernelContext& context) const override {
    std::vector<Value> arguments;
    append_inputs(context, 1, arguments);
    const Tensor& first_scanned = context.input(1 + state_count());
    const int64_t batch = first_scanned.dim(0);
    const int64_t length = first_scanned.dim(1);
    const Ints lengths = context.has_input(0) ? to_ints(context.input(0)) : Ints(batch, length);
    require(std::ssize(lengths) == batch, "there are {} sequence lengths for a batch of {}", lengths.size(),
            batch);

    for (size_t i = 0; i < own_argument_count(); ++i) {
      const int64_t other = context.input(1 + i).dim(0);
      require(other == batch, "the batch sizes {} and {} differ", batch, other);
    }

    std::vector<std::vector<Value>> states(state_count());
    std::vector<Tensor> outputs(scan_output_count());
    for (int64_t sample = 0; sample < batch; ++sample) {
      for (size_t i = 0; i < own_argument_count(); ++i)
        arguments[i] = layer_of(context.input(1 + i), 0, sample, context.pool());
      const Iterations iterations = scan(context, arguments, lengths[sample]);
      for (size_t i = 0; i < states.size(); ++i) states[i].push_back(iterations.states[i]);
      for (size_t i = 0; i < outputs.size() && lengths[sample] > 0; ++i)
        place(stacked(iterations.items[i], 0, context.pool()), sample, batch, length, outputs[i]);
    }
    for (size_t i = 0; i < states.size(); ++i)
      context.set_output(i, batch == 0 ? context.input(1 + i) : stacked(states[i], 0, context.pool()));
    for (size_t i = 0; i < outputs.size(); ++i) context.set_output(states.size() + i, outputs[i]);
  }

 private:
  /// Puts one sample's stacked items into the output, which the first call allocates.
  static void place(const Tensor& items, int64_t sample, int64_t batch, int64_t length, Tensor& output) {
    Shape shape = items.shape();
    shape[0] = length;
    shape.insert(shape.begin(), batch);
    if (output.dtype() == DType::kUndefined) output = zeros(items.dtype(), shape);
    require(output.shape() == shape, "samples give a scan output the shapes {} and {}", output.shape(),
            shape);
    copy_elements(items, 0, output, sample * (output.size() / batch), items.size());
  }
};

std::shared_ptr<const Op> make_scan(AttributeReader& attributes) {
  return attributes.opset() < 9 ? make_op<BatchedScan>(attributes) : make_op<Scan>(attributes);
}

const OpRegistration kRegistration{{"Scan", make_scan, {PrecisionRole::kKept}}};

}  // namespace
}  // namespace sardonyx
