#include "ops/nn/normalization.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/composite.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

constexpr float kDefaultEpsilon = 1e-5F;

struct Moments {
  double mean;
  double inverse_deviation;
};

/// Two passes, so that a large mean does not drown a small variance.
template <class T>
Moments moments(const T* x, int64_t count, double epsilon, bool centers) {
  double mean = 0;
  if (centers) {
    for (int64_t i = 0; i < count; ++i) mean += x[i];
    mean /= static_cast<double>(count);
  }
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) squares += (x[i] - mean) * (x[i] - mean);
  return {mean, 1 / std::sqrt(squares / static_cast<double>(count) + epsilon)};
}

/// A scale or a bias as one row if all rows share it, and otherwise with the shape of `x`.
Tensor as_rows(const Tensor& parameter, const Tensor& x, size_t axis) {
  Shape shape = x.shape();
  const size_t leading = axis + parameter.rank() - std::min(x.rank(), axis + parameter.rank());
  if (element_count(parameter.shape(), 0, leading) == 1) std::fill_n(shape.begin(), axis, 1);
  return broadcast_to(converted(parameter, x.dtype()), shape);
}

template <class T>
void normalize_layers(const LayerNorm& op, KernelContext& context) {
  const Tensor& x = context.input(0);
  const size_t axis = normalize_axis(op.axis, x.rank());
  const int64_t rows = element_count(x.shape(), 0, axis);
  const int64_t width = element_count(x.shape(), axis, x.rank());
  const Tensor scale = as_rows(context.input(1), x, axis);
  const Tensor bias = context.has_input(2) ? as_rows(context.input(2), x, axis) : Tensor();
  const auto row_of = [&](const Tensor& tensor, int64_t row) {
    return tensor.data<T>() + (tensor.size() == width ? 0 : row * width);
  };
  const bool writes_directly = context.output().dtype() == x.dtype();
  Tensor y = writes_directly ? context.output() : Tensor(x.dtype(), x.shape());
  Tensor means(DType::kFloat64, {rows});
  Tensor inverse_deviations(DType::kFloat64, {rows});
  context.pool().for_ranges(rows, 8 * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* in = row_of(x, row);
      const T* scales = row_of(scale, row);
      const T* biases = context.has_input(2) ? row_of(bias, row) : nullptr;
      T* out = y.data<T>() + row * width;
      const auto [mean, inverse_deviation] = moments(in, width, op.epsilon, !op.is_rms);
      for (int64_t i = 0; i < width; ++i) {
        const double scaled = (in[i] - mean) * inverse_deviation * scales[i];
        out[i] = static_cast<T>(biases ? scaled + biases[i] : scaled);
      }
      means.data<double>()[row] = mean;
      inverse_deviations.data<double>()[row] = inverse_deviation;
    }
  });
  if (!writes_directly) convert_into(y, context.output());
  if (context.has_output(1)) convert_into(op.is_rms ? inverse_deviations : means, context.output(1));
  if (context.has_output(2)) convert_into(inverse_deviations, context.output(2));
}

const Dims& shape_with_channels(const ShapeContext& context) {
  const Dims& x = context.shape(0);
  require(x.size() >= 2, "the input must have batch and channel axes, but its shape is {}", x);
  return x;
}

/// Before opset 21, GroupNormalization has one scale and one bias for each group.
class GroupNormByGroup final : public CompositeOp {
 public:
  GroupNormByGroup(int64_t groups, float epsilon) : groups_(groups), epsilon_(epsilon) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* channels = builder.add("Shape", {inputs[0]}, {{"start", int64_t{1}}, {"end", int64_t{2}}});
    Wire* group_size = builder.add("Div", {channels, builder.ints({groups_})});
    const auto by_channel = [&](size_t index) {
      require(may_equal(inputs.shape(index), Dims{groups_}),
              "before opset 21, input {} must have one element for each of the {} groups", index, groups_);
      Wire* column = builder.reshape(inputs[index], {groups_, 1});
      return builder.reshape(builder.add("Expand", {column, group_size}), {-1});
    };
    return {builder.add("GroupNormalization", {inputs[0], by_channel(1), by_channel(2)},
                        {{"num_groups", groups_}, {"epsilon", epsilon_}})};
  }

 private:
  int64_t groups_;
  float epsilon_;
};

std::shared_ptr<const Op> make_group_norm(AttributeReader& attributes) {
  const auto groups = attributes.get<int64_t>("num_groups");
  require(groups > 0, "the attribute 'num_groups' is {}, but must be positive", groups);
  const auto epsilon = attributes.get<float>("epsilon", kDefaultEpsilon);
  if (attributes.opset() < 21) return share(new GroupNormByGroup(groups, epsilon));
  // The statistics are always taken at full precision.
  attributes.ignore("stash_type");
  return share(new GroupNorm(groups, epsilon));
}

std::shared_ptr<const Op> make_instance_norm(AttributeReader& attributes) {
  attributes.ignore("consumed_inputs");
  return share(new GroupNorm(0, attributes.get<float>("epsilon", kDefaultEpsilon)));
}

