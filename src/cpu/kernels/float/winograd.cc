#include "cpu/kernels/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

// Each struct holds the three one-dimensional transforms. Weights are evaluated at the points, inputs meet
// the products of (x - point) over all the other points, and outputs sum the powers of the points.

/// The points 0, 1, -1 and infinity.
struct F2 {
  static constexpr int kOutputs = 2;
  static constexpr int kPoints = 4;

  HWY_INLINE static void weights(const Vec (&g)[3], Vec (&u)[kPoints]) {
    u[0] = hn::Neg(g[0]);
    u[1] = (g[0] + g[2] + g[1]) * splat(0.5F);
    u[2] = (g[0] + g[2] - g[1]) * splat(0.5F);
    u[3] = g[2];
  }
  HWY_INLINE static void input(const Vec (&d)[kPoints], Vec (&v)[kPoints]) {
    v[0] = d[2] - d[0];
    v[1] = d[2] + d[1];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }
  HWY_INLINE static void output(const Vec (&m)[kPoints], Vec (&y)[kOutputs]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

/// The points 0, a, -a, b, -b and infinity. These round about half as badly as the usual 1 and 2, and every
/// constant of the input and output transforms is exact.
struct F4 {
  static constexpr int kOutputs = 4;
  static constexpr int kPoints = 6;
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;

  HWY_INLINE static void weights(const Vec (&g)[3], Vec (&u)[kPoints]) {
    const auto at_pair = [&](float point, float other_squared, Vec& plus, Vec& minus) SARDONYX_LAMBDA {
      const Vec even = hn::MulAdd(g[2], splat(point * point), g[0]);
      const Vec scale = splat(1 / (2 * point * point * (point * point - other_squared)));
      plus = hn::MulAdd(g[1], splat(point), even) * scale;
      minus = hn::NegMulAdd(g[1], splat(point), even) * scale;
    };
    u[0] = g[0] * splat(1 / (kAA * kBB));
    at_pair(kA, kBB, u[1], u[2]);
    at_pair(kB, kAA, u[3], u[4]);
    u[5] = g[2];
  }
  HWY_INLINE static void input(const Vec (&d)[kPoints], Vec (&v)[kPoints]) {
    const Vec even_a = hn::NegMulAdd(splat(kBB), d[2], d[4]);
    const Vec odd_a = hn::NegMulAdd(splat(kBB), d[1], d[3]);
    const Vec even_b = hn::NegMulAdd(splat(kAA), d[2], d[4]);
    const Vec odd_b = hn::NegMulAdd(splat(kAA), d[1], d[3]);
    v[0] = hn::NegMulAdd(splat(kAA), hn::NegMulAdd(splat(kBB), d[0], d[2]), even_a);
    v[1] = hn::MulAdd(splat(kA), odd_a, even_a);
    v[2] = hn::NegMulAdd(splat(kA), odd_a, even_a);
    v[3] = hn::MulAdd(splat(kB), odd_b, even_b);
    v[4] = hn::NegMulAdd(splat(kB), odd_b, even_b);
    v[5] = hn::NegMulAdd(splat(kAA), odd_a, hn::NegMulAdd(splat(kBB), d[3], d[5]));
  }
  HWY_INLINE static void output(const Vec (&m)[kPoints], Vec (&y)[kOutputs]) {
    const Vec even_a = m[1] + m[2];
    const Vec odd_a = m[1] - m[2];
    const Vec even_b = m[3] + m[4];
    const Vec odd_b = m[3] - m[4];
    y[0] = m[0] + even_a + even_b;
    y[1] = hn::MulAdd(splat(kA), odd_a, splat(kB) * odd_b);
    y[2] = hn::MulAdd(splat(kAA), even_a, splat(kBB) * even_b);
    y[3] = hn::MulAdd(splat(kAA * kA), odd_a, hn::MulAdd(splat(kBB * kB), odd_b, m[5]));
  }
};

/// Applies a one-dimensional transform down the columns of a square, and then along its rows.
template <int kIn, int kOut, void (*kTransform)(const Vec (&)[kIn], Vec (&)[kOut]), class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  Vec halfway[kOut][kIn];
  SARDONYX_UNROLL for (int x = 0; x < kIn; ++x) {
    Vec column[kIn];
    Vec transformed[kOut];
    SARDONYX_UNROLL for (int y = 0; y < kIn; ++y) column[y] = load(y, x);
    kTransform(column, transformed);
    SARDONYX_UNROLL for (int y = 0; y < kOut; ++y) halfway[y][x] = transformed[y];
  }
  for (int y = 0; y < kOut; ++y) {
    Vec row[kOut];
    kTransform(halfway[y], row);
    store(y, row);
  }
}

template <class F, class Access>
HWY_INLINE void store_points(const Vec (&row)[F::kPoints], int y, float* out, int64_t step, Access access) {
  for_tile_rows<F::kPoints>(out + y * F::kPoints * step, step,
                            [&](int x, float* point) SARDONYX_LAMBDA { access.store(row[x], point); });
}

template <class F>
void transform_weights(const float* taps, int64_t tap_step, int64_t count, float* out, int64_t step) {
  for_vectors(count, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    transform_square<3, F::kPoints, F::weights>(
        [&](int y, int x) SARDONYX_LAMBDA { return access.load(taps + (y * 3 + x) * tap_step + i); },
        [&](int y, const auto& row) SARDONYX_LAMBDA { store_points<F>(row, y, out + i, step, access); });
  });
}

