// Where and Clip: each result is one of the inputs' elements.

#include <limits>
#include <string>

#include "base/convert.h"
#include "ops/core/composite.h"
#include "ops/core/registry.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/clip.h"

namespace sardonyx {
namespace {

template <class T>
void select_objects(const Elements& job) {
  const auto element = [&](size_t operand, int64_t i) { return job.operands[operand].repeats ? 0 : i; };
  const auto* condition = static_cast<const uint8_t*>(job.operands[0].data);
  for (int64_t i = 0; i < job.count; ++i) {
    const size_t chosen = condition[element(0, i)] != 0 ? 1 : 2;
    static_cast<T*>(job.results)[i] = static_cast<const T*>(job.operands[chosen].data)[element(chosen, i)];
  }
}

ElementLoop select_loop(DType dtype) {
  if (dtype == DType::kString) return select_objects<std::string>;
  if (dtype == DType::kComplex64) return select_objects<std::array<float, 2>>;
  if (dtype == DType::kComplex128) return select_objects<std::array<double, 2>>;
  // Only the rare types of one byte have no loop of their own.
  const ElementLoop loop = simple_loop(Opcode::kWhere, dtype);
  return loop ? loop : simple_loop(Opcode::kWhere, DType::kUInt8);
}

class Where final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.dtype(context.dtype(1) == DType::kUndefined ? 2 : 1));
    set_broadcast_shape(context);
    follow_elements(context, [](std::span<const Dim> x) -> std::optional<Dim> {
      if (x[0].is_known()) return x[0] == 0 ? x[2] : x[1];
      return x[2] + x[0] * (x[1] - x[2]);
    });
  }

  void compute(KernelContext& context) const override {
    const Tensor& condition = context.input(0);
    const Tensor& x = context.input(1);
    const Tensor& y = context.input(2);
    require(condition.dtype() == DType::kBool, "the condition must be bool, but it is {}", condition.dtype());
    require(x.dtype() == y.dtype(), "both choices must have one type, but they are {} and {}", x.dtype(),
            y.dtype());
    run_broadcast(select_loop(x.dtype()), {&condition, &x, &y}, context.output(), context.pool());
  }
};

/// Before opset 11, the bounds were attributes.
class AttributeClip final : public CompositeOp {
 public:
  explicit AttributeClip(AttributeReader& attributes)
      : low_(attributes.get<float>("min", std::numeric_limits<float>::lowest())),
        high_(attributes.get<float>("max", std::numeric_limits<float>::max())) {
    if (attributes.opset() < 6) attributes.ignore("consumed_inputs");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const DType dtype = inputs.dtype(0);
    if (dtype == DType::kUndefined) throw NotKnownYet{};
    return {builder.add("Clip", {inputs[0], builder.scalar(dtype, low_), builder.scalar(dtype, high_)})};
  }

 private:
  float low_;
  float high_;
};

/// A Clip that omits a bound.
class OpenClip final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const DType dtype = inputs.dtype(0);
    if (dtype == DType::kUndefined) throw NotKnownYet{};
    if (!is_float(dtype))
      return builder.add_op("Clip", share(new Clip), {inputs[0], inputs.optional(1), inputs.optional(2)});
    const auto bound = [&](size_t index) {
      return inputs.optional(index) ? inputs[index] : builder.constant(Clip::default_bound(index, dtype));
    };
    return {builder.add("Clip", {inputs[0], bound(1), bound(2)})};
  }
};

double greatest_finite(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return 0x1.ffcp15;
    case DType::kBFloat16: return 0x1.fep127;
    case DType::kFloat32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

std::shared_ptr<const Op> make_clip(AttributeReader& attributes) {
  if (attributes.opset() < 11) return make_op<AttributeClip>(attributes);
  const Node& node = attributes.node();
  return node.input(1) && node.input(2) ? make_op<Clip>(attributes) : make_op<OpenClip>(attributes);
}

const OpRegistration kRegistration{
    {"Clip", make_clip, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"Where", make_op<Where>, {.role = PrecisionRole::kMovement, .ignores_layout = true}},
};

}  // namespace

Tensor Clip::default_bound(size_t input, DType dtype) {
  return scalar_tensor(dtype, input == 1 ? -greatest_finite(dtype) : greatest_finite(dtype));
}

void Clip::infer(ShapeContext& context) const {
  context.set_shape(0, context.shape(0));
  for (const size_t bound : {1, 2}) {
    if (!context.has_input(bound)) continue;
    require(may_equal(product(context.shape(bound)), 1),
            "a bound must be a single value, but has the shape {}", context.shape(bound));
  }
}

void Clip::compute(KernelContext& context) const {
  dispatch_numeric(context.input(0).dtype(), [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    const T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    const T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    const Tensor low = context.has_input(1) ? context.input(1) : Tensor::of<T>({}, {lowest});
    const Tensor high = context.has_input(2) ? context.input(2) : Tensor::of<T>({}, {highest});
    require(low.dtype() == kDTypeOf<T> && high.dtype() == kDTypeOf<T>, "the bounds must be {} too",
            kDTypeOf<T>);
    run_broadcast(simple_loop(Opcode::kClip, kDTypeOf<T>), {&context.input(0), &low, &high}, context.output(),
                  context.pool());
  });
}

}  // namespace sardonyx
