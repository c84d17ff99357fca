#include "passes/attention/mask_elements.h"

#include <algorithm>
#include <cstring>

#include "base/convert.h"
#include "graph/assumptions.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/unary.h"
#include "ops/shape/concat.h"
#include "ops/shape/transpose.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"

namespace sardonyx::masks {
namespace {

constexpr int kMostTracedSteps = 2048;
constexpr int kMostTracedDepth = 48;
/// Keeps the graph's own arithmetic on positions clear of overflow.
constexpr int64_t kMostOffset = 1 << 29;
constexpr int64_t kMostSlope = 2;

bool is_modest(const Position& position) {
  const auto is_within = [](int64_t value, int64_t most) { return value >= -most && value <= most; };
  return is_within(position.offset.hint(), kMostOffset) &&
         std::ranges::all_of(position.slopes, [&](int64_t slope) { return is_within(slope, kMostSlope); });
}

std::optional<Dim> lone_element(const Wire* wire) {
  const std::optional<Dims> elements = wire->fact.known_elements();
  return elements && elements->size() == 1 ? std::optional(elements->front()) : std::nullopt;
}

/// For a constant that counts up in ones along its only long axis.
std::optional<Position> position_in_ramp(const Element& element) {
  const Tensor& tensor = *element.wire->constant();
  const auto axis = std::ranges::find(tensor.shape(), tensor.size());
  if (tensor.size() == 0 || axis == tensor.shape().end()) return std::nullopt;
  const Ints values = to_ints(tensor);
  const auto is_gap = [](int64_t a, int64_t b) { return a >= b || a != b - 1; };
  if (std::ranges::adjacent_find(values, is_gap) != values.end()) return std::nullopt;
  return Position::of(element.indices[axis - tensor.shape().begin()]).plus({.offset = values.front()});
}

/// Whether a Pad adds nothing at the start of any axis.
bool pads_only_ends(const Node& pad) {
  const std::optional<Dims> widths = pad.input(1) ? pad.input(1)->fact.known_elements() : std::nullopt;
  return widths && std::all_of(widths->begin(), widths->begin() + std::ssize(*widths) / 2,
                               [](const Dim& width) { return width == 0; });
}

}  // namespace

bool Element::depends_on(Role role) const { return std::ranges::count(indices, role, &Index::role) != 0; }

Position Position::of(const Index& index) {
  Position position{.offset = index.offset};
  if (index.role != kNoRole) position.slopes[index.role] = 1;
  return position;
}

Position Position::plus(const Position& other, int64_t factor) const {
  Position sum{slopes, offset + other.offset * factor};
  for (size_t role = 0; role < slopes.size(); ++role) sum.slopes[role] += other.slopes[role] * factor;
  return sum;
}

bool is_elementwise(const Node& node) {
  // PRelu broadcasts one way only.
  return (node.as<BinaryOp>() && !node.is("PRelu")) || node.as<UnaryOp>() || node.as<Cast>() ||
         node.is("Where");
}

bool is_uniform(const Tensor& tensor) {
  const size_t step = element_size(tensor.dtype());
  return tensor.dtype() != DType::kString && tensor.size() > 0 &&
         std::memcmp(tensor.bytes(), tensor.bytes() + step, tensor.byte_size() - step) == 0;
}

void Tracer::need_equal(const Dim& a, const Dim& b) {
  if (a == b) return;
  // An assumption that usually fails would cost the model all its others.
  const auto is_multiple = [](const Dim& of, const Dim& part) { return floor_div(of, part).is_known(); };
  if (a.is_known() || b.is_known() || (a - b).is_known() || is_multiple(a, b) || is_multiple(b, a))
    throw Unreadable{format_text("the lengths {} and {} in its mask may differ", a, b)};
  for (size_t i = 0; i < lefts_.size(); ++i) {
    if (lefts_[i] == a && rights_[i] == b) return;
  }
  lefts_.push_back(a);
  rights_.push_back(b);
}

void Tracer::need_nonnegative(const Dim& value) {
  if (value.is_nonnegative()) return;
  if (value.is_known()) throw Unreadable{"its mask is cut beyond its start"};
  nonnegatives_.push_back(value);
}

bool Tracer::settle(bool may_assume) const {
  const auto hold = [](std::span<const Ints> lists) {
    return lists[0] == lists[1] && std::ranges::all_of(lists[2], [](int64_t value) { return value >= 0; });
  };
  return (lefts_.empty() && nonnegatives_.empty()) ||
         (may_assume && assume({{lefts_, rights_, nonnegatives_}, hold}));
}

void Tracer::count_step(int depth) {
  if (++steps_ > kMostTracedSteps || depth > kMostTracedDepth) throw Unreadable{"its mask is too intricate"};
}

Element Tracer::broadcast(Wire* input, const Dims& shape, const std::vector<Index>& indices) {
  const Dims& own = shape_of(input);
  if (own.size() > shape.size()) throw NotKnownYet{};
  const size_t added = shape.size() - own.size();
  Element element{input, std::vector<Index>(own.size())};
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == 1) continue;
    need_equal(own[axis], shape[added + axis]);
    element.indices[axis] = indices[added + axis];
  }
  return element;
}

