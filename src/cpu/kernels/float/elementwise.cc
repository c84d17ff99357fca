#include "cpu/kernels/float/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

constexpr int kChains = 4;

template <class Function>
HWY_NOINLINE bool map_unary(const Elementwise job, const Function function) {
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* in = job.a.data + row * job.a.pitch;
    float* out = job.out + row * job.out_pitch;
    int64_t done = 0;
    // Several chains at a time, since one of these functions alone leaves the processor waiting on itself.
    for (; done + kChains * kLanes <= job.columns; done += kChains * kLanes) {
      Vec results[kChains];
      SARDONYX_UNROLL for (int c = 0; c < kChains; ++c) results[c] =
          function(Whole::load(in + done + c * kLanes));
      SARDONYX_UNROLL for (int c = 0; c < kChains; ++c) Whole::store(results[c], out + done + c * kLanes);
    }
    for_vectors(
        job.columns,
        [&](int64_t i, auto access) SARDONYX_LAMBDA { access.store(function(access.load(in + i)), out + i); },
        done);
  }
  return true;
}

template <class Function>
HWY_NOINLINE bool map_binary(const Elementwise job, const Function function) {
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* a = job.a.data + row * job.a.pitch;
    const float* b = job.b.data + row * job.b.pitch;
    float* out = job.out + row * job.out_pitch;
    if (job.a.is_splat) {
      const Vec left = splat(*a);
      for_vectors(job.columns, [&](int64_t i, auto access) SARDONYX_LAMBDA {
        access.store(function(left, access.load(b + i)), out + i);
      });
    } else if (job.b.is_splat) {
      const Vec right = splat(*b);
      for_vectors(job.columns, [&](int64_t i, auto access) SARDONYX_LAMBDA {
        access.store(function(access.load(a + i), right), out + i);
      });
    } else {
      for_vectors(job.columns, [&](int64_t i, auto access) SARDONYX_LAMBDA {
        access.store(function(access.load(a + i), access.load(b + i)), out + i);
      });
    }
  }
  return true;
}

/// The arithmetic of each function. Returns false for one without a case, which the CPU provider then
/// declines.
bool elementwise(const Elementwise& job) {
  const Vec alpha = splat(job.alpha);
  const Vec beta = splat(job.beta);
  switch (job.opcode) {
    case Opcode::kAdd: return map_binary(job, [](Vec a, Vec b) SARDONYX_LAMBDA { return a + b; });
    case Opcode::kSub: return map_binary(job, [](Vec a, Vec b) SARDONYX_LAMBDA { return a - b; });
    case Opcode::kMul: return map_binary(job, [](Vec a, Vec b) SARDONYX_LAMBDA { return a * b; });
    case Opcode::kDiv: return map_binary(job, [](Vec a, Vec b) SARDONYX_LAMBDA { return a / b; });
    case Opcode::kMax: return map_binary(job, [](Vec a, Vec b) SARDONYX_LAMBDA { return greater_of(a, b); });
    case Opcode::kMin: return map_binary(job, [](Vec a, Vec b) SARDONYX_LAMBDA { return lesser_of(a, b); });
    case Opcode::kPRelu:
      return map_binary(
          job, [](Vec x, Vec slope) SARDONYX_LAMBDA { return hn::IfThenElse(x < zero(), x * slope, x); });
    case Opcode::kCopy: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return x; });
    case Opcode::kAbs: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return hn::Abs(x); });
    case Opcode::kNeg: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return hn::Neg(x); });
    case Opcode::kClamp: return map_unary(job, [=](Vec x) SARDONYX_LAMBDA { return clamp(x, alpha, beta); });
    case Opcode::kLeakyRelu:
      return map_unary(job, [=](Vec x) SARDONYX_LAMBDA { return hn::IfThenElse(x < zero(), x * alpha, x); });
    case Opcode::kHardSigmoid:
      return map_unary(
          job, [=](Vec x) SARDONYX_LAMBDA { return clamp(hn::MulAdd(x, alpha, beta), zero(), splat(1)); });
    case Opcode::kHardSwish:
      return map_unary(job, [](Vec x) SARDONYX_LAMBDA {
        return x * clamp(x * splat(1.0F / 6) + splat(0.5F), zero(), splat(1));
      });
    case Opcode::kSquare: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return x * x; });
    case Opcode::kCube: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return x * x * x; });
    case Opcode::kSqrt: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return hn::Sqrt(x); });
    case Opcode::kReciprocal: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return splat(1) / x; });
    case Opcode::kFloor:
      return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return hn::CopySign(hn::Floor(x), x); });
    case Opcode::kCeil:
      return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return hn::CopySign(hn::Ceil(x), x); });
    case Opcode::kExp: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return exp(x); });
    case Opcode::kLog: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return log(x); });
    case Opcode::kErf: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return erf(x); });
    case Opcode::kTanh: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return tanh(x); });
    case Opcode::kSigmoid: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return sigmoid(x); });
    case Opcode::kSwish:
      return map_unary(
          job, [slope = splat(-kLog2E * job.alpha)](Vec x) SARDONYX_LAMBDA { return gated(x, x * slope); });
    case Opcode::kGelu: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return gelu(x); });
    case Opcode::kGeluTanh: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return gelu_tanh(x); });
    case Opcode::kElu:
      return map_unary(job, [=](Vec x) SARDONYX_LAMBDA {
        return hn::IfThenElse(x < zero(), alpha * expm1_negative(x), x);
      });
    case Opcode::kSoftplus: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return softplus(x); });
    case Opcode::kSin: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return sine_or_cosine<false>(x); });
    case Opcode::kCos: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return sine_or_cosine<true>(x); });
    case Opcode::kMish: return map_unary(job, [](Vec x) SARDONYX_LAMBDA { return mish(x); });
    default: return false;
  }
}

