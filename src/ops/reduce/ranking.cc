// ArgMax and ArgMin.

#include "ops/core/registry.h"
#include "ops/reduce/accumulators.h"

namespace sardonyx {
namespace {

class ArgExtreme final : public NumericOp {
 public:
  ArgExtreme(AttributeReader& attributes, bool finds_greatest)
      : finds_greatest_(finds_greatest),
        axis_(attributes.get<int64_t>("axis", 0)),
        keep_dims_(attributes.get<bool>("keepdims", true)),
        prefers_last_(attributes.get<bool>("select_last_index", false)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kInt64);
    Dims shape = context.shape(0);
    const size_t axis = normalize_axis(axis_, shape.size());
    const Dim length = std::exchange(shape[axis], 1);
    if (!keep_dims_) shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
    require(length != 0 || may_equal(product(shape), 0), "axis {} is empty, so it has no position to give",
            axis_);
    context.set_shape(0, std::move(shape));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    const AxisSplit split = split_at_axis(input.shape(), normalize_axis(axis_, input.rank()));
    auto* out = context.output().data<int64_t>();
    dispatch_numeric(input.dtype(), [&]<class T>() {
      if (finds_greatest_) {
        reduce_lines(input.data<T>(), out, split, context.pool(), BestPosition<T, true>{prefers_last_});
      } else {
        reduce_lines(input.data<T>(), out, split, context.pool(), BestPosition<T, false>{prefers_last_});
      }
    });
  }

 private:
  bool finds_greatest_;
  int64_t axis_;
  bool keep_dims_;
  bool prefers_last_;
};

const OpRegistration kRegistration{
    {"ArgMax", make_op<ArgExtreme, true>, {PrecisionRole::kComparison}},
    {"ArgMin", make_op<ArgExtreme, false>, {PrecisionRole::kComparison}},
};

}  // namespace
}  // namespace sardonyx
