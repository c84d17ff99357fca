// One step of gradient descent, for any number of tensors at once.

#include "ops/core/composite.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

constexpr std::string_view kTrainingDomain = "ai.onnx.preview.training";

/// A wire whose arithmetic adds nodes, so that an update reads as its formula.
struct Term {
  Builder& builder;
  Wire* wire;

  Term constant(double value) const { return {builder, builder.scalar(wire->fact.dtype, value)}; }
  Term apply(std::string_view op_type, const Term& other) const {
    return {builder, builder.add(op_type, {wire, other.wire})};
  }
  Term sqrt() const { return {builder, builder.add("Sqrt", {wire})}; }
  Term like(const Term& other) const { return {builder, builder.cast(wire, other.wire->fact.dtype)}; }
  Term if_positive(const Term& then, const Term& otherwise) const {
    return {builder, builder.add("Where", {apply("Greater", constant(0)).wire, then.wire, otherwise.wire})};
  }

  Term operator+(const Term& other) const { return apply("Add", other); }
  Term operator-(const Term& other) const { return apply("Sub", other); }
  Term operator*(const Term& other) const { return apply("Mul", other); }
  Term operator/(const Term& other) const { return apply("Div", other); }
  Term operator+(double value) const { return *this + constant(value); }
  Term operator*(double value) const { return *this * constant(value); }
};

/// The inputs are the rate and the step count, then all the tensors, all their gradients, and all of each
/// kind of state. The outputs are all the tensors, and all of each kind of state.
class Optimizer : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const final {
    const size_t kinds = 2 + state_count_;
    require(inputs.size() > 2 && (inputs.size() - 2) % kinds == 0,
            "after the rate and the step count, each tensor needs {} inputs, but there are {} in all", kinds,
            inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs.dtype(i) == DType::kUndefined) throw NotKnownYet{};
    }
    const size_t count = (inputs.size() - 2) / kinds;
    const auto scalar = [&](size_t i) {
      return Term{builder, builder.reshape(builder.cast(inputs[i], DType::kFloat64), {})};
    };
    const Term rate = scalar(0);
    const Term steps = scalar(1);
    Wires outputs(count * (1 + state_count_));
    for (size_t i = 0; i < count; ++i) {
      const auto input = [&](size_t kind) { return Term{builder, inputs[2 + kind * count + i]}; };
      std::vector<Term> state;
      for (size_t kind = 2; kind < kinds; ++kind) state.push_back(input(kind));
      const Term x = input(0);
      const std::vector<Term> results = update(rate, steps, x, x * norm_coefficient_ + input(1), state);
      for (size_t kind = 0; kind < results.size(); ++kind) outputs[kind * count + i] = results[kind].wire;
    }
    return outputs;
  }

 protected:
  Optimizer(AttributeReader& attributes, size_t state_count)
      : state_count_(state_count), norm_coefficient_(attributes.get<float>("norm_coefficient", 0)) {}

  /// Returns the new tensor and its new state. `rate` and `steps` are float64, and `gradient` is regularised.
  virtual std::vector<Term> update(const Term& rate, const Term& steps, const Term& x, const Term& gradient,
                                   const std::vector<Term>& state) const = 0;

 private:
  size_t state_count_;
  double norm_coefficient_;
};

class Adagrad final : public Optimizer {
 public:
  explicit Adagrad(AttributeReader& attributes)
      : Optimizer(attributes, 1),
        decay_(attributes.get<float>("decay_factor", 0)),
        epsilon_(attributes.get<float>("epsilon", 1e-6F)) {}

 private:
  std::vector<Term> update(const Term& rate, const Term& steps, const Term& x, const Term& gradient,
                           const std::vector<Term>& state) const override {
    const Term decayed = (rate / (steps * decay_ + 1)).like(x);
    const Term squares = state[0] + gradient * gradient;
    return {x - decayed * gradient / (squares.sqrt() + epsilon_), squares};
  }

  double decay_;
  double epsilon_;
};

class Adam final : public Optimizer {
 public:
  explicit Adam(AttributeReader& attributes)
      : Optimizer(attributes, 2),
        alpha_(attributes.get<float>("alpha", 0.9F)),
        beta_(attributes.get<float>("beta", 0.999F)),
        epsilon_(attributes.get<float>("epsilon", 1e-6F)),
        shrinkage_(attributes.get<float>("norm_coefficient_post", 0)) {}

 private:
  std::vector<Term> update(const Term& rate, const Term& steps, const Term& x, const Term& gradient,
                           const std::vector<Term>& state) const override {
    const auto warmth = [&](double decay) {
      return steps.constant(1) - steps.constant(decay).apply("Pow", steps);
    };
    const Term corrected = steps.if_positive(rate * warmth(beta_).sqrt() / warmth(alpha_), rate).like(x);
    const Term mean = state[0] * alpha_ + gradient * (1 - alpha_);
    const Term squares = state[1] * beta_ + gradient * gradient * (1 - beta_);
    return {(x - corrected * mean / (squares.sqrt() + epsilon_)) * (1 - shrinkage_), mean, squares};
  }

  double alpha_;
  double beta_;
  double epsilon_;
  double shrinkage_;
};

class Momentum final : public Optimizer {
 public:
  explicit Momentum(AttributeReader& attributes)
      : Optimizer(attributes, 1),
        alpha_(attributes.get<float>("alpha")),
        beta_(attributes.get<float>("beta")),
        is_nesterov_(attributes.choice<bool>("mode", {{"standard", false}, {"nesterov", true}})) {}

 private:
  std::vector<Term> update(const Term& rate, const Term& steps, const Term& x, const Term& gradient,
                           const std::vector<Term>& state) const override {
    const Term velocity = state[0] * alpha_ + gradient * steps.if_positive(x.constant(beta_), x.constant(1));
    return {x - rate.like(x) * (is_nesterov_ ? gradient + velocity * alpha_ : velocity), velocity};
  }

  double alpha_;
  double beta_;
  bool is_nesterov_;
};

const OpRegistration kRegistration{
    {"Adagrad", make_op<Adagrad>, {PrecisionRole::kKept}, kTrainingDomain},
    {"Adam", make_op<Adam>, {PrecisionRole::kKept}, kTrainingDomain},
    {"Momentum", make_op<Momentum>, {PrecisionRole::kKept}, kTrainingDomain},
};

}  // namespace
}  // namespace sardonyx
