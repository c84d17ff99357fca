// Three sweeps. The first follows tokens forward from each self-attention. The second goes backward, and
// finds the values of which nothing reads a hidden token. The third sorts the nodes into their groups.

#include "runtime/padding/analysis.h"

#include <algorithm>
#include <ranges>

#include "ops/fused/fused.h"
#include "ops/index/gather.h"
#include "ops/nn/normalization.h"
#include "passes/core/views.h"
#include "passes/fuse/term_function.h"
#include "runtime/padding/token_links.h"

namespace sardonyx {
namespace {

/// Packing is tried if the body has at least this share of the multiply-adds.
constexpr double kLeastShareOfWork = 0.125;

/// The inputs that a node's last operation multiplies by.
std::vector<size_t> final_factors(const Node& node) {
  const Fused fused = Fused::of(node);
  const std::optional<ElementFunction> function = function_of(fused.terms.back().op.get());
  std::vector<size_t> inputs;
  if (!function || function->opcode != Opcode::kMul || node.outputs().size() != 1) return inputs;
  for (const int argument : fused.terms.back().arguments) {
    if (argument < fused.input_count) inputs.push_back(argument);
  }
  return inputs;
}

class Analyzer {
 public:
  Analyzer(const Schedule& schedule, const MaskedAttentions& attentions, const ConcreteFacts& facts,
           std::vector<size_t> live, const TokenGrid& grid)
      : schedule_(schedule),
        attentions_(attentions),
        facts_(facts),
        live_(std::move(live)),
        links_(facts, grid),
        slots_(schedule.wires.size()),
        nodes_(schedule.nodes.size()),
        result_{grid} {}

  std::optional<PaddingAnalysis> run(bool may_zero_outputs) {
    for (const size_t index : live_) follow_forward(index);
    for (const Slot slot : schedule_.outputs)
      note_read(slot, may_zero_outputs && !note_own_fill(slot) ? slots_[slot].tokens : std::nullopt);
    for (const size_t index : live_ | std::views::reverse) note_reads_of(index);
    if (!std::ranges::all_of(live_, [&](size_t index) { return choose_group(index); })) return std::nullopt;
    for (const Slot slot : schedule_.outputs) {
      if (slots_[slot].group == Group::kBody && slots_[slot].read)
        result_.zeroed_outputs[slot] = *slots_[slot].read;
    }
    result_.multiply_adds = multiply_adds(result_.body);
    if (!pays() || !list_packed_values() || !set_masks_apart()) return std::nullopt;
    return std::move(result_);
  }

 private:
  enum class Group : uint8_t { kPrologue, kBody, kEpilogue };

  struct SlotState {
    /// Where the tokens lie, as the first sweep found.
    std::optional<TokenAxes> tokens;
    bool follows_attention = false;
    bool is_read = false;
    /// Absent if any reader needs the hidden tokens.
    std::optional<TokenAxes> read;
    Group group = Group::kPrologue;
  };

  struct NodeState {
    /// Present if the node could run on packed tokens.
    std::optional<TokenAxes> results;
    InputTokens inputs;
    /// Why it does not read the hidden tokens of those inputs, unless that is because nothing reads its own.
    bool has_mask = false;
    std::optional<TokenFactor> factor;
    bool is_picker = false;
  };

  std::optional<TokenAxes> on_layout(Slot slot, const Ints& axes) const {
    return links_.on_axes(slot, axes[0], axes[2]);
  }
  /// Absent unless the node is a masked attention with a key for each token.
  const FusedAttention::Settings* attention_over_tokens(size_t index) const {
    const ScheduledNode& node = schedule_.nodes[index];
    if (!attentions_.is_masked(index) || !links_.is_plain(node) || !first_query_of(node, facts_))
      return nullptr;
    const FusedAttention::Settings& settings = node.node->as<FusedAttention>()->settings;
    const bool fits = on_layout(node.inputs[FusedAttention::kKey], settings.key.axes) &&
                      on_layout(node.inputs[FusedAttention::kValue], settings.value.axes) &&
                      links_.shape_of(node.outputs[0])[settings.output_axes[0]] == result_.grid.samples;
    return fits ? &settings : nullptr;
  }

  void follow_forward(size_t index) {
    const ScheduledNode& node = schedule_.nodes[index];
    std::optional<TokenAxes> tokens;
    bool follows_attention = attentions_.is_masked(index);
    if (const auto* settings = attention_over_tokens(index); settings && attentions_.is_self_attention(index))
      tokens = on_layout(node.outputs[0], settings->output_axes);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kNoSlot) continue;
      const SlotState& input = slots_[node.inputs[i]];
      follows_attention |= input.follows_attention;
      if (!tokens && input.tokens) tokens = links_.forward(node, i, *input.tokens);
    }
    for (const Slot slot : node.outputs) {
      if (slot != kNoSlot) slots_[slot] = {tokens, follows_attention};
    }
  }

