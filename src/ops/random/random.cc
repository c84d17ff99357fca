// The operators that draw random numbers, Dropout among them.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/blocked_loop.h"
#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/composite.h"
#include "ops/core/registry.h"
#include "ops/random/generator.h"

namespace sardonyx {
namespace {

using Block = std::array<double, Generator::kBlock>;

/// Borrows `count` elements of a tensor.
Tensor part_of(const Tensor& tensor, int64_t first, int64_t count) {
  return {
      tensor.dtype(), {count}, const_cast<std::byte*>(tensor.bytes()) + first * element_size(tensor.dtype())};
}

void read_doubles(const Tensor& tensor, int64_t first, int64_t count, double* values) {
  Tensor target(DType::kFloat64, {count}, values);
  convert_into(part_of(tensor, first, count), target);
}

void write_doubles(double* values, int64_t count, Tensor& tensor, int64_t first) {
  Tensor target = part_of(tensor, first, count);
  convert_into(Tensor(DType::kFloat64, {count}, values), target);
}

class RandomOp : public Op {
 public:
  RandomOp(const Node& node, std::optional<double> seed, Generator::Restart restart)
      : generator_(node, seed, restart) {}
  explicit RandomOp(AttributeReader& attributes)
      : RandomOp(attributes.node(), attributes.find<float>("seed"), Generator::Restart::kNever) {}
  bool is_deterministic() const final { return false; }

 protected:
  const Generator& generator() const { return generator_; }

 private:
  Generator generator_;
};

/// RandomNormal and RandomUniform, with the shape from an attribute or like that of an input.
class RandomTensor final : public RandomOp {
 public:
  RandomTensor(AttributeReader& attributes, Distribution distribution, bool is_like)
      : RandomOp(attributes), distribution_(distribution), dtype_(attributes.find<DType>("dtype")) {
    if (!is_like) {
      shape_ = attributes.get<Ints>("shape");
      dtype_ = dtype_.value_or(DType::kFloat32);
    }
    if (distribution == Distribution::kNormal) {
      offset_ = attributes.get<float>("mean", 0);
      scale_ = attributes.get<float>("scale", 1);
    } else {
      offset_ = attributes.get<float>("low", 0);
      scale_ = attributes.get<float>("high", 1) - offset_;
    }
  }

  void infer(ShapeContext& context) const override {
    const DType dtype = dtype_ ? *dtype_ : context.dtype(0);
    require(is_float(dtype) || dtype == DType::kUndefined, "the output must be a float, but would be {}",
            dtype);
    context.set_dtype(0, dtype);
    context.set_shape(0, shape_ ? to_dims(*shape_) : context.shape(0));
  }

  void compute(KernelContext& context) const override {
    Tensor& output = context.output();
    generator().draw(distribution_, output.size(), [&](int64_t first, std::span<double> draws) {
      const int64_t count = std::ssize(draws);
      Block values;
      generate_blocked(values.data(), count, [&](int64_t i) { return offset_ + scale_ * draws[i]; });
      write_doubles(values.data(), count, output, first);
      if (distribution_ == Distribution::kUniform && scale_ > 0) exclude_upper_bound(output, first, count);
    });
  }

 private:
  /// Models take floor(u * n) or log(1 - u), so a value must not be rounded up to the bound.
  void exclude_upper_bound(Tensor& output, int64_t first, int64_t count) const {
    Block rounded;
    read_doubles(output, first, count, rounded.data());
    double low = offset_;
    const double high = offset_ + scale_;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      if (rounded[i] >= high) [[unlikely]]
        write_doubles(&low, 1, output, first + i);
    }
  }

  Distribution distribution_;
  std::optional<DType> dtype_;
  std::optional<Shape> shape_;
  double offset_ = 0;
  double scale_ = 1;
};

class Bernoulli final : public RandomOp {
 public:
  explicit Bernoulli(AttributeReader& attributes)
      : RandomOp(attributes), dtype_(attributes.find<DType>("dtype")) {}

  void infer(ShapeContext& context) const override {
    if (dtype_) context.set_dtype(0, *dtype_);
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    generator().draw(Distribution::kUniform, input.size(), [&](int64_t first, std::span<double> draws) {
      const int64_t count = std::ssize(draws);
      Block chances;
      Block outcomes;
      read_doubles(input, first, count, chances.data());
      generate_blocked(outcomes.data(), count, [&](int64_t i) { return draws[i] < chances[i] ? 1.0 : 0.0; });
      write_doubles(outcomes.data(), count, context.output(), first);
    });
  }

 private:
  std::optional<DType> dtype_;
};

class Multinomial final : public RandomOp {
 public:
  explicit Multinomial(AttributeReader& attributes)
      : RandomOp(attributes),
        dtype_(attributes.get<DType>("dtype", DType::kInt32)),
        sample_size_(attributes.get<int64_t>("sample_size", 1)) {
    require(dtype_ == DType::kInt32 || dtype_ == DType::kInt64, "the output must be int32 or int64, not {}",
            dtype_);
    require(sample_size_ >= 0, "the attribute 'sample_size' is {}, but must not be negative", sample_size_);
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, dtype_);
    const Dims shape = context.shape_of_rank(0, 2);
    require(shape[1] != 0, "there must be at least one class");
    context.set_shape(0, {shape[0], sample_size_});
  }