const OpRegistration kRegistration{
    {"LayerNormalization",
     make_op<LayerNorm, false>,
     {.role = PrecisionRole::kLayer, .lowers_only_first_output = true, .features = FeatureRole::kRescales}},
    {"RMSNormalization",
     make_op<LayerNorm, true>,
     {.role = PrecisionRole::kLayer, .features = FeatureRole::kRescales}},
    {"SimplifiedLayerNormalization", make_op<LayerNorm, true>, {PrecisionRole::kPrecise}},
    {"GroupNormalization",
     make_group_norm,
     {.role = PrecisionRole::kLayer, .features = FeatureRole::kRescales}},
    {"InstanceNormalization",
     make_instance_norm,
     {.role = PrecisionRole::kLayer, .features = FeatureRole::kRescales}},
    {"LRN", make_op<Lrn>, {PrecisionRole::kLayer}},
};

}  // namespace

LayerNorm::LayerNorm(AttributeReader& attributes, bool is_rms)
    : axis(attributes.get<int64_t>("axis", -1)),
      epsilon(attributes.get<float>("epsilon", kDefaultEpsilon)),
      is_rms(is_rms),
      stash_type(attributes.get<DType>("stash_type", DType::kFloat32)) {
  require(is_float(stash_type), "the attribute 'stash_type' is {}, but must be a float type", stash_type);
  // ONNX Runtime accepts any attribute on these two, and its tools have left some.
  if (attributes.node().op_type == "RMSNormalization") return;
  for (const Attribute& attribute : attributes.node().attributes) attributes.ignore(attribute.name);
}

void LayerNorm::infer(ShapeContext& context) const {
  context.require_outputs_at_most(3);
  if (is_rms) context.set_dtype(0, context.dtype(1));
  context.set_dtype(1, stash_type);
  context.set_dtype(2, stash_type);
  const Dims& x = context.shape(0);
  Dims statistics = x;
  std::ranges::fill(std::span(statistics).subspan(normalize_axis(axis, x.size())), 1);
  context.set_shape(0, x);
  context.set_shape(1, statistics);
  context.set_shape(2, statistics);
  for (const size_t index : {1, 2}) {
    if (!context.has_input(index)) continue;
    require(may_equal(broadcast_shapes(x, context.shape(index)), x),
            "input {} has the shape {}, which does not broadcast to {}", index, context.shape(index), x);
  }
}

void LayerNorm::compute(KernelContext& context) const {
  dispatch_float(context.input(0).dtype(), [&]<class T>() { normalize_layers<T>(*this, context); });
}

void GroupNorm::infer(ShapeContext& context) const {
  const Dims& x = shape_with_channels(context);
  context.set_shape(0, x);
  require(groups == 0 || !x[1].is_known() || x[1].value() % groups == 0,
          "{} channels cannot be split into {} groups", x[1], groups);
  for (const size_t index : {1, 2}) {
    // ONNX Runtime reads those of a GroupNormalization flat.
    const bool is_flattened = groups != 0 && context.input(index).shape;
    require(may_equal(product(is_flattened ? context.shape(index) : context.shape_of_rank(index, 1)), x[1]),
            "input {} must have one element for each of the {} channels", index, x[1]);
  }
}

void GroupNorm::compute(KernelContext& context) const {
  const Tensor& x = context.input(0);
  const AxisSplit split = split_at_axis(x.shape(), 1);
  const int64_t group_size = groups == 0 ? 1 : split.length / groups;
  const int64_t width = group_size * split.inner;
  dispatch_float(x.dtype(), [&]<class T>() {
    context.pool().for_ranges(x.size() / width, 8 * width, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        const T* in = x.data<T>() + group * width;
        T* out = context.output().data<T>() + group * width;
        const auto [mean, inverse_deviation] = moments(in, width, epsilon, true);
        for (int64_t plane = group * group_size; plane < (group + 1) * group_size; ++plane) {
          const double scale = context.input(1).data<T>()[plane % split.length] * inverse_deviation;
          const double bias = context.input(2).data<T>()[plane % split.length];
          for (int64_t i = 0; i < split.inner; ++i) *out++ = static_cast<T>((*in++ - mean) * scale + bias);
        }
      }
    });
  });
}

Lrn::Lrn(AttributeReader& attributes)
    : size(attributes.get<int64_t>("size")),
      alpha(attributes.get<float>("alpha", 1e-4F)),
      beta(attributes.get<float>("beta", 0.75F)),
      bias(attributes.get<float>("bias", 1)) {
  require(size > 0, "the attribute 'size' is {}, but must be positive", size);
}

void Lrn::infer(ShapeContext& context) const { context.set_shape(0, shape_with_channels(context)); }

void Lrn::compute(KernelContext& context) const {
  const Tensor& x = context.input(0);
  const AxisSplit split = split_at_axis(x.shape(), 1);
  dispatch_float(x.dtype(), [&]<class T>() {
    const T factor = alpha / static_cast<T>(size);
    const int64_t cost = (32 + std::min(size, split.length)) * split.inner;
    context.pool().for_ranges(split.outer * split.length, cost, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        const int64_t channel = plane % split.length;
        const T* in = x.data<T>() + plane * split.inner;
        T* out = context.output().data<T>() + plane * split.inner;
        std::fill_n(out, split.inner, 0);
        const int64_t last = std::min(size / 2, split.length - 1 - channel);
        for (int64_t shift = -std::min((size - 1) / 2, channel); shift <= last; ++shift) {
          const T* neighbour = in + shift * split.inner;
          for (int64_t i = 0; i < split.inner; ++i) out[i] += neighbour[i] * neighbour[i];
        }
        for (int64_t i = 0; i < split.inner; ++i) out[i] = in[i] / std::pow(bias + factor * out[i], T{beta});
      }
    });
  });
}

}  // namespace sardonyx
