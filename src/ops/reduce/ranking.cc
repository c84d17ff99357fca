// ArgMax and ArgMin.

#include "ops/reduce/ranking.h"

#include "ops/core/registry.h"
#include "ops/reduce/accumulators.h"

namespace sardonyx {

ArgExtreme::ArgExtreme(AttributeReader& attributes, bool finds_greatest)
    : finds_greatest(finds_greatest),
      axis(attributes.get<int64_t>("axis", 0)),
      keep_dims(attributes.get<bool>("keepdims", true)),
      prefers_last(attributes.get<bool>("select_last_index", false)) {}

void ArgExtreme::infer(ShapeContext& context) const {
  context.set_dtype(0, DType::kInt64);
  Dims shape = context.shape(0);
  const size_t reduced = normalize_axis(axis, shape.size());
  const Dim length = std::exchange(shape[reduced], 1);
  if (!keep_dims) shape.erase(shape.begin() + static_cast<ptrdiff_t>(reduced));
  require(length != 0 || may_equal(product(shape), 0), "axis {} is empty, so it has no position to give",
          axis);
  context.set_shape(0, std::move(shape));
}

void ArgExtreme::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  const AxisSplit split = split_at_axis(input.shape(), normalize_axis(axis, input.rank()));
  auto* out = context.output().data<int64_t>();
  dispatch_numeric(input.dtype(), [&]<class T>() {
    if (finds_greatest) {
      reduce_lines(input.data<T>(), out, split, context.pool(), BestPosition<T, true>{prefers_last});
    } else {
      reduce_lines(input.data<T>(), out, split, context.pool(), BestPosition<T, false>{prefers_last});
    }
  });
}

namespace {

const OpRegistration kRegistration{
    {"ArgMax", make_op<ArgExtreme, true>, {PrecisionRole::kComparison}},
    {"ArgMin", make_op<ArgExtreme, false>, {PrecisionRole::kComparison}},
};

}  // namespace
}  // namespace sardonyx
