#include "ops/quantize/matmul_nbits.h"

#include <bit>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/fused/fused.h"

namespace sardonyx {
namespace {

// No product of two lengths and a number of bits can overflow.
constexpr int64_t kMostLength = int64_t{1} << 28;

int64_t read_length(AttributeReader& attributes, std::string_view name) {
  const auto length = attributes.get<int64_t>(name);
  require(length >= 0 && length <= kMostLength, "the attribute '{}' is {}, but must be from 0 to {}", name,
          length, kMostLength);
  return length;
}

MatMulNBits::Settings read_settings(AttributeReader& attributes) {
  const int64_t block_size = read_length(attributes, "block_size");
  require(block_size >= 16 && std::has_single_bit(static_cast<uint64_t>(block_size)),
          "the attribute 'block_size' is {}, but must be a power of two, and at least 16", block_size);
  const auto level = attributes.get<int64_t>("accuracy_level", 0);
  if (attributes.get<int64_t>("weight_prepacked", 0) != 0)
    fail(ErrorCode::kNotImplemented,
         "weights that are packed for a GPU ('weight_prepacked') are not supported");
  return {read_length(attributes, "K"), read_length(attributes, "N"), read_bit_count(attributes), block_size,
          level == 4 ? MatMulNBits::Rounding::kOneByte : MatMulNBits::Rounding::kNone};
}

/// Files differ in the rank that they give these inputs, so only the number of elements counts.
void check_size(const ShapeContext& context, size_t input, std::string_view name, int64_t expected) {
  if (!context.has_input(input) || !context.input(input).shape) return;
  require(may_equal(product(context.shape(input)), expected), "{} must have {} elements, but its shape is {}",
          name, expected, context.shape(input));
}

void check_type(const ShapeContext& context, size_t input, std::string_view name, DType expected) {
  if (!context.has_input(input) || context.dtype(input) == DType::kUndefined || expected == DType::kUndefined)
    return;
  require(context.dtype(input) == expected, "{} must be {}, but it is {}", name, expected,
          context.dtype(input));
}

/// A B of rank 3 with no elements stands for a matrix of zeros, and its scales and zero points are not read.
bool may_be_left_out(const ShapeContext& context) {
  const std::optional<Dims>& shape = context.input(MatMulNBits::kCodes).shape;
  return !shape || (shape->size() == 3 && may_equal(product(*shape), 0));
}

int64_t zero_point_bytes(const MatMulNBits::Settings& settings) {
  return ceil_div(settings.blocks() * settings.bits, 8);
}

void check_weights(const MatMulNBits::Settings& settings, const ShapeContext& context) {
  using enum MatMulNBits::Input;
  check_size(context, kCodes, "B", settings.columns * settings.column_bytes());
  check_size(context, kScales, "scales", settings.columns * settings.blocks());
  if (context.has_input(kZeroPoints) && context.dtype(kZeroPoints) != DType::kUndefined) {
    const bool is_packed = context.dtype(kZeroPoints) == DType::kUInt8;
    if (!is_packed) check_type(context, kZeroPoints, "zero_points that is not uint8", context.dtype(kLeft));
    check_size(context, kZeroPoints, "zero_points",
               settings.columns * (is_packed ? zero_point_bytes(settings) : settings.blocks()));
  }
  if (context.has_input(kBlockOfRow) && context.input(kBlockOfRow).shape &&
      product(context.shape(kBlockOfRow)) != settings.blocks() * settings.block_size)
    check_size(context, kBlockOfRow, "g_idx", settings.depth);
}

Ints blocks_of_rows(const MatMulNBits::Settings& settings, const Tensor* given) {
  Ints blocks = given ? to_ints(*given) : iota(settings.depth);
  blocks.resize(settings.depth);
  for (int64_t& block : blocks) {
    if (!given) block /= settings.block_size;
    require(block >= 0 && block < settings.blocks(), "g_idx names block {}, but there are {}", block,
            settings.blocks());
  }
  return blocks;
}

const OpRegistration kRegistration{
    {"MatMulNBits", make_op<MatMulNBits>, {PrecisionRole::kPrecise}, kMicrosoftDomain}};

}  // namespace

int read_bit_count(AttributeReader& attributes) {
  const auto bits = attributes.get<int64_t>("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "the attribute 'bits' is {}, but must be 2, 4 or 8", bits);
  return static_cast<int>(bits);
}

MatMulNBits::Weights::Weights(const Settings& settings, const Tensor& codes, const Tensor& scales,
                              const Tensor* zero_points)
    : settings_(settings),
      codes_(codes.data<uint8_t>()),
      column_bytes_(settings.column_bytes()),
      scales_(converted(scales, DType::kFloat32)) {
  if (zero_points)
    zero_points_ = is_float(zero_points->dtype()) ? converted(*zero_points, DType::kFloat32) : *zero_points;
}

float MatMulNBits::Weights::zero_point(int64_t column, int64_t block) const {
  if (!zero_points_) return static_cast<float>(1 << (settings_.bits - 1));
  if (zero_points_->dtype() == DType::kFloat32)
    return zero_points_->data<float>()[column * settings_.blocks() + block];
  return static_cast<float>(
      read_code(zero_points_->data<uint8_t>() + column * zero_point_bytes(settings_), block, settings_.bits));
}

MatMulNBits::MatMulNBits(AttributeReader& attributes) : settings(read_settings(attributes)) {}

bool MatMulNBits::has_plain_weights(const Node& node) const {
  if (settings.depth == 0 || settings.columns == 0) return false;
  std::vector<const Fact*> inputs(Fused::of(node).terms.front().arguments.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!node.input(i)) continue;
    if (i != kLeft && i != kBias && !node.input(i)->constant()) return false;
    inputs[i] = &node.input(i)->fact;
  }
  try {
    // Loading passes over a fault in a branch, which may never be taken.
    infer_outputs(*this, inputs, 1);
    if (inputs[kCodes]->constant->size() == 0) return false;
    return inputs.size() <= kBlockOfRow || !inputs[kBlockOfRow] ||
           blocks_of_rows(settings, &*inputs[kBlockOfRow]->constant) == blocks_of_rows(settings, nullptr);
  } catch (const Error&) {
    return false;
  }
}

void MatMulNBits::infer(ShapeContext& context) const {
  context.require_outputs_at_most(1);
  const DType dtype = context.dtype(kLeft);
  require(dtype == DType::kUndefined || dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
              dtype == DType::kBFloat16,
          "A must be float32, float16 or bfloat16, but it is {}", dtype);
  require(context.has_input(kCodes) && context.has_input(kScales), "B and scales are required");
  check_type(context, kCodes, "B", DType::kUInt8);
  check_type(context, kScales, "scales", dtype);
  check_type(context, kBlockOfRow, "g_idx", DType::kInt32);
  check_type(context, kBias, "bias", dtype);
  check_size(context, kBias, "bias", settings.columns);
  if (!may_be_left_out(context)) check_weights(settings, context);

  Dims shape = context.shape(kLeft);
  require(!shape.empty() && may_equal(shape.back(), settings.depth),
          "the last axis of A must have the length K = {}, but its shape is {}", settings.depth, shape);
  shape.back() = settings.columns;
  context.set_shape(0, std::move(shape));
}

void MatMulNBits::compute(KernelContext& context) const {
  if (context.input(kCodes).size() == 0) {
    if (!context.has_input(kBias)) return fill_zero(context.output());
    const Tensor bias = context.input(kBias).reshaped({settings.columns});
    return convert_into(broadcast_to(bias, context.output().shape()), context.output());
  }
  const Weights weights(settings, context.input(kCodes), context.input(kScales),
                        context.optional_input(kZeroPoints));
  const Ints blocks = blocks_of_rows(settings, context.optional_input(kBlockOfRow));
  const Tensor left = converted(context.input(kLeft), DType::kFloat32);
  const Tensor bias = context.has_input(kBias) ? converted(context.input(kBias), DType::kFloat32)
                                               : zeros(DType::kFloat32, {settings.columns});
  Tensor result(DType::kFloat32, context.output().shape());
  const int64_t rows = result.size() / settings.columns;
  context.pool().for_ranges(settings.columns, left.size(), [&](int64_t begin, int64_t end) {
    std::vector<float> values(settings.depth);
    for (int64_t column = begin; column < end; ++column) {
      const uint8_t* codes = weights.codes(column);
      const float* scales = weights.scales().data<float>() + column * settings.blocks();
      for (int64_t k = 0; k < settings.depth; ++k) {
        const auto code = static_cast<float>(read_code(codes, k, settings.bits));
        values[k] = (code - weights.zero_point(column, blocks[k])) * scales[blocks[k]];
      }
      for (int64_t row = 0; row < rows; ++row) {
        const float* x = left.data<float>() + row * settings.depth;
        double sum = bias.data<float>()[column];
        for (int64_t k = 0; k < settings.depth; ++k) sum += double{x[k]} * values[k];
        result.data<float>()[row * settings.columns + column] = static_cast<float>(sum);
      }
    }
  });
  convert_into(result, context.output());
}

}  // namespace sardonyx