  void compute(KernelContext& context) const override {
    const Tensor& logits = context.input(0);
    const int64_t classes = logits.dim(1);
    std::vector<double> draws(context.output().size());
    generator().draw(Distribution::kUniform, std::ssize(draws), [&](int64_t first, std::span<double> block) {
      std::ranges::copy(block, draws.begin() + first);
    });
    context.pool().for_ranges(logits.dim(0), 20 * (classes + sample_size_), [&](int64_t begin, int64_t end) {
      std::vector<double> weights(classes);
      for (int64_t row = begin; row < end; ++row) {
        read_doubles(logits, row * classes, classes, weights.data());
        const double largest = std::ranges::max(weights);
        double total = 0;
        for (double& weight : weights) weight = total += weight == largest ? 1 : std::exp(weight - largest);
        require(total > 0 && largest > -INFINITY, "row {} has NaN, or no class that is possible", row);
        for (double& draw : std::span(draws).subspan(row * sample_size_, sample_size_))
          draw = static_cast<double>(class_at(weights, draw * total));
      }
    });
    write_doubles(draws.data(), std::ssize(draws), context.output(), 0);
  }

 private:
  /// The first class whose running total is above `point`, or else the last. It searches without branches,
  /// since none could be guessed.
  static int64_t class_at(const std::vector<double>& totals, double point) {
    int64_t first = 0;
    for (int64_t count = std::ssize(totals); count > 1; count -= count / 2)
      first += int64_t{totals[first + count / 2 - 1] <= point} * (count / 2);
    return first;
  }

  DType dtype_;
  int64_t sample_size_;
};

/// Dropout that may be training. Its inputs are those of the newest opset.
class RandomDropout final : public RandomOp {
 public:
  RandomDropout(const Node& node, std::optional<double> seed)
      : RandomOp(node, seed, Generator::Restart::kOnSetSeed) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(1, DType::kBool);
    context.set_shape(0, context.shape(0));
    context.set_shape(1, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor mask(DType::kBool, input.shape());
    if (to_int(context.input(2)) == 0) {
      std::ranges::fill(mask.values<bool>(), true);
      context.set_output(0, input);
    } else {
      const double ratio = context.has_input(1) ? to_double(context.input(1)) : 0.5;
      require(ratio >= 0 && ratio < 1, "the ratio is {}, but must lie in [0, 1)", ratio);
      Tensor result = context.is_allocated(0) ? context.output() : Tensor(input.dtype(), input.shape());
      generator().draw(Distribution::kUniform, input.size(), [&](int64_t first, std::span<double> draws) {
        const int64_t count = std::ssize(draws);
        const std::array<double, 2> factors{0, 1 / (1 - ratio)};
        bool* kept = mask.data<bool>() + first;
        Block values;
        read_doubles(input, first, count, values.data());
        for (int64_t i = 0; i < count; ++i) {
          kept[i] = draws[i] >= ratio;
          values[i] *= factors[kept[i]];
        }
        write_doubles(values.data(), count, result, first);
      });
      if (!context.is_allocated(0)) context.set_output(0, result);
    }
    context.set_output(1, mask);
  }
};

class Dropout final : public CompositeOp {
 public:
  explicit Dropout(AttributeReader& attributes) : has_bool_mask_(attributes.opset() >= 10) {
    const int opset = attributes.opset();
    if (opset < 6) attributes.ignore("consumed_inputs");
    if (opset < 12) ratio_ = attributes.get<float>("ratio", 0.5F);
    const std::optional<int64_t> seed = opset < 12 ? std::nullopt : attributes.find<int64_t>("seed");
    const bool may_train =
        opset < 7 ? !attributes.get<bool>("is_test", false) : attributes.node().input(2) != nullptr;
    if (may_train) training_ = share(new RandomDropout(attributes.node(), seed));
  }

  bool is_deterministic() const override { return !training_; }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const Wire* mode = inputs.optional(2);
    const bool is_off = !training_ || (mode && mode->constant() && to_int(*mode->constant()) == 0);
    Wires outputs{inputs[0]};
    if (!is_off) {
      Wire* ratio = ratio_ ? builder.scalar(DType::kFloat32, *ratio_) : inputs.optional(1);
      outputs = builder.add_op("RandomDropout", training_,
                               {inputs[0], ratio, mode ? inputs[2] : builder.scalar(DType::kBool, 1)}, 2);
    } else if (inputs.output_count() > 1) {
      const Tensor kept = Tensor::of<bool>({1}, {true});
      outputs.push_back(
          builder.add("ConstantOfShape", {builder.add("Shape", {inputs[0]})}, {{"value", kept}}));
    }
    if (inputs.output_count() > 1 && !has_bool_mask_) outputs[1] = builder.cast(outputs[1], inputs.dtype(0));
    return outputs;
  }

 private:
  bool has_bool_mask_;
  std::optional<float> ratio_;
  /// Shared by every expansion, so that the stream goes on from run to run.
  std::shared_ptr<const Op> training_;
};

const OpRegistration kRegistration{
    {"Bernoulli", make_op<Bernoulli>, {PrecisionRole::kKept}},
    {"Dropout", make_op<Dropout>, {.role = PrecisionRole::kMovement, .lowers_only_first_input = true}},
    {"Multinomial", make_op<Multinomial>, {PrecisionRole::kKept}},
    {"RandomNormal", make_op<RandomTensor, Distribution::kNormal, false>, {PrecisionRole::kKept}},
    {"RandomNormalLike", make_op<RandomTensor, Distribution::kNormal, true>, {PrecisionRole::kKept}},
    {"RandomUniform", make_op<RandomTensor, Distribution::kUniform, false>, {PrecisionRole::kKept}},
    {"RandomUniformLike", make_op<RandomTensor, Distribution::kUniform, true>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
