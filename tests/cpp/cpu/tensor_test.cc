#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cpu/epilogues.h"
#include "ops/attention/fused_attention.h"

namespace sardonyx {
namespace {

/// A batch of up to three more axes, of which one may be long.
Shape random_shape(KernelCase& test, int64_t longest) {
  Shape shape = joined({test.batch}, test.several(test.between(1, 3), 1, 7));
  shape[test.between(1, std::ssize(shape) - 1)] = test.between(1, test.one_in(5) ? longest : 70);
  return shape;
}

Tensor right_operand(KernelCase& test, const Shape& leading, int64_t depth, int64_t columns) {
  return test.noise(joined(leading, {depth, columns}), 1 / std::sqrt(std::max<int64_t>(depth, 1)));
}

TEST(MatMul, WithWeights) {
  check_cases(80, {"FusedMatMul gemm"}, [](KernelCase& test) {
    const int64_t depth = test.one_in(4) ? test.between(700, 2100) : test.between(1, 40);
    const int64_t columns = test.between(1, depth > 40 ? 70 : 300);
    const Shape rows = test.several(test.between(0, 2), 1, depth > 40 ? 4 : 13);
    Wire* left = test.batch_input(test.noise(joined(joined({test.batch}, rows), {depth})));
    output_with_epilogue(
        test, test.add("MatMul", {left, test.weights(right_operand(test, {}, depth, columns))}), false);
  });
}

TEST(MatMul, OfFewRowsAndManyColumns) {
  check_cases(24, {"gemm"}, [](KernelCase& test) {
    const int64_t depth = test.one_in(6) ? test.between(1030, 1100) : test.between(1, 40);
    Wire* left = test.batch_input(test.noise({test.batch, depth}));
    Wire* right = test.weights(right_operand(test, {}, depth, test.between(250, 600)));
    output_with_epilogue(test, test.add("MatMul", {left, right}), false);
  });
}

TEST(MatMul, InSeveralBlocksOfRowsAndColumns) {
  check_cases(4, {"gemm"}, [](KernelCase& test) {
    test.batch = 2;
    const bool is_tall = test.one_in(2);
    const int64_t depth = is_tall ? 90 : 9;
    Wire* left = test.batch_input(test.noise({test.batch, is_tall ? 141 : 13, depth}));
    Wire* right = test.weights(right_operand(test, {}, depth, is_tall ? 790 : 8300));
    output_with_epilogue(test, test.add("MatMul", {left, right}), false);
  });
}

TEST(MatMul, OfBatches) {
  check_cases(80, {"FusedMatMul gemm with packing"}, [](KernelCase& test) {
    const int64_t depth = test.one_in(8) ? test.between(700, 1200) : test.between(0, 40);
    const int64_t heads = test.between(1, 4);
    const int64_t columns = test.between(1, 70);
    Wire* left =
        test.batch_input(test.noise({test.batch, test.pick({1, heads}), test.between(1, 30), depth}));
    const int64_t form = test.between(0, 3);
    const Shape leading[] = {{test.batch, test.pick({1, heads})}, {}, {heads}, {1, heads}};
    const Tensor tensor = right_operand(test, leading[form], depth, columns);
    Wire* right = form == 0   ? test.batch_input(tensor)
                  : form == 3 ? test.weights(tensor)
                              : test.input(tensor);
    output_with_epilogue(test, test.add("MatMul", {left, right}), false);
  });
}

TEST(MatMul, WithVectors) {
  check_cases(50, {"matrix-vector", "gemm in place"}, [](KernelCase& test) {
    const int64_t depth = test.between(0, 200);
    const auto operand = [&](bool is_vector, const Shape& matrix) {
      return test.noise(is_vector ? Shape{depth} : joined(test.several(test.between(0, 1), 3, 3), matrix));
    };
    const bool is_left_vector = test.one_in(2);
    Wire* left = test.input(operand(is_left_vector, {test.between(1, 90), depth}));
    const Tensor right = operand(!is_left_vector || test.one_in(4), {depth, test.between(1, 90)});
    test.output(test.add(
        "Relu", {test.add("MatMul", {left, test.one_in(2) ? test.input(right) : test.weights(right)})}));
  });
}

TEST(MatMul, AsGemm) {
  check_cases(40, {"gemm"}, [](KernelCase& test) {
    const Ints lengths = test.several(3, 1, 50);
    const Ints flips = test.several(2, 0, 1);
    const auto matrix = [&](size_t index) {
      return test.noise({lengths[index + flips[index]], lengths[index + 1 - flips[index]]});
    };
    Wire* left = test.input(matrix(0));
    Wire* right = test.one_in(3) ? test.input(matrix(1)) : test.weights(matrix(1));
    Wire* bias = test.weights(test.noise({test.pick({1, lengths[0]}), test.pick({1, lengths[2]})}));
    test.output(test.add("Gemm", {left, right, bias},
                         {{"transA", flips[0]}, {"transB", flips[1]}, {"alpha", 0.5F}, {"beta", -2.0F}}));
  });
}

TEST(MatMul, KeepsNonFiniteInputsToTheirRowsAndColumns) {
  check_cases(20, {"gemm"}, [](KernelCase& test) {
    const int64_t depth = test.pick({5, 1100});
    Wire* left = test.batch_input(test.sprinkled(test.noise({test.batch, 9, depth}), {kInf, -kInf, kNaN}));
    Wire* right = test.weights(test.sprinkled(right_operand(test, {}, depth, 37), {kInf, kNaN}));
    test.output(test.add("Relu", {test.add("MatMul", {left, right})}));
  });
}

TEST(Elementwise, Chains) {
  check_cases(150, {"FusedElementwise elementwise"}, [](KernelCase& test) {
    const Shape shape =
        test.one_in(10) ? Shape{test.batch, test.between(8000, 30000)} : random_shape(test, 1200);
    output_with_epilogue(test, test.add("Neg", {test.batch_input(test.noise(shape))}), false);
  });
}

TEST(Elementwise, BroadcastsBothWaysWithNonFiniteInputs) {
  check_cases(100, {"elementwise"}, [](KernelCase& test) {
    const Shape whole = random_shape(test, 1200);
    Wires operands(2);
    for (Wire*& operand : operands) {
      Shape shape(whole.begin() + test.between(0, std::ssize(whole)), whole.end());
      for (int64_t& length : shape) length = test.one_in(3) ? 1 : length;
      operand = test.input(test.sprinkled(test.noise(shape), {kInf, -kInf, kNaN, 0}));
    }
    test.tolerance = 0;
    test.output(test.add(test.pick({"Add", "Sub", "Mul", "Div", "Max", "Min"}), operands));
  });
}

TEST(Normalization, OfRows) {
  check_cases(60, {"LayerNormalization normalize", "RMSNormalization normalize"}, [](KernelCase& test) {
    Shape shape = random_shape(test, 3000);
    shape.back() += 3;
    const int64_t axis = test.between(1, std::ssize(shape) - 1);
    const Shape row(shape.begin() + axis, shape.end());
    Wire* rows = test.batch_input(test.sprinkled(test.noise(shape), {kNaN}));
    if (test.one_in(2)) rows = test.add("Add", {rows, test.scalar(DType::kFloat32, 3)});
    Wires inputs{rows, test.weights(test.noise(row))};
    const bool is_rms = test.one_in(3);
    if (!is_rms && test.one_in(2)) inputs.push_back(test.weights(test.noise(row)));
    test.output(test.add(
        "Neg", {test.add(is_rms ? "RMSNormalization" : "LayerNormalization", inputs, {{"axis", axis}})}));
  });
}

TEST(Transpose, ByAnyPermutation) {
  check_cases(100, {"Transpose transpose"}, [](KernelCase& test) {
    const Shape shape =
        test.one_in(8) ? test.several(2, 100, 300) : joined(random_shape(test, 900), {test.between(1, 5)});
    test.tolerance = 0;
    test.output(test.transpose(test.input(test.noise(shape)), test.permutation(shape.size())));
  });
}

// The feeds lie against unreadable pages, which shows that no vector reaches beyond the elements it copies.
TEST(Slice, ReadsNothingBeyondItsEnds) {
  check_cases(60, {"Slice"}, [](KernelCase& test) {
    const int64_t step = test.pick({-1, 2, 3, 4});
    const int64_t length = test.between(1, 40) * std::abs(step) + 1;
    Wire* rows = test.input(test.noise({test.between(1, 3), length}));
    test.tolerance = 0;
    test.output(test.add("Slice", {rows, test.ints({step < 0 ? length : 0}), test.ints({step * length * 2}),
                                   test.ints({1}), test.ints({step})}));
  });
}

class RandomAttention {
 public:
  RandomAttention(KernelCase& test, int64_t queries, int64_t keys)
      : test_(test), queries_(queries), keys_(keys), shared_heads_(test.between(1, 2)) {
    heads_ = shared_heads_ * test.between(1, 2);
    const int64_t features = test.between(1, 40);
    inputs[FusedAttention::kQuery] = operand(settings.query, heads_, queries, features);
    inputs[FusedAttention::kKey] = operand(settings.key, shared_heads_, keys, features);
    inputs[FusedAttention::kValue] = operand(settings.value, shared_heads_, keys, test.between(1, 70));
    settings.output_axes = axes();
    settings.undefined = static_cast<FusedAttention::Undefined>(test.between(0, 2));
    if (test.one_in(4)) settings.softcap = 1.5;
    if (test.one_in(4)) settings.scale = -0.2;
  }

