#include <map>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/linear/matmul.h"

// Operators on stacks of matrices.
namespace sardonyx {
namespace {

class GroupedMatMul final : public FloatOp {
 public:
  explicit GroupedMatMul(AttributeReader& attributes)
      : is_transposed_(attributes.get<bool>("transB", false)) {}

  void infer(ShapeContext& context) const override {
    const Dims rows = context.shape_of_rank(kRows, 2);
    const Dims weights = context.shape_of_rank(kWeights, 3);
    const Dims groups = context.shape_of_rank(kGroups, 2);
    const Dim& columns = weights[is_transposed_ ? 1 : 2];
    MatMul::result_shape(rows, {weights[is_transposed_ ? 2 : 1], columns});
    require(may_equal(rows[0], groups[0]), "there are {} rows, but group indices for {}", rows[0], groups[0]);
    if (context.has_input(kBias)) {
      const Dims expected = {weights[0], columns};
      require(may_equal(context.shape_of_rank(kBias, 2), expected), "the bias must have the shape {}",
              expected);
    }
    context.set_shape(0, {rows[0], groups[1], columns});
  }

  void compute(KernelContext& context) const override {
    const Ints groups = to_ints(context.input(kGroups));
    const int64_t group_count = context.input(kWeights).dim(0);
    std::map<int64_t, Ints> members;
    for (int64_t slot = 0; slot < std::ssize(groups); ++slot) {
      require(groups[slot] >= 0 && groups[slot] < group_count,
              "the group index {} is out of range for {} groups", groups[slot], group_count);
      members[groups[slot]].push_back(slot);
    }
    for (const auto& [group, slots] : members) multiply_group(context, group, slots);
  }

 private:
  enum Input : uint8_t { kRows, kWeights, kGroups, kBias };

  /// One product for all the rows of the output that chose this group.
  void multiply_group(const KernelContext& context, int64_t group, const Ints& slots) const {
    const Tensor& input = context.input(kRows);
    const Tensor& weights = context.input(kWeights);
    Tensor& output = context.output();
    const int64_t depth = input.dim(1);
    const int64_t columns = output.dim(2);
    Tensor rows(input.dtype(), {std::ssize(slots), depth});
    for (int64_t i = 0; i < std::ssize(slots); ++i)
      copy_elements(input, slots[i] / output.dim(1) * depth, rows, i * depth, depth);
    Tensor matrix(input.dtype(), {depth, columns});
    copy_strided(matrix.shape(), weights,
                 {group * depth * columns, is_transposed_ ? Ints{1, depth} : Ints{columns, 1}}, matrix,
                 {0, {columns, 1}});
    const Tensor product = matrix_product(rows, matrix, context.pool());

    dispatch_float(input.dtype(), [&]<class T>() {
      const T* bias = context.has_input(kBias) ? context.input(kBias).data<T>() + group * columns : nullptr;
      const T* from = product.data<T>();
      for (const int64_t slot : slots) {
        T* to = output.data<T>() + slot * columns;
        for (int64_t column = 0; column < columns; ++column)
          to[column] = bias ? from[column] + bias[column] : from[column];
        from += columns;
      }
    });
  }

  bool is_transposed_;
};

const OpRegistration kRegistration{
    {"GroupedMatMul", make_op<GroupedMatMul>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
