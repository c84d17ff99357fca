#include "ops/nn/pool.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/copy.h"
#include "ops/core/composite.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

WindowAttributes read_pooling_window(AttributeReader& attributes) {
  WindowAttributes window(attributes, true);
  require(!window.kernel_shape.empty(), "the attribute 'kernel_shape' is required");
  return window;
}

double read_order(AttributeReader& attributes) {
  const double p = attributes.opset() == 1 ? attributes.get<float>("p", 2)
                                           : static_cast<double>(attributes.get<int64_t>("p", 2));
  require(p > 0, "the attribute 'p' is {}, but must be positive", p);
  return p;
}

double norm_term(double value, double p) { return p == 2 ? value * value : std::pow(std::abs(value), p); }
double norm_root(double sum, double p) { return p == 2 ? std::sqrt(sum) : std::pow(sum, 1 / p); }

int64_t column_major_offset(int64_t offset, const Ints& lengths) {
  int64_t result = 0;
  for (size_t axis = lengths.size(); axis-- > 0; offset /= lengths[axis])
    result = result * lengths[axis] + offset % lengths[axis];
  return result;
}

/// One channel's pooling, which is the same for all.
struct PoolingPlan {
  explicit PoolingPlan(Window resolved)
      : window(std::move(resolved)),
        segments(window_segments(window)),
        area(element_count(window.input)),
        positions(element_count(window.output)),
        stride(window.strides.back()) {}

  void for_planes(KernelContext& context, FunctionRef<void(int64_t begin, int64_t end)> body) const {
    int64_t cost = 0;
    for (const WindowSegment& segment : segments) cost += segment.count;
    context.pool().for_ranges(context.output().size() / positions, cost, body);
  }

  Window window;
  std::vector<WindowSegment> segments;
  int64_t area;
  int64_t positions;
  int64_t stride;
};

template <class T>
void find_maxima(const PoolingPlan& plan, const T* x, T* y) {
  using Limits = std::numeric_limits<T>;
  std::fill_n(y, plan.positions, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
  for (const WindowSegment& segment : plan.segments) {
    for (int64_t i = 0; i < segment.count; ++i) {
      const T value = x[segment.input + i * plan.stride];
      y[segment.output + i] = std::isnan(value) ? value : std::max(y[segment.output + i], value);
    }
  }
}

/// The first element of each window that has its maximum, or -1 for a window without elements.
template <class T>
void locate_maxima(const PoolingPlan& plan, const T* x, const T* y, int64_t* indices) {
  std::fill_n(indices, plan.positions, -1);
  const int64_t stride = plan.stride;
  // Backwards and without a branch, which would be mispredicted half of the time.
  for (size_t index = plan.segments.size(); index-- > 0;) {
    const WindowSegment segment = plan.segments[index];
    for (int64_t i = 0; i < segment.count; ++i) {
      const int64_t from = segment.input + i * stride;
      const int64_t to = segment.output + i;
      const int64_t is_greatest = int64_t{x[from] == y[to]} | int64_t{std::isnan(x[from])};
      indices[to] += (from - indices[to]) & -is_greatest;
    }
  }
}

template <class T>
void pool_maxima(const Pool& op, const PoolingPlan& plan, KernelContext& context) {
  plan.for_planes(context, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const T* x = context.input(0).data<T>() + plane * plan.area;
      T* y = context.output().data<T>() + plane * plan.positions;
      find_maxima(plan, x, y);
      if (!context.has_output(1)) continue;
      int64_t* indices = context.output(1).data<int64_t>() + plane * plan.positions;
      locate_maxima(plan, x, y, indices);
      for (int64_t& index : std::span(indices, plan.positions)) {
        if (index < 0) continue;
        index = plane * plan.area + (op.column_major ? column_major_offset(index, plan.window.input) : index);
      }
    }
  });
}

