#include "cpu/kernels/float/derived_math.h"
#include "cpu/kernels/numbers/parts.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

template <class T>
struct UnaryRows {
  const T* in;
  int64_t in_pitch;
  T* out;
  int64_t out_pitch;
  int64_t rows;
  int64_t columns;
};

/// Takes several vectors at a time, since a long function of one alone leaves the processor waiting on
/// itself. Each chain is a copy of the function to compile, so the rarer functions have one.
template <int kChains, class T, class Function>
HWY_NOINLINE bool map_rows(const T* in, int64_t in_pitch, T* out, int64_t out_pitch, int64_t rows,
                           int64_t columns, const Function& function) {
  constexpr int64_t kWidth = kLanesOf<T>;
  for (int64_t row = 0; row < rows; ++row, in += in_pitch, out += out_pitch) {
    int64_t done = 0;
    if constexpr (kChains > 1) {
      for (; done + kChains * kWidth <= columns; done += kChains * kWidth) {
        VecOf<T> results[kChains];
        SARDONYX_UNROLL for (int c = 0; c < kChains; ++c) results[c] =
            function(WholeOf<T>::load(in + done + c * kWidth));
        SARDONYX_UNROLL for (int c = 0; c < kChains; ++c)
            WholeOf<T>::store(results[c], out + done + c * kWidth);
      }
    }
    for (; done < columns; done += kWidth) {
      const UpTo<T> access{columns - done};
      access.store(function(access.load(in + done)), out + done);
    }
  }
  return true;
}

/// Passes the job in registers. An epilogue's pieces are so small that copying it would show.
template <int kChains, class T, class Function>
HWY_INLINE bool map_in_chains(const UnaryRows<T>& job, const Function& function) {
  return map_rows<kChains>(job.in, job.in_pitch, job.out, job.out_pitch, job.rows, job.columns, function);
}

template <class T, class Function>
HWY_INLINE bool map_unary(const UnaryRows<T>& job, const Function& function) {
  return map_in_chains<(std::is_same_v<T, float> ? 4 : 1)>(job, function);
}

template <class T, class Function>
HWY_INLINE bool map_rare(const UnaryRows<T>& job, const Function& function) {
  return map_in_chains<1>(job, function);
}

