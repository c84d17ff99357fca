// Resize's portable kernel, which resamples one axis at a time.

#include <algorithm>
#include <array>
#include <cstring>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/image/resize.h"

namespace sardonyx {
namespace {

/// Fills `to` from `from`, which differs from it only along the axis that `split` singles out.
using AxisPass = void (*)(const AxisSampling& sampling, AxisSplit split, const Tensor& from, Tensor& to,
                          ThreadPool& pool);

template <class T>
void select_along(const AxisSampling& sampling, AxisSplit split, const Tensor& from, Tensor& to,
                  ThreadPool& pool) {
  const int64_t size = sampling.output_length * split.inner;
  pool.for_ranges(split.outer, size, [&](int64_t begin, int64_t end) {
    T* out = reinterpret_cast<T*>(to.bytes()) + begin * size;
    for (int64_t outer = begin; outer < end; ++outer) {
      const T* in = reinterpret_cast<const T*>(from.bytes()) + outer * split.length * split.inner;
      if (split.inner == 1) {
        for (const int64_t index : sampling.indices) *out++ = in[index];
      } else {
        for (const int64_t index : sampling.indices)
          out = std::copy_n(in + index * split.inner, split.inner, out);
      }
    }
  });
}

AxisPass selection_for(DType dtype) {
  if (dtype == DType::kString) return select_along<std::string>;
  switch (element_size(dtype)) {
    case 1: return select_along<std::array<std::byte, 1>>;
    case 2: return select_along<std::array<std::byte, 2>>;
    case 4: return select_along<std::array<std::byte, 4>>;
    case 8: return select_along<std::array<std::byte, 8>>;
    default: return select_along<std::array<std::byte, 16>>;
  }
}

/// Blends kCount neighbouring lines at once.
template <int64_t kCount, class T>
void blend(const int64_t* indices, const T* weights, int64_t taps, const T* in, int64_t step, T* out) {
  T sums[kCount] = {};
  for (int64_t tap = 0; tap < taps; ++tap) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kCount; ++i) sums[i] += weights[tap] * in[indices[tap] * step + i];
  }
  std::copy_n(sums, kCount, out);
}

template <class T>
void blend_along(const AxisSampling& sampling, AxisSplit split, const Tensor& from, Tensor& to,
                 ThreadPool& pool) {
  constexpr int64_t kBlock = 16;
  const std::vector<T> all_weights(sampling.weights.begin(), sampling.weights.end());
  const int64_t taps = sampling.taps;
  const int64_t size = sampling.output_length * split.inner;
  pool.for_ranges(split.outer, size * taps, [&](int64_t begin, int64_t end) {
    T* out = to.data<T>() + begin * size;
    for (int64_t outer = begin; outer < end; ++outer) {
      const T* in = from.data<T>() + outer * split.length * split.inner;
      for (int64_t position = 0; position < sampling.output_length; ++position, out += split.inner) {
        const int64_t* indices = sampling.indices.data() + position * taps;
        const T* weights = all_weights.data() + position * taps;
        int64_t i = 0;
        for (; i + kBlock <= split.inner; i += kBlock)
          blend<kBlock>(indices, weights, taps, in + i, split.inner, out + i);
        for (; i < split.inner; ++i) blend<1>(indices, weights, taps, in + i, split.inner, out + i);
      }
    }
  });
}

/// Shrinks before it enlarges, and leaves the last axis, which is the slowest, to when the data is smallest.
Ints order_of_passes(const std::vector<AxisSampling>& sampling) {
  Ints shrinking;
  Ints growing;
  for (int64_t axis = 0; axis < std::ssize(sampling); ++axis) {
    if (sampling[axis].is_unchanged) continue;
    (sampling[axis].output_length < sampling[axis].input_length ? shrinking : growing).push_back(axis);
  }
  shrinking.insert(shrinking.end(), growing.rbegin(), growing.rend());
  return shrinking;
}

void resample(const std::vector<AxisSampling>& sampling, AxisPass pass, const Tensor& x, Tensor& y,
              ThreadPool& pool) {
  const Ints axes = order_of_passes(sampling);
  if (axes.empty()) copy_elements(x, 0, y, 0, y.size());
  Tensor from = x;
  for (const int64_t axis : axes) {
    Shape shape = from.shape();
    shape[axis] = sampling[axis].output_length;
    Tensor to = axis == axes.back() ? y : Tensor(x.dtype(), shape);
    pass(sampling[axis], split_at_axis(from.shape(), axis), from, to, pool);
    from = to;
  }
}

Tensor element_from(DType dtype, float value) {
  if (dtype != DType::kString && !is_complex(dtype)) return scalar_tensor(dtype, value);
  Tensor element = zeros(dtype, {});
  if (dtype == DType::kString) return element;
  const Tensor real = scalar_tensor(dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64, value);
  std::memcpy(element.bytes(), real.bytes(), real.byte_size());
  return element;
}

}  // namespace

void Resize::extrapolate(const std::vector<AxisSampling>& sampling, Tensor& y) const {
  for (size_t axis = 0; axis < sampling.size(); ++axis) {
    const AxisSplit split = split_at_axis(y.shape(), axis);
    for (const int64_t position : sampling[axis].outside) {
      copy_strided({split.outer, split.inner}, element_from(y.dtype(), extrapolation_value), {0, {0, 0}}, y,
                   {position * split.inner, {split.length * split.inner, 1}});
    }
  }
}

void Resize::compute(KernelContext& context) const {
  std::vector<Fact> facts(context.input_count());
  std::vector<const Fact*> inputs(facts.size());
  for (size_t i = 0; i < facts.size(); ++i) {
    if (context.has_input(i)) inputs[i] = &(facts[i] = Fact::of(context.input(i)));
  }
  const std::vector<AxisSampling> tables = sampling(ShapeContext(inputs, {}));
  Tensor& output = context.output();
  if (mode == Interpolation::kNearest) {
    resample(tables, selection_for(output.dtype()), context.input(0), output, context.pool());
  } else {
    interpolate_as_floats(context.input(0), output, rounds_integers(), [&](const Tensor& x, Tensor& y) {
      const AxisPass pass = x.dtype() == DType::kFloat32 ? blend_along<float> : blend_along<double>;
      resample(tables, pass, x, y, context.pool());
    });
  }
  extrapolate(tables, output);
}

}  // namespace sardonyx
