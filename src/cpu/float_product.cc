#include "cpu/float_product.h"

namespace sardonyx::cpu {

std::shared_ptr<Word> pair_along_depth(const Bfloat16Kernels& kernels, const float* source, int64_t outer,
                                       int64_t depth, int64_t inner, ThreadPool& pool) {
  const int64_t pairs = ceil_div(depth, 2);
  std::shared_ptr<Word> words = allocate_floats(outer * pairs * inner);
  if (inner == 1) {
    kernels.narrow_rows(source, depth, outer, depth, words.get(), pairs);
    return words;
  }
  pool.for_ranges(outer * pairs, inner, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = row % pairs * 2;
      const float* even = source + (row / pairs * depth + first) * inner;
      kernels.narrow_two_rows(even, first + 1 < depth ? even + inner : nullptr, inner,
                              words.get() + row * inner);
    }
  });
  return words;
}

PixelFormat float_pixels(const Bfloat16Kernels* kernels, int64_t channels, int64_t groups) {
  PixelFormat format = PixelFormat::of_floats(channels);
  if (!kernels) return format;
  const int64_t length = channels / groups;
  const int64_t pairs = ceil_div(length, 2);
  format.words = groups * pairs;
  format.convert = [kernels, groups, length, pairs](const std::byte* input, int64_t pixels, Word* out) {
    const auto* in = reinterpret_cast<const float*>(input);
    // Without a gap after each group, the pixels are one long row.
    if (length % 2 == 0) return kernels->narrow_rows(in, 0, 1, pixels * groups * length, out, 0);
    kernels->narrow_rows(in, length, pixels * groups, length, out, pairs);
  };
  return format;
}

Step float_product_step(std::string description, const DirectProduct& product,
                        const Epilogue::Bound& epilogue) {
  const auto run = [product, epilogue](KernelContext& context) {
    const Destination out = epilogue.destination(context);
    product.run(floats(context, 0), 0, scratch_floats(context), context.pool(),
                [&](const DirectProduct::Task& task) {
                  product.layout().multiply(task.left, task.weights, task.columns,
                                            out.at(task.rows.begin, task.first_filter));
                  epilogue.finish(context, task.rows, task.filters());
                });
  };
  return epilogue.step(std::move(description), run, product.scratch_words());
}

}  // namespace sardonyx::cpu
