// The normalisations that are formulas over elementwise operators and reductions.

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "ops/core/composite.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

/// Half-precision inputs are computed as float32.
DType working_type(const Wire* x) {
  if (x->fact.dtype == DType::kUndefined) throw NotKnownYet{};
  return x->fact.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

/// The mean and the variance keep the reduced axes, with length 1.
struct Statistics {
  Wire* mean;
  Wire* centered;
  Wire* variance;
};

Statistics add_statistics(Builder& builder, Wire* x, const Ints& axes) {
  Wire* mean = builder.add("ReduceMean", {x, builder.ints(axes)});
  Wire* centered = builder.add("Sub", {x, mean});
  Wire* squares = builder.add("Mul", {centered, centered});
  return {mean, centered, builder.add("ReduceMean", {squares, builder.ints(axes)})};
}

class BatchNorm final : public CompositeOp {
 public:
  explicit BatchNorm(AttributeReader& attributes)
      : epsilon_(attributes.get<float>("epsilon", 1e-5F)),
        momentum_(attributes.get<float>("momentum", 0.9F)),
        spatial_(attributes.opset() >= 9 || attributes.get<bool>("spatial", true)) {
    attributes.ignore("consumed_inputs");
    const auto& outputs = attributes.node().outputs();
    const bool wants_statistics = std::ranges::count(outputs, nullptr) + 1 < std::ssize(outputs);
    // Before opset 14, the outputs tell the mode.
    const bool is_test = attributes.opset() < 7 && attributes.get<bool>("is_test", false);
    trains_ = attributes.opset() >= 14 ? attributes.get<bool>("training_mode", false)
                                       : wants_statistics && !is_test;
    require(trains_ || !wants_statistics, "only training mode has more than one output");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const Ints spread_axes = check_parameters(inputs);
    const DType dtype = working_type(inputs[0]);
    const auto parameter = [&](size_t index) { return builder.cast(inputs[index], dtype); };
    const auto spread = [&](Wire* wire) {
      return spread_axes.empty() ? wire : builder.add("Unsqueeze", {wire, builder.ints(spread_axes)});
    };
    const auto factor_for = [&](Wire* variance) {
      Wire* guarded = builder.add("Add", {variance, builder.scalar(dtype, epsilon_)});
      return builder.add("Div", {parameter(1), builder.add("Sqrt", {guarded})});
    };
    const auto transformed = [&](Wire* x, Wire* factor, Wire* shift) {
      Wire* scaled = builder.add("Mul", {x, spread(factor)});
      return builder.cast(builder.add("Add", {scaled, spread(shift)}), inputs.dtype(0));
    };

    if (!trains_) {
      Wire* factor = factor_for(parameter(4));
      Wire* x = parameter(0);
      Wire* shift = parameter(2);
      if (has_small_means(inputs)) {
        shift = builder.add("Sub", {shift, builder.add("Mul", {parameter(3), factor})});
      } else {
        x = builder.add("Sub", {x, spread(parameter(3))});
      }
      Wires outputs{transformed(x, factor, shift)};
      outputs.resize(std::max<size_t>(inputs.output_count(), 1));
      return outputs;
    }

    Ints axes{0};
    for (const int64_t axis : spread_axes) axes.push_back(axis + 1);
    const Statistics batch = add_statistics(builder, parameter(0), axes);
    const auto squeezed = [&](Wire* wire) {
      return inputs.shape(0).size() == 1 ? wire : builder.add("Squeeze", {wire, builder.ints(axes)});
    };
    const auto running = [&](size_t index, Wire* current) {
      Wire* kept = builder.add("Mul", {parameter(index), builder.scalar(dtype, momentum_)});
      Wire* added = builder.add("Mul", {current, builder.scalar(dtype, 1.0 - momentum_)});
      return builder.cast(builder.add("Add", {kept, added}), inputs.dtype(index));
    };
    Wire* mean = squeezed(batch.mean);
    Wire* variance = squeezed(batch.variance);
    return {transformed(batch.centered, factor_for(variance), parameter(2)), running(3, mean),
            running(4, variance), builder.cast(mean, inputs.dtype(3)),
            builder.cast(variance, inputs.dtype(4))};
  }

 private:
  /// Whether the means can join the shift. Large ones must be subtracted before anything is rounded.
  bool has_small_means(const Arguments& inputs) const {
    constexpr double kLargestScaledMean = 64;
    if (!inputs[1]->constant() || !inputs[3]->constant() || !inputs[4]->constant()) return false;
    const std::vector<double> scales = to_doubles(*inputs[1]->constant());
    const std::vector<double> means = to_doubles(*inputs[3]->constant());
    const std::vector<double> variances = to_doubles(*inputs[4]->constant());
    if (scales.size() != means.size() || variances.size() != means.size()) return false;
    for (size_t i = 0; i < means.size(); ++i) {
      if (!(std::abs(means[i] * scales[i]) <= kLargestScaledMean * std::sqrt(variances[i] + epsilon_)))
        return false;
    }
    return true;
  }

  /// Returns the axes that a parameter lacks to line up with one sample.
  Ints check_parameters(const Arguments& inputs) const {
    const Dims& x = inputs.shape(0);
    require(!x.empty(), "the input must have a batch axis");
    const bool per_activation = !spatial_ && inputs.shape(1).size() > 1;
    const Dims expected = per_activation ? Dims(x.begin() + 1, x.end()) : Dims{x.size() > 1 ? x[1] : 1};
    for (size_t index = 1; index <= 4; ++index) {
      require(may_equal(inputs.shape(index), expected), "input {} has the shape {}, but must have {}", index,
              inputs.shape(index), expected);
    }
    Ints axes;
    for (int64_t axis = 1; axis + 1 < std::ssize(x) && !per_activation; ++axis) axes.push_back(axis);
    return axes;
  }

  float epsilon_;
  float momentum_;
  bool spatial_;
  bool trains_;
};

class MeanVarianceNorm final : public CompositeOp {
 public:
  explicit MeanVarianceNorm(AttributeReader& attributes) : epsilon_(attributes.get<float>("epsilon", 1e-9F)) {
    if (attributes.opset() >= 9) {
      axes_ = attributes.get<Ints>("axes", axes_);
      return;
    }
    // The experiment that the standard adopted at opset 9.
    if (attributes.get<bool>("across_channels", false)) axes_ = {0, 1, 2, 3};
    divides_ = attributes.get<bool>("normalize_variance", true);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const DType dtype = working_type(inputs[0]);
    // As in ONNX Runtime, the default axes also serve an input that lacks some of them.
    Ints axes = axes_;
    if (const std::optional<Dims>& shape = inputs[0]->fact.shape; shape && axes == Ints{0, 2, 3})
      std::erase_if(axes, [&](int64_t axis) { return axis >= std::ssize(*shape); });
    const Statistics statistics = add_statistics(builder, builder.cast(inputs[0], dtype), axes);
    if (!divides_) return {builder.cast(statistics.centered, inputs.dtype(0))};
    Wire* deviation =
        builder.add("Add", {builder.add("Sqrt", {statistics.variance}), builder.scalar(dtype, epsilon_)});
    return {builder.cast(builder.add("Div", {statistics.centered, deviation}), inputs.dtype(0))};
  }

 private:
  Ints axes_ = {0, 2, 3};
  float epsilon_;
  bool divides_ = true;
};

const OpRegistration kRegistration{
    {"BatchNormalization",
     make_op<BatchNorm>,
     {.role = PrecisionRole::kLayer, .features = FeatureRole::kRescales}},
    {"MeanVarianceNormalization", make_op<MeanVarianceNorm>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
