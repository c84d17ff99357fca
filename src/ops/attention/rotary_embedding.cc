#include "ops/attention/rotation.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

class RotaryEmbedding final : public FloatOp {
 public:
  explicit RotaryEmbedding(AttributeReader& attributes)
      : heads_(attributes.get<int64_t>("num_heads", 0)),
        rotated_(attributes.get<int64_t>("rotary_embedding_dim", 0)),
        is_interleaved_(attributes.get<bool>("interleaved", false)) {
    require(rotated_ >= 0, "the attribute 'rotary_embedding_dim' is negative");
  }

  void infer(ShapeContext& context) const override {
    const Dims& shape = context.shape(kInput);
    context.set_shape(0, shape);
    require(shape.size() == 3 || shape.size() == 4, "the input must have rank 3 or 4, but its shape is {}",
            shape);
    Dim features = shape.back();
    if (shape.size() == 3) {
      require(heads_ > 0, "an input of rank 3 needs the attribute 'num_heads'");
      features = floor_div(features, heads_);
      require(may_equal(features * heads_, shape.back()),
              "the hidden size {} cannot be divided among {} heads", shape.back(), heads_);
    }
    const Dim rotated = rotated_ > 0 ? rotated_ : features;
    require(may_equal(min(rotated, features), rotated), "{} features cannot be rotated in heads of size {}",
            rotated, features);

    const bool has_positions = context.has_input(kPositions);
    const Dims table = context.shape_of_rank(kCosines, has_positions ? 2 : 3);
    require(may_equal(table, context.shape_of_rank(kSines, table.size())),
            "cos_cache and sin_cache differ in shape");
    require(may_equal(table.back() * 2, rotated),
            "rotating {} features takes half as many angles, but there are {}", rotated, table.back());
    const Dims tokens = has_positions ? context.shape_of_rank(kPositions, 2) : Dims{table[0], table[1]};
    const Dims expected = {shape[0], shape[shape.size() - 2]};
    for (size_t axis = 0; axis < 2; ++axis) {
      require(may_equal(tokens[axis], 1) || may_equal(tokens[axis], expected[axis]),
              "there are angles for {} tokens, but the input has {}", tokens, expected);
    }
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(kInput);
    const Tensor& cosines = context.input(kCosines);
    const Tensor* positions = context.optional_input(kPositions);
    if (positions) check_positions(positions->values<int64_t>(), cosines.dim(0));
    const Tensor& tokens = positions ? *positions : cosines;
    const int64_t length = input.dim(-2);
    const Ints token_strides =
        broadcast_strides(std::span(tokens.shape()).first(2), Shape{input.dim(0), length});
    const int64_t rows_per_token = input.rank() == 3 ? heads_ : 1;
    const int64_t features = input.dim(-1) / rows_per_token;
    const int64_t rows = input.size() / features;
    const int64_t rows_per_sample = rows / input.dim(0);
    const int64_t pairs = cosines.dim(-1);
    const auto* from = input.data<float>();
    auto* to = context.output().data<float>();

    context.pool().for_ranges(rows, features * 3, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t token =
            row / rows_per_sample * token_strides[0] + row / rows_per_token % length * token_strides[1];
        const int64_t angles = (positions ? positions->data<int64_t>()[token] : token) * pairs;
        Rotation{features, pairs, is_interleaved_}.apply(
            from + row * features, cosines.data<float>() + angles,
            context.input(kSines).data<float>() + angles, to + row * features);
      }
    });
  }

 private:
  enum Input : uint8_t { kInput, kCosines, kSines, kPositions };

  int64_t heads_;
  int64_t rotated_;
  bool is_interleaved_;
};

const OpRegistration kRegistration{{"RotaryEmbedding", make_op<RotaryEmbedding>, {PrecisionRole::kPlain}}};

}  // namespace
}  // namespace sardonyx
