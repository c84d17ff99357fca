#include "passes/attention/mask_stripes.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/convert.h"
#include "ops/core/inference.h"
#include "ops/shape/concat.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"
#include "passes/core/views.h"

namespace sardonyx::masks {
namespace {

constexpr size_t kMostStripes = 8;

/// Extends the stripes from this diagonal on.
void add_stripe(Stripes& stripes, const Dim& first_diagonal, Wire* value) {
  if (value == stripes.values.back()) return;
  if (stripes.values.size() == kMostStripes) throw Unreadable{"its mask changes at too many diagonals"};
  stripes.cuts.push_back(first_diagonal);
  stripes.values.push_back(value);
}

Stripes everywhere(Wire* value) { return {{}, {value}}; }

bool is_at_most(const Dim& a, const Dim& b) { return (b - a).is_nonnegative(); }

/// Whether the sign of a zero among its operands can change no more than the sign of a zero result.
bool ignores_sign_of_zero(const Node& node) {
  constexpr std::array kNames = {"Add", "Sub", "Mul", "Neg", "Abs", "Min", "Max", "Where", "Cast"};
  const DType result = node.output()->fact.dtype;
  return result == DType::kBool ||
         (result != DType::kString && std::ranges::count(kNames, node.op_type) != 0);
}

/// Whether the matrices in the last two axes are all the same, and have one value along each diagonal.
bool has_even_diagonals(const Tensor& tensor) {
  const size_t step = element_size(tensor.dtype());
  const size_t row_bytes = tensor.dim(-1) * step;
  const size_t matrix_bytes = tensor.dim(-2) * row_bytes;
  const std::byte* bytes = tensor.bytes();
  for (size_t row = row_bytes; row < matrix_bytes; row += row_bytes) {
    if (std::memcmp(bytes + row + step, bytes + row - row_bytes, row_bytes - step) != 0) return false;
  }
  return std::memcmp(bytes, bytes + matrix_bytes, tensor.byte_size() - matrix_bytes) == 0;
}

/// The result of logic that a constant settles, or null.
Wire* settled_by_constant(const Node& node, const Wires& inputs) {
  if (node.is("Where")) {
    if (const std::optional<double> condition = scalar_value(inputs[0]))
      return inputs[*condition != 0 ? 1 : 2];
    return inputs[1] == inputs[2] ? inputs[1] : nullptr;
  }
  if (!node.is("And") && !node.is("Or")) return nullptr;
  for (const size_t side : {0, 1}) {
    if (const std::optional<double> value = scalar_value(inputs[side]))
      return inputs[(*value != 0) == node.is("Or") ? side : 1 - side];
  }
  return nullptr;
}

}  // namespace

Wire* Stripes::at(const Dim& diagonal) const {
  return values[std::ranges::count_if(cuts, [&](const Dim& cut) { return is_at_most(cut, diagonal); })];
}

Dims all_cuts(std::span<const Stripes> masks) {
  Dims cuts;
  for (const Stripes& mask : masks) {
    for (const Dim& cut : mask.cuts) {
      const auto next = std::ranges::find_if(cuts, [&](const Dim& other) { return is_at_most(cut, other); });
      if (next != cuts.begin() && !is_at_most(*std::prev(next), cut))
        throw Unreadable{"the order of the edges in its mask depends on the lengths"};
      if (next == cuts.end() || *next != cut) cuts.insert(next, cut);
    }
  }
  return cuts;
}

StripeReader::StripeReader(Builder& builder, const Graph& graph, Dims scores, std::optional<Dim> past)
    : builder_(builder), scores_(std::move(scores)), past_(std::move(past)) {
  for (const Wire* input : graph.inputs()) {
    for (const Dim& length : input->fact.shape.value_or(Dims{})) at_zero_.set(length, 0);
  }
}

Stripes StripeReader::read(Wire* mask) {
  if (!mask) return everywhere(nullptr);
  return read(tracer_.broadcast(mask, scores_, {{kSample}, {kHead}, {kQuery}, {kKey}}), 0);
}

Stripes StripeReader::read(Element element, int depth) {
  tracer_.count_step(depth);
  while (element.depends_on(kQuery)) {
    std::optional<Element> source = tracer_.origin(element);
    if (!source) break;
    element = std::move(*source);
  }
  const auto known = std::ranges::find(read_, element, &std::pair<Element, Stripes>::first);
  if (known != read_.end()) return known->second;
  Stripes stripes = read_anew(element, depth + 1);
  read_.emplace_back(std::move(element), stripes);
  return stripes;
}

Stripes StripeReader::read_anew(const Element& element, int depth) {
  const Tensor* constant = element.wire->constant();
  if (constant && is_uniform(*constant)) return everywhere(scalar(*constant));
  const Node* node = element.wire->producer();
  if (node && node->is("ConstantOfShape"))
    return everywhere(scalar(attribute_or(*node, "value", scalar_tensor(DType::kFloat32, 0))));
  if (!element.depends_on(kQuery)) return everywhere(shared_by_queries(element));
  if (constant) return read_matrix(element);
  if (!node) throw Unreadable{"its mask is given for each query"};
  if (node->is("Trilu")) return read_triangle(element, depth);
  if (node->is("Concat")) return read_joined(element, depth);
  if (!is_elementwise(*node))
    throw Unreadable{format_text("its mask varies with the query by way of {}", node->op_type)};
  if (const std::optional<Stripes> compared = read_comparison(element)) return *compared;
  std::vector<Stripes> operands;
  operands.reserve(node->inputs().size());
  for (size_t i = 0; i < node->inputs().size(); ++i)
    operands.push_back(read(tracer_.operand(element, i), depth));
  return combine(operands, [&](const Wires& inputs) { return apply(*node, inputs); });
}

/// The wire itself serves, once its axes are those of the scores.
Wire* StripeReader::shared_by_queries(const Element& element) {
  const Dims& shape = shape_of(element.wire);
  Ints unit_axes;
  Ints roles;
  bool is_in_place = shape.size() == scores_.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto& [role, offset] = element.indices[axis];
    if (shape[axis] == 1) {
      unit_axes.push_back(static_cast<int64_t>(axis));
      continue;
    }
    if (role == kNoRole || offset != 0) throw Unreadable{"its mask is made of a part of another"};
    tracer_.need_equal(shape[axis],
                       role == kSampleAndHead ? scores_[kSample] * scores_[kHead] : scores_[role]);
    roles.push_back(role == kSampleAndHead ? kSample : role);
    is_in_place &= role == axis;
  }
  if (is_in_place || shape.empty()) return element.wire;
  Wire* wire =
      unit_axes.empty() ? element.wire : builder_.add("Squeeze", {element.wire, builder_.ints(unit_axes)});
  Ints perm = iota(roles.size());
  std::ranges::sort(perm, {}, [&](int64_t axis) { return roles[axis]; });
  if (!std::ranges::is_sorted(perm)) wire = builder_.transpose(wire, perm);
  Ints missing = iota(scores_.size());
  std::erase_if(missing, [&](int64_t role) { return std::ranges::count(roles, role) != 0; });
  wire = formula::unsqueeze(builder_, wire, missing);
  if (!element.depends_on(kSampleAndHead)) return wire;
  const Dims& flat = shape_of(wire);
  return regrouped(builder_, wire, {floor_div(flat[kSample], scores_[kHead]), scores_[kHead], 1, flat[kKey]});
}

