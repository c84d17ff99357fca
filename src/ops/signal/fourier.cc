// DFT and STFT. A signal's last axis holds a real number, or a real and an imaginary part.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/blocked_loop.h"
#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/signal/fft.h"
#include "ops/signal/length_input.h"

namespace sardonyx {
namespace {

/// Where some real or complex numbers lie in a tensor, counted in numbers.
struct Line {
  int64_t first;
  int64_t stride;
  int64_t count;
};

/// A transform's input. Each number takes `parts` doubles.
struct Samples {
  double* data;
  int64_t parts;
};

/// Leaves the imaginary parts of a real signal as they are.
void read_line(const Tensor& signal, const Line& line, Samples out) {
  const int64_t parts = signal.shape().back();
  dispatch_float(signal.dtype(), [&]<class T>() {
    const T* in = signal.data<T>() + line.first * parts;
    if (line.stride == 1 && parts == out.parts)
      return generate_blocked(out.data, line.count * parts, [=](int64_t i) { return in[i]; });
    for (int64_t i = 0; i < line.count; ++i) {
      const T* number = in + i * line.stride * parts;
      out.data[i * out.parts] = number[0];
      if (parts == 2) out.data[i * out.parts + 1] = number[1];
    }
  });
}

void write_line(const Complex* in, Tensor& signal, const Line& line) {
  const int64_t parts = signal.shape().back();
  dispatch_float(signal.dtype(), [&]<class T>() {
    T* out = signal.data<T>() + line.first * parts;
    if (line.stride == 1 && parts == 2) {
      const auto* numbers = reinterpret_cast<const double*>(in);
      return generate_blocked(out, 2 * line.count, [=](int64_t i) { return static_cast<T>(numbers[i]); });
    }
    for (int64_t i = 0; i < line.count; ++i) {
      T* number = out + i * line.stride * parts;
      number[0] = static_cast<T>(in[i].real());
      if (parts == 2) number[1] = static_cast<T>(in[i].imag());
    }
  });
}

struct Transforms {
  int64_t count;
  int64_t length;
  /// How many of each result's first numbers are needed.
  int64_t bins;
  bool is_real;
};

/// Runs each transform on what load() puts into a buffer of zeros, and gives the result to store().
void transform_each(ThreadPool& pool, const Transforms& job, FunctionRef<void(int64_t, Samples)> load,
                    FunctionRef<void(int64_t, Complex*)> store) {
  const auto run = [&](int64_t parts, int64_t buffer_size, FunctionRef<void(std::span<Complex>)> transform) {
    const auto passes = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(job.length)));
    pool.for_ranges(job.count, 2 * buffer_size * passes, [&](int64_t begin, int64_t end) {
      std::vector<Complex> buffer(buffer_size);
      const Samples samples{.data = reinterpret_cast<double*>(buffer.data()), .parts = parts};
      for (int64_t i = begin; i < end; ++i) {
        std::memset(samples.data, 0, job.length * parts * sizeof(double));
        load(i, samples);
        transform(buffer);
        store(i, buffer.data());
      }
    });
  };
  if (job.is_real && job.length % 2 == 0) {
    const RealFft fft(job.length);
    run(1, fft.buffer_size(), [&](std::span<Complex> buffer) { fft.transform(buffer, job.bins); });
  } else {
    const Fft fft(job.length);
    run(2, fft.buffer_size(), [&](std::span<Complex> buffer) { fft.transform(buffer); });
  }
}

/// The first and the middle bin of a real signal's spectrum are real. Where one is negative, its phase is pi,
/// but exporters write atan2 with the test `imag > 0`, which makes -pi of an exact zero. So it gets the angle
/// pi as a double holds it, and with that a positive imaginary part of 1.2e-16 of its size.
void settle_real_bins(Complex* spectrum, int64_t length) {
  const auto settle = [](Complex& bin) {
    if (std::isfinite(bin.real())) bin.imag(bin.real() < 0 ? -bin.real() * std::sin(std::numbers::pi) : 0);
  };
  // ONNX Runtime's rounding leans the same way, except here, where it too gives an exact zero.
  if (!std::has_single_bit(static_cast<uint64_t>(length))) settle(spectrum[0]);
  if (length % 2 == 0) settle(spectrum[length / 2]);
}

void check_positive(std::string_view name, const Dim& value) {
  require(!value.is_known() || value.value() > 0, "{} must be positive, but it is {}", name, value);
}

Dim positive_input(const ShapeContext& context, size_t index, std::string_view name) {
  Dim value = length_input(context, index);
  check_positive(name, value);
  return value;
}

void check_parts(const Dim& parts) {
  require(may_equal(parts, 1) || may_equal(parts, 2),
          "the last axis must have length 1 for a real signal or 2 for a complex one, but it has {}", parts);
}

class Dft final : public FloatOp {
 public:
  explicit Dft(AttributeReader& attributes)
      : default_axis_(attributes.opset() < 20 ? attributes.get<int64_t>("axis", 1) : -2),
        is_inverse_(attributes.get<bool>("inverse", false)),
        is_one_sided_(attributes.get<bool>("onesided", false)) {}

