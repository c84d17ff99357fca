// Operators that read the elements that indices name.
#include "ops/index/gather.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/index/indices.h"
#include "ops/shape/movement.h"

namespace sardonyx {
namespace {

void gather(const Tensor& data, size_t axis, const Tensor& indices, Tensor& output, ThreadPool& pool) {
  if (output.size() == 0) return;
  const AxisSplit split = split_at_axis(data.shape(), axis);
  pool.for_ranges(split.outer * indices.size(), cost_of_segment(split.inner),
                  [&](int64_t begin, int64_t end) {
                    const RunCopier copy(data, output);
                    const Indices reader(indices);
                    const auto [outer, length, inner] = split;
                    const int64_t count = indices.size();
                    int64_t block = begin / count * length;
                    for (int64_t segment = begin, i = begin % count; segment < end; ++segment) {
                      copy((block + reader.position(i, length)) * inner, segment * inner, inner);
                      if (++i < count) continue;
                      i = 0;
                      block += length;
                    }
                  });
}

class GatherElements final : public Op {
 public:
  explicit GatherElements(AttributeReader& attributes) : axis_(attributes.get<int64_t>("axis", 0)) {}

  void infer(ShapeContext& context) const override {
    context.set_shape(0, context.shape(1));
    check_element_indices(context.shape(0), context.shape(1), axis_);
    follow_elements(*this, context, context.shape(1));
  }

  void compute(KernelContext& context) const override {
    const Tensor& data = context.input(0);
    for_each_named_element(
        data.shape(), context.input(1), normalize_axis(axis_, data.rank()), context.pool(),
        [copy = RunCopier(data, context.output())](int64_t i, int64_t offset) { copy(offset, i, 1); });
  }

 private:
  int64_t axis_;
};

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
  const int64_t runs_per_batch = element_count(lengths);
  const int64_t cost = cost_of_segment(segment) + 2 * std::ssize(lengths);
  context.pool().for_ranges(output.size() / segment, cost, [&](int64_t begin, int64_t end) {
    const RunCopier copy(data, output);
    const Indices reader(indices);
    for (int64_t tuple = begin; tuple < end; ++tuple) {
      const int64_t source =
          tuple / tuples_per_batch * runs_per_batch + reader.tuple_position(tuple, lengths);
      copy(source * segment, tuple * segment, segment);
    }
  });
}

Tensor gathered(const Tensor& data, size_t axis, const Ints& positions, ThreadPool& pool) {
  Shape shape = data.shape();
  shape[axis] = std::ssize(positions);
  Tensor result(data.dtype(), std::move(shape));
  gather(data, axis, ints_tensor(positions), result, pool);
  return result;
}

void check_element_indices(const Dims& data, const Dims& indices, int64_t axis) {
  require(data.size() == indices.size(), "the indices {} must have the rank of the data {}", indices, data);
  const size_t indexed = normalize_axis(axis, data.size());
  for (size_t other = 0; other < data.size(); ++other) {
    if (other == indexed || !data[other].is_known() || !indices[other].is_known()) continue;
    require(indices[other].value() <= data[other].value(),
            "the indices {} are longer than the data {} on axis {}", indices, data, other);
  }
}

Dims shape_selected_by_tuples(const Dims& data, const Dims& indices, size_t batch_axes) {
  require(batch_axes < std::min(data.size(), indices.size()),
          "the data {} and the indices {} need more than {} axes", data, indices, batch_axes);
  require(may_equal(std::span(data).first(batch_axes), std::span(indices).first(batch_axes)),
          "the data {} and the indices {} differ in their {} batch axes", data, indices, batch_axes);
  const int64_t first_kept = static_cast<int64_t>(batch_axes) + indices.back().value();
  require(first_kept <= std::ssize(data), "tuples of {} indices are too long for the data {}", indices.back(),
          data);
  Dims shape(indices.begin(), indices.end() - 1);
  shape.insert(shape.end(), data.begin() + first_kept, data.end());
  return shape;
}

}  // namespace sardonyx