Stripes StripeReader::read_matrix(const Element& element) {
  const Tensor& tensor = *element.wire->constant();
  const size_t rank = tensor.rank();
  if (rank < 2 || tensor.size() == 0 || tensor.dtype() == DType::kString ||
      element.indices[rank - 2].role != kQuery || element.indices[rank - 1].role != kKey ||
      !has_even_diagonals(tensor))
    throw Unreadable{"its mask has a constant that varies along the diagonals"};
  const Dim shift = element.indices[rank - 2].offset - element.indices[rank - 1].offset;
  const int64_t rows = tensor.dim(-2);
  const int64_t columns = tensor.dim(-1);
  const auto value_at = [&](int64_t diagonal) {
    return scalar(tensor, diagonal < 0 ? -diagonal * columns : diagonal);
  };
  Stripes stripes = everywhere(value_at(1 - rows));
  for (int64_t diagonal = 2 - rows; diagonal < columns; ++diagonal) {
    if (Wire* value = value_at(diagonal); value != stripes.values.back())
      add_stripe(stripes, cut_at(shift + diagonal), value);
  }
  return stripes;
}

Stripes StripeReader::read_triangle(const Element& element, int depth) {
  const Node& trilu = *element.wire->producer();
  const size_t rank = element.indices.size();
  std::optional<Position> edge = Position{};
  if (Wire* given = trilu.input(1)) edge = tracer_.position({given, std::vector<Index>(rank_of(given))});
  if (!edge) throw Unreadable{"the diagonal of its mask's Trilu is not known on loading"};
  const Position above =
      Position::of(element.indices[rank - 1]).minus(Position::of(element.indices[rank - 2])).minus(*edge);
  const std::optional<Stripes> is_cleared =
      is_negative(attribute_or<int64_t>(trilu, "upper", 1) != 0 ? above : Position{}.minus(above));
  if (!is_cleared) throw Unreadable{"its mask's Trilu is not over queries and keys"};
  Wire* zero = scalar(scalar_tensor(element.wire->fact.dtype, 0));
  return combine(std::array{*is_cleared, read({trilu.input(0), element.indices}, depth)},
                 [&](const Wires& inputs) { return inputs[0] == truth(true) ? zero : inputs[1]; });
}