template <class F>
TileSquares transform_input(const float* const* pixels, int64_t channels, const float* scales, float* out,
                            int64_t step) {
  constexpr int kBlocks = F::kOutputs / 2;
  constexpr int kLast = F::kPoints - 1;
  constexpr int kHalf = F::kPoints / 2;
  Vec blocks[2][2] = {{zero(), zero()}, {zero(), zero()}};
  Vec border = zero();
  for_vectors(channels, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    // A channel's squares are summed first and scaled then, as soon as a block or half of the border is
    // complete.
    Vec open_blocks[2] = {zero(), zero()};
    Vec open_border = zero();
    const auto close = [&](Vec squares, Vec& total) SARDONYX_LAMBDA {
      const Vec scale = access.load(scales + i);
      total = hn::MulAdd(squares * scale, scale, total);
    };
    const auto load = [&](int y, int x) SARDONYX_LAMBDA {
      const Vec value = access.load(pixels[y * F::kPoints + x] + i);
      if (y == 0 || x == 0 || y == kLast || x == kLast) {
        open_border = y == 0 && x % kHalf == 0 ? value * value : hn::MulAdd(value, value, open_border);
        if (y == kLast && x % kHalf == kHalf - 1) close(open_border, border);
      } else {
        Vec& block = open_blocks[(y - 1) / 2];
        block = y % 2 == 1 && x % 2 == 1 ? value * value : hn::MulAdd(value, value, block);
        if (y % 2 == 0 && x % 2 == 0) close(block, blocks[(y - 1) / 2][(x - 1) / 2]);
      }
      return value;
    };
    transform_square<F::kPoints, F::kPoints, F::input>(load, [&](int y, const auto& row) SARDONYX_LAMBDA {
      store_points<F>(row, y, out + i, step, access);
    });
  });
  TileSquares squares{.total = sum_of_lanes(border)};
  SARDONYX_UNROLL for (int y = 0; y < kBlocks; ++y) {
    SARDONYX_UNROLL for (int x = 0; x < kBlocks; ++x) {
      squares.blocks[y][x] = sum_of_lanes(blocks[y][x]);
      squares.total += squares.blocks[y][x];
    }
  }
  return squares;
}

template <class F>
void transform_output(const float* in, int64_t step, int64_t channels, const Destination& given,
                      int64_t image_width, int height, int width) {
  const Destination out = given;
  int64_t done = 0;
  // Most tiles are whole and have a bias but no addend, so their outputs need no tests.
  const bool is_usual = height == F::kOutputs && width == F::kOutputs && out.bias && !out.addend;
  for (; is_usual && done + kLanes <= channels; done += kLanes) {
    transform_square<F::kPoints, F::kOutputs, F::output>(
        [&](int y, int x) SARDONYX_LAMBDA { return Whole::load(in + (y * F::kPoints + x) * step + done); },
        [&](int y, const auto& row) SARDONYX_LAMBDA {
          const Vec bias = Whole::load(out.bias + done);
          for_tile_rows<F::kOutputs>(
              out.data + y * image_width * out.pitch + done, out.pitch,
              [&](int x, float* pixel) SARDONYX_LAMBDA {
                Whole::store(clamp(row[x] + bias, splat(out.lowest), splat(out.highest)), pixel);
              });
        });
  }
  for_vectors(
      channels,
      [&](int64_t i, auto access) SARDONYX_LAMBDA {
        transform_square<F::kPoints, F::kOutputs, F::output>(
            [&](int y, int x) SARDONYX_LAMBDA { return access.load(in + (y * F::kPoints + x) * step + i); },
            [&](int y, const auto& row) SARDONYX_LAMBDA {
              if (y >= height) return;
              SARDONYX_UNROLL for (int x = 0; x < F::kOutputs; ++x) {
                if (x < width) finish(row[x], out, y * image_width + x, i, access);
              }
            });
      },
      done);
}

void measure_pixels(const float* const* pixels, int64_t count, int64_t channels, const float* scales,
                    float* out) {
  constexpr int kTogether = 4;
  for (int64_t first = 0; first < count; first += kTogether) {
    Vec sums[kTogether];
    SARDONYX_UNROLL for (Vec& sum : sums) sum = zero();
    for_vectors(channels, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      const Vec scale = access.load(scales + i);
      SARDONYX_UNROLL for (int pixel = 0; pixel < kTogether; ++pixel) {
        const Vec scaled = access.load(pixels[first + pixel] + i) * scale;
        sums[pixel] = hn::MulAdd(scaled, scaled, sums[pixel]);
      }
    });
    SARDONYX_UNROLL for (int pixel = 0; pixel < kTogether; ++pixel) out[first + pixel] =
        sum_of_lanes(sums[pixel]);
  }
}

void finish_row(const float* sums, int64_t columns, const Destination& given) {
  const Destination out = given;
  for_vectors(columns, [&](int64_t i, auto access)
                           SARDONYX_LAMBDA { finish(access.load(sums + i), out, 0, i, access); });
}

}  // namespace

void add_winograd_kernels(Kernels& table) {
  table.winograd_2 = {transform_weights<F2>, transform_input<F2>, transform_output<F2>};
  table.winograd_4 = {transform_weights<F4>, transform_input<F4>, transform_output<F4>};
  table.measure_pixels = measure_pixels;
  table.finish_row = finish_row;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
