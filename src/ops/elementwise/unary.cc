#include "ops/elementwise/unary.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/blocked_loop.h"
#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/symbolic.h"

namespace sardonyx {
namespace {

template <class T>
T sigmoid(T x) {
  const T small = std::exp(-std::fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

template <class T>
T softplus(T x) {
  return std::max<T>(x, 0) + std::log1p(std::exp(-std::fabs(x)));
}

template <class T>
void apply_to_floats(const UnaryOp& op, const T* in, T* out, int64_t count) {
  const T alpha = op.alpha;
  const T beta = op.beta;
  switch (op.function) {
#define SARDONYX_UNARY(name, arithmetic, ...) \
  case Opcode::k##name: std::transform(in, in + count, out, [&](T x) -> T { return arithmetic; }); return;
#include "ops/elementwise/unary_functions.inc"
#undef SARDONYX_UNARY
    default: fail("the input must not be a float");
  }
}

/// A whole bias needs no detour through doubles, which would lose the low bits of large values.
bool shrinks_by_integer(const UnaryOp& op) {
  return op.function == Opcode::kShrink && op.beta == std::trunc(op.beta) && std::fabs(op.beta) < 0x1p63F;
}

template <class T>
void shrink_integers(const UnaryOp& op, const T* in, T* out, int64_t count) {
  // Unsigned, so that sums wrap.
  const auto bias = static_cast<uint64_t>(static_cast<int64_t>(op.beta));
  std::transform(in, in + count, out, [&](T x) -> uint64_t {
    const auto real = static_cast<double>(x);
    if (real < -op.alpha) return x + bias;
    return real > op.alpha ? x - bias : 0;
  });
}

void apply_in_parallel(const UnaryOp& op, const Tensor& input, Tensor& output, ThreadPool& pool) {
  dispatch_float(input.dtype(), [&]<class T>() {
    pool.for_ranges(input.size(), 8, [&](int64_t begin, int64_t end) {
      apply_to_floats(op, input.data<T>() + begin, output.data<T>() + begin, end - begin);
    });
  });
}

/// IsNaN and IsInf.
class FloatTest final : public FloatOp {
 public:
  FloatTest(AttributeReader& attributes, bool finds_nan)
      : finds_nan_(finds_nan),
        finds_negative_(!finds_nan && attributes.get<bool>("detect_negative", true)),
        finds_positive_(!finds_nan && attributes.get<bool>("detect_positive", true)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kBool);
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    dispatch_float(input.dtype(), [&]<class T>() {
      if (finds_nan_)
        return run_broadcast(simple_loop(Opcode::kIsNaN, input.dtype()), {&input}, context.output(),
                             context.pool());
      // It compares words of 32 bits, since every processor has vectors for that.
      constexpr int kShift = 8 * sizeof(T) - 32;
      using Bits = std::conditional_t<kShift == 0, uint32_t, uint64_t>;
      const T infinity = std::numeric_limits<T>::infinity();
      const auto wanted =
          static_cast<uint32_t>(std::bit_cast<Bits>(finds_positive_ ? infinity : -infinity) >> kShift);
      const uint32_t compared = finds_negative_ && finds_positive_   ? 0x7FFFFFFF
                                : finds_negative_ || finds_positive_ ? 0xFFFFFFFF
                                                                     : 0;
      context.pool().for_ranges(input.size(), 1, [&](int64_t begin, int64_t end) {
        const T* in = input.data<T>() + begin;
        generate_blocked(context.output().data<bool>() + begin, end - begin, [=](int64_t i) {
          const auto bits = std::bit_cast<Bits>(in[i]);
          const uint32_t low = kShift == 0 ? 0 : static_cast<uint32_t>(bits);
          return (((static_cast<uint32_t>(bits >> kShift) & compared) ^ wanted) | low) == 0;
        });
      });
    });
  }

 private:
  bool finds_nan_;
  bool finds_negative_;
  bool finds_positive_;
};

/// The attribute that gives alpha or beta. Without a name there is none.
struct Parameter {
  std::string_view name;
  float fallback;

  float read(AttributeReader& attributes) const {
    return name.empty() ? fallback : attributes.get<float>(name, fallback);
  }
};

/// A line of unary_functions.inc.
struct Declaration {
  std::string_view name;
  Opcode opcode;
  OpTraits traits;
  Parameter alpha = {"", 1};
  Parameter beta = {"", 0};
  /// False for a function that an attribute of another operator selects.
  bool is_operator = true;
};

using enum PrecisionRole;

constexpr Declaration kDeclarations[] = {
#define SARDONYX_UNARY(function, arithmetic, ...) \
  {.name = #function, .opcode = Opcode::k##function, __VA_ARGS__},
#include "ops/elementwise/unary_functions.inc"
#undef SARDONYX_UNARY
    {.name = "BitwiseNot", .opcode = Opcode::kBitwiseNot, .traits = {kKept}},
    {.name = "Not", .opcode = Opcode::kNot, .traits = {kKept}},
};

static_assert(std::ranges::none_of(kDeclarations,
                                   [](const Declaration& declared) {
                                     return declared.traits.role == kUnstated;
                                   }),
              "each line of unary_functions.inc needs .traits with a precision role");

std::shared_ptr<const Op> make_unary(AttributeReader& attributes) {
  Declaration declared = *std::ranges::find(kDeclarations, attributes.node().op_type, &Declaration::name);
  const bool is_first_version = attributes.opset() < 6;
  if (is_first_version) attributes.ignore("consumed_inputs");
  if (is_first_version && declared.opcode == Opcode::kSelu) {
    declared.alpha.fallback = 1.6732F;
    declared.beta.fallback = 1.0507F;
  }
  if (declared.opcode == Opcode::kGelu)
    declared.opcode =
        attributes.choice<Opcode>("approximate", {{"none", Opcode::kGelu}, {"tanh", Opcode::kGeluTanh}});
  const float alpha = declared.alpha.read(attributes);
  const float beta = declared.beta.read(attributes);
  return share(new UnaryOp(declared.opcode, alpha, beta));
}

struct UnaryRegistration {
  UnaryRegistration() {
    for (Declaration declared : kDeclarations) {
      declared.traits.ignores_layout = true;
      if (declared.is_operator) register_op({declared.name, make_unary, declared.traits});
    }
  }
};

const UnaryRegistration kUnaryRegistration;
const OpRegistration kRegistration{
    {"IsInf", make_op<FloatTest, false>, {kComparison}},
    {"IsNaN", make_op<FloatTest, true>, {.role = kComparison, .is_raised = true}},
};

}  // namespace

void UnaryOp::infer(ShapeContext& context) const {
  context.set_shape(0, context.shape(0));
  follow_elements(context, [&](std::span<const Dim> x) -> std::optional<Dim> {
    if (function == Opcode::kNot) return 1 - x[0];
    if (function == Opcode::kRelu) return max(x[0], 0);
    if (function == Opcode::kAbs && x[0].is_nonnegative()) return x[0];
    if (function != Opcode::kNeg) return std::nullopt;
    return apply_symbolically(Opcode::kSub, context.dtype(0), 0, x[0]);
  });
}

void UnaryOp::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  Tensor& output = context.output();
  if (is_float(input.dtype())) return apply_in_parallel(*this, input, output, context.pool());
  if (const ElementLoop loop = simple_loop(function, input.dtype()))
    return run_broadcast(loop, {&input}, output, context.pool());
  dispatch<int64_t, uint64_t>(input.dtype(), [&]<class T>() {
    if (shrinks_by_integer(*this))
      return shrink_integers(*this, input.data<T>(), output.data<T>(), output.size());
    Tensor reals = converted(input, DType::kFloat64);
    apply_in_parallel(*this, reals, reals, context.pool());
    convert_into(reals, output);
  });
}

}  // namespace sardonyx
