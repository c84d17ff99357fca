// QuantizeLinear to bytes, with a scale for each channel or one that is known only in the run.

#include <algorithm>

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
  const bool is_signed = context.output().dtype() == DType::kInt8;
  Coding coding{.scale = floats(context, 1)[channel],
                .lowest = is_signed ? INT8_MIN : 0,
                .highest = is_signed ? INT8_MAX : UINT8_MAX,
                .is_signed = is_signed};
  if (const Tensor* zeros = context.optional_input(2))
    coding.zero = is_signed ? int32_t{zeros->data<int8_t>()[channel]} : zeros->data<uint8_t>()[channel];
  return coding;
}

std::unique_ptr<Kernel> lower_channel_encoding(const Lowering& lowering) {
  const Node& node = lowering.node;
  const auto* encoder = node.as<QuantizeLinear>();
  // One constant scale makes it a term of an epilogue.
  if (!encoder || linear_code(&node) || encoder->granularity.block_size != 0 ||
      encoder->precision.value_or(DType::kFloat32) != DType::kFloat32 ||
      !is_float32(node.input(1)->fact.dtype) || !node.output() || !is_byte(node.output()->fact.dtype))
    return nullptr;
  return make_kernel([bytes = lowering.kernels.bytes, encoder](const StepShapes& shapes) -> Step {
    const Shape shape = shapes.input(0);
    AxisSplit split{.outer = 1, .length = 1, .inner = element_count(shape)};
    if (element_count(shapes.input(1)) != 1)
      split = split_at_axis(shape, normalize_axis(encoder->granularity.axis, shape.size()));
    if (split.inner < kShortestRun) return {};
    const auto run = [bytes, split](KernelContext& context) {
      const int64_t pieces = ceil_div(split.inner, kLongestPiece);
      const int64_t tasks = split.outer * split.length * pieces;
      context.pool().for_ranges(tasks, split.inner / pieces, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t column = task % pieces * kLongestPiece;
          const int64_t first = task / pieces * split.inner + column;
          bytes->encode({.in = floats(context, 0) + first,
                         .out = context.output().bytes() + first,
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