/// Older decoders put a block for the past before the triangle of the new keys. That block is the triangle's
/// first stripe, if it has the same value and lies wholly before the first cut.
Stripes StripeReader::read_joined(const Element& element, int depth) {
  const Node& concat = *element.wire->producer();
  const size_t axis = normalize_axis(concat.as<Concat>()->axis, element.indices.size());
  if (concat.inputs().size() == 2 && element.indices[axis] == Index{kKey}) {
    const Dim past_keys = shape_of(concat.input(0))[axis];
    Element later{concat.input(1), element.indices};
    later.indices[axis].offset = 0 - past_keys;
    Stripes stripes = read(later, depth);
    const Wires earlier = read({concat.input(0), element.indices}, depth).values;
    if (earlier == Wires{stripes.values.front()} &&
        (stripes.cuts.empty() || is_at_most(past_keys, stripes.cuts.front())))
      return stripes;
  }
  throw Unreadable{"its mask is joined from parts that differ"};
}

std::optional<Stripes> StripeReader::read_comparison(const Element& element) {
  const Node& node = *element.wire->producer();
  const bool is_less = node.is("Less") || node.is("LessOrEqual");
  const bool is_greater = node.is("Greater") || node.is("GreaterOrEqual");
  if (!is_less && !is_greater && !node.is("Equal")) return std::nullopt;
  const Element left = tracer_.operand(element, is_greater ? 1 : 0);
  const Element right = tracer_.operand(element, is_greater ? 0 : 1);
  std::optional<Stripes> below = is_below(left, right, node.is("Less") || node.is("Greater") ? 0 : 1);
  if (!below || !node.is("Equal")) return below;
  const std::optional<Stripes> above = is_below(right, left, 1);
  return above ? std::optional(join(*below, *above, true)) : std::nullopt;
}

/// left < right + margin, where each is a position or the size of one.
std::optional<Stripes> StripeReader::is_below(Element left, Element right, int64_t margin) {
  // A size is the greater of two positions.
  const auto candidates = [&](Element element) -> std::vector<Position> {
    if (const std::optional<Position> plain = tracer_.position(element)) return {*plain};
    if (!is_integer(element.wire->fact.dtype)) return {};
    while (std::optional<Element> source = tracer_.origin(element)) element = std::move(*source);
    if (!produced_by(element.wire, "Abs")) return {};
    const std::optional<Position> inner = tracer_.position(tracer_.operand(element, 0));
    return inner ? std::vector{*inner, Position{}.minus(*inner)} : std::vector<Position>{};
  };
  const std::vector<Position> lefts = candidates(std::move(left));
  const std::vector<Position> rights = candidates(std::move(right));
  if (lefts.empty() || rights.empty()) return std::nullopt;
  Stripes all = everywhere(truth(true));
  for (const Position& lesser : lefts) {
    Stripes any = everywhere(truth(false));
    for (const Position& greater : rights) {
      const std::optional<Stripes> holds = is_negative(lesser.minus(greater).minus({.offset = margin}));
      if (!holds) return std::nullopt;
      any = join(any, *holds, false);
    }
    all = join(all, any, true);
  }
  return all;
}