  /// Whether the graph itself masks an output, as it does the logits of an answer's span. Zeros there would
  /// win an argmax, so that node runs on every token, and only what it reads is zeroed.
  bool note_own_fill(Slot output) {
    const auto is_read_once = [](const Wire* wire) {
      return wire->uses().size() == (wire->is_graph_output() ? 0 : 1);
    };
    const Wire* wire = schedule_.wires[output];
    while (is_read_once(wire) && view_producer(wire)) wire = wire->producer()->input(0);
    const auto index =
        std::ranges::find(live_, wire->producer(), [&](size_t i) { return schedule_.nodes[i].node; });
    if (!is_read_once(wire) || index == live_.end()) return false;
    const ScheduledNode& node = schedule_.nodes[*index];
    const std::optional<TokenAxes>& tokens = slots_[node.outputs[0]].tokens;
    std::optional<InputTokens> inputs = tokens ? links_.backward(node, *tokens) : std::nullopt;
    if (!inputs || node.outputs.size() != 1) return false;
    bool reads_mask = false;
    for (size_t i = 0; i < inputs->size(); ++i) {
      if (!(*inputs)[i] || slots_[node.inputs[i]].follows_attention ||
          !attentions_.comes_from_masks(node.inputs[i]))
        continue;
      reads_mask = true;
      (*inputs)[i].reset();
    }
    // A product with the mask is zero there anyway.
    if (!reads_mask || !final_factors(*node.node).empty()) return false;
    nodes_[*index].inputs = std::move(*inputs);
    return true;
  }

  void note_read(Slot slot, const std::optional<TokenAxes>& tokens) {
    if (slot == kNoSlot) return;
    SlotState& state = slots_[slot];
    const bool is_first = !std::exchange(state.is_read, true);
    // What all samples share is computed once, for all positions.
    const bool has_samples = tokens && (tokens->sample.exists() || result_.grid.samples == 1);
    state.read = has_samples && (is_first || state.read == tokens) ? tokens : std::nullopt;
  }

  /// Nothing if any hidden token of the node's results is read.
  std::optional<TokenAxes> tokens_read_of(const ScheduledNode& node) const {
    std::optional<TokenAxes> common;
    for (const Slot slot : node.outputs) {
      if (slot == kNoSlot || !slots_[slot].is_read) continue;
      if (!slots_[slot].read || (common && common != slots_[slot].read)) return std::nullopt;
      common = slots_[slot].read;
    }
    return common;
  }

  void note_reads_of(size_t index) {
    const ScheduledNode& node = schedule_.nodes[index];
    NodeState& state = nodes_[index];
    const std::optional<TokenAxes> read = tokens_read_of(node);
    if (const auto* settings = attention_over_tokens(index)) {
      state = as_attention(node, *settings, read);
    } else if (std::optional<InputTokens> inputs = read ? links_.backward(node, *read) : std::nullopt) {
      state = {read, std::move(*inputs)};
    } else if (links_.is_plain(node) && state.inputs.empty()) {
      state = as_hider(node);
    }
    state.inputs.resize(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) note_read(node.inputs[i], state.inputs[i]);
  }

  NodeState as_attention(const ScheduledNode& node, const FusedAttention::Settings& settings,
                         const std::optional<TokenAxes>& read) const {
    NodeState state{.inputs = {on_layout(node.inputs[FusedAttention::kQuery], settings.query.axes),
                               on_layout(node.inputs[FusedAttention::kKey], settings.key.axes),
                               on_layout(node.inputs[FusedAttention::kValue], settings.value.axes)},
                    .has_mask = true};
    if (read && read == on_layout(node.outputs[0], settings.output_axes) &&
        state.inputs[FusedAttention::kQuery] && first_query_of(node, facts_) == 0) {
      state.results = read;
    } else {
      state.inputs[FusedAttention::kQuery].reset();
    }
    return state;
  }

