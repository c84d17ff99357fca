#include "ops/quantize/matmul_bnb4.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ops/core/registry.h"
#include "ops/linear/row_products.h"

namespace sardonyx {
namespace {

using Levels = std::array<float, 16>;

/// The 4-bit floats of bitsandbytes, divided by the greatest.
constexpr Levels kFloat4 = {0,     1.F / 192,  2.F / 3,  1,  1.F / 3,  0.5F,  1.F / 6,  0.25F,
                            -0.0F, -1.F / 192, -2.F / 3, -1, -1.F / 3, -0.5F, -1.F / 6, -0.25F};
/// The quantiles of a normal distribution, from the paper on QLoRA.
constexpr Levels kNormalFloat4 = {
    -1,         -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1};

const Levels& read_levels(AttributeReader& attributes) {
  const auto type = attributes.get<int64_t>("quant_type");
  require(type == 0 || type == 1, "the attribute 'quant_type' is {}, but must be 0 (FP4) or 1 (NF4)", type);
  return type == 0 ? kFloat4 : kNormalFloat4;
}

const OpRegistration kRegistration{
    {"MatMulBnb4", make_op<MatMulBnb4>, {PrecisionRole::kPrecise}, kMicrosoftDomain}};

}  // namespace

MatMulBnb4::MatMulBnb4(AttributeReader& attributes)
    : is_transposed(attributes.get<bool>("transB", true)),
      depth(attributes.get<int64_t>(is_transposed ? "K" : "N")),
      columns(attributes.get<int64_t>(is_transposed ? "N" : "K")),
      block_size(attributes.get<int64_t>("block_size")),
      levels(read_levels(attributes)),
      code_count_(element_count(Shape{depth, columns})),
      decoder_(levels, CodeLevels::Order::kHighBitsFirst) {
  require(block_size >= 16 && std::has_single_bit(static_cast<uint64_t>(block_size)),
          "the attribute 'block_size' is {}, but must be a power of two, and at least 16", block_size);
  attributes.ignore("training_mode");
}

void MatMulBnb4::infer(ShapeContext& context) const {
  context.require_outputs_at_most(1);
  Dims shape = context.shape(kLeft);
  require(!shape.empty() && may_equal(shape.back(), depth),
          "the last axis of A must have the length {}, but its shape is {}", depth, shape);
  shape.back() = columns;
  context.set_shape(0, std::move(shape));
  const auto check_size = [&](Input input, std::string_view name, int64_t least) {
    const Dim size = product(context.shape(input));
    require(!size.is_known() || size.value() >= least, "{} must have {} elements, but its shape is {}", name,
            least, context.shape(input));
  };
  check_size(kCodes, "B", ceil_div(code_count_, 2));
  check_size(kScales, "absmax", ceil_div(code_count_, block_size));
}

void MatMulBnb4::compute(KernelContext& context) const { compute_with(plain_row_arithmetic(), context); }

void MatMulBnb4::compute_with(const RowArithmetic& arithmetic, KernelContext& context) const {
  const auto* codes = context.input(kCodes).data<uint8_t>();
  const auto* scales = context.input(kScales).data<float>();
  const int block_bits = std::countr_zero(static_cast<uint64_t>(block_size));
  const auto decode_rows = [&](int64_t first, int64_t count, float* values) -> const float* {
    const int64_t start = first * depth;
    const int64_t end = start + count * depth;
    for (int64_t index = start, stop = 0; index < end; index = stop) {
      const int64_t block = index >> block_bits;
      stop = std::min(end, (block + 1) << block_bits);
      decoder_.decode(codes, index, stop - index, 0, scales[block], values + (index - start));
    }
    return values;
  };
  const auto decode_columns = [&](int64_t first, int64_t count, float* values) -> const float* {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t i = 0, index = k * columns + first; i < count; ++i, ++index)
        values[i * depth + k] = decoder_.at(codes, index) * scales[index >> block_bits];
    }
    return values;
  };
  multiply_by_rows(context.input(kLeft), is_transposed ? RowReader(decode_rows) : RowReader(decode_columns),
                   arithmetic, context.output(), context.pool());
}

}  // namespace sardonyx
