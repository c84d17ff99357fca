// ONNX Runtime's operators for a search that the caller drives.

#include <algorithm>
#include <limits>

#include "base/copy.h"
#include "base/interruption.h"
#include "ops/core/registry.h"
#include "ops/generation/score_rules.h"

namespace sardonyx::generation {
namespace {

constexpr float kNoWay = std::numeric_limits<float>::infinity();

/// Gives minus infinity to each token that would repeat an n-gram of its row's text.
class NGramRepeatBlock final : public FloatOp {
 public:
  explicit NGramRepeatBlock(AttributeReader& attributes) : size_(attributes.get<int64_t>("ngram_size")) {
    require(size_ > 0, "the attribute 'ngram_size' must be positive, but it is {}", size_);
  }

  void infer(ShapeContext& context) const override {
    context.require_outputs_at_most(1);
    context.set_dtype(0, context.dtype(1));
    const Dims scores = context.shape_of_rank(1, 2);
    require(may_equal(context.shape_of_rank(0, 2)[0], scores[0]), "each text needs a row of scores");
    context.set_shape(0, scores);
  }

  void compute(KernelContext& context) const override {
    const Tensor& texts = context.input(0);
    Tensor& scores = context.output();
    copy_elements(context.input(1), 0, scores, 0, scores.size());
    const int64_t vocabulary = scores.dim(1);
    for (int64_t row = 0; row < scores.dim(0); ++row) {
      for_each_repeating_token(texts.values<int64_t>().subspan(row * texts.dim(1), texts.dim(1)), size_,
                               [&](int64_t token) {
                                 require(token >= 0 && token < vocabulary,
                                         "the token {} is outside a vocabulary of {}", token, vocabulary);
                                 scores.data<float>()[row * vocabulary + token] = -kNoWay;
                               });
    }
  }

 private:
  int64_t size_;
};

/// The rows and then the columns of the cheapest path from one corner of a matrix to the other. Whisper
/// aligns its tokens with the sound by it.
class DynamicTimeWarping final : public FloatOp {
 public:
  void infer(ShapeContext& context) const override {
    context.require_outputs_at_most(1);
    context.set_output(0, Fact::tensor(DType::kInt32, Dims{2, Dim::unknown()}));
    const Dims& shape = context.shape(0);
    require(shape.size() == 2 || (shape.size() == 3 && may_equal(shape[0], 1)),
            "the costs must be one matrix, but their shape is {}", shape);
  }

  void compute(KernelContext& context) const override {
    const Tensor& costs = context.input(0);
    const int64_t columns = costs.dim(-1);
    const std::vector<Move> moves = cheapest_moves(costs.data<float>(), costs.dim(-2), columns);
    std::vector<int32_t> rows_back;
    std::vector<int32_t> columns_back;
    for (int64_t row = costs.dim(-2) - 1, column = columns - 1; row >= 0 && column >= 0;) {
      rows_back.push_back(static_cast<int32_t>(row));
      columns_back.push_back(static_cast<int32_t>(column));
      const Move move = moves[row * columns + column];
      row -= move == Move::kRight ? 0 : 1;
      column -= move == Move::kDown ? 0 : 1;
    }
    Tensor path(DType::kInt32, {2, std::ssize(rows_back)});
    std::ranges::reverse_copy(columns_back, std::ranges::reverse_copy(rows_back, path.data<int32_t>()).out);
    context.set_output(0, path);
  }

 private:
  enum class Move : uint8_t { kDiagonal, kDown, kRight };

  /// The move that reaches each element. As in Whisper, any tie for the cheapest goes to the right.
  static std::vector<Move> cheapest_moves(const float* costs, int64_t rows, int64_t columns) {
    if (rows == 0 || columns == 0) return {};
    std::vector<Move> moves(rows * columns);
    std::vector<float> totals(columns, kNoWay);
    for (int64_t row = 0; row < rows; ++row) {
      Interruption::check();
      float diagonal = row == 0 ? 0 : kNoWay;
      float left = kNoWay;
      for (int64_t column = 0; column < columns; ++column) {
        const float above = totals[column];
        Move move = Move::kRight;
        float before = left;
        if (diagonal < above && diagonal < left) {
          move = Move::kDiagonal;
          before = diagonal;
        } else if (above < diagonal && above < left) {
          move = Move::kDown;
          before = above;
        }
        moves[row * columns + column] = move;
        left = totals[column] = before + costs[row * columns + column];
        diagonal = above;
      }
    }
    return moves;
  }
};

const OpRegistration kRegistration{
    {"DynamicTimeWarping", make_op<DynamicTimeWarping>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"NGramRepeatBlock", make_op<NGramRepeatBlock>, {PrecisionRole::kKept}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx::generation
