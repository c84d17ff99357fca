#include "passes/precision/choice.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/convert.h"
#include "base/dtype.h"
#include "ops/core/signature.h"
#include "passes/precision/features.h"
#include "passes/precision/roles.h"

namespace sardonyx {
namespace {

using enum PrecisionRole;

/// How large a float32 value may be.
enum class Extent {
  kNarrow,
  /// It may overflow or vanish in 16 bits, so what reads it stays float32.
  kWide,
  /// One over such a value. Multiplying by it normalises, and so gives a narrow value again.
  kInverse,
};

struct WireNotes {
  /// It becomes a position, a count or the like before it reaches any layer.
  bool must_be_exact = false;
  bool feeds_softmax = false;
  bool is_added_to_scores = false;
  /// It is multiplied into a mask's large negative number, so it holds only zeros and ones.
  bool is_mask = false;
  Extent extent = Extent::kNarrow;
  /// Who reads it, looking through data movement.
  bool has_lowered_reader = false;
  bool has_float32_reader = false;
};

bool is_scalar_below(const Wire* wire, double bound) {
  const Tensor* constant = wire->constant();
  return constant && constant->size() == 1 && to_double(*constant) < bound;
}

bool comes_from_product(const Wire* wire, int depth = 6) {
  const Node* node = wire ? wire->producer() : nullptr;
  if (!node || node->is("MatMul") || node->is("Gemm") || node->is("Einsum")) return node != nullptr;
  return depth > 0 && precision_role(*node) != kLayer &&
         std::ranges::any_of(node->inputs(),
                             [&](const Wire* input) { return comes_from_product(input, depth - 1); });
}

bool is_folded(const Node& node) {
  return std::ranges::all_of(node.outputs(), [](const Wire* wire) { return !wire || wire->constant(); });
}

bool signature_allows(const Node& node, DType target) {
  Graph scratch;
  Wires inputs(node.inputs().size());
  Wires outputs(node.outputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!node.input(i)) continue;
    inputs[i] = scratch.add_wire();
    inputs[i]->fact = is_lowered_input(node, i) ? Fact::tensor(target) : node.input(i)->fact;
  }
  for (Wire*& output : outputs) output = scratch.add_wire();
  try {
    check_signature(*scratch.add_node(node, inputs, outputs));
    return true;
  } catch (const Error&) {
    return false;
  }
}

class Chooser {
 public:
  Chooser(const Graph& graph, DType target, FunctionRef<bool(const Node&)> may_lower, Masks masks)
      : graph_(graph), target_(target), may_lower_(may_lower), masks_(masks), features_(graph) {}

  std::unordered_set<const Node*> choose() && {
    for (const Node& node : std::views::reverse(graph_.nodes())) note_purposes(node);
    // An additive mask that is fed may hold numbers that a Cast would make infinite.
    for (const Wire* input : graph_.inputs()) {
      if (WireNotes& notes = notes_[input]; notes.is_added_to_scores && !notes.is_mask)
        notes.extent = Extent::kWide;
    }
    for (const Node& node : graph_.nodes()) decide_arithmetic(node);
    for (const GraphOutput& output : graph_.outputs()) notes_[output.wire].has_float32_reader = true;
    for (const Node& node : std::views::reverse(graph_.nodes())) note_readers(node);
    for (const Node& node : graph_.nodes()) {
      if (undecided_.contains(&node) && saves_a_cast(node)) lowered_.insert(&node);
    }
    return std::move(lowered_);
  }

 private:
  bool any_output(const Node& node, bool WireNotes::* note) {
    return std::ranges::any_of(node.outputs(), [&](const Wire* wire) { return wire && notes_[wire].*note; });
  }

