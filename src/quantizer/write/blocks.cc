#include "quantizer/write/blocks.h"

#include <bit>
#include <cstring>

#include "base/convert.h"
#include "base/copy.h"
#include "base/dtype.h"

namespace sardonyx::quantizer {
namespace {

template <int kBits>
void pack_row(const uint8_t* codes, int64_t count, uint8_t* packed) {
  constexpr int64_t kInByte = 8 / kBits;
  int64_t i = 0;
  if constexpr (kBits == 4 && std::endian::native == std::endian::little) {
    for (; i + 8 <= count; i += 8) {
      uint64_t word;
      std::memcpy(&word, codes + i, sizeof(word));
      word = (word | word >> 4) & 0x00FF00FF00FF00FF;
      word = (word | word >> 8) & 0x0000FFFF0000FFFF;
      const auto four = static_cast<uint32_t>(word | word >> 16);
      std::memcpy(packed + i / 2, &four, sizeof(four));
    }
  }
  for (; i < count; ++i) packed[i / kInByte] |= codes[i] << (i % kInByte * kBits);
}

/// The rows of a matrix of unsigned codes, each padded to `length` codes and then to whole bytes.
Tensor packed_rows(const Tensor& codes, int64_t length) {
  const int bits = bit_width(codes.dtype());
  const int64_t count = codes.dim(1);
  const int64_t row_bytes = ceil_div(length * bits, 8);
  Tensor packed = zeros(DType::kUInt8, {codes.dim(0), row_bytes});
  for (int64_t row = 0; row < codes.dim(0); ++row) {
    const auto* from = reinterpret_cast<const uint8_t*>(codes.bytes()) + row * count;
    uint8_t* to = packed.data<uint8_t>() + row * row_bytes;
    if (bits == 2) pack_row<2>(from, count, to);
    if (bits == 4) pack_row<4>(from, count, to);
    if (bits == 8) std::memcpy(to, from, count);
  }
  return packed;
}

bool has_usual_zero_points(const Coding& coding) {
  return is_filled_with(coding.zero_points, 1 << (bit_width(coding.zero_points.dtype()) - 1));
}

bool has_same_bytes(const Wire* constant, const Tensor& tensor) {
  return constant && constant->constant()->byte_size() == tensor.byte_size() &&
         std::memcmp(constant->constant()->bytes(), tensor.bytes(), tensor.byte_size()) == 0;
}

void check_blocks(const CodedTensor& weights) {
  const DType dtype = weights.codes.dtype();
  const int64_t size = weights.coding.block_size;
  require(is_unsigned_integer(dtype) && bit_width(dtype) <= 8,
          "its codes must be unsigned, of at most 8 bits");
  require(size >= 16 && std::has_single_bit(static_cast<uint64_t>(size)),
          "its block size must be a power of two, from 16 on, not {}", size);
}

/// uint4 codes around 8, as int4 codes around 0.
Tensor centred(const Tensor& codes) {
  Tensor result(DType::kInt4, codes.shape());
  std::transform(codes.bytes(), codes.bytes() + codes.size(), result.bytes(),
                 [](std::byte code) { return code ^ std::byte{8}; });
  return result;
}

}  // namespace

Wire* BlockWriter::product(const Layer& layer, const LayerRecipe& recipe, Wire* input, Wire* bias) {
  const auto& [coding, codes] = recipe.weights;
  check_blocks(recipe.weights);
  require(codes.rank() == 2 && coding.axis == 1 - layer.channel_axis,
          "its blocks must lie along the summed axis of a matrix");
  const int64_t depth = codes.dim(1 - layer.channel_axis);
  const int64_t columns = codes.dim(layer.channel_axis);
  const int64_t bits = bit_width(codes.dtype());
  const int64_t block_size = coding.block_size;
  const int64_t blocks = ceil_div(depth, block_size);

  Wire* weights = layer.node->input(1);
  const auto store = [&](const std::string& suffix, const Tensor& source, const auto& convert) {
    return editor_.constant_for(weights, suffix, identity_of(source), [&] {
      return convert(layer.channel_axis == 0 ? source : transposed(source, Ints{1, 0}));
    });
  };
  Matrix matrix{};
  matrix.codes = store(recipe.suffixes.codes, codes, [&](const Tensor& rows) {
    return packed_rows(rows, blocks * block_size).reshaped({columns, blocks, block_size * bits / 8});
  });
  matrix.scales = store(recipe.suffixes.scales, coding.scales,
                        [&](const Tensor& rows) { return converted(rows, weights->fact.dtype); });
  if (!has_usual_zero_points(coding)) {
    matrix.zero_points = store(recipe.suffixes.zero_points, coding.zero_points,
                               [&](const Tensor& rows) { return packed_rows(rows, blocks); });
  }
  matrices_.push_back(matrix);

  Attributes attributes{{"K", depth}, {"N", columns}, {"bits", bits}, {"block_size", block_size}};
  if (recipe.accuracy_level != 0) attributes.emplace_back("accuracy_level", recipe.accuracy_level);
  return editor_.add("MatMulNBits", {input, matrix.codes, matrix.scales, matrix.zero_points, nullptr, bias},
                     layer.name + "_product", std::move(attributes));
}

const BlockWriter::Matrix* BlockWriter::find_matrix(const CodedTensor& table, DType dtype) const {
  const Coding& coding = table.coding;
  if (table.codes.rank() != 2 || coding.axis != 1 || table.codes.dim(1) % coding.block_size != 0)
    return nullptr;
  const Tensor scales = converted(coding.scales, dtype);
  for (const Matrix& matrix : matrices_) {
    if (matrix.scales->constant()->shape() != scales.shape() || matrix.scales->fact.dtype != dtype ||
        !has_same_bytes(matrix.scales, scales) ||
        !has_same_bytes(matrix.codes, packed_rows(table.codes, table.codes.dim(1))))
      continue;
    if (matrix.zero_points
            ? has_same_bytes(matrix.zero_points, packed_rows(coding.zero_points, scales.dim(1)))
            : has_usual_zero_points(coding))
      return &matrix;
  }
  return nullptr;
}

Wire* BlockWriter::lookup(const Layer& layer, const LayerRecipe& recipe) {
  const CodedTensor& table = recipe.weights;
  check_blocks(table);
  const int64_t bits = bit_width(table.codes.dtype());
  const int64_t axis = table.coding.axis.value();
  const bool may_be_bytes = layer.channel_axis == 0 && axis + 1 == std::ssize(table.codes.shape());
  require(bits == 4 || (bits == 8 && may_be_bytes),
          "its codes must have 4 bits, or 8 in blocks along its rows");
  Wire* weights = layer.node->input(0);
  Attributes attributes{
      {"gather_axis", layer.channel_axis}, {"quantize_axis", axis}, {"block_size", table.coding.block_size}};

  Matrix inputs{};
  const Matrix* shared = may_be_bytes ? find_matrix(table, weights->fact.dtype) : nullptr;
  if (shared) {
    inputs = *shared;
    Wire* shape =
        editor_.graph.add_constant(ints_tensor({table.codes.dim(0), table.codes.dim(1) * bits / 8}));
    inputs.codes = editor_.add("Reshape", {shared->codes, shape}, weights->name + recipe.suffixes.codes);
  } else {
    const auto store = [&](const std::string& suffix, const Tensor& source, FunctionRef<Tensor()> make) {
      return editor_.constant_for(weights, suffix, "table" + identity_of(source), make);
    };
    const Coding& coding = table.coding;
    const bool is_usual = has_usual_zero_points(coding);
    inputs.codes = store(recipe.suffixes.codes, table.codes,
                         [&] { return is_usual && bits == 4 ? centred(table.codes) : table.codes; });
    inputs.scales = store(recipe.suffixes.scales, coding.scales,
                          [&] { return converted(coding.scales, weights->fact.dtype); });
    if (!is_usual)
      inputs.zero_points =
          store(recipe.suffixes.zero_points, coding.zero_points, [&] { return coding.zero_points; });
  }
  if (shared || bits == 8) attributes.emplace_back("bits", bits);
  return editor_.add("GatherBlockQuantized",
                     {inputs.codes, layer.node->input(1), inputs.scales, inputs.zero_points},
                     layer.name + "_rows", std::move(attributes));
}

}  // namespace sardonyx::quantizer