Element Tracer::operand(const Element& result, size_t input) {
  return broadcast(result.wire->producer()->input(input), shape_of(result.wire), result.indices);
}

std::optional<Element> Tracer::origin(const Element& element) {
  const Node* node = element.wire->producer();
  if (!node || element.wire->constant()) return std::nullopt;
  count_step();
  if (node->op->is_view()) return through_view(element);
  if (node->is("Slice")) return through_slice(element);
  if (node->is("Expand") || node->is("Tile")) return operand(element, 0);
  if (node->is("Pad") && pads_only_ends(*node)) {
    const Dims& shape = shape_of(node->input(0));
    for (size_t axis = 0; axis < shape.size(); ++axis) need_equal(shape[axis], shape_of(element.wire)[axis]);
    return Element{node->input(0), element.indices};
  }
  if (node->is("Transpose")) {
    const Ints perm = node->as<Transpose>()->perm(element.indices.size());
    Element source{node->input(0), element.indices};
    for (size_t axis = 0; axis < perm.size(); ++axis) source.indices[perm[axis]] = element.indices[axis];
    return source;
  }
  if (node->is("ScatterND") && overwrites_in_order(*node)) return Element{node->input(2), element.indices};
  return std::nullopt;
}

/// Only for views that add and drop axes of length 1, or take the heads out of the first axis.
std::optional<Element> Tracer::through_view(const Element& element) {
  Wire* input = element.wire->producer()->input(0);
  const Dims& from = shape_of(input);
  Dims to = shape_of(element.wire);
  std::vector<Index> indices = element.indices;
  if (to.size() >= 2 && !from.empty() && indices[0] == Index{kSample} && indices[1] == Index{kHead} &&
      from[0] == to[0] * to[1]) {
    to[0] = from[0];
    to[1] = 1;
    indices[0] = {kSampleAndHead};
  }
  const auto is_long = [](const Dim& length) { return length != 1; };
  if (std::ranges::count_if(from, is_long) != std::ranges::count_if(to, is_long)) return std::nullopt;
  Element source{input, std::vector<Index>(from.size())};
  for (size_t axis = 0, twin = 0; axis < from.size(); ++axis) {
    if (!is_long(from[axis])) continue;
    while (!is_long(to[twin])) ++twin;
    need_equal(from[axis], to[twin]);
    source.indices[axis] = indices[twin++];
  }
  return source;
}

std::optional<Element> Tracer::through_slice(const Element& element) {
  const Node& slice = *element.wire->producer();
  const std::optional<Dims> starts = slice.input(1)->fact.known_elements();
  if (!starts) return std::nullopt;
  const Ints ones(starts->size(), 1);
  const Ints axes = listed(slice, "axes", 3).value_or(iota(starts->size()));
  if (listed(slice, "steps", 4).value_or(ones) != ones || axes.size() != starts->size()) return std::nullopt;
  Element source{slice.input(0), element.indices};
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = normalize_axis(axes[i], element.indices.size());
    const Dim& length = shape_of(source.wire)[axis];
    if (length == shape_of(element.wire)[axis]) continue;
    Dim start = (*starts)[i];
    if (start.hint() < 0) {
      need_nonnegative(-1 - start);
      start = start + length;
    }
    need_nonnegative(start);
    source.indices[axis].offset = source.indices[axis].offset + start;
  }
  return source;
}

