#include "ops/reduce/softmax.h"

#include "ops/core/registry.h"
#include "ops/reduce/accumulators.h"

namespace sardonyx {
namespace {

using Function = Softmax::Function;

template <class T>
void softmax_tile(const T* in, T* out, const AxisSplit& split, int64_t width, bool logarithmic) {
  const auto each = [&](auto body) {
    for (int64_t step = 0; step < split.length; ++step) {
      for (int64_t line = 0; line < width; ++line) body(line, step * split.inner + line);
    }
  };
  std::array<T, kTileWidth> largest;
  // The sum is kept without the 1 that the largest element adds, beside which small terms would be lost.
  std::array<double, kTileWidth> totals;
  std::array<int64_t, kTileWidth> ties;
  std::copy_n(in, width, largest.begin());
  std::fill_n(totals.begin(), width, 0);
  std::fill_n(ties.begin(), width, 0);
  each([&](int64_t line, int64_t at) { largest[line] = std::max(largest[line], in[at]); });
  each([&](int64_t line, int64_t at) {
    const T shifted = in[at] - largest[line];
    out[at] = std::exp(shifted);
    if (shifted != 0 || ties[line]++ > 0) totals[line] += out[at];
  });
  for (int64_t line = 0; line < width; ++line)
    totals[line] = logarithmic ? std::log1p(totals[line]) : 1 / (1 + totals[line]);
  if (logarithmic) {
    each([&](int64_t line, int64_t at) { out[at] = static_cast<T>(in[at] - largest[line] - totals[line]); });
  } else {
    each([&](int64_t line, int64_t at) { out[at] = static_cast<T>(out[at] * totals[line]); });
  }
}

template <class T>
void hardmax(const Tensor& input, Tensor& output, const AxisSplit& split, ThreadPool& pool) {
  Ints positions(split.outer * split.inner);
  reduce_lines(input.data<T>(), positions.data(), split, pool, BestPosition<T, true>{});
  mark_positions(positions.data(), split, output, pool);
}

template <Function kFunction>
std::shared_ptr<const Op> make_softmax(AttributeReader& attributes) {
  const bool flattens = attributes.opset() < 13;
  return share(new Softmax(kFunction, attributes.get<int64_t>("axis", flattens ? 1 : -1), flattens));
}

const OpRegistration kRegistration{
    {"Hardmax", make_softmax<Function::kHardmax>, {PrecisionRole::kKept}},
    {"LogSoftmax", make_softmax<Function::kLogSoftmax>, {PrecisionRole::kBounded}},
    {"Softmax", make_softmax<Function::kSoftmax>, {PrecisionRole::kBounded}},
};

}  // namespace

void mark_positions(const int64_t* positions, const AxisSplit& split, Tensor& output, ThreadPool& pool) {
  const int64_t slab = split.length * split.inner;
  dispatch_float(output.dtype(), [&]<class T>() {
    pool.for_ranges(split.outer, slab / 4 + 1, [&](int64_t begin, int64_t end) {
      T* out = output.data<T>();
      std::fill(out + begin * slab, out + end * slab, T{0});
      for (int64_t outer = begin; outer < end; ++outer) {
        for (int64_t i = 0; i < split.inner; ++i)
          out[outer * slab + positions[outer * split.inner + i] * split.inner + i] = 1;
      }
    });
  });
}

void Softmax::infer(ShapeContext& context) const {
  normalize_axis(axis, context.rank(0));
  context.set_shape(0, context.shape(0));
}

void Softmax::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  Tensor& output = context.output();
  AxisSplit split = split_at_axis(input.shape(), normalize_axis(axis, input.rank()));
  if (flattens) split = {split.outer, split.length * split.inner, 1};
  dispatch_float(input.dtype(), [&]<class T>() {
    if (function == Function::kHardmax) return hardmax<T>(input, output, split, context.pool());
    for_each_tile(split, context.pool(), 16, [&](const Tile& tile) {
      const int64_t offset = tile.offset(split.length, split.inner);
      softmax_tile(input.data<T>() + offset, output.data<T>() + offset, split, tile.width,
                   function == Function::kLogSoftmax);
    });
  });
}

}  // namespace sardonyx
