// QuantizeLinear to 16 bits, or to bytes with a scale for each channel or one that is known only in the run.

#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "cpu/cpu_lowering.h"
#include "cpu/kernels/bytes/bytes.h"
#include "ops/quantize/linear.h"
#include "passes/quantized/layers.h"

namespace sardonyx::cpu {
namespace {

// Fewer elements with one scale do not repay a call.
constexpr int64_t kShortestRun = 32;
constexpr int64_t kLongestPiece = 8192;

Coding coding_of_channel(const KernelContext& context, int64_t channel) {
  Coding coding{.scale = floats(context, 1)[channel]};
  dispatch<uint8_t, int8_t, uint16_t, int16_t>(context.output().dtype(), [&]<class T>() {
    coding.lowest = std::numeric_limits<T>::min();  // NOLINT(bugprone-signed-char-misuse)
    coding.highest = std::numeric_limits<T>::max();
    coding.is_signed = std::is_signed_v<T>;
    if (const Tensor* zeros = context.optional_input(2)) coding.zero = int32_t{zeros->data<T>()[channel]};
  });
  return coding;
}

std::unique_ptr<Kernel> lower_channel_encoding(const Lowering& lowering) {
  const Node& node = lowering.node;
  const auto* encoder = node.as<QuantizeLinear>();
  // One constant scale makes it a term of an epilogue.
  if (!encoder || linear_code(&node) || encoder->granularity.block_size != 0 ||
      encoder->precision.value_or(DType::kFloat32) != DType::kFloat32 ||
      !is_float32(node.input(1)->fact.dtype) || !node.output())
    return nullptr;
  const DType dtype = node.output()->fact.dtype;
  if (!is_byte(dtype) && dtype != DType::kInt16 && dtype != DType::kUInt16) return nullptr;
  const auto encode = is_byte(dtype) ? lowering.kernels.bytes->encode : lowering.kernels.bytes->encode_shorts;
  return make_kernel([encode, encoder](const StepShapes& shapes) -> Step {
    const Shape shape = shapes.input(0);
    AxisSplit split{.outer = 1, .length = 1, .inner = element_count(shape)};
    if (element_count(shapes.input(1)) != 1)
      split = split_at_axis(shape, normalize_axis(encoder->granularity.axis, shape.size()));
    if (split.inner < kShortestRun) return {};
    const auto run = [encode, split](KernelContext& context) {
      const size_t code_size = element_size(context.output().dtype());
      const int64_t pieces = ceil_div(split.inner, kLongestPiece);
      const int64_t tasks = split.outer * split.length * pieces;
      context.pool().for_ranges(tasks, split.inner / pieces, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t column = task % pieces * kLongestPiece;
          const int64_t first = task / pieces * split.inner + column;
          encode({.in = floats(context, 0) + first,
                  .out = context.output().bytes() + first * code_size,
                  .rows = 1,
                  .columns = std::min(kLongestPiece, split.inner - column),
                  .coding = coding_of_channel(context, task / pieces % split.length)});
        }
      });
    };
    return {.description = "encode channels", .run = run};
  });
}

const KernelRegistration kRegistration{lower_channel_encoding};

}  // namespace
}  // namespace sardonyx::cpu