  /// For a node whose results are read whole, but which may not need every token to make them.
  NodeState as_hider(const ScheduledNode& node) const {
    const std::optional<TokenAxes>& first = slots_[node.inputs[0]].tokens;
    if (first && picks_positions(node, *first)) return {.inputs = {first}, .is_picker = true};
    if (node.node->is("MatMul")) return as_weighted_sum(node);
    const std::optional<TokenAxes>& tokens = slots_[node.outputs[0]].tokens;
    std::optional<InputTokens> inputs = tokens ? links_.backward(node, *tokens) : std::nullopt;
    if (!inputs) return {};
    const auto is_mask = [&](size_t i) { return (*inputs)[i] && !slots_[node.inputs[i]].follows_attention; };
    for (const size_t i : final_factors(*node.node)) {
      if (is_mask(i))
        return {.results = tokens, .inputs = *inputs, .factor = {{node.inputs[i], *(*inputs)[i]}}};
    }
    if (!node.node->is("Where") || !is_mask(0)) return {};
    const size_t chosen = slots_[node.inputs[1]].follows_attention ? 1 : 2;
    NodeState state{.inputs = InputTokens(3), .factor = {{node.inputs[0], *(*inputs)[0], chosen == 2}}};
    state.inputs[chosen] = (*inputs)[chosen];
    return state;
  }

  bool picks_positions(const ScheduledNode& node, const TokenAxes& axes) const {
    const size_t rank = links_.shape_of(node.inputs[0]).size();
    if (const auto* gather = node.node->as<Gather>())
      return std::cmp_equal(normalize_axis(gather->axis, rank), axes.position.axis);
    if (const auto* gather = node.node->as<GatherElements>()) {
      const size_t axis = normalize_axis(gather->axis, rank);
      const auto leading = [&](size_t input) {
        return links_.shape_of(node.inputs[input]) | std::views::take(axis);
      };
      return std::cmp_equal(axis, axes.position.axis) && std::ranges::equal(leading(0), leading(1));
    }
    if (const auto* gather = node.node->as<GatherND>()) {
      const int64_t indexed = axes.position.axis - gather->batch_axes;
      return indexed >= 0 && indexed < links_.shape_of(node.inputs[1]).back();
    }
    const auto is_known = [](const Fact* fact) { return !fact || fact->constant; };
    return node.node->is("Slice") &&
           std::ranges::all_of(facts_.inputs(node) | std::views::drop(1), is_known) &&
           links_.shape_of(node.outputs[0])[axes.position.axis] <
               links_.shape_of(node.inputs[0])[axes.position.axis];
  }

  /// Pooling as a product of [sample, any, position] and [sample, position, feature].
  NodeState as_weighted_sum(const ScheduledNode& node) const {
    const Slot weights = node.inputs[0];
    const Slot tokens = node.inputs[1];
    if (links_.shape_of(weights).size() != 3 || links_.shape_of(tokens).size() != 3 ||
        slots_[weights].follows_attention)
      return {};
    const std::optional<TokenAxes> of_weights = links_.on_axes(weights, 0, 2);
    const std::optional<TokenAxes> of_tokens = links_.on_axes(tokens, 0, 1);
    if (!of_weights || !of_tokens) return {};
    return {.inputs = {std::nullopt, of_tokens}, .factor = {{weights, *of_weights}}};
  }

  bool reads_from(const ScheduledNode& node, Group group) const {
    return std::ranges::any_of(node.inputs,
                               [&](Slot slot) { return slot != kNoSlot && slots_[slot].group == group; });
  }

  /// Returns false if the body would have to wait for the epilogue.
  bool choose_group(size_t index) {
    const ScheduledNode& node = schedule_.nodes[index];
    const NodeState& state = nodes_[index];
    // The look-up of embeddings stays in the prologue, so that its errors and its NaNs are seen.
    const bool is_layer = is_matrix_product(*node.node) || node.node->as<LayerNorm>() || state.has_mask;
    const bool follows_body = reads_from(node, Group::kBody);
    const bool follows_epilogue = reads_from(node, Group::kEpilogue);
    Group group = follows_body || follows_epilogue ? Group::kEpilogue : Group::kPrologue;
    if (state.results && !follows_epilogue && (is_layer || follows_body)) group = Group::kBody;
    // Such a node would read what the body has left out, and its readers were told that they need not care.
    if (state.results && follows_epilogue) return false;
    for (const Slot slot : node.outputs) {
      if (slot != kNoSlot) slots_[slot].group = group;
    }
    (group == Group::kBody       ? result_.body
     : group == Group::kEpilogue ? result_.epilogue
                                 : result_.prologue)
        .push_back(index);
    if (group != Group::kBody && !follows_body) return true;
    if (state.has_mask) result_.attentions.push_back(index);
    if (state.factor) result_.factors.push_back(*state.factor);
    if (state.is_picker) result_.pickers.push_back({index, *state.inputs[0]});
    return true;
  }

