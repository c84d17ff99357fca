#include "quantizer/tuning/channel_groups.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_set>

#include "ops/core/builder.h"
#include "passes/core/arguments.h"

namespace sardonyx::quantizer::tuning {
namespace {

/// Changing any other would take a copy of it.
bool is_own_constant(const Wire* wire) {
  return wire->constant() && wire->has_one_use() && !wire->producer() && !wire->is_graph_input();
}

std::optional<int64_t> channel_count(const Wire* wire, bool is_image) {
  const std::optional<Dims>& shape = wire->fact.shape;
  if (!shape || shape->size() < 2) return std::nullopt;
  const Dim& channels = is_image ? (*shape)[1] : shape->back();
  return channels.is_known() ? std::optional(channels.value()) : std::nullopt;
}

/// Whether scaling a channel of its inputs by a positive number does the same to its output.
bool passes_scales(const Node& node, bool is_image) {
  if (!is_image || node.outputs().size() != 1) return false;
  if (node.is("Add")) {
    const auto matches_sum = [&](const Wire* term) {
      return channel_count(term, true) && channel_count(term, true) == channel_count(node.output(), true) &&
             term->fact.shape->size() == node.output()->fact.shape->size();
    };
    return std::ranges::all_of(node.inputs(), matches_sum);
  }
  return std::ranges::any_of(std::array{"Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool"},
                             [&](const char* type) { return node.is(type); });
}

bool can_scale_output(const Node& node, bool is_image) {
  if (!(is_image ? node.is("Conv") : node.is("LayerNormalization")) || !node.input(1)->constant() ||
      (node.input(2) && !node.input(2)->constant()))
    return false;
  if (is_image) return is_own_constant(node.input(1));
  const std::optional<int64_t> channels = channel_count(node.output(), false);
  const auto is_vector = [&](const Wire* wire) {
    return !wire || wire->constant()->shape() == Shape{*channels};
  };
  return channels && is_vector(node.input(1)) && is_vector(node.input(2));
}

class GroupFinder {
 public:
  explicit GroupFinder(const std::vector<Unit>& units) {
    for (const Unit& unit : units) {
      for (const Layer& layer : unit.layers) {
        const bool is_shared = std::ranges::count(unit.owners, unit.owners[&layer - unit.layers.data()]) > 1;
        if (!is_table(layer) && !is_shared && is_own_constant(layer.node->input(1)))
          readers_.insert(layer.node);
      }
    }
  }

  void search(Graph& graph, std::vector<ChannelGroup>& groups) {
    for (Node& node : graph.nodes()) {
      for (Graph* subgraph : node.subgraphs()) search(*subgraph, groups);
      if (!readers_.contains(&node) || taken_.contains(&node)) continue;
      ChannelGroup group{.graph = &graph, .is_image = node.is("Conv")};
      const bool is_closed = flood(node.input(0), group);
      taken_.insert(group.readers.begin(), group.readers.end());
      if (!is_closed) group.sources.clear();
      // Between convolutions, a Mul would turn codes into floats and back.
      if (is_closed || !group.is_image) groups.push_back(std::move(group));
    }
  }

 private:
  /// Gathers all that is linked with a wire. Returns whether scales can be folded into all of it.
  bool flood(Wire* start, ChannelGroup& group) const {
    Wires wires{start};
    std::unordered_set<const Wire*> seen{start};
    const auto reach_around = [&](const Node& node) {
      for (const Wires* side : {&node.inputs(), &node.outputs()})
        std::ranges::copy_if(*side, std::back_inserter(wires),
                             [&](Wire* wire) { return seen.insert(wire).second; });
    };
    std::set<std::string> rounded;
    bool is_closed = true;
    for (size_t i = 0; i < wires.size(); ++i) {
      const Wire* wire = wires[i];
      Node* producer = wire->producer();
      if (producer && passes_scales(*producer, group.is_image)) {
        reach_around(*producer);
      } else if (producer && wire == producer->output() && can_scale_output(*producer, group.is_image)) {
        group.sources.push_back(producer);
        if (group.is_image) rounded.insert(activated_output(*producer)->name);
      } else {
        is_closed = false;
      }
      is_closed &= !wire->is_graph_output();
      for (const auto& [node, input] : wire->uses()) {
        if (input == 0 && readers_.contains(node) && node->is("Conv") == group.is_image) {
          group.readers.push_back(node);
          rounded.insert(wire->name);
        } else if (passes_scales(*node, group.is_image)) {
          reach_around(*node);
        } else if (!node->is("Shape")) {
          is_closed = false;
        }
      }
    }
    group.rounded_values.assign(rounded.begin(), rounded.end());
    return is_closed;
  }