  void limit_visibility() {
    if (test_.one_in(2)) settings.keys_after = test_.pick({0, 0, 3});
    if (test_.one_in(3)) settings.keys_before = test_.between(0, 20);
    const auto for_each_sample = [&](int64_t lowest, int64_t highest) {
      return test_.batch_input(
          Tensor::of<int64_t>({test_.batch}, test_.several(test_.batch, lowest, highest)));
    };
    if (test_.one_in(3)) inputs[FusedAttention::kKeyCounts] = for_each_sample(0, keys_ + 1);
    if (test_.one_in(2)) inputs[FusedAttention::kQueryStarts] = for_each_sample(-2, keys_);
  }

  /// Some rows become undefined: all masked, or with a score that is not a number.
  void add_masks() {
    if (test_.one_in(2)) {
      Tensor bias = test_.sprinkled(test_.noise(mask_shape()), {-kInf, -kInf, kInf, kNaN});
      if (test_.one_in(2)) std::fill_n(bias.data<float>(), bias.dim(-1), -kInf);
      inputs[FusedAttention::kBias] = test_.batch_input(bias);
    }
    if (test_.one_in(2)) {
      Tensor keep(DType::kBool, mask_shape());
      for (bool& flag : keep.values<bool>()) flag = !test_.one_in(3);
      if (test_.one_in(2)) std::fill_n(keep.data<bool>(), keep.dim(-1), false);
      inputs[FusedAttention::kKeep] = test_.batch_input(keep);
      settings.fill = test_.one_in(2) ? -kInf : -4;
    }
  }

