// Products of other types than float32, of small and thin matrices, and of rows that are rounded to bytes.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/convert.h"
#include "cpu/epilogues.h"
#include "cpu/isa.h"
#include "cpu/quantized/byte_matrix.h"

namespace sardonyx {
namespace {

Tensor whole_numbers(KernelCase& test, DType dtype, const Shape& shape, int64_t lowest, int64_t highest) {
  return converted(ints_tensor(test.several(element_count(shape), lowest, highest)), dtype).reshaped(shape);
}

TEST(MatMul, OfEveryType) {
  check_cases(
      90, {"MatMul gemm,", "gemm with packing", "gemm in place", "matrix-vector"}, [](KernelCase& test) {
        const DType dtypes[] = {DType::kFloat64, DType::kInt32, DType::kInt64};
        const DType dtype = dtypes[test.between(0, 2)];
        const int64_t depth = test.pick({0, 1, 3, 17, 40, 800});
        const int64_t columns = test.pick({1, 2, 3, 5, 8, 37});
        const Shape stack = test.one_in(2) ? Shape{} : Shape{2};
        // Sums of these are exact in float32 too.
        const auto operand = [&](const Shape& shape) { return whole_numbers(test, dtype, shape, -99, 99); };
        Wire* left = test.batch_input(operand({test.batch, 2, test.pick({1, 2, 7, 13}), depth}));
        const Tensor right = operand(joined(stack, {depth, columns}));
        test.tolerance = 0;
        test.output(
            test.cast(test.add("MatMul", {left, test.one_in(2) ? test.input(right) : test.weights(right)}),
                      DType::kFloat32));
      });
}

TEST(MatMul, OfManySmallMatrices) {
  check_cases(40, {"FusedMatMul gemm in place", "FusedMatMul matrix-vector"}, [](KernelCase& test) {
    const Ints lengths = test.several(3, 1, 6);
    const int64_t count = test.pick({3, 500});
    Wire* left = test.batch_input(test.noise({test.batch, test.pick({1, count}), lengths[0], lengths[1]}));
    Wire* right = test.batch_input(test.noise({test.batch, count, lengths[1], lengths[2]}));
    output_with_epilogue(test, test.add("MatMul", {left, right}), false);
  });
}

TEST(MatMul, OfFewColumns) {
  check_cases(40, {"FusedMatMul matrix-vector"}, [](KernelCase& test) {
    const int64_t depth = test.between(1, 150);
    Wire* left = test.batch_input(
        test.sprinkled(test.noise({test.batch, test.pick({1, 6, 301}), depth}), {kInf, kNaN}));
    const Tensor right = test.noise({depth, test.between(1, 5)}, 0.1);
    output_with_epilogue(
        test, test.add("MatMul", {left, test.one_in(2) ? test.input(right) : test.weights(right)}), false);
  });
}

// A sample alone is multiplied in place, and a batch with packing.
TEST(MatMul, KeepsItsBitsWithAndWithoutPacking) {
  check_cases(8, {"gemm with packing"}, [](KernelCase& test) {
    test.batch = 13;
    const int64_t depth = test.pick({50, 900});
    Wire* right = test.input(test.noise({depth, depth == 50 ? 1100 : 150}, 0.1));
    output_with_epilogue(test, test.add("MatMul", {test.batch_input(test.noise({test.batch, depth})), right}),
                         false);
  });
}

// A Transpose can make the batch the columns. The tiles are given AVX-512's shapes, whatever the processor.
TEST(MatMul, CutsItsDepthAlikeForAnyNumberOfColumns) {
  const cpu::Kernels kernels = default_kernels();
  cpu::Tiles tiles = kernels.float_tiles;
  tiles.lanes = 16;
  tiles.most_panel_vectors = 4;
  std::ranges::copy(std::array{8, 6, 6, 6}, tiles.tile_rows);
  for (const int64_t depth : {385, 600, 768, 2000}) {
    for (const int64_t columns : {1, 17, 40}) {
      EXPECT_EQ(cpu::PanelLayout(kernels, tiles, depth, columns).block_depth(),
                cpu::PanelLayout(kernels, tiles, depth, 64).block_depth());
    }
  }
}

TEST(MatMul, KeepsItsBitsWhenTheBatchIsItsColumns) {
  check_cases(8, {"gemm"}, [](KernelCase& test) {
    test.batch = test.pick({20, 70});
    const int64_t depth = test.pick({500, 1000});
    Wire* columns = test.transpose(test.batch_input(test.noise({test.batch, depth})), {1, 0});
    test.output(
        test.transpose(test.add("MatMul", {test.weights(test.noise({15, depth}, 0.1)), columns}), {1, 0}));
  });
}

// The sums are exact, so the residual's addition is the only rounding, as in the file's own nodes.
TEST(DeepProduct, AddsALargeResidualLast) {
  check_cases(16, {"FusedMatMul", "FusedConvChannelsLast"}, [](KernelCase& test) {
    const auto operand = [&](const Shape& shape) {
      return whole_numbers(test, DType::kFloat32, shape, -3, 3);
    };
    const auto given = [&](const Tensor& weights) {
      return test.one_in(3) ? test.input(weights) : test.weights(weights);
    };
    test.tolerance = 0;
    Wire* sums = nullptr;
    Wire* residual = nullptr;
    if (test.one_in(2)) {
      const int64_t rows = test.pick({1, 14});
      sums = test.add("MatMul",
                      {test.batch_input(operand({test.batch, rows, 2500})), given(operand({2500, 40}))});
      residual = test.batch_input(test.noise({test.batch, rows, 40}, 1e9));
    } else {
      sums = test.add("Conv",
                      {test.image_input(operand({test.batch, 700, 3, 4})), given(operand({40, 700, 2, 2}))});
      residual = test.image_input(test.noise({test.batch, 40, 2, 3}, 1e9));
    }
    test.output(test.add("Add", {sums, residual}));
  });
}

TEST(MatMul, OfFewRowsWithATransposedMatrix) {
  check_cases(12, {"MatMul matrix-vector"}, [](KernelCase& test) {
    const int64_t depth = test.between(1, 90);
    Wire* rows = test.input(test.noise({test.pick({1, 1, 3, 16}), depth}));
    test.output(test.add("Gemm", {rows, test.input(test.noise({300, depth}))}, {{"transB", int64_t{1}}}));
  });
}

// Rows of whole numbers up to 127 lose nothing by rounding. Many of their pairs would saturate 16 bits.
TEST(ByteMatrix, SumsExactly) {
  ThreadPool pool(3);
  for (int seed = 0; seed < 24 / kThinning; ++seed) {
    KernelCase test(seed);
    const DType dtype = seed % 2 == 0 ? DType::kInt8 : DType::kUInt8;
    const int64_t lowest = dtype == DType::kInt8 ? -128 : 0;
    const int64_t depth = test.pick({1, 6, 67, 256});
    const int64_t columns = test.pick({3, 64, 150});
    const int64_t count = test.pick({1, 7, 35});
    const Tensor codes = whole_numbers(test, dtype, {depth, columns}, lowest, lowest + 255);
    const Ints zeros = test.several(test.pick({1, columns}), lowest, lowest + 255);
    Tensor left = whole_numbers(test, DType::kFloat32, {count, depth}, test.pick({-127, 100}), 127);
    std::vector<const float*> rows;
    std::vector<float> expected(count * columns);
    const Ints weights = to_ints(codes);
    for (int64_t row = 0; row < count; ++row) {
      float* values = left.data<float>() + row * depth;
      // Small codes are always safe, so rows with no spares, with some and with too many lie side by side.
      if (test.one_in(2))
        std::for_each(values, values + depth, [&](float& x) { x = test.one_in(9) ? x : std::trunc(x / 2); });
      values[0] = -127;
      rows.push_back(values);
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t zero = zeros[column % std::ssize(zeros)];
        for (int64_t k = 0; k < depth; ++k)
          expected[row * columns + column] +=
              values[k] * static_cast<float>(weights[k * columns + column] - zero);
        expected[row * columns + column] /= 2;
      }
    }
    for (const cpu::Isa& isa : cpu::usable_isas()) {
      const std::optional<cpu::Kernels> kernels = isa.kernels();
      if (!kernels) continue;
      cpu::WeightMemory memory;
      const cpu::ByteMatrix matrix(*kernels, codes, zeros, std::vector{0.5F}, pool, memory);
      std::vector<float> scratch(pool.threads() * matrix.scratch_words(), kNaN);
      std::vector<float> sums(expected.size());
      matrix.multiply({.rows = rows,
                       .out = {sums.data(), columns},
                       .pool = pool,
                       .scratch = scratch.data(),
                       .goes_backwards = test.one_in(2)});
      EXPECT_EQ(sums, expected) << isa.name << ", seed " << seed;
    }
  }
}

}  // namespace
}  // namespace sardonyx