  NodeSet readers_;
  NodeSet taken_;
};

void replace_constant(Graph& graph, Node& node, size_t input, Tensor value) {
  Wire* old = node.input(input);
  if (is_own_constant(old)) {
    old->fact.constant = std::move(value);
  } else {
    graph.set_input(node, input, graph.add_constant(std::move(value)));
  }
}

/// Along the first axis.
Tensor divided(const Tensor& values, const std::vector<float>& divisors) {
  Tensor result = values.clone();
  const int64_t length = values.size() / std::ssize(divisors);
  float* out = result.data<float>();
  for (const float divisor : divisors) {
    for (int64_t i = 0; i < length; ++i) *out++ /= divisor;
  }
  return result;
}

Tensor with_scaled_inputs(const Layer& layer, const std::vector<float>& factors) {
  const WeightMatrix weights(layer);
  Tensor result = layer.weights.clone();
  float* out = result.data<float>();
  if (weights.has_adjacent_columns) {
    for (const float factor : factors) {
      for (int64_t column = 0; column < weights.columns; ++column) *out++ *= factor;
    }
    return result;
  }
  for (int64_t column = 0; column < weights.columns; ++column) {
    const float* factor = &factors[weights.operand(0, column) / weights.taps];
    for (int64_t k = 0; k < weights.depth; k += weights.taps, ++factor) {
      for (int64_t tap = 0; tap < weights.taps; ++tap) *out++ *= *factor;
    }
  }
  return result;
}

}  // namespace

std::vector<ChannelGroup> find_channel_groups(Model& model, const std::vector<Unit>& units) {
  std::vector<ChannelGroup> groups;
  GroupFinder(units).search(model.graph, groups);
  return groups;
}

Layer current_layer(const Node& reader) {
  const bool has_filters_first = reader.is("Conv") || attribute_or<int64_t>(reader, "transB", 0) != 0;
  return {.name = reader.output()->name,
          .node = &reader,
          .input = reader.input(0)->name,
          .weights = *reader.input(1)->constant(),
          .channel_axis = has_filters_first ? 0 : 1};
}

void move_into_weights(const ChannelGroup& group, const std::vector<float>& factors, int opset) {
  Graph& graph = *group.graph;
  for (Node* source : group.sources) {
    for (const size_t input : {1, 2}) {
      if (const Wire* wire = source->input(input))
        replace_constant(graph, *source, input, divided(*wire->constant(), factors));
    }
  }
  for (Node* reader : group.readers)
    replace_constant(graph, *reader, 1, with_scaled_inputs(current_layer(*reader), factors));
  if (!group.sources.empty()) return;

  const Tensor ones = Tensor::of({std::ssize(factors)}, std::vector<float>(factors.size(), 1));
  Builder builder(graph, nullptr, opset);
  Wire* scaled =
      builder.add("Mul", {group.readers.front()->input(0), builder.constant(divided(ones, factors))});
  for (Node* reader : group.readers) graph.set_input(*reader, 0, scaled);
}

const Wire* activated_output(const Node& conv) {
  const Wire* result = conv.output();
  const Node* next = result->has_one_use() ? result->uses().front().node : nullptr;
  return next && (next->is("Relu") || next->is("Clip")) && next->input(0) == result ? next->output() : result;
}

}  // namespace sardonyx::quantizer::tuning
