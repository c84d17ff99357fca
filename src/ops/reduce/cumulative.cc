// CumSum, CumProd and LogCumSumExp.

#include "ops/reduce/cumulative.h"

#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/reduce/accumulators.h"

namespace sardonyx {
namespace {

template <class Accumulator, class T>
void accumulate_lines(const KernelContext& context, int64_t axis, Cumulative::Direction direction) {
  const Tensor& input = context.input(0);
  const AxisSplit split = split_at_axis(input.shape(), normalize_axis(axis, input.rank()));
  const int64_t stride = direction.reverse ? -split.inner : split.inner;
  const int64_t start = direction.reverse ? (split.length - 1) * split.inner : 0;
  const T* in = input.data<T>();
  T* out = context.output().data<T>();
  const auto advance = [=](Accumulator& line, int64_t at) {
    if (direction.exclusive) out[at] = line.result();
    line.add(in[at]);
    if (!direction.exclusive) out[at] = line.result();
  };
  for_each_tile(split, context.pool(), 2, [&](const Tile& tile) {
    int64_t at = tile.offset(split.length, split.inner) + start;
    if (split.inner == 1) {
      Accumulator line;
      for (int64_t step = 0; step < split.length; ++step, at += stride) advance(line, at);
      return;
    }
    std::array<Accumulator, kTileWidth> lines;
    for (int64_t step = 0; step < split.length; ++step, at += stride) {
      for (int64_t i = 0; i < tile.width; ++i) advance(lines[i], at + i);
    }
  });
}

class LogCumSumExp final : public FloatOp {
 public:
  explicit LogCumSumExp(AttributeReader& attributes) : axis_(attributes.get<int64_t>("axis", 0)) {}

  void infer(ShapeContext& context) const override {
    normalize_axis(axis_, context.rank(0));
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    dispatch_float(context.input(0).dtype(),
                   [&]<class T>() { accumulate_lines<LogSumExp<T>, T>(context, axis_, {}); });
  }

 private:
  int64_t axis_;
};

const OpRegistration kRegistration{
    {"CumProd", make_op<Cumulative, true>, {PrecisionRole::kWidening}},
    {"CumSum", make_op<Cumulative, false>, {PrecisionRole::kWidening}},
    {"LogCumSumExp", make_op<LogCumSumExp>, {PrecisionRole::kKept}},
};

}  // namespace

Cumulative::Cumulative(AttributeReader& attributes, bool multiplies)
    : multiplies(multiplies),
      direction{attributes.get<bool>("exclusive", false), attributes.get<bool>("reverse", false)} {}

void Cumulative::infer(ShapeContext& context) const {
  context.set_shape(0, context.shape(0));
  normalize_axis(to_int(context.constant(1)), context.rank(0));
}

void Cumulative::compute(KernelContext& context) const {
  const int64_t axis = to_int(context.input(1));
  dispatch_numeric(context.input(0).dtype(), [&]<class T>() {
    if (multiplies) return accumulate_lines<Product<T>, T>(context, axis, direction);
    accumulate_lines<Sum<T>, T>(context, axis, direction);
  });
}

}  // namespace sardonyx
