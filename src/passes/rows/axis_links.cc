#include "passes/rows/axis_links.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/attention/rotate_heads.h"
#include "ops/core/registry.h"
#include "ops/fused/fused.h"
#include "ops/fused/integer_product.h"
#include "ops/index/gather.h"
#include "ops/linear/matmul.h"
#include "ops/nn/normalization.h"
#include "ops/quantize/linear.h"
#include "ops/quantize/matmul_bnb4.h"
#include "ops/quantize/matmul_nbits.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/softmax.h"
#include "ops/shape/concat.h"
#include "ops/shape/slice.h"
#include "ops/shape/transpose.h"

namespace sardonyx {
namespace {

const Op* first_op_of(const Node& node) {
  const auto* fused = node.as<Fused>();
  return fused ? fused->terms.front().op.get() : node.op.get();
}

class AxisFollower {
 public:
  AxisFollower(const Node& node, std::span<const Fact* const> inputs, const Dims& result, size_t axis)
      : node_(node),
        op_(first_op_of(node)),
        inputs_(inputs),
        context_(inputs, {}),
        rank_(std::ssize(result)),
        axis_(static_cast<int64_t>(axis)),
        axes_(inputs.size(), kNoAxis) {}

  std::optional<Ints> follow() {
    const auto* fused = node_.as<Fused>();
    own_inputs_ = fused ? fused->terms.front().arguments.size() : inputs_.size();
    if (!follow_first_term() || (fused && !follow_epilogue(*fused))) return std::nullopt;
    return axes_;
  }

 private:
  template <class T>
  const T* op() const {
    return dynamic_cast<const T*>(op_);
  }
  int64_t rank_of(size_t input) const { return static_cast<int64_t>(context_.rank(input)); }
  int64_t resolved(int64_t axis) const {
    return static_cast<int64_t>(normalize_axis(axis, context_.rank(0)));
  }
  bool is_one_number(size_t input) const {
    return !context_.has_input(input) || product(context_.shape(input)) == 1;
  }

  int64_t unless_repeated(size_t input, int64_t axis) const {
    return axis < 0 || context_.shape(input).at(axis) == 1 ? kNoAxis : axis;
  }
  int64_t broadcast_axis(size_t input) const {
    return context_.has_input(input) ? unless_repeated(input, axis_ - rank_ + rank_of(input)) : kNoAxis;
  }

  /// These return true, so that they can end a list of conditions.
  bool link(size_t input, int64_t axis) {
    if (context_.has_input(input)) axes_[input] = unless_repeated(input, axis);
    return true;
  }
  bool broadcast(size_t count) {
    for (size_t i = 0; i < count; ++i) axes_[i] = broadcast_axis(i);
    return true;
  }

  bool follow_first_term() {
    if (op<QuantizeLinear>() || op<DequantizeLinear>()) return is_one_number(1) && broadcast(1);
    if (traits_of(node_).ignores_layout || node_.is("FusedElementwise") || node_.is("LookUp"))
      return broadcast(own_inputs_);
    if (is_matrix_product(node_)) return axis_ < rank_ - 1 && follow_product();
    if (const auto* norm = op<LayerNorm>()) return axis_ < resolved(norm->axis) && broadcast(own_inputs_);
    if (const auto* softmax = op<Softmax>()) {
      const int64_t along = resolved(softmax->axis);
      return (softmax->flattens ? axis_ < along : axis_ != along) && broadcast(1);
    }
    if (const auto* reduce = op<Reduce>()) return follow_reduction(*reduce);
    if (node_.is("RotaryEmbedding")) return follow_rotation();
    if (op<RotateHeads>()) return follow_rotation_of_heads();
    return follow_movement();
  }

  bool follow_epilogue(const Fused& fused) {
    if (!fused.is_uniform && !(node_.is("FusedElementwise") && node_.outputs().size() == 1)) return false;
    for (const Fused::Term& term : std::span(fused.terms).subspan(1)) {
      for (const int input : term.arguments) {
        if (input == Fused::kOmitted || input >= fused.input_count) continue;
        if (std::cmp_less(input, own_inputs_) && axes_[input] != broadcast_axis(input)) return false;
        axes_[input] = broadcast_axis(input);
      }
    }
    return true;
  }

  bool follow_product() {
    if (rank_of(0) < 2) return false;
    if (op<MatMul>()) return rank_of(1) >= 2 && broadcast(axis_ == rank_ - 2 ? 1 : 2);
    if (op<IntegerProduct>() &&
        !(rank_of(IntegerProduct::kWeights) == 2 && is_one_number(IntegerProduct::kInputZero) &&
          (own_inputs_ <= IntegerProduct::kInputScale || is_one_number(IntegerProduct::kInputScale))))
      return false;
    return broadcast(1);
  }

  bool follow_reduction(const Reduce& reduce) {
    const Ints reduced = reduce.axes(context_);
    int64_t axis = axis_;
    for (const int64_t gone : reduced) {
      if (reduce.keep_dims && gone == axis) return false;
      if (!reduce.keep_dims && gone <= axis) ++axis;
    }
    return link(0, axis);
  }

  bool follow_rotation() {
    constexpr size_t kPositions = 3;
    if (axis_ != 0 && axis_ != rank_ - 2) return false;
    const int64_t of_tokens = axis_ == 0 ? 0 : 1;
    return link(0, axis_) && (context_.has_input(kPositions) ? link(kPositions, of_tokens)
                                                             : link(1, of_tokens) && link(2, of_tokens));
  }

  bool follow_rotation_of_heads() {
    if (axis_ != 0 && axis_ != 2) return false;
    for (const size_t input :
         {RotateHeads::kQuery, RotateHeads::kKey, RotateHeads::kValue, RotateHeads::kPositions})
      link(input, axis_ == 0 ? 0 : 1);
    return true;
  }

  bool follow_movement() {
    if (const auto* transpose = op<Transpose>()) return link(0, transpose->perm(rank_)[axis_]);
    if (node_.is("Expand")) return broadcast(1);
    if (const auto* concat = op<Concat>()) return axis_ != resolved(concat->axis) && broadcast(own_inputs_);
    if (const auto* split = op<Split>()) return axis_ != resolved(split->axis) && broadcast(1);
    if (op<Slice>()) {
      const Ints cut = context_.has_input(3) ? context_.ints(3) : iota(context_.input(1).size());
      return std::ranges::count(normalize_axes(cut, rank_), axis_) == 0 && broadcast(1);
    }
    if (const auto* gather = op<Gather>()) {
      const int64_t along = resolved(gather->axis);
      if (axis_ < along) return link(0, axis_);
      return axis_ >= along + rank_of(1) && broadcast(1);
    }
    return false;
  }

  const Node& node_;
  const Op* op_;
  std::span<const Fact* const> inputs_;
  ShapeContext context_;
  int64_t rank_;
  int64_t axis_;
  /// How many inputs the first term has.
  size_t own_inputs_ = 0;
  Ints axes_;
};

}  // namespace

std::optional<Ints> input_axes(const Node& node, std::span<const Fact* const> inputs, const Dims& result,
                               size_t axis) try {
  return AxisFollower(node, inputs, result, axis).follow();
} catch (const NotKnownYet&) {
  return std::nullopt;
}

bool is_matrix_product(const Node& node) {
  const Op* op = first_op_of(node);
  if (const auto* integers = dynamic_cast<const IntegerProduct*>(op)) return !integers->conv();
  return dynamic_cast<const MatMul*>(op) || dynamic_cast<const MatMulNBits*>(op) ||
         dynamic_cast<const MatMulBnb4*>(op);
}

}  // namespace sardonyx
