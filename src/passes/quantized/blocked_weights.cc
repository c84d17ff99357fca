#include "passes/quantized/blocked_weights.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/quantize/gather_block_quantized.h"
#include "ops/quantize/linear.h"
#include "ops/quantize/matmul_nbits.h"
#include "ops/shape/transpose.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

/// Integers of up to 8 bits as unsigned codes that share bytes, in rows that have room for `length`. Signed
/// ones rise by half their range.
Tensor packed(const Tensor& codes, int64_t length) {
  const int bits = bit_width(codes.dtype());
  const int flip = is_signed_integer(codes.dtype()) ? 1 << (bits - 1) : 0;
  Shape shape = codes.shape();
  const int64_t count = std::exchange(shape.back(), ceil_div(length * bits, 8));
  if (codes.dtype() == DType::kUInt8 && length == count) return codes;
  Tensor bytes = zeros(DType::kUInt8, shape);
  const auto* in = reinterpret_cast<const uint8_t*>(codes.bytes());
  for (int64_t row = 0; row < codes.size() / count; ++row) {
    uint8_t* out = bytes.data<uint8_t>() + row * shape.back();
    for (int64_t i = 0; i < count; ++i) out[i * bits >> 3] |= (*in++ ^ flip) << (i * bits & 7);
  }
  return bytes;
}

/// Constants that stand for (codes - zero_points) * scales, in blocks along an axis.
struct Blocks {
  static std::optional<Blocks> of(const Wire* codes, const Wire* scales, const Wire* zero_points,
                                  const Granularity& granularity) {
    if (!codes->constant() || !scales->constant() || (zero_points && !zero_points->constant()) ||
        codes->constant()->size() == 0 || granularity.block_size == 0)
      return std::nullopt;
    const DType dtype = codes->fact.dtype;
    if (!is_integer(dtype) || bit_width(dtype) > 8) return std::nullopt;
    const size_t axis = normalize_axis(granularity.axis, codes->constant()->rank());
    Shape shape = codes->constant()->shape();
    shape[axis] = (shape[axis] - 1) / granularity.block_size + 1;
    Tensor zero = zero_points ? *zero_points->constant() : zeros(dtype, shape);
    if (scales->constant()->shape() != shape || zero.shape() != shape || zero.dtype() != dtype)
      return std::nullopt;
    return Blocks{.codes = *codes->constant(),
                  .scales = *scales->constant(),
                  .zero_points = std::move(zero),
                  .axis = axis,
                  .block_size = granularity.block_size};
  }

  static std::optional<Blocks> dequantized_into(const Wire* wire) {
    const Node* node = produced_by(wire, "DequantizeLinear");
    if (!node || wire->fact.dtype != DType::kFloat32 || node->input(1)->fact.dtype != DType::kFloat32)
      return std::nullopt;
    return of(node->input(0), node->input(1), node->input(2), node->as<DequantizeLinear>()->granularity);
  }

  int bits() const { return bit_width(codes.dtype()); }

  Tensor codes;
  Tensor scales;
  Tensor zero_points;
  size_t axis;
  int64_t block_size;
};

/// Whether a node decodes a matrix that would take much more room as floats.
bool decodes_large_matrix(const Node& node) {
  constexpr int64_t kLeastElements = 1 << 16;
  const Tensor* codes = node.as<DequantizeLinear>() ? node.input(0)->constant() : nullptr;
  return codes && codes->rank() == 2 && codes->size() >= kLeastElements;
}

/// A large matrix with one scale, or one for each column of a product, as blocks that repeat it.
std::optional<Blocks> repeat_for_blocks(const Wire* weights, size_t summed_axis, Builder& builder) {
  constexpr int64_t kLeastBlock = 32;
  constexpr int64_t kMostBlock = 128;
  // Each product gets its own codes until they are packed, and these would outweigh one copy in floats.
  if (weights->uses().size() > sizeof(float)) return std::nullopt;
  const Node* node = produced_by(weights, "DequantizeLinear");
  if (!node || !decodes_large_matrix(*node) || weights->fact.dtype != DType::kFloat32 ||
      node->input(1)->fact.dtype != DType::kFloat32)
    return std::nullopt;
  const Granularity& granularity = node->as<DequantizeLinear>()->granularity;
  Shape shape = node->input(0)->constant()->shape();
  const auto is_by_column = [&](const Wire* parameter) {
    if (!parameter) return true;
    if (!parameter->constant()) return false;
    const int64_t count = parameter->constant()->size();
    return count == 1 ||
           (normalize_axis(granularity.axis, 2) != summed_axis && count == shape[1 - summed_axis]);
  };
  if (granularity.block_size != 0 || !is_by_column(node->input(1)) || !is_by_column(node->input(2)))
    return std::nullopt;
  const int64_t depth = shape[summed_axis];
  // Packing would pad a narrow matrix by more than it saves.
  if (std::ranges::min(shape) < kLeastBlock) return std::nullopt;
  const int64_t block_size = std::max(std::gcd(depth, kMostBlock), kLeastBlock);
  shape[summed_axis] = ceil_div(depth, block_size);
  const auto repeated = [&](const Wire* parameter) -> const Wire* {
    if (!parameter) return nullptr;
    Ints strides(2, parameter->constant()->size() == 1 ? 0 : 1);
    strides[summed_axis] = 0;
    Tensor copies(parameter->fact.dtype, shape);
    copy_strided(shape, *parameter->constant(), {0, strides}, copies, {0, strides_of(shape)});
    return builder.constant(std::move(copies));
  };
  return Blocks::of(node->input(0), repeated(node->input(1)), repeated(node->input(2)),
                    {static_cast<int64_t>(summed_axis), block_size});
}