  void infer(ShapeContext& context) const override {
    Dims shape = context.shape(0);
    require(shape.size() >= 2, "the input must have at least two axes");
    check_parts(shape.back());
    require(!is_one_sided_ || is_inverse_ || may_equal(shape.back(), 1),
            "a one-sided transform needs a real signal");
    shape.back() = gives_real() ? 1 : 2;
    if (context.has_input(2) && !context.input(2).constant) {
      if (context.has_input(1) || is_one_sided_) std::generate(shape.begin(), shape.end() - 1, Dim::unknown);
      return context.set_shape(0, shape);
    }
    Dim& length = shape[axis(context.has_input(2) ? &context.constant(2) : nullptr, shape.size())];
    if (context.has_input(1)) {
      length = positive_input(context, 1, "dft_length");
    } else if (gives_real()) {
      length = 2 * (length - 1);
    }
    if (is_one_sided_) check_positive("the length of a one-sided transform", length);
    if (is_one_sided_ && !is_inverse_) length = floor_div(length, 2) + 1;
    context.set_shape(0, shape);
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor& output = context.output();
    const size_t along = axis(context.optional_input(2), input.rank());
    const int64_t given = input.shape()[along];
    const int64_t kept = output.shape()[along];
    const int64_t length = context.has_input(1) ? to_int(context.input(1)) : gives_real() ? kept : given;
    const int64_t inner = element_count(input.shape(), along + 1, input.rank() - 1);
    const int64_t used = std::min(given, gives_real() ? length / 2 + 1 : length);
    const auto first = [&](int64_t line, int64_t size) { return line / inner * size * inner + line % inner; };

    // Between two conjugations, the forward transform is the inverse one.
    const bool is_real = input.shape().back() == 1 && !gives_real();
    const auto load = [&](int64_t line, Samples samples) {
      if (used > 0) read_line(input, {first(line, given), inner, used}, samples);
      if (is_real) return;
      auto* data = reinterpret_cast<Complex*>(samples.data);
      if (gives_real()) {
        for (int64_t k = 1; k < used && 2 * k < length; ++k) data[length - k] = std::conj(data[k]);
      }
      if (is_inverse_) std::transform(data, data + length, data, [](Complex x) { return std::conj(x); });
    };
    const auto store = [&](int64_t line, Complex* data) {
      if (is_inverse_) {
        std::transform(data, data + kept, data,
                       [&](Complex x) { return std::conj(x) / static_cast<double>(length); });
      } else if (is_real) {
        settle_real_bins(data, length);
      }
      write_line(data, output, {first(line, kept), inner, kept});
    };
    const int64_t lines = element_count(input.shape(), 0, along) * inner;
    transform_each(context.pool(), {.count = lines, .length = length, .bins = kept, .is_real = is_real}, load,
                   store);
  }

 private:
  bool gives_real() const { return is_inverse_ && is_one_sided_; }

  size_t axis(const Tensor* input, size_t rank) const {
    const size_t axis = normalize_axis(input ? to_int(*input) : default_axis_, rank);
    require(axis + 1 < rank, "the last axis holds the parts of numbers, and cannot be transformed");
    return axis;
  }

  int64_t default_axis_;
  bool is_inverse_;
  bool is_one_sided_;
};

class Stft final : public FloatOp {
 public:
  explicit Stft(AttributeReader& attributes) : is_one_sided_(attributes.get<bool>("onesided", true)) {}

  void infer(ShapeContext& context) const override {
    // PyTorch exports real signals without their last axis.
    const Dims shape = context.rank(0) == 2 ? context.shape(0) : context.shape_of_rank(0, 3);
    if (shape.size() == 3) check_parts(shape[2]);
    const Dim step = positive_input(context, 1, "frame_step");
    Dim length = context.has_input(3) ? positive_input(context, 3, "frame_length") : shape[1];
    if (context.has_input(2)) {
      const Dim window = context.shape_of_rank(2, 1)[0];
      require(!context.has_input(3) || may_equal(window, length),
              "the window has length {}, but frame_length is {}", window, length);
      if (!context.has_input(3) || window.is_known()) length = window;
    }
    check_positive("the length of a frame", length);
    const Dim slack = shape[1] - length;
    require(!slack.is_known() || slack.value() >= 0, "the signal has {} samples, fewer than a frame's {}",
            shape[1], length);
    context.set_shape(
        0, {shape[0], floor_div(slack, step) + 1, is_one_sided_ ? floor_div(length, 2) + 1 : length, 2});
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    const int64_t samples = input.dim(1);
    const Tensor signal = input.rank() == 3 ? input : input.reshaped({input.dim(0), samples, 1});
    Tensor& output = context.output();
    const int64_t step = to_int(context.input(1));
    const auto window =
        context.has_input(2)
            ? to_doubles(context.input(2))
            : std::vector<double>(context.has_input(3) ? to_int(context.input(3)) : samples, 1.0);
    const int64_t length = std::ssize(window);
    const int64_t frames = output.dim(1);
    const int64_t bins = output.dim(2);
    const bool is_real = signal.dim(2) == 1;
    const auto load = [&](int64_t frame, Samples in) {
      read_line(signal, {frame / frames * samples + frame % frames * step, 1, length}, in);
      for (int64_t part = 0; part < signal.dim(2); ++part) {
        for (int64_t i = 0; i < length; ++i) in.data[i * in.parts + part] *= window[i];
      }
    };
    const auto store = [&](int64_t frame, Complex* data) {
      if (is_real) settle_real_bins(data, length);
      write_line(data, output, {frame * bins, 1, bins});
    };
    const Transforms job{.count = output.dim(0) * frames, .length = length, .bins = bins, .is_real = is_real};
    transform_each(context.pool(), job, load, store);
  }

 private:
  bool is_one_sided_;
};

const OpRegistration kRegistration{
    {"DFT", make_op<Dft>, {PrecisionRole::kWidening}},
    {"STFT", make_op<Stft>, {PrecisionRole::kWidening}},
};

}  // namespace
}  // namespace sardonyx