  /// Padding at both ends and in holes, with one of the usual penalties or one too mild to hide anything.
  void add_padding_and_band() {
    constexpr std::array kPenalties = {-kInf, std::numeric_limits<float>::lowest(), -10000.0F, -2.0F};
    const auto penalty = [&] { return kPenalties.at(test_.between(0, std::ssize(kPenalties) - 1)); };
    const float usual = penalty();
    const auto padding = [&](float hidden) {
      Tensor bias(DType::kFloat32, {test_.batch, test_.pick({1, heads_}), 1, keys_});
      for (int64_t row = 0; row < bias.size(); row += keys_) {
        const int64_t begin = test_.one_in(2) ? test_.between(0, keys_) : 0;
        const int64_t end = test_.one_in(2) ? test_.between(begin, keys_) : keys_;
        for (int64_t key = 0; key < keys_; ++key)
          bias.data<float>()[row + key] = key < begin || key >= end || test_.one_in(20) ? hidden : 0;
      }
      return bias;
    };
    // A score keeps few digits beside a finite penalty.
    test_.tolerance = 2e-3;
    settings.fill = test_.one_in(4) ? penalty() : usual;
    if (!test_.one_in(3)) inputs[FusedAttention::kBias] = test_.batch_input(padding(usual));
    if (test_.one_in(3))
      inputs[FusedAttention::kKeep] =
          test_.add("Not", {test_.cast(test_.batch_input(padding(1)), DType::kBool)});
    if (test_.one_in(5)) return;
    settings.band = {.fills_outside = test_.one_in(3)};
    if (!test_.one_in(4)) settings.band->keys_after = test_.pick({-1, 0, 0, 9});
    if (!test_.one_in(3)) settings.band->keys_before = test_.between(1, 30);
    if (test_.one_in(5)) {
      inputs[FusedAttention::kOuterBias] =
          test_.add("Add", {test_.batch_input(padding(usual)), test_.scalar(DType::kFloat32, usual)});
    } else if (!test_.one_in(5)) {
      inputs[FusedAttention::kOuterBias] = test_.scalar(DType::kFloat32, usual);
    }
  }