std::optional<Stripes> StripeReader::is_negative(const Position& position) {
  const auto [sample, head, query, key, sample_and_head] = position.slopes;
  if (sample != 0 || head != 0 || sample_and_head != 0) return std::nullopt;
  if (key == 1 && query == -1) return Stripes{{cut_at(0 - position.offset)}, {truth(true), truth(false)}};
  if (key == -1 && query == 1) return Stripes{{cut_at(position.offset + 1)}, {truth(false), truth(true)}};
  if (key == 0 && query >= 0 && position.offset.is_nonnegative()) return everywhere(truth(false));
  if (key == 0 && query <= 0 && (-1 - position.offset).is_nonnegative()) return everywhere(truth(true));
  return std::nullopt;
}

/// Two parts of a mask may have measured the same past on different inputs.
Dim StripeReader::cut_at(const Dim& diagonal) {
  const std::optional<int64_t> rest =
      at_zero_.evaluate((diagonal - past()).is_known() ? diagonal - past() : diagonal);
  if (!rest || *rest < INT32_MIN || *rest > INT32_MAX)
    throw Unreadable{"the edge of its mask does not follow from the lengths of the inputs"};
  if (diagonal.is_known()) return diagonal;
  if (!past_) past_ = diagonal - *rest;
  tracer_.need_equal(diagonal - *rest, *past_);
  return *past_ + *rest;
}

Stripes StripeReader::combine(std::span<const Stripes> operands, Combination combination) {
  Wires inputs;
  for (const Stripes& operand : operands) inputs.push_back(operand.values.front());
  Stripes result = everywhere(combination(inputs));
  for (const Dim& cut : all_cuts(operands)) {
    for (size_t i = 0; i < operands.size(); ++i) inputs[i] = operands[i].at(cut);
    add_stripe(result, cut, combination(inputs));
  }
  return result;
}

/// And or Or, of constant truths.
Stripes StripeReader::join(const Stripes& a, const Stripes& b, bool needs_both) {
  return combine(std::array{a, b},
                 [&](const Wires& inputs) { return inputs[0] == truth(needs_both) ? inputs[1] : inputs[0]; });
}

Wire* StripeReader::apply(const Node& node, const Wires& inputs) {
  if (Wire* settled = settled_by_constant(node, inputs)) return settled;
  if (has_changed_zero_ && !ignores_sign_of_zero(node))
    throw Unreadable{"its mask may depend on the sign of a zero"};
  Wire*& result = applied_[{&node, inputs}];
  if (result) return result;
  result = builder_.add_copy(node, inputs).front();
  if (std::ranges::all_of(inputs, &Wire::constant) && rank_of(result) == 0)
    result = scalar(evaluate_node(*result->producer()).front().tensor());
  return result;
}

Wire* StripeReader::scalar(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString) throw Unreadable{"its mask is made from text"};
  const size_t size = element_size(tensor.dtype());
  const auto* bytes = reinterpret_cast<const char*>(tensor.bytes()) + index * size;
  // A product of zero and a penalty is -0, which must not make a stripe of its own.
  if (tensor.dtype() == DType::kFloat32 && tensor.data<float>()[index] == 0 &&
      std::signbit(tensor.data<float>()[index])) {
    has_changed_zero_ = true;
    return scalar(scalar_tensor(DType::kFloat32, 0));
  }
  Wire*& wire = scalars_[{tensor.dtype(), std::string(bytes, size)}];
  if (wire) return wire;
  Tensor element(tensor.dtype(), {});
  std::memcpy(element.bytes(), bytes, size);
  return wire = builder_.constant(element);
}

Wire* StripeReader::truth(bool value) { return scalar(scalar_tensor(DType::kBool, value ? 1 : 0)); }

}  // namespace sardonyx::masks