Proposal multiply_blocks(const Node& node, Builder& builder) {
  const Ints swap = {1, 0};
  const Node* transpose = produced_by(node.input(1), "Transpose");
  const Wire* weights = transpose ? transpose->input(0) : node.input(1);
  std::optional<Blocks> blocks = Blocks::dequantized_into(weights);
  if (!blocks) blocks = repeat_for_blocks(weights, transpose ? 1 : 0, builder);
  if (!blocks) return {};
  if (blocks->codes.rank() != 2) return Decline{"the weights are not a matrix"};
  if (blocks->axis != (transpose ? 1 : 0) || (transpose && transpose->as<Transpose>()->perm(2) != swap))
    return Decline{"the blocks do not lie along the axis that is summed"};
  const int64_t depth = blocks->codes.shape()[blocks->axis];
  // A longer block would be mostly padding.
  if (blocks->block_size < 16 || blocks->block_size > std::max<int64_t>(2 * depth, 256) ||
      !std::has_single_bit(static_cast<uint64_t>(blocks->block_size)))
    return Decline{
        format_text("there is no kernel for blocks of {} in a depth of {}", blocks->block_size, depth)};
  if (!transpose) {
    for (Tensor* tensor : {&blocks->codes, &blocks->scales, &blocks->zero_points})
      *tensor = transposed(*tensor, swap);
  }
  const MatMulNBits::Settings settings{depth, blocks->codes.dim(0), blocks->bits(), blocks->block_size};
  return builder.add_op(
      "MatMulNBits", share(new MatMulNBits(settings)),
      {node.input(0), builder.constant(packed(blocks->codes, round_up(depth, settings.block_size))),
       builder.constant(blocks->scales), builder.constant(packed(blocks->zero_points, settings.blocks()))});
}

Proposal add_gather(Builder& builder, const Blocks& blocks, Wire* indices, int64_t axis,
                    bool rejects_bad_index) {
  if (blocks.codes.dim(-1) * blocks.bits() % 8 != 0)
    return Decline{"a row of the table does not fill whole bytes"};
  const GatherBlockQuantized::Settings settings{.gather_axis = axis,
                                                .quantize_axis = static_cast<int64_t>(blocks.axis),
                                                .block_size = blocks.block_size,
                                                .bits = blocks.bits(),
                                                .rejects_bad_index = rejects_bad_index};
  return builder.add_op(
      "GatherBlockQuantized", share(new GatherBlockQuantized(settings)),
      {builder.constant(packed(blocks.codes, blocks.codes.dim(-1))), indices, builder.constant(blocks.scales),
       builder.constant(packed(blocks.zero_points, blocks.zero_points.dim(-1)))});
}

Proposal gather_blocks(const Node& node, Builder& builder) {
  const std::optional<Blocks> blocks = Blocks::dequantized_into(node.input(0));
  if (!blocks) return {};
  return add_gather(builder, *blocks, node.input(1), AttributeReader(node).get<int64_t>("axis", 0), true);
}

/// Elements of 4 bits take a byte each in memory.
Proposal pack_table(const Node& node, Builder& builder) {
  using Gather = GatherBlockQuantized;
  const auto* gather = node.as<Gather>();
  if (!gather || !node.input(Gather::kCodes) || !node.input(Gather::kScales) ||
      node.input(Gather::kCodes)->fact.dtype == DType::kUInt8)
    return {};
  const std::optional<Blocks> blocks =
      Blocks::of(node.input(Gather::kCodes), node.input(Gather::kScales), node.input(Gather::kZeroPoints),
                 {gather->settings.quantize_axis, gather->settings.block_size});
  if (!blocks || blocks->bits() != 4) return {};
  return add_gather(builder, *blocks, node.input(Gather::kIndices), gather->settings.gather_axis, false);
}

}  // namespace

void keep_weights_in_blocks(Graph& graph) {
  const auto has_blocks = [](const Node& node) {
    const auto* dequantize = node.as<DequantizeLinear>();
    return (dequantize && dequantize->granularity.block_size != 0) || decodes_large_matrix(node) ||
           node.as<GatherBlockQuantized>();
  };
  if (std::ranges::none_of(graph.nodes(), has_blocks)) return;
  apply_rules(graph, Stage::kLower,
              {{"multiply_blocks", {"MatMul"}, multiply_blocks},
               {"gather_blocks", {"Gather"}, gather_blocks},
               {"pack_table", {}, pack_table}});
}

}  // namespace sardonyx
