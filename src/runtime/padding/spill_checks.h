#pragma once

#include <span>

#include "runtime/padding/selection.h"

// A mask only adds to a score, and zero times NaN is NaN. These check that the dropped tokens, which are
// never computed, would not have got past their masks. They judge by the values that there are.
namespace sardonyx {

/// The checks throw these, to start the run again with all its tokens.
struct WildPadding {};
struct LargeScores {};

/// For an input of the body: the dropped tokens must be finite, and not far larger than the kept ones.
void check_dropped_tokens(const Tensor& tensor, const TokenLayout& layout,
                          std::span<const Sequence* const> sequences, float penalty);

/// Whether a penalty is small enough for a score to outweigh it.
bool may_be_outweighed(float penalty);
/// For an attention's operands: keys as large as check_dropped_tokens() allows must get weights of zero.
void check_scores(const FusedAttention& attention, const KernelContext& context, float penalty);

}  // namespace sardonyx