  void note_purposes(const Node& node) {
    const PrecisionRole role = precision_role(node);
    const bool passes_on = role == kPlain || role == kMovement;
    const bool is_exact =
        (passes_on || role == kBounded || role == kWidening) && any_output(node, &WireNotes::must_be_exact);
    const bool feeds_softmax = node.is("Softmax") || node.is("LogSoftmax") ||
                               (passes_on && any_output(node, &WireNotes::feeds_softmax));
    constexpr double kMaskFactor = -9999;
    const auto is_mask_factor = [](const Wire* wire) { return is_scalar_below(wire, kMaskFactor); };
    const bool is_mask = (node.is("Mul") && std::ranges::any_of(node.inputs(), is_mask_factor)) ||
                         ((role == kMovement || node.is("Sub")) && any_output(node, &WireNotes::is_mask));
    const RawFeatures::Step step = is_mask ? RawFeatures::Step::kNone : features_.step_of(node);
    if (step != RawFeatures::Step::kNone) standardising_.emplace(&node, step);
    const bool is_attention = node.is("Attention") || node.is("FusedAttention");
    constexpr size_t kAttentionMask = 3;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!node.input(i)) continue;
      WireNotes& notes = notes_[node.input(i)];
      notes.must_be_exact |= needs_exact_input(node, i) || (is_exact && is_lowered_input(node, i));
      notes.must_be_exact |= step != RawFeatures::Step::kNone && features_.contains(node.input(i));
      notes.feeds_softmax |= feeds_softmax || (is_attention && i == kAttentionMask);
      notes.is_added_to_scores |=
          (is_attention && i == kAttentionMask) ||
          (feeds_softmax && node.is("Add") && comes_from_product(node.input(1 - i))) ||
          (passes_on && any_output(node, &WireNotes::is_added_to_scores));
      notes.is_mask |= is_mask;
    }
  }

  void decide_arithmetic(const Node& node) {
    if (is_folded(node)) return;
    const PrecisionRole role = precision_role(node);
    // Its scale is small, and vanishes when it is multiplied by that of the weights.
    if (node.is("DynamicQuantizeLinear")) return set_extent(node, Extent::kWide);
    if (role == kKept || role == kPrecise)
      return set_extent(node, casts_large_integers(node) ? Extent::kWide : Extent::kNarrow);
    if (role == kWidening) return set_extent(node, extent_of_kept(node));
    const auto step = standardising_.contains(&node) ? standardising_.at(&node) : RawFeatures::Step::kNone;
    if (step == RawFeatures::Step::kCentres) return set_extent(node, Extent::kWide);
    if (step == RawFeatures::Step::kStandardises) return set_extent(node, Extent::kNarrow);
    const ConstantFit fit =
        fit_of_constants(node, target_, any_output(node, &WireNotes::feeds_softmax), masks_);
    if (fit == ConstantFit::kIsLost || reads_wide(node)) return set_extent(node, extent_of_kept(node));
    const bool is_exact = step == RawFeatures::Step::kAdjusts ||
                          (role != kLayer && any_output(node, &WireNotes::must_be_exact));
    if (is_exact || !may_lower_(node) || !signature_allows(node, target_)) {
      // A Cast would turn the mask's value into infinity.
      if (fit == ConstantFit::kSaturates) set_extent(node, extent_of_kept(node));
      return;
    }
    const bool follows = role == kComparison || (role == kMovement && fit == ConstantFit::kFits);
    if (follows) {
      undecided_.insert(&node);
    } else {
      lowered_.insert(&node);
    }
  }

  bool casts_large_integers(const Node& node) {
    if (!node.is("Cast") && !node.is("CastLike")) return false;
    const DType from = node.input(0)->fact.dtype;
    return is_integer(from) && bit_width(from) > 8 && !notes_[node.output()].is_mask;
  }

  Extent extent_of(const Node& node, size_t input) {
    return is_lowered_input(node, input) ? notes_[node.input(input)].extent : Extent::kNarrow;
  }

  bool reads_wide(const Node& node) {
    return std::ranges::any_of(std::views::iota(size_t{0}, node.inputs().size()),
                               [&](size_t input) { return extent_of(node, input) != Extent::kNarrow; });
  }

  /// For a node that stays float32 because of the values that it reads or makes.
  Extent extent_of_kept(const Node& node) {
    const PrecisionRole role = precision_role(node);
    if (node.is("LogSoftmax")) return extent_of(node, 0);
    if (role == kBounded || role == kLayer) return Extent::kNarrow;
    if (node.is("Reciprocal") || (node.is("Pow") && is_scalar_below(node.input(1), 0)))
      return Extent::kInverse;
    if (node.is("Div") && extent_of(node, 1) == Extent::kWide)
      return node.input(0)->constant() ? Extent::kInverse : Extent::kNarrow;
    const bool is_product = node.is("Mul") && role == kPlain;
    if (is_product && (extent_of(node, 0) == Extent::kInverse || extent_of(node, 1) == Extent::kInverse))
      return node.input(0)->constant() || node.input(1)->constant() ? Extent::kInverse : Extent::kNarrow;
    return role == kMovement && extent_of(node, 0) == Extent::kInverse ? Extent::kInverse : Extent::kWide;
  }

  void set_extent(const Node& node, Extent extent) {
    for (const Wire* wire : node.outputs()) {
      if (wire) notes_[wire].extent = extent;
    }
  }

  void note_readers(const Node& node) {
    if (reads_any_precision(node) || is_folded(node)) return;
    const bool looks_through = undecided_.contains(&node);
    if (looks_through && precision_role(node) == kComparison) return;
    const bool is_lowered = lowered_.contains(&node);
    const bool for_lowered = looks_through ? any_output(node, &WireNotes::has_lowered_reader) : is_lowered;
    const bool for_float32 = looks_through ? any_output(node, &WireNotes::has_float32_reader) : !is_lowered;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!node.input(i)) continue;
      WireNotes& notes = notes_[node.input(i)];
      notes.has_lowered_reader |= for_lowered && is_lowered_input(node, i);
      notes.has_float32_reader |= for_float32 || !is_lowered_input(node, i);
    }
  }

  bool saves_a_cast(const Node& node) {
    bool reads_lowered = false;
    bool reads_float32 = false;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!is_lowered_input(node, i) || node.input(i)->constant()) continue;
      (lowered_.contains(node.input(i)->producer()) ? reads_lowered : reads_float32) = true;
    }
    if (reads_lowered && !reads_float32) return true;
    return precision_role(node) == kMovement && any_output(node, &WireNotes::has_lowered_reader) &&
           (reads_lowered || !any_output(node, &WireNotes::has_float32_reader));
  }

  const Graph& graph_;
  DType target_;
  FunctionRef<bool(const Node&)> may_lower_;
  Masks masks_;
  RawFeatures features_;
  std::unordered_map<const Node*, RawFeatures::Step> standardising_;
  std::unordered_map<const Wire*, WireNotes> notes_;
  std::unordered_set<const Node*> lowered_;
  /// These could be lowered, and follow their neighbours.
  std::unordered_set<const Node*> undecided_;
};

}  // namespace

std::unordered_set<const Node*> choose_lowered_nodes(const Graph& graph, DType target,
                                                     FunctionRef<bool(const Node&)> may_lower, Masks masks) {
  return Chooser(graph, target, may_lower, masks).choose();
}

}  // namespace sardonyx