  void output() {
    test_.output(test_.add_op("FusedAttention", std::make_shared<FusedAttention>(settings), inputs).front());
  }

  FusedAttention::Settings settings;
  Wires inputs = Wires(FusedAttention::kInputCount);

 private:
  /// The batch stays first.
  Ints axes() {
    if (!test_.one_in(3)) return test_.one_in(2) ? Ints{0, 1, 2, 3} : Ints{0, 2, 1, 3};
    Ints order = test_.permutation(3);
    for (int64_t& axis : order) ++axis;
    return joined({0}, order);
  }

  Wire* operand(FusedAttention::Layout& layout, int64_t heads, int64_t rows, int64_t features) {
    layout.axes = axes();
    if (test_.one_in(3)) {
      layout.first_head = test_.between(0, 2);
      layout.head_count = heads;
      heads += 2;
    }
    const Shape shape{test_.batch, heads, rows, features};
    return test_.batch_input(test_.noise(permuted(shape, inverse_permutation(layout.axes))));
  }

  Shape mask_shape() { return {test_.batch, test_.pick({1, heads_}), test_.pick({1, queries_}), keys_}; }

  KernelCase& test_;
  int64_t queries_;
  int64_t keys_;
  int64_t shared_heads_;
  int64_t heads_;
};

void check_attention(int count, int64_t most_queries, int64_t least_keys, int64_t most_keys) {
  check_cases(count, {"FusedAttention attention"}, [&](KernelCase& test) {
    const int64_t queries = test.between(1, most_queries);
    RandomAttention attention(test, queries, test.between(least_keys, most_keys));
    attention.limit_visibility();
    attention.add_masks();
    attention.output();
  });
}

TEST(Attention, OfFewQueries) { check_attention(100, 5, 1, 80); }
TEST(Attention, OfFewQueriesAndSeveralChunksOfKeys) { check_attention(24, 4, 250, 800); }
TEST(Attention, OfSeveralBlocksOfQueries) { check_attention(50, 120, 1, 80); }
TEST(Attention, OfMoreKeysThanOneBlock) { check_attention(12, 12, 700, 1700); }

void check_banded_attention(int count, int64_t most_queries, int64_t least_keys, int64_t most_keys) {
  check_cases(count, {"FusedAttention attention"}, [&](KernelCase& test) {
    const int64_t queries = test.between(1, most_queries);
    RandomAttention attention(test, queries, test.between(least_keys, most_keys));
    if (least_keys > most_queries || test.one_in(3)) attention.limit_visibility();
    attention.add_padding_and_band();
    attention.output();
  });
}

TEST(Attention, WithABandAndFewQueries) { check_banded_attention(40, 5, 1, 600); }
TEST(Attention, WithABandAndSeveralBlocksOfQueries) { check_banded_attention(100, 150, 1, 150); }
TEST(Attention, WithABandAndMoreKeysThanOneBlock) { check_banded_attention(24, 60, 700, 1700); }

TEST(Recurrent, InEitherDirection) {
  check_cases(40, {"LSTM", "GRU"}, [](KernelCase& test) {
    const bool is_lstm = test.one_in(2);
    const int64_t directions = test.between(1, 2);
    const int64_t hidden = test.between(1, 40);
    const int64_t rows = (is_lstm ? 4 : 3) * hidden;
    const int64_t steps = test.between(1, 6);
    const int64_t features = test.between(1, 30);
    Attributes attributes{
        {"hidden_size", hidden},
        {"layout", int64_t{1}},
        {"direction", directions == 2 ? "bidirectional" : test.pick({"forward", "reverse"})}};
    if (!is_lstm) attributes.emplace_back("linear_before_reset", test.between(0, 1));
    const auto state = [&] {
      return test.one_in(2) ? nullptr : test.batch_input(test.noise({test.batch, directions, hidden}));
    };
    Wires inputs{test.batch_input(test.noise({test.batch, steps, features})),
                 test.weights(test.noise({directions, rows, features}, 0.3)),
                 test.weights(test.noise({directions, rows, hidden}, 0.2)),
                 test.one_in(3) ? nullptr : test.weights(test.noise({directions, 2 * rows})),
                 nullptr,
                 state()};
    if (is_lstm) inputs.push_back(state());
    for (Wire* result : test.add_many(is_lstm ? "LSTM" : "GRU", inputs, attributes, is_lstm ? 3 : 2))
      test.output(result);
  });
}

}  // namespace
}  // namespace sardonyx