  double multiply_adds(std::span<const size_t> nodes) const {
    double total = 0;
    for (const size_t index : nodes) {
      const ScheduledNode& node = schedule_.nodes[index];
      if (!links_.is_plain(node)) continue;
      total += static_cast<double>(
          node.node->op->multiply_adds(facts_.inputs(node), facts_.outputs(index)[0].size()));
    }
    return total;
  }

  bool pays() const {
    if (result_.attentions.empty()) return false;
    return !result_.zeroed_outputs.empty() ||
           result_.multiply_adds >= kLeastShareOfWork * multiply_adds(live_);
  }

  /// Returns false if the body reads one value in two ways.
  bool list_packed_values() {
    std::map<Slot, std::optional<TokenAxes>> forms;
    const auto agrees = [&](Slot slot, const std::optional<TokenAxes>& form) {
      return slot == kNoSlot || forms.try_emplace(slot, form).first->second == form;
    };
    for (const size_t index : result_.body) {
      const ScheduledNode& node = schedule_.nodes[index];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!agrees(node.inputs[i], nodes_[index].inputs[i])) return false;
      }
      for (const Slot slot : node.outputs) agrees(slot, nodes_[index].results);
    }
    for (const auto& [slot, form] : forms) {
      if (!form) continue;
      const DType dtype = facts_.by_slot()[slot]->dtype;
      // Only float32 is looked through for values that padding could spread.
      if (slots_[slot].group == Group::kPrologue && is_float(dtype) && dtype != DType::kFloat32) return false;
      result_.packed[slot] = *form;
    }
    return true;
  }

  /// Moves the nodes that decide what is hidden out of the prologue. Returns false if one is not there.
  bool set_masks_apart() {
    std::vector<Slot> deciding;
    for (const size_t index : result_.attentions) {
      const std::vector<Slot>& inputs = schedule_.nodes[index].inputs;
      deciding.insert(deciding.end(), inputs.begin() + FusedAttention::kBias, inputs.end());
    }
    for (const TokenFactor& factor : result_.factors) deciding.push_back(factor.slot);
    for (const TokenPicker& picker : result_.pickers)
      deciding.push_back(schedule_.nodes[picker.node].inputs[1]);
    std::erase(deciding, kNoSlot);

    std::vector<bool> decides(slots_.size());
    for (const Slot slot : deciding) {
      if (slots_[slot].group != Group::kPrologue) return false;
      decides[slot] = true;
    }
    for (const size_t index : result_.prologue | std::views::reverse) {
      const ScheduledNode& node = schedule_.nodes[index];
      if (std::ranges::none_of(node.outputs, [&](Slot slot) { return slot != kNoSlot && decides[slot]; }))
        continue;
      result_.mask_nodes.push_back(index);
      for (const Slot slot : node.inputs) {
        if (slot != kNoSlot) decides[slot] = true;
      }
    }
    std::ranges::reverse(result_.mask_nodes);
    std::erase_if(result_.prologue,
                  [&](size_t index) { return std::ranges::binary_search(result_.mask_nodes, index); });
    return true;
  }

  const Schedule& schedule_;
  const MaskedAttentions& attentions_;
  const ConcreteFacts& facts_;
  std::vector<size_t> live_;
  TokenLinks links_;
  std::vector<SlotState> slots_;
  std::vector<NodeState> nodes_;
  PaddingAnalysis result_;
};

}  // namespace

std::optional<int64_t> first_query_of(const ScheduledNode& attention, const ConcreteFacts& facts) {
  if (!attention.node->input(FusedAttention::kQueryStarts)) return 0;
  const std::optional<Tensor>& starts =
      facts.by_slot()[attention.inputs[FusedAttention::kQueryStarts]]->constant;
  return starts && starts->size() == 1 ? std::optional(*starts->data<int64_t>()) : std::nullopt;
}

std::optional<PaddingAnalysis> analyze_padding(const Schedule& schedule, const MaskedAttentions& attentions,
                                               const ConcreteFacts& facts, bool may_zero_outputs) {
  std::vector<size_t> live = find_live_nodes(schedule, facts);
  // A graph with two towers has two kinds of tokens. The more numerous are packed.
  TokenGrid grid;
  for (const size_t index : live) {
    if (!attentions.is_self_attention(index) || facts.must_defer(index)) continue;
    const ScheduledNode& node = schedule.nodes[index];
    const FusedAttention::Geometry geometry = node.node->as<FusedAttention>()->geometry(facts.inputs(node));
    if (geometry.samples * geometry.keys > grid.samples * grid.length)
      grid = {geometry.samples, geometry.keys};
  }
  if (grid.length < 2) return std::nullopt;
  return Analyzer(schedule, attentions, facts, std::move(live), grid).run(may_zero_outputs);
}

}  // namespace sardonyx