/// The arithmetic of each function of one float or double. Returns false for one without a case, which the
/// CPU provider then declines.
template <class T>
HWY_INLINE bool unary(const ElementFunction& function, const UnaryRows<T>& job) {
  using V = VecOf<T>;
  const V alpha = constant<V>(function.alpha);
  const V beta = constant<V>(function.beta);
  switch (function.opcode) {
    case Opcode::kCopy: return map_unary(job, [](V x) SARDONYX_LAMBDA { return x; });
    case Opcode::kAbs: return map_unary(job, [](V x) SARDONYX_LAMBDA { return hn::Abs(x); });
    case Opcode::kNeg: return map_unary(job, [](V x) SARDONYX_LAMBDA { return hn::Neg(x); });
    case Opcode::kSign: return map_rare(job, [](V x) SARDONYX_LAMBDA { return sign(x); });
    case Opcode::kSquare: return map_unary(job, [](V x) SARDONYX_LAMBDA { return x * x; });
    case Opcode::kCube: return map_unary(job, [](V x) SARDONYX_LAMBDA { return x * x * x; });
    case Opcode::kSqrt: return map_rare(job, [](V x) SARDONYX_LAMBDA { return hn::Sqrt(x); });
    case Opcode::kReciprocal: return map_rare(job, [](V x) SARDONYX_LAMBDA { return constant<V>(1) / x; });
    case Opcode::kRound: return map_rare(job, [](V x) SARDONYX_LAMBDA { return round(x); });
    case Opcode::kFloor:
      return map_unary(job, [](V x) SARDONYX_LAMBDA { return hn::CopySign(hn::Floor(x), x); });
    case Opcode::kCeil:
      return map_unary(job, [](V x) SARDONYX_LAMBDA { return hn::CopySign(hn::Ceil(x), x); });

    case Opcode::kClamp: return map_unary(job, [=](V x) SARDONYX_LAMBDA { return clamp(x, alpha, beta); });
    case Opcode::kLeakyRelu:
      return map_unary(job,
                       [=](V x) SARDONYX_LAMBDA { return hn::IfThenElse(x < constant<V>(0), x * alpha, x); });
    case Opcode::kThresholdedRelu:
      return map_rare(job, [=](V x) SARDONYX_LAMBDA { return hn::IfThenElseZero(x > alpha, x); });
    case Opcode::kShrink:
      return map_rare(job, [=](V x) SARDONYX_LAMBDA {
        return hn::IfThenElse(x < hn::Neg(alpha), x + beta, hn::IfThenElseZero(x > alpha, x - beta));
      });
    case Opcode::kHardSigmoid:
      return map_unary(job, [=](V x) SARDONYX_LAMBDA {
        return clamp(hn::MulAdd(x, alpha, beta), constant<V>(0), constant<V>(1));
      });
    case Opcode::kHardSwish:
      return map_unary(job, [](V x) SARDONYX_LAMBDA {
        return x * clamp(x * constant<V>(1.0 / 6) + constant<V>(0.5), constant<V>(0), constant<V>(1));
      });
    case Opcode::kSoftsign:
      return map_rare(job, [](V x) SARDONYX_LAMBDA { return x / (hn::Abs(x) + constant<V>(1)); });
    case Opcode::kSigmoid: return map_unary(job, [](V x) SARDONYX_LAMBDA { return sigmoid(x); });
    case Opcode::kSwish:
      return map_unary(job, [slope = swish_slope(alpha)](V x) SARDONYX_LAMBDA { return swish(x, slope); });
    case Opcode::kGelu: return map_unary(job, [](V x) SARDONYX_LAMBDA { return gelu(x); });
    case Opcode::kGeluTanh: return map_unary(job, [](V x) SARDONYX_LAMBDA { return gelu_tanh(x); });
    case Opcode::kSoftplus: return map_unary(job, [](V x) SARDONYX_LAMBDA { return softplus(x); });
    case Opcode::kMish: return map_unary(job, [](V x) SARDONYX_LAMBDA { return mish(x); });
    case Opcode::kElu:
      return map_unary(
          job, [=](V x) SARDONYX_LAMBDA { return hn::IfThenElse(x < constant<V>(0), alpha * expm1(x), x); });
    case Opcode::kSelu:
      return map_rare(job, [=](V x) SARDONYX_LAMBDA {
        return beta * hn::IfThenElse(x > constant<V>(0), x, alpha * expm1(x));
      });
    case Opcode::kCelu:
      return map_rare(job, [=](V x) SARDONYX_LAMBDA {
        return hn::IfThenElse(x > constant<V>(0), x, alpha * expm1(x / alpha));
      });

    case Opcode::kExp: return map_in_chains<4>(job, [](V x) SARDONYX_LAMBDA { return exp(x); });
    case Opcode::kExpm1: return map_rare(job, [](V x) SARDONYX_LAMBDA { return expm1(x); });
    case Opcode::kLog: return map_unary(job, [](V x) SARDONYX_LAMBDA { return log(x); });
    case Opcode::kLog1p: return map_rare(job, [](V x) SARDONYX_LAMBDA { return log1p(x); });
    case Opcode::kErf: return map_unary(job, [](V x) SARDONYX_LAMBDA { return erf(x); });
    case Opcode::kSin: return map_unary(job, [](V x) SARDONYX_LAMBDA { return sine_or_cosine<false>(x); });
    case Opcode::kCos: return map_unary(job, [](V x) SARDONYX_LAMBDA { return sine_or_cosine<true>(x); });
    case Opcode::kTan: return map_rare(job, [](V x) SARDONYX_LAMBDA { return tan(x); });
    case Opcode::kAsin: return map_rare(job, [](V x) SARDONYX_LAMBDA { return asin(x); });
    case Opcode::kAcos: return map_in_chains<2>(job, [](V x) SARDONYX_LAMBDA { return acos(x); });
    case Opcode::kAtan: return map_unary(job, [](V x) SARDONYX_LAMBDA { return atan(x); });
    case Opcode::kSinh: return map_rare(job, [](V x) SARDONYX_LAMBDA { return sinh(x); });
    case Opcode::kCosh: return map_rare(job, [](V x) SARDONYX_LAMBDA { return cosh(x); });
    case Opcode::kTanh: return map_unary(job, [](V x) SARDONYX_LAMBDA { return tanh(x); });
    case Opcode::kAsinh: return map_rare(job, [](V x) SARDONYX_LAMBDA { return asinh(x); });
    case Opcode::kAcosh: return map_rare(job, [](V x) SARDONYX_LAMBDA { return acosh(x); });
    case Opcode::kAtanh: return map_rare(job, [](V x) SARDONYX_LAMBDA { return atanh(x); });
    default: return false;
  }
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

/// Pow is so long that the branches of a single loop cost nothing.
HWY_NOINLINE bool map_power(const Elementwise job) {
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* a = job.a.data + row * job.a.pitch;
    const float* b = job.b.data + row * job.b.pitch;
    for (int64_t i = 0; i < job.columns; i += kLanes) {
      const UpTo<float> access{job.columns - i};
      const Vec base = job.a.is_splat ? splat(*a) : access.load(a + i);
      const Vec exponent = job.b.is_splat ? splat(*b) : access.load(b + i);
      access.store(pow(base, exponent), job.out + row * job.out_pitch + i);
    }
  }
  return true;
}

bool elementwise(const Elementwise& job) {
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
    case Opcode::kPow: return map_power(job);
    default:
      return unary<float>({.opcode = job.opcode, .alpha = job.alpha, .beta = job.beta},
                          {.in = job.a.data,
                           .in_pitch = job.a.pitch,
                           .out = job.out,
                           .out_pitch = job.out_pitch,
                           .rows = job.rows,
                           .columns = job.columns});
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

#ifdef SARDONYX_BASELINE
// Two lanes without a fused multiply-add would gain little on the portable kernel.
bool map_doubles(const ElementFunction& /*function*/, const double* /*in*/, int64_t /*count*/,
                 double* /*out*/) {
  return false;
}
#else
bool map_doubles(const ElementFunction& function, const double* in, int64_t count, double* out) {
  return unary<double>(function, {.in = in, .out = out, .rows = 1, .columns = count});
}
#endif

void add_elementwise_kernels(Kernels& table) {
  table.has_elementwise = has_elementwise;
  table.elementwise = any_elementwise;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
