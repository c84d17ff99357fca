#include "optimizer/catalog.h"

#include <algorithm>
#include <initializer_list>

#include "base/error.h"
#include "optimizer/constants.h"
#include "optimizer/housekeeping.h"
#include "optimizer/interface.h"
#include "optimizer/lengths.h"
#include "optimizer/products.h"
#include "passes/core/rule.h"
#include "passes/simplify/common_nodes.h"

namespace sardonyx {
namespace {

using Names = std::initializer_list<std::string_view>;
using Run = decltype(Pass::run);

/// Registered rules, tried at `op_types` or else wherever they usually are.
Run rules(Names names, Names op_types = {}) {
  std::vector<Rule> chosen;
  for (const std::string_view name : names) {
    Rule& rule = chosen.emplace_back(registered_rule(name));
    if (op_types.size() > 0) rule.op_types = op_types;
  }
  return
      [chosen](Graph& graph, PassContext& context) { return apply_file_rules(graph, context.opset, chosen); };
}

Run edit(bool (*function)(Graph&)) {
  return [function](Graph& graph, PassContext&) { return function(graph); };
}

Run edit(bool (*function)(Graph&, int opset)) {
  return [function](Graph& graph, PassContext& context) { return function(graph, context.opset); };
}

bool do_nothing(Graph& /*graph*/) { return false; }
bool name_all_nodes(Graph& graph) { return make_node_names_unique(graph, true); }
bool remove_dead_ends(Graph& graph) { return graph.remove_unused_nodes(); }
bool merge_initializers(Graph& graph) { return merge_equal_constants(graph, SIZE_MAX); }

bool remove_initializers(Graph& graph, PassContext& context) {
  return remove_unused_initializers(graph, context.keeps_inputs);
}

bool fold_constants(Graph& graph, PassContext& context) {
  return apply_file_rules(graph, context.opset, {folding_within(context.growth_budget)});
}

bool fold_shape_arithmetic(Graph& graph, PassContext& context) {
  const bool has_new_targets =
      apply_file_rules(graph, context.opset, {registered_rule("make_target_constant")});
  return shorten_shape_arithmetic(graph, context.opset) || has_new_targets;
}

std::vector<Pass> make_passes() {
  constexpr unsigned kOurs = Pass::kSimplify;
  constexpr unsigned kUsual = Pass::kFuseOrEliminate | Pass::kSimplify;
  constexpr unsigned kMain = Pass::kMainGraph;
  constexpr unsigned kLast = Pass::kMainGraph | Pass::kLast;
  return {
      {"adjust_add", 0, rules({"put_constant_second"})},
      {"rename_input_output", kMain, edit(number_inputs_and_outputs)},
      {"set_unique_name_for_nodes", Pass::kLast, edit(name_all_nodes)},
      {"nop", Pass::kFuseOrEliminate, edit(do_nothing)},
      {"replace_cast_like", kOurs, rules({"cast_to_known_type"})},
      {"eliminate_nop_cast", kUsual, rules({"drop_same_type"})},
      {"eliminate_nop_dropout", kUsual, rules({"drop_dropout_of_nothing"})},
      {"eliminate_inference_dropout", kOurs, rules({"drop_inference_dropout"})},
      {"eliminate_nop_flatten", kUsual, rules({"drop_same_shape"}, {"Flatten"})},
      {"extract_constant_to_initializer", kUsual, rules({"fold_constants"}, {"Constant"})},
      {"fold_constants", kOurs, fold_constants},
      {"eliminate_consecutive_idempotent_ops", kUsual, rules({"drop_repeated_function", "merge_reshapes"})},
      {"eliminate_if_with_const_cond", kUsual, rules({"inline_taken_branch"})},
      // Only on request: it changes the answer where the function rounds two values to one, or gives NaN.
      {"eliminate_nop_monotone_argmax", 0, rules({"skip_increasing_function"})},
      {"eliminate_nop_pad", kUsual, rules({"drop_empty_pad"})},
      {"eliminate_nop_concat", kUsual, rules({"drop_lone_concat"})},
      {"eliminate_nop_split", kUsual, rules({"drop_lone_split"})},
      {"eliminate_nop_expand", kUsual, rules({"drop_same_shape"}, {"Expand", "Tile"})},
      {"eliminate_nop_slice", kOurs, rules({"drop_whole_slice"})},
      {"eliminate_zero_initial_state", kOurs, rules({"drop_zero_state"})},
      {"eliminate_shape_gather", kUsual, rules({"fold_lengths"}, {"Gather"})},
      {"eliminate_slice_after_shape", kUsual, rules({"fold_lengths"}, {"Slice"})},
      {"eliminate_nop_transpose", kUsual, rules({"drop_idle_transpose"})},
      {"fold_shape_arithmetic", kOurs, fold_shape_arithmetic},
      {"fuse_layer_normalization", kOurs, rules({"fuse_layer_norm", "fuse_norm_gain", "fuse_norm_shift"})},
      {"fuse_gelu", kOurs, rules({"fuse_gelu", "fuse_gelu_tanh"})},
      {"fuse_hard_swish", kOurs, rules({"fuse_hard_swish"})},
      {"fuse_add_bias_into_conv", kUsual, rules({"fold_into_conv"}, {"Add"})},
      {"fuse_mul_into_conv", kOurs, rules({"fold_into_conv"}, {"Mul"})},
      {"fuse_mul_into_matmul", kOurs, rules({"fold_into_product"})},
      {"fuse_input_scale_into_weights", kOurs, rules({"fold_input_scale"})},
      {"fuse_bn_into_conv", kUsual, rules({"fold_batch_norm"})},
      {"fuse_consecutive_casts", kOurs, rules({"skip_exact_cast"})},
      {"fuse_consecutive_concats", kUsual, rules({"merge_concats"})},
      // Only on request: it gives a finite number where Softmax underflows and Log gives minus infinity.
      {"fuse_consecutive_log_softmax", 0, rules({"fuse_log_softmax"})},
      {"fuse_consecutive_reduce_unsqueeze", kUsual, rules({"keep_reduced_axes"})},
      {"fuse_consecutive_squeezes", kUsual, rules({"merge_unit_axes"}, {"Squeeze"})},
      {"fuse_consecutive_squeeze_unsqueeze", kUsual, rules({"cancel_unit_axes"})},
      {"fuse_consecutive_transposes", kUsual, rules({"merge_transposes"})},
      {"fuse_matmul_add_bias_into_gemm", kUsual, rules({"fuse_gemm"})},
      {"fuse_pad_into_conv", kUsual, rules({"fold_pad_into_conv"})},
      {"fuse_pad_into_pool", kUsual, rules({"fold_pad_into_pool"})},
      {"fuse_transpose_into_gemm", kUsual, rules({"fold_transpose_into_gemm"})},
      {"replace_einsum_with_matmul", 0, rules({"einsum_as_product"})},
      {"lift_lexical_references", kLast, edit(note_captures)},
      {"split_init", kLast, edit(keep_constant_part)},
      {"split_predict", kLast, edit(keep_variable_part)},
      {"fuse_concat_into_reshape", kUsual, rules({"make_joined_target_constant"})},
      {"eliminate_nop_reshape", kUsual, rules({"drop_same_shape"}, {"Reshape", "Squeeze"})},
      {"eliminate_nop_with_unit", kUsual, rules({"drop_unit_operand", "drop_empty_parts"})},
      {"eliminate_common_subexpression", kUsual, edit(merge_equal_nodes)},
      {"fuse_qkv", kUsual, edit(merge_projections)},
      {"fuse_consecutive_unsqueezes", kUsual, rules({"merge_unit_axes"}, {"Unsqueeze"})},
      {"fuse_consecutive_reshapes", kOurs, rules({"merge_views"})},
      {"eliminate_deadend", kUsual, edit(remove_dead_ends)},
      {"eliminate_identity", kUsual, rules({"drop_identity"})},
      {"eliminate_shape_op", kUsual, rules({"fold_lengths"}, {"Shape"})},
      {"fuse_consecutive_slices", kUsual, rules({"merge_slices"})},
      {"eliminate_unused_initializer", kUsual, remove_initializers},
      {"eliminate_duplicate_initializer", kUsual, edit(merge_initializers)},
      {"adjust_slice_and_matmul", 0, rules({"slice_after_product"})},
      {"rewrite_input_dtype", kMain, edit(narrow_integer_inputs)},
      {"rewrite_where", kUsual, rules({"skip_negated_condition"})},
  };
}

}  // namespace

const std::vector<Pass>& all_passes() {
  static const std::vector<Pass> passes = make_passes();
  return passes;
}

std::vector<const Pass*> find_passes(const std::vector<std::string>& names) {
  std::vector<const Pass*> passes;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all_passes(), name, &Pass::name);
    if (found == all_passes().end()) fail(ErrorCode::kInvalidArgument, "There is no pass named '{}'.", name);
    passes.push_back(&*found);
  }
  return passes;
}

}  // namespace sardonyx
