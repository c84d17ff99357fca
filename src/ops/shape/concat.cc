// Joining tensors along an axis, and cutting them apart.
#include "ops/shape/concat.h"

#include <algorithm>

#include "graph/assumptions.h"
#include "ops/core/registry.h"
#include "ops/shape/movement.h"

namespace sardonyx {
namespace {

Plane plane_of_part(const Tensor& whole, const AxisSplit& split, int64_t first, int64_t count, Tensor& part) {
  const int64_t segment = count * split.inner;
  return plane_of_rows(split.outer, segment, whole, {first * split.inner, split.length * split.inner}, part,
                       {0, segment});
}

/// The shape that parts must agree on, apart from the joined axis.
Dims agreed_shape(std::span<const Dims* const> parts, size_t joined) {
  Dims shape = *parts.front();
  for (const Dims* part : parts.subspan(1)) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axis == joined) continue;
      require(may_equal(shape[axis], (*part)[axis]), "cannot join shapes {} and {} along axis {}", shape,
              *part, joined);
      shape[axis] = better_known(shape[axis], (*part)[axis]);
    }
  }
  return shape;
}

/// List 0 has the parts' lengths along the joined axis, list 1 theirs along another, and list 2 a guess at
/// the output's. Parts that disagree are an error, of which any guess holds.
bool is_guess_right(std::span<const Ints> lists) {
  std::optional<int64_t> agreed;
  for (size_t i = 0; i < lists[0].size(); ++i) {
    if (lists[0][i] == 0) continue;
    if (agreed.value_or(lists[1][i]) != lists[1][i]) return true;
    agreed = lists[1][i];
  }
  return agreed.value_or(lists[1].front()) == lists[2].front();
}

/// The output's length along an axis that is not joined, where each part may turn out empty.
Dim length_if_any_is_empty(std::span<const Dims* const> parts, size_t joined, size_t axis) {
  Dims counts;
  Dims lengths;
  for (const Dims* part : parts) {
    if ((*part)[joined] == 0 && !counts.empty()) continue;
    counts.push_back((*part)[joined]);
    lengths.push_back((*part)[axis]);
  }
  if (std::ranges::count(lengths, lengths.front()) == std::ssize(lengths)) return lengths.front();
  // It is usually the first part that is empty, as with a KV cache.
  Dim guess = lengths.back();
  for (size_t i = 0; i < lengths.size() && !guess.is_known(); ++i) {
    if (counts[i] != 0) guess = better_known(guess, lengths[i]);
  }
  return assume({{counts, lengths, {guess}}, is_guess_right}) ? guess : Dim::unknown();
}

}  // namespace

Concat::Concat(AttributeReader& attributes)
    : axis(attributes.opset() < 4 ? attributes.get<int64_t>("axis", 1) : attributes.get<int64_t>("axis")) {}

void Concat::infer(ShapeContext& context) const {
  std::vector<const Dims*> parts;
  for (size_t i = 0; i < context.input_count(); ++i) {
    if (context.input(i).shape) parts.push_back(&context.shape(i));
  }
  if (parts.empty()) return;
  const size_t rank = parts.front()->size();
  const size_t joined = normalize_axis(axis, rank);
  const bool knows_all_ranks = parts.size() == context.input_count();
  Dim total = knows_all_ranks ? Dim(0) : Dim::unknown();
  std::vector<const Dims*> filled;
  for (const Dims* part : parts) {
    require(part->size() == rank, "cannot join shapes {} and {}, whose ranks differ", *parts.front(), *part);
    const Dim& count = (*part)[joined];
    total = total + count;
    if (count.is_known() ? count != 0 : (count - 1).is_nonnegative()) filled.push_back(part);
  }
  Dims shape = filled.empty() ? Dims(rank) : agreed_shape(filled, joined);
  for (size_t other = 0; other < rank && filled.empty(); ++other) {
    if (other != joined)
      shape[other] = knows_all_ranks ? length_if_any_is_empty(parts, joined, other) : Dim::unknown();
  }
  shape[joined] = total;
  context.set_shape(0, shape);
  follow_elements(*this, context, shape, context.input_count());
}

void Concat::compute(KernelContext& context) const {
  Tensor& output = context.output();
  const size_t joined = normalize_axis(axis, output.rank());
  const auto [outer, length, inner] = split_at_axis(output.shape(), joined);
  std::vector<Plane> planes;
  planes.reserve(context.input_count());
  int64_t offset = 0;
  for (size_t i = 0; i < context.input_count(); ++i) {
    const Tensor& part = context.input(i);
    const int64_t segment = part.shape()[joined] * inner;
    planes.push_back(plane_of_rows(outer, segment, part, {0, segment}, output, {offset, length * inner}));
    offset += segment;
  }
  copy_side_by_side(context.pool(), planes);
}

Split::Split(AttributeReader& attributes)
    : axis(attributes.get<int64_t>("axis", 0)),
      sizes_(attributes, "split", 1, 13),
      must_divide_evenly_(attributes.opset() < 18) {
  const std::optional<int64_t> count = attributes.find<int64_t>("num_outputs");
  if (!count) return;
  const Node& node = attributes.node();
  require(*count == std::ssize(node.outputs()), "num_outputs is {}, but the node has {} outputs", *count,
          node.outputs().size());
  require(!node.input(1), "give either num_outputs or the sizes of the parts, not both");
}

