#include <gtest/gtest.h>

#include <algorithm>
#include <bit>

#include "cpu/epilogues.h"
#include "ops/core/registry.h"
#include "ops/quantize/matmul_nbits.h"

namespace sardonyx {
namespace {

Tensor random_bytes(KernelCase& test, Shape shape) {
  Tensor bytes(DType::kUInt8, std::move(shape));
  for (uint8_t& byte : bytes.values<uint8_t>()) byte = static_cast<uint8_t>(test.between(0, 255));
  return bytes;
}

/// Multiples of `step`, so that a narrower float can hold them if `most` is small.
Tensor multiples(KernelCase& test, Shape shape, int64_t least, int64_t most, float step) {
  Tensor floats(DType::kFloat32, std::move(shape));
  for (float& value : floats.values<float>()) value = static_cast<float>(test.between(least, most)) * step;
  return floats;
}

/// Rows that rounding to bytes leaves as they are, since each block has the greatest code.
Tensor byte_rows(KernelCase& test, const Shape& shape) {
  constexpr float kStep = 0x1p-6F;
  Tensor rows = multiples(test, shape, -127, 127, kStep);
  for (int64_t i = 0; i < rows.size(); ++i) {
    if (i % shape.back() % 16 == 0) rows.data<float>()[i] = (test.one_in(2) ? 127 : -127) * kStep;
  }
  return rows;
}

/// Rows of which one byte would lose up to 0.4% of the greatest element, and two lose nothing.
Tensor two_byte_rows(KernelCase& test, const Shape& shape) {
  Tensor rows = byte_rows(test, shape);
  const Tensor rest = byte_rows(test, shape);
  for (int64_t i = 0; i < rows.size(); ++i) {
    // The greatest of the first bytes must stay as it is, so that of the second lies beside it.
    if (i % shape.back() % 16 == 0) continue;
    float& value = rows.data<float>()[i];
    value = std::clamp(value, -1.5F, 1.5F) + rest.data<float>()[i - 1] / 256;
  }
  return rows;
}

/// `unpacks` asks for what the kernels of bytes unpack once for many rows.
void add_product(KernelCase& test, MatMulNBits::Rounding rounding, bool unpacks = false) {
  const int64_t depth = test.one_in(4) ? test.between(700, 1700) : test.between(1, 100);
  const MatMulNBits::Settings settings{depth, test.between(1, depth > 100 ? 70 : 400),
                                       static_cast<int>(test.pick({2, 4, 4, unpacks ? 4 : 8})),
                                       unpacks ? 32 : test.pick({16, 32, 32, 64, 128, 256, 512}), rounding};
  const Ints rows = unpacks ? test.several(1, 8, 70) : test.several(test.between(0, 1), 1, 9);
  const Shape shape = joined(joined({test.batch}, rows), {depth});
  const Shape blocks = {settings.columns, settings.blocks()};
  const int64_t most = test.pick({100, 1000, 100000});
  const float step = 1.0F / static_cast<float>(std::bit_ceil<uint64_t>(most) << (settings.bits + 2));
  const Tensor left = rounding == MatMulNBits::Rounding::kNone      ? test.noise(shape)
                      : rounding == MatMulNBits::Rounding::kOneByte ? byte_rows(test, shape)
                                                                    : two_byte_rows(test, shape);
  Wires inputs = {test.batch_input(left),
                  test.constant(random_bytes(test, {settings.columns, settings.column_bytes()})),
                  test.constant(multiples(test, blocks, -most, most, step)),
                  nullptr,
                  nullptr,
                  test.one_in(2) ? test.weights(test.noise({settings.columns})) : nullptr};
  if (test.one_in(3)) {
    inputs[3] = test.constant(random_bytes(test, {blocks[0], ceil_div(blocks[1] * settings.bits, 8)}));
  } else if (test.one_in(2)) {
    inputs[3] = test.constant(multiples(test, blocks, -4, 4 << settings.bits, 0.25F));
  }
  output_with_epilogue(test, test.add_op("MatMulNBits", share(new MatMulNBits(settings)), inputs).front(),
                       false);
}

TEST(MatMulNBits, InFloats) {
  check_cases(90, {"blocked matrix-vector", "FusedMatMulNBits blocked gemm"},
              [](KernelCase& test) { add_product(test, MatMulNBits::Rounding::kNone); });
}

TEST(MatMulNBits, InBytes) {
  check_cases(
      90, {"FusedMatMulNBits blocked gemm in int8"},
      [](KernelCase& test) { add_product(test, MatMulNBits::Rounding::kOneByte); }, isa_variants());
}

TEST(MatMulNBits, InBytesWithManyRows) {
  using enum MatMulNBits::Rounding;
  check_cases(
      18, {"FusedMatMulNBits blocked gemm in int8"},
      [](KernelCase& test) { add_product(test, test.one_in(3) ? kTwoBytes : kOneByte, true); },
      isa_variants());
}

TEST(MatMulNBits, InTwoBytes) {
  check_cases(
      30, {"FusedMatMulNBits blocked gemm in int8"},
      [](KernelCase& test) { add_product(test, MatMulNBits::Rounding::kTwoBytes); }, isa_variants());
}

}  // namespace
}  // namespace sardonyx