template <class T>
void pool_sums(const Pool& op, const PoolingPlan& plan, KernelContext& context) {
  const bool is_average = op.function == Pool::Function::kAverage;
  const Ints divisors = op.divisors(plan.window);
  plan.for_planes(context, [&](int64_t begin, int64_t end) {
    std::vector<double> sums;
    for (int64_t plane = begin; plane < end; ++plane) {
      const T* x = context.input(0).data<T>() + plane * plan.area;
      T* y = context.output().data<T>() + plane * plan.positions;
      sums.assign(plan.positions, 0);
      for (const WindowSegment& segment : plan.segments) {
        for (int64_t i = 0; i < segment.count; ++i) {
          const double value = x[segment.input + i * plan.stride];
          sums[segment.output + i] += is_average ? value : norm_term(value, op.p);
        }
      }
      for (int64_t i = 0; i < plan.positions; ++i)
        y[i] = static_cast<T>(is_average ? sums[i] / static_cast<double>(divisors[i])
                                         : norm_root(sums[i], op.p));
    }
  });
}

void check_has_channels(const Dims& shape) {
  require(shape.size() >= 2, "the input must have batch and channel axes, but its shape is {}", shape);
}

class GlobalPool final : public CompositeOp {
 public:
  explicit GlobalPool(Pool::Function function) : function_(function) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    check_has_channels(inputs.shape(0));
    const Ints axes = iota(inputs.shape(0).size());
    return {builder.add(function_ == Pool::Function::kMax ? "ReduceMax" : "ReduceMean",
                        {inputs[0], builder.ints({axes.begin() + 2, axes.end()})},
                        {{"noop_with_empty_axes", int64_t{axes.size() == 2}}})};
  }

 private:
  Pool::Function function_;
};

class GlobalLpPool final : public FloatOp {
 public:
  explicit GlobalLpPool(AttributeReader& attributes) : p_(read_order(attributes)) {}

  void infer(ShapeContext& context) const override {
    const Dims& x = context.shape(0);
    check_has_channels(x);
    context.set_shape(0, image_shape(x[0], x[1], Dims(x.size() - 2, 1)));
  }

  void compute(KernelContext& context) const override {
    const int64_t area = element_count(spatial_axes(context.input(0).shape()));
    dispatch_float(context.input(0).dtype(), [&]<class T>() {
      const T* x = context.input(0).data<T>();
      for (T& norm : context.output().values<T>()) {
        double sum = 0;
        for (int64_t i = 0; i < area; ++i) sum += norm_term(*x++, p_);
        norm = static_cast<T>(norm_root(sum, p_));
      }
    });
  }

 private:
  double p_;
};

/// Inputs: values, their indices in the flattened output, and optionally the output's shape.
class MaxUnpool final : public FloatOp {
 public:
  explicit MaxUnpool(AttributeReader& attributes) : window_(read_pooling_window(attributes)) {}

  void infer(ShapeContext& context) const override {
    const Dims& x = image_shape(context, 0);
    window_.check_rank(x.size() - 2);
    require(may_equal(x, context.shape_of_rank(1, x.size())), "the indices must have the input's shape {}",
            x);
    Dims y = context.has_input(2) ? context.lengths(2) : x;
    require(y.size() == x.size(), "output_shape is {}, but must have {} values", y, x.size());
    for (size_t axis = 0; axis + 2 < x.size() && !context.has_input(2); ++axis) {
      y[axis + 2] = (x[axis + 2] - 1) * window_.stride(axis) +
                    window_.extent(axis, window_.kernel_shape[axis]) - window_.pad_begin(axis) -
                    window_.pad_end(axis);
    }
    context.set_shape(0, y);
  }

  void compute(KernelContext& context) const override {
    Tensor& y = context.output();
    fill_zero(y);
    dispatch_float(y.dtype(), [&]<class T>() {
      const T* x = context.input(0).data<T>();
      T* const out = y.data<T>();
      const int64_t size = y.size();
      for (const int64_t index : context.input(1).values<int64_t>()) {
        // Testing first keeps the message's arguments out of the loop.
        if (index < 0 || index >= size) [[unlikely]]
          fail(ErrorCode::kRuntime, "the index {} is outside the output's {} elements", int64_t{index},
               int64_t{size});
        out[index] = *x++;
      }
    });
  }

