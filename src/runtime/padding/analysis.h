#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime/padding/masked_attention.h"
#include "runtime/padding/token_axes.h"
#include "runtime/plan/concrete_facts.h"

namespace sardonyx {

/// A value that hides a token where all its elements for that token are zero or, if it is a condition, false
/// or true.
struct TokenFactor {
  Slot slot;
  TokenAxes axes;
  bool hides_if_true = false;
};

/// A Slice, or a gather of any kind, that reads some tokens of input 0, whether or not they are hidden.
struct TokenPicker {
  size_t node;
  TokenAxes axes;
};

/// Which nodes could leave out a token, and what decides whether they may. Nodes are positions in the
/// schedule.
struct PaddingAnalysis {
  TokenGrid grid;

  /// The nodes that run, in four groups. Only the third works on packed tokens.
  std::vector<size_t> mask_nodes;
  std::vector<size_t> prologue;
  std::vector<size_t> body;
  std::vector<size_t> epilogue;
  /// Those of the body, on the padded batch.
  double multiply_adds = 0;
  /// The values that the body reads or makes in packed form.
  std::map<Slot, TokenAxes> packed;

  /// A token is hidden if all of these hide it. Those attentions are in the body or the epilogue.
  std::vector<size_t> attentions;
  std::vector<TokenFactor> factors;
  std::vector<TokenPicker> pickers;
  /// The graph's outputs whose hidden tokens are to be zeros.
  std::map<Slot, TokenAxes> zeroed_outputs;
};

/// Nothing if too little could be left out. With `may_zero_outputs`, an output does not count as reading the
/// hidden tokens.
std::optional<PaddingAnalysis> analyze_padding(const Schedule& schedule, const MaskedAttentions& attentions,
                                               const ConcreteFacts& facts, bool may_zero_outputs);

/// The position among the keys of an attention's first query, if the facts tell it.
std::optional<int64_t> first_query_of(const ScheduledNode& attention, const ConcreteFacts& facts);

}  // namespace sardonyx
