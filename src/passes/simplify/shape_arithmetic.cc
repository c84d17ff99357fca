#include "passes/simplify/shape_arithmetic.h"

#include <algorithm>

#include "ops/core/builder.h"
#include "ops/core/inference.h"
#include "ops/fused/lengths.h"

namespace sardonyx {
namespace {

// Keeps the search for a length short in a model that has very many.
constexpr size_t kMostSources = 128;

class LengthSources {
 public:
  void note(Wire* wire) {
    if (!wire || !wire->fact.is_tensor() || !wire->fact.shape) return;
    const Dims& shape = *wire->fact.shape;
    for (size_t axis = 0; axis < shape.size() && sources_.size() < kMostSources; ++axis) {
      if (!shape[axis].is_known() && !find(shape[axis]))
        sources_.push_back({shape[axis], wire, static_cast<int64_t>(axis)});
    }
  }

  /// A node that gives the elements of `fact`, or null if some length has no source.
  Wire* build(const Fact& fact, Builder& builder) {
    Wires inputs;
    std::vector<Lengths::Element> elements;
    for (const Dim& length : *fact.elements) {
      if (length.is_known()) {
        elements.push_back({std::nullopt, length.value()});
        continue;
      }
      const Source* source = find(length);
      if (!source) return nullptr;
      const size_t input = std::ranges::find(inputs, source->wire) - inputs.begin();
      if (input == inputs.size()) inputs.push_back(source->wire);
      elements.push_back({input, source->axis});
    }
    const auto op = std::make_shared<Lengths>(fact.dtype, to_shape(*fact.shape), std::move(elements));
    for (const Node* earlier : built_) {
      if (earlier->inputs() == inputs && earlier->as<Lengths>()->gives_the_same(*op))
        return earlier->output();
    }
    Wire* result = builder.add_op("Lengths", op, inputs).front();
    if (built_.size() < kMostSources) built_.push_back(result->producer());
    return result;
  }

 private:
  struct Source {
    Dim length;
    Wire* wire;
    int64_t axis;
  };

  const Source* find(const Dim& length) const {
    const auto found = std::ranges::find(sources_, length, &Source::length);
    return found == sources_.end() ? nullptr : &*found;
  }

  std::vector<Source> sources_;
  std::vector<const Node*> built_;
};

}  // namespace

void collapse_shape_arithmetic(Graph& graph) {
  LengthSources sources;
  for (Wire* input : graph.inputs()) sources.note(input);
  for (Node& node : graph.nodes()) {
    // Only what the model itself measures is a source. Another reader would keep a value from being fused
    // away.
    if (node.is("Shape")) sources.note(node.input(0));
    for (Wire* output : node.outputs()) {
      if (output && output->fact.elements && output->fact.is_sized()) {
        Builder builder(graph, &node);
        if (Wire* lengths = sources.build(output->fact, builder)) {
          if (lengths->name.empty()) lengths->name = output->name;
          graph.replace_uses(output, lengths);
        }
      }
    }
  }
  graph.remove_unused();
}

bool reads_only_shapes(const Node& node) { return node.is("Shape") || node.is("Size") || node.as<Lengths>(); }

NodeSet find_shape_arithmetic(const Graph& graph) {
  NodeSet found;
  const auto is_known = [&](const Wire* wire) {
    return !wire || wire->constant() || found.contains(wire->producer());
  };
  const auto is_tensor = [](const Wire* wire) {
    return !wire || (wire->fact.is_tensor() && wire->fact.dtype != DType::kUndefined);
  };
  for (const Node& node : graph.nodes()) {
    if (is_pure(node) && std::ranges::all_of(node.outputs(), is_tensor) &&
        (reads_only_shapes(node) || std::ranges::all_of(node.inputs(), is_known)))
      found.insert(&node);
  }
  return found;
}

}  // namespace sardonyx
