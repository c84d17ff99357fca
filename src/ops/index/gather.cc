// Operators that read the elements that indices name.
#include "ops/index/gather.h"

#include <algorithm>

#include "base/result_memory.h"
#include "ops/core/registry.h"
#include "ops/index/indices.h"
#include "ops/shape/movement.h"

namespace sardonyx {
namespace {

/// The rough cost of reading an index and copying its segment.
int64_t cost_of_gathering(int64_t segment, const Tensor& data) {
  return 1 + cost_of_run(segment * unit_of(data).bytes);
}

/// The one step from each position to the next, if they have one.
std::optional<int64_t> common_step(const Indices& indices, int64_t count, int64_t length) {
  const int64_t first = indices.position(0, length);
  const int64_t step = indices.position(1, length) - first;
  for (int64_t i = 2; i < count; ++i) {
    if (indices.position(i, length) != first + i * step) return std::nullopt;
  }
  return step;
}

void gather(const Tensor& data, size_t axis, const Tensor& given, Tensor& output, ThreadPool& pool) {
  if (output.size() == 0) return;
  const AxisSplit split = split_at_axis(data.shape(), axis);
  const Indices indices(given);
  const int64_t count = given.size();
  const int64_t pitch = split.length * split.inner;
  const int64_t start = indices.position(0, split.length) * split.inner;
  if (count == 1)
    return copy_rows(pool, split.outer, split.inner, data, {start, pitch}, output, {0, split.inner});
  // Exporters write slices and flips as gathers too.
  if (const std::optional<int64_t> step = common_step(indices, count, split.length)) {
    const Shape box{split.outer, count, split.inner};
    return copy_box(pool, box, data, {start, {pitch, *step * split.inner, 1}}, output, {0, strides_of(box)});
  }
  pool.for_ranges(split.outer * count, cost_of_gathering(split.inner, data), [&](int64_t begin, int64_t end) {
    Indices::Buffer buffer;
    while (begin < end) {
      const int64_t first = begin % count;
      const int64_t columns = std::min({end - begin, count - first, Indices::kBatch});
      const int64_t rows = columns == count ? (end - begin) / count : 1;
      gather_selection({.table_offset = begin / count * pitch,
                        .list_offset = begin * split.inner,
                        .rows = {.length = rows, .table_stride = pitch, .list_stride = count * split.inner},
                        .columns = {.length = columns, .list_stride = split.inner},
                        .indexed = {.length = split.length, .table_stride = split.inner},
                        .indices = indices.read(first, columns, split.length, buffer),
                        .segment = split.inner},
                       data, output);
      begin += rows * columns;
    }
  });
}

const OpRegistration kRegistration{
    {"Gather", make_op<Gather>, {.role = PrecisionRole::kMovement, .reads_table = true}},
    {"GatherElements", make_op<GatherElements>, {.role = PrecisionRole::kMovement, .reads_table = true}},
    {"GatherND", make_op<GatherND>, {.role = PrecisionRole::kMovement, .reads_table = true}},
};

}  // namespace

void Gather::infer(ShapeContext& context) const {
  Dims shape = context.shape(0);
  const Dims& indices = context.shape(1);
  const auto place = shape.erase(shape.begin() + static_cast<int64_t>(normalize_axis(axis, shape.size())));
  shape.insert(place, indices.begin(), indices.end());
  context.set_shape(0, shape);
  follow_elements(*this, context, shape);
}

void Gather::compute(KernelContext& context) const {
  const Tensor& data = context.input(0);
  gather(data, normalize_axis(axis, data.rank()), context.input(1), context.output(), context.pool());
}

GatherND::GatherND(AttributeReader& attributes) : batch_axes(attributes.get<int64_t>("batch_dims", 0)) {
  require(batch_axes >= 0, "batch_dims must not be negative, but it is {}", batch_axes);
}

void GatherElements::infer(ShapeContext& context) const {
  context.set_shape(0, context.shape(1));
  check_element_indices(context.shape(0), context.shape(1), axis);
  follow_elements(*this, context, context.shape(1));
}

void GatherElements::compute(KernelContext& context) const {
  const Tensor& data = context.input(0);
  Tensor& output = context.output();
  const ElementIndices indices(data.shape(), context.input(1), normalize_axis(axis, data.rank()));
  context.pool().for_ranges(output.size(), cost_of_gathering(1, data), [&](int64_t begin, int64_t end) {
    indices.select(begin, end,
                   [&](const Selection& selection) { gather_selection(selection, data, output); });
  });
}

void GatherND::infer(ShapeContext& context) const {
  const Dims shape = shape_selected_by_tuples(context.shape(0), context.shape(1), batch_axes);
  context.set_shape(0, shape);
  follow_elements(*this, context, shape);
}

void GatherND::compute(KernelContext& context) const {
  const Tensor& data = context.input(0);
  const Tensor& indices = context.input(1);
  Tensor& output = context.output();
  const auto lengths = std::span(data.shape()).subspan(batch_axes, indices.dim(-1));
  const int64_t segment = element_count(data.shape(), batch_axes + lengths.size(), data.rank());
  const int64_t tuples_per_batch = element_count(indices.shape(), batch_axes, indices.rank() - 1);
  const int64_t places = element_count(lengths);
  const int64_t batch_size = places * segment;
  const int64_t cost = cost_of_gathering(segment, data) + 2 * std::ssize(lengths);
  context.pool().for_ranges(output.size() / segment, cost, [&](int64_t begin, int64_t end) {
    Indices::Buffer positions;
    while (begin < end) {
      // The tuples are read for as many whole batches as fit, or else for a part of one.
      const int64_t room = std::min(end - begin, Indices::kBatch);
      const int64_t columns = std::min(room, tuples_per_batch - begin % tuples_per_batch);
      const int64_t rows = columns == tuples_per_batch ? room / columns : 1;
      Indices(indices).read_tuples(begin, rows * columns, lengths, positions.data());
      gather_selection(
          {.table_offset = begin / tuples_per_batch * batch_size,
           .list_offset = begin * segment,
           .rows = {.length = rows, .table_stride = batch_size, .list_stride = columns * segment},
           .columns = {.length = columns, .list_stride = segment},
           .indexed = {.length = places, .table_stride = segment},
           .indices = positions.data(),
           .index_pitch = columns,
           .segment = segment},
          data, output);
      begin += rows * columns;
    }
  });
}

void output_gathered(KernelContext& context, const Tensor& data, size_t axis, const Tensor& positions) {
  if (!context.has_output(0)) return;
  Shape shape = data.shape();
  shape[axis] = positions.size();
  if (!context.is_allocated(0)) context.set_output(0, ResultMemory::take(data.dtype(), shape));
  require(context.output().shape() == shape, "the output has the shape {}, but {} was expected", shape,
          context.output().shape());
  gather(data, axis, positions, context.output(), context.pool());
}

}  // namespace sardonyx
