#include "optimizer/lengths.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ops/core/builder.h"

namespace sardonyx {
namespace {

// Keeps each search short in a model that has very many lengths.
constexpr size_t kMostCandidates = 256;

class LengthShortener {
 public:
  LengthShortener(Graph& graph, int opset) : graph_(graph), opset_(opset) {}

  bool run() {
    for (Wire* input : graph_.inputs()) note_measurable(input);
    bool changed = false;
    for (Node& node : graph_.nodes()) {
      if (node.is("Shape")) note_measurable(node.input(0));
      for (Wire* wire : node.outputs()) {
        if (!wire || wire->is_unused() || !wire->fact.elements || !wire->fact.is_sized()) continue;
        Wire* better = find_equal(wire->fact);
        if (!better) {
          better = shorter_way(node, *wire);
          remember(better ? better : wire);
        }
        if (!better) continue;
        if (better->name.empty()) better->name = wire->name;
        graph_.replace_uses(wire, better);
        changed = true;
      }
    }
    if (changed) graph_.remove_unused();
    return changed;
  }

 private:
  static Ints hints_of(const Fact& fact) {
    Ints hints;
    for (const Dim& length : *fact.elements) hints.push_back(length.hint());
    return hints;
  }

  void note_measurable(Wire* wire) {
    if (!wire->fact.is_tensor() || !wire->fact.shape || measurable_.size() == kMostCandidates) return;
    const auto is_alike = [&](const Wire* other) { return other->fact.shape == wire->fact.shape; };
    if (std::ranges::none_of(measurable_, is_alike)) measurable_.push_back(wire);
  }

  Wire* find_equal(const Fact& fact) {
    for (Wire* wire : by_hints_[hints_of(fact)]) {
      if (wire->fact.dtype == fact.dtype && wire->fact.shape == fact.shape &&
          wire->fact.elements == fact.elements)
        return wire;
    }
    return nullptr;
  }

  /// How many nodes lead to a wire from the nearest tensor that is measured.
  int steps_to(const Wire& wire) const {
    int steps = 0;
    for (const Wire* input : wire.producer()->inputs()) {
      if (const auto found = steps_.find(input); found != steps_.end())
        steps = std::max(steps, found->second);
    }
    return wire.producer()->is("Shape") ? 1 : steps + 1;
  }

  void remember(Wire* wire) {
    steps_[wire] = steps_to(*wire);
    if (Wires& alike = by_hints_[hints_of(wire->fact)]; alike.size() < kMostCandidates) alike.push_back(wire);
    if (wire->producer()->is("Shape") && shapes_.size() < kMostCandidates) shapes_.push_back(wire);
  }

  /// One new node in place of the wire's producer, or null.
  Wire* shorter_way(Node& node, const Wire& wire) {
    const Dims& lengths = *wire.fact.elements;
    const size_t rank = wire.fact.shape->size();
    if (wire.fact.dtype != DType::kInt64 || rank > 1 || node.outputs().size() != 1) return nullptr;
    Builder builder(graph_, &node, opset_);
    const int steps = steps_to(wire);
    if (steps > 1 && rank == 1) {
      if (Wire* measured = measure(lengths, builder)) return measured;
    }
    return steps > 2 ? pick(lengths, rank, builder) : nullptr;
  }

  Wire* measure(const Dims& lengths, Builder& builder) const {
    for (Wire* source : measurable_) {
      const Dims& shape = *source->fact.shape;
      if (shape == lengths) return builder.add("Shape", {source});
      const auto run = std::ranges::search(shape, lengths);
      if (opset_ >= 15 && !run.empty()) {
        return builder.add("Shape", {source},
                           {{"start", run.begin() - shape.begin()}, {"end", run.end() - shape.begin()}});
      }
    }
    return nullptr;
  }

  Wire* pick(const Dims& lengths, size_t rank, Builder& builder) const {
    for (Wire* shape : shapes_) {
      const Dims& available = *shape->fact.elements;
      Ints indices;
      for (const Dim& length : lengths)
        indices.push_back(std::ranges::find(available, length) - available.begin());
      if (std::ranges::count(indices, std::ssize(available)) > 0) continue;
      const Shape layout = rank == 0 ? Shape{} : Shape{std::ssize(indices)};
      return builder.add("Gather", {shape, builder.constant(Tensor::of(layout, indices))});
    }
    return nullptr;
  }

  Graph& graph_;
  int opset_;
  /// Tensors whose shapes are at hand, the graph's inputs first.
  Wires measurable_;
  /// The outputs of Shape nodes.
  Wires shapes_;
  std::map<Ints, Wires> by_hints_;
  std::unordered_map<const Wire*, int> steps_;
};

}  // namespace

bool shorten_shape_arithmetic(Graph& graph, int opset) { return LengthShortener(graph, opset).run(); }

}  // namespace sardonyx