/// An assignment to a slice is exported as a ScatterND, whose indices merely count if the slice is the whole.
bool Tracer::overwrites_in_order(const Node& scatter) {
  const Dims& shape = shape_of(scatter.input(0));
  const Dims& updates = shape_of(scatter.input(2));
  const Dims& tuples = shape_of(scatter.input(1));
  if (attribute_or<std::string>(scatter, "reduction", "none") != "none" || updates.size() != shape.size() ||
      tuples.empty() || tuples.size() - 1 > kSampleAndHead || tuples.back() != std::ssize(tuples) - 1)
    return false;
  Element tuple{scatter.input(1), std::vector<Index>(tuples.size())};
  for (size_t axis = 0; axis + 1 < tuples.size(); ++axis) {
    if (tuples[axis] != 1) tuple.indices[axis].role = static_cast<Role>(axis);
  }
  for (size_t axis = 0; axis + 1 < tuples.size(); ++axis) {
    tuple.indices.back().offset = static_cast<int64_t>(axis);
    if (position(tuple) != Position::of(tuple.indices[axis])) return false;
    need_equal(tuples[axis], updates.at(axis));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) need_equal(shape[axis], updates[axis]);
  return true;
}

std::optional<Position> Tracer::position(Element element, int depth) {
  count_step(depth);
  const DType dtype = element.wire->fact.dtype;
  if (dtype != DType::kInt64 && dtype != DType::kInt32) return std::nullopt;
  // Indices are never scattered in turn, which would recurse beyond the count of depth.
  while (!lone_element(element.wire) && !produced_by(element.wire, "ScatterND")) {
    std::optional<Element> source = origin(element);
    if (!source) break;
    element = std::move(*source);
  }
  const std::optional<Position> found = computed_position(element, depth + 1);
  return found && is_modest(*found) ? found : std::nullopt;
}

std::optional<Position> Tracer::computed_position(const Element& element, int depth) {
  if (const std::optional<Dim> value = lone_element(element.wire)) return Position{.offset = *value};
  if (const Tensor* constant = element.wire->constant()) {
    if (!is_uniform(*constant)) return position_in_ramp(element);
    return Position{.offset = to_ints(*constant).front()};
  }
  const Node* node = element.wire->producer();
  if (!node) return std::nullopt;
  if (node->is("Range")) {
    const std::optional<Dim> start = lone_element(node->input(0));
    if (!start || lone_element(node->input(2)) != 1) return std::nullopt;
    return Position::of(element.indices.front()).plus({.offset = *start});
  }
  if (const auto* concat = node->as<Concat>()) {
    // The parts of a tuple of indices.
    const size_t axis = normalize_axis(concat->axis, element.indices.size());
    const Index& place = element.indices[axis];
    const auto is_unit = [&](const Wire* part) { return shape_of(part)[axis] == 1; };
    if (place.role != kNoRole || !place.offset.is_known() || !std::ranges::all_of(node->inputs(), is_unit))
      return std::nullopt;
    Element part{node->input(place.offset.value()), element.indices};
    part.indices[axis] = {};
    return part.wire ? position(part, depth) : std::nullopt;
  }
  const bool is_sum = node->is("Add") || node->is("Sub");
  if (!is_sum && !node->is("Neg") && !node->is("Cast")) return std::nullopt;
  std::optional<Position> first = position(operand(element, 0), depth);
  if (!first || node->is("Cast")) return first;
  if (!is_sum) return Position{}.minus(*first);
  const std::optional<Position> second = position(operand(element, 1), depth);
  return second ? std::optional(first->plus(*second, node->is("Add") ? 1 : -1)) : std::nullopt;
}

}  // namespace sardonyx::masks
