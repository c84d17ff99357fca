#include "cpu/product/float_product.h"

namespace sardonyx::cpu {

MatrixSource pair_along_depth(const Bfloat16Kernels& kernels, const MatrixSource& floats, int64_t depth,
                              int64_t columns, Word* out) {
  if (floats.depth_stride == 1) {
    const int64_t pairs = ceil_div(depth, 2);
    kernels.narrow_rows(floats.data, floats.column_stride, columns, depth, out, pairs);
    return {out, 1, pairs};
  }
  for (int64_t row = 0; row < depth; row += 2) {
    const float* even = floats.data + row * floats.depth_stride;
    kernels.narrow_two_rows(even, row + 1 < depth ? even + floats.depth_stride : nullptr, columns,
                            out + row / 2 * columns);
  }
  return {out, columns, 1};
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