Dims Split::equal_sizes(const Dim& length, size_t count) const {
  const auto parts = static_cast<int64_t>(count);
  const Dim size = must_divide_evenly_ ? floor_div(length, parts) : ceil_div(length, parts);
  Dims sizes(count, size);
  if (must_divide_evenly_) {
    require(may_equal(size * parts, length), "cannot split a length of {} into {} equal parts", length,
            parts);
  } else if (size * parts != length) {
    for (int64_t i = 1; i < parts; ++i) sizes[i] = min(size, max(length - size * i, 0));
  }
  return sizes;
}

void Split::infer(ShapeContext& context) const {
  const Dims& input = context.shape(0);
  const size_t cut = normalize_axis(axis, input.size());
  const size_t count = context.output_count();
  Dims sizes;
  if (context.has_input(1) && context.input(1).shape != Dims{0}) {
    const Fact& given = context.input(1);
    sizes = given.constant || given.elements ? context.lengths(1) : unknown_dims(count);
  } else {
    const std::optional<Ints> given = context.has_input(1) ? std::nullopt : sizes_.get(context);
    // An empty list counts as none, as in ONNX Runtime.
    sizes = given && !given->empty() ? to_dims(*given) : equal_sizes(input[cut], count);
  }
  require(sizes.size() == count, "there are {} sizes for {} outputs", sizes.size(), count);
  check_split_sizes(sizes, input[cut]);
  for (size_t i = 0; i < count; ++i) {
    Dims shape = input;
    shape[cut] = sizes[i];
    context.set_shape(i, std::move(shape));
  }
  follow_elements(*this, context, input);
}

void Split::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  const size_t cut = normalize_axis(axis, input.rank());
  const AxisSplit split = split_at_axis(input.shape(), cut);
  std::vector<Plane> planes;
  planes.reserve(context.output_count());
  Ints sizes;  // Needed only to step over an omitted output.
  int64_t first = 0;
  for (size_t i = 0; i < context.output_count(); ++i) {
    if (Tensor* part = context.optional_output(i)) {
      planes.push_back(plane_of_part(input, split, first, part->shape()[cut], *part));
      first += part->shape()[cut];
      continue;
    }
    if (sizes.empty()) {
      const std::optional<Ints> given = sizes_.get(context);
      sizes = given && !given->empty() ? *given
                                       : to_shape(equal_sizes(input.shape()[cut], context.output_count()));
    }
    first += sizes[i];
  }
  copy_side_by_side(context.pool(), planes);
}

void check_split_sizes(const Dims& sizes, const Dim& length) {
  Dim total = 0;
  for (const Dim& size : sizes) {
    require(!size.is_known() || size.value() >= 0, "the sizes {} must not be negative", sizes);
    total = total + size;
  }
  // A sum of known sizes is symbolic only if it overflowed.
  require(may_equal(total, length) && (total.is_known() || !all_known(sizes)),
          "the sizes {} do not add up to the length {}", sizes, length);
}

Tensor concatenated(std::span<const Value> parts, int64_t axis, ThreadPool& pool) {
  std::vector<const Value*> inputs;
  inputs.reserve(parts.size());
  for (const Value& part : parts) inputs.push_back(&part);
  return evaluate(Concat(axis), inputs, 1, pool).front().tensor();
}

Tensor stacked(std::span<const Value> parts, int64_t axis, ThreadPool& pool) {
  const Tensor& first = parts.front().tensor();
  const size_t added = normalize_axis(axis, first.rank() + 1);
  Shape shape = first.shape();
  shape.insert(shape.begin() + static_cast<int64_t>(added), std::ssize(parts));
  const auto [outer, length, inner] = split_at_axis(shape, added);
  Tensor result(first.dtype(), std::move(shape));
  std::vector<Plane> planes;
  planes.reserve(parts.size());
  for (int64_t i = 0; i < length; ++i) {
    const Tensor& part = parts[i].tensor();
    require(part.shape() == first.shape(), "cannot stack shapes {} and {}", first.shape(), part.shape());
    planes.push_back(plane_of_rows(outer, inner, part, {0, inner}, result, {i * inner, length * inner}));
  }
  copy_side_by_side(pool, planes);
  return result;
}

Tensor part_of(const Tensor& tensor, size_t axis, int64_t first, int64_t count, ThreadPool& pool) {
  Shape shape = tensor.shape();
  shape[axis] = count;
  Tensor part(tensor.dtype(), std::move(shape));
  const Plane plane = plane_of_part(tensor, split_at_axis(tensor.shape(), axis), first, count, part);
  copy_side_by_side(pool, {&plane, 1});
  return part;
}

Tensor layer_of(const Tensor& tensor, size_t axis, int64_t position, ThreadPool& pool) {
  Shape shape = tensor.shape();
  shape.erase(shape.begin() + static_cast<int64_t>(axis));
  return part_of(tensor, axis, position, 1, pool).reshaped(std::move(shape));
}

namespace {

const OpRegistration kRegistration{
    {"Concat", make_op<Concat>, {PrecisionRole::kMovement}},
    {"Split", make_op<Split>, {PrecisionRole::kMovement}},
};

}  // namespace
}  // namespace sardonyx