bool has_elementwise(Opcode opcode) { return elementwise({.opcode = opcode, .rows = 0}); }

/// Where every operand is a splat, so is the result: it is computed once for each row.
void elementwise_of_splats(const Elementwise& job) {
  for (int64_t row = 0; row < job.rows; ++row) {
    float value = 0;
    elementwise({.opcode = job.opcode,
                 .a = {job.a.data + row * job.a.pitch},
                 .b = {job.b.data ? job.b.data + row * job.b.pitch : nullptr},
                 .out = &value,
                 .rows = 1,
                 .columns = 1,
                 .alpha = job.alpha,
                 .beta = job.beta});
    float* out = job.out + row * job.out_pitch;
    for_vectors(job.columns,
                [&](int64_t i, auto access) SARDONYX_LAMBDA { access.store(splat(value), out + i); });
  }
}

void add_narrow_rows(const Elementwise job) {
  for (int64_t column = 0; column < job.columns; ++column) {
    const float* a = job.a.data + (job.a.is_splat ? 0 : column);
    const float* b = job.b.data + (job.b.is_splat ? 0 : column);
    for (int64_t row = 0; row < job.rows; ++row)
      job.out[row * job.out_pitch + column] = a[row * job.a.pitch] + b[row * job.b.pitch];
  }
}

void any_elementwise(const Elementwise& given) {
  Elementwise job = given;
  if (operand_count(job.opcode) == 1) job.b = {.is_splat = true};
  const auto is_scalar = [&](const Operand& operand) {
    return operand.pitch == 0 && (operand.is_splat || job.columns == 1);
  };
  const auto is_dense = [&](const Operand& operand) {
    return operand.pitch == job.columns && (!operand.is_splat || job.columns == 1);
  };
  if (job.out_pitch == job.columns && (is_scalar(job.a) || is_dense(job.a)) &&
      (is_scalar(job.b) || is_dense(job.b))) {
    // One long row fills its vectors however short the rows are.
    job.a.is_splat = is_scalar(job.a);
    job.b.is_splat = is_scalar(job.b);
    job.columns *= job.rows;
    job.rows = 1;
  }
  if (job.a.is_splat && job.b.is_splat) return elementwise_of_splats(job);
  if (job.opcode == Opcode::kAdd && job.columns < 4) return add_narrow_rows(job);
  elementwise(job);
}

}  // namespace

void add_elementwise_kernels(Kernels& table) {
  table.has_elementwise = has_elementwise;
  table.elementwise = any_elementwise;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