 private:
  WindowAttributes window_;
};

const OpRegistration kRegistration{
    {"MaxPool", make_op<Pool, Pool::Function::kMax>, {PrecisionRole::kPlain}},
    {"AveragePool", make_op<Pool, Pool::Function::kAverage>, {PrecisionRole::kPlain}},
    {"LpPool", make_op<Pool, Pool::Function::kLp>, {PrecisionRole::kWidening}},
    {"GlobalMaxPool", make_op<GlobalPool, Pool::Function::kMax>, {PrecisionRole::kPlain}},
    {"GlobalAveragePool", make_op<GlobalPool, Pool::Function::kAverage>, {PrecisionRole::kPlain}},
    {"GlobalLpPool", make_op<GlobalLpPool>, {PrecisionRole::kWidening}},
    {"MaxUnpool", make_op<MaxUnpool>, {PrecisionRole::kKept}},
};

}  // namespace

Pool::Pool(AttributeReader& attributes, Function function)
    : function(function),
      window(read_pooling_window(attributes)),
      count_include_pad(function == Function::kAverage && attributes.get<bool>("count_include_pad", false)),
      column_major(function == Function::kMax && attributes.get<bool>("storage_order", false)),
      p(function == Function::kLp ? read_order(attributes) : 1),
      pads_small_images_(count_include_pad && !window.ceil_mode && attributes.opset() < 19) {}

Window Pool::resolve(std::span<const int64_t> input_spatial) const {
  Window resolved = window.resolve(input_spatial, window.kernel_shape);
  for (size_t axis = 0; pads_small_images_ && axis < resolved.rank(); ++axis) {
    const int64_t span = window.extent(axis, resolved.kernel[axis]).value();
    resolved.pads_end[axis] =
        std::max(resolved.pads_end[axis], span - resolved.input[axis] - resolved.pads_begin[axis]);
  }
  return resolved;
}

Ints Pool::divisors(const Window& resolved) const {
  Ints counts{1};
  for (size_t axis = 0; axis < resolved.rank(); ++axis) {
    const int64_t low = count_include_pad ? -resolved.pads_begin[axis] : 0;
    const int64_t high = resolved.input[axis] + (count_include_pad ? resolved.pads_end[axis] : 0);
    const auto taps_below = [&](int64_t distance) {
      return std::min(ceil_div(std::max<int64_t>(distance, 0), resolved.dilations[axis]),
                      resolved.kernel[axis]);
    };
    Ints longer;
    for (const int64_t outer : counts) {
      for (int64_t position = 0; position < resolved.output[axis]; ++position) {
        const int64_t start = position * resolved.strides[axis] - resolved.pads_begin[axis];
        longer.push_back(outer * std::max<int64_t>(taps_below(high - start) - taps_below(low - start), 1));
      }
    }
    counts = std::move(longer);
  }
  return counts;
}

void Pool::infer(ShapeContext& context) const {
  context.set_dtype(1, DType::kInt64);
  const Dims x = context.shape_of_rank(0, window.kernel_shape.size() + 2);
  const Dims y =
      image_shape(x[0], x[1], window.output_lengths(spatial_axes(x), to_dims(window.kernel_shape)));
  context.set_shape(0, y);
  context.set_shape(1, y);
}

void Pool::compute(KernelContext& context) const {
  const Tensor& x = context.input(0);
  const PoolingPlan plan(resolve(spatial_axes(x.shape())));
  if (function == Function::kMax) {
    dispatch<float, double, int8_t, uint8_t>(x.dtype(),
                                             [&]<class T>() { pool_maxima<T>(*this, plan, context); });
  } else {
    dispatch_float(x.dtype(), [&]<class T>() { pool_sums<T>(*this, plan, context); });
  }
}

}  // namespace sardonyx
