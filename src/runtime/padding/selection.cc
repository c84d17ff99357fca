#include "runtime/padding/selection.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/convert.h"
#include "ops/index/gather.h"
#include "ops/shape/slice.h"
#include "runtime/padding/key_masks.h"

namespace sardonyx {
namespace {

constexpr float kNoLimit = std::numeric_limits<float>::infinity();

/// By sample and position.
using TokenFlags = std::vector<std::vector<bool>>;

std::vector<TokenRun> runs_where(const std::vector<bool>& flags, bool wanted, int64_t sample) {
  std::vector<TokenRun> runs;
  for (int64_t position = 0; position < std::ssize(flags); ++position) {
    if (flags[position] != wanted) continue;
    if (runs.empty() || runs.back().first + runs.back().count != position)
      runs.push_back({sample, position, 0});
    ++runs.back().count;
  }
  return runs;
}

/// The indices with which a picker reads its input: a tuple of `width` for each read, from `first_axis` on.
struct Picks {
  Ints indices;
  int64_t first_axis;
  int64_t width = 1;
  /// Whether the tuples are dealt out over the axes before the first. If not, each is read for all of those.
  bool is_batched = false;
};

Picks picks_of(const PaddingPlan& plan, const StagedRun& run, const TokenPicker& picker) {
  const ScheduledNode& node = plan.schedule.nodes[picker.node];
  const int64_t axis = picker.axes.position.axis;
  if (!node.node->as<Slice>()) {
    const Tensor& indices = plan.tensor(run, node.inputs[1]);
    const auto* tuples = node.node->as<GatherND>();
    return tuples ? Picks{to_ints(indices), tuples->batch_axes, indices.dim(-1), true}
                  : Picks{to_ints(indices), axis, 1, node.node->is("GatherElements")};
  }
  const Shape shape = to_shape(*plan.fact(node.inputs[0]).shape);
  const int64_t stride = strides_of(shape)[axis];
  const Strided source = Slice::source({plan.facts->inputs(node), {}});
  Picks picks{iota((*plan.fact(node.outputs[0]).shape)[axis].value()), axis};
  for (int64_t& index : picks.indices)
    index = (source.offset + index * source.strides[axis]) / stride % shape[axis];
  return picks;
}

class Selector {
 public:
  Selector(const PaddingPlan& plan, const StagedRun& run)
      : plan_(plan),
        run_(run),
        grid_(plan.analysis.grid),
        is_hidden_(grid_.samples, std::vector<bool>(grid_.length, true)),
        is_whole_(grid_.samples) {}

  TokenSelection select() {
    for (const size_t node : plan_.analysis.attentions) {
      const KeyMasks masks(plan_, run_, node);
      if (std::ranges::none_of(masks_, [&](const KeyMasks& known) { return known.is_like(masks); }))
        masks_.push_back(masks);
    }
    for (const TokenFactor& factor : plan_.analysis.factors) consult(factor);
    selection_.penalty = kNoLimit;
    for (int64_t sample = 0; sample < grid_.samples; ++sample) consult_attentions(sample);
    is_unread_ = is_hidden_;
    for (const TokenPicker& picker : plan_.analysis.pickers) consult(picker);
    for (int64_t sample = 0; sample < grid_.samples; ++sample) add_sequence(sample);
    return std::move(selection_);
  }

 private:
  void consult(const TokenFactor& factor) {
    const Tensor is_set = converted(plan_.tensor(run_, factor.slot), DType::kBool);
    const bool* flags = is_set.data<bool>();
    const TokenLayout layout = plan_.layout(factor.slot, factor.axes);
    for (int64_t sample = 0; sample < grid_.samples; ++sample) {
      for (int64_t position = 0; position < grid_.length; ++position) {
        const TokenRun token{sample, position, 1};
        layout.walk(token, layout, token, [&](int64_t offset, int64_t /*same*/, int64_t count) {
          if (std::memchr(flags + offset, factor.hides_if_true ? 0 : 1, count))
            is_hidden_[sample][position] = false;
        });
      }
    }
  }

  void consult_attentions(int64_t sample) {
    std::vector<float> greatest(grid_.length, -kNoLimit);
    for (const KeyMasks& masks : masks_) {
      if (!masks.raise_to_greatest(sample, greatest)) is_whole_[sample] = true;
    }
    for (int64_t position = 0; position < grid_.length; ++position) {
      if (greatest[position] > KeyMasks::kHidden) is_hidden_[sample][position] = false;
      if (is_hidden_[sample][position])
        selection_.penalty = std::min(selection_.penalty, KeyMasks::kVisible - greatest[position]);
    }
  }

  void consult(const TokenPicker& picker) {
    const Picks picks = picks_of(plan_, run_, picker);
    const Shape shape = to_shape(*plan_.fact(plan_.schedule.nodes[picker.node].inputs[0]).shape);
    const int64_t reads = std::ssize(picks.indices) / picks.width;
    for (int64_t read = 0; read < reads; ++read) {
      // Nothing where the read takes the whole axis. An index that is out of range is left to the picker.
      const auto coordinate = [&](const TokenPlace& place, int64_t extent) -> std::optional<int64_t> {
        const int64_t column = place.axis - picks.first_axis;
        if (!place.exists() || column >= picks.width || (column < 0 && !picks.is_batched))
          return std::nullopt;
        const int64_t length = shape[place.axis];
        const int64_t index = column >= 0 ? picks.indices[read * picks.width + column]
                                          : read / (reads / element_count(shape, 0, place.axis + 1));
        return (index % length + length) % length / place.step % extent;
      };
      const int64_t position = coordinate(picker.axes.position, grid_.length).value();
      const std::optional<int64_t> only = coordinate(picker.axes.sample, grid_.samples);
      for (int64_t sample = only.value_or(0); sample < (only ? *only + 1 : grid_.samples); ++sample)
        is_unread_[sample][position] = false;
    }
  }

  void add_sequence(int64_t sample) {
    std::vector<bool>& is_dropped = is_unread_[sample];
    for (const KeyMasks& masks : masks_) {
      if (!masks.leaves_keys_for_all(sample, is_dropped)) is_whole_[sample] = true;
    }
    const std::vector<TokenRun> real = runs_where(is_dropped, false, sample);
    if (is_whole_[sample] || real.empty()) {
      is_dropped.assign(grid_.length, false);
    } else if (std::ranges::any_of(masks_, &KeyMasks::measures_distances)) {
      std::fill(is_dropped.begin() + real.front().first, is_dropped.begin() + real.back().first, false);
    }
    const int64_t dropped = std::ranges::count(is_dropped, true);
    selection_.sequences.push_back({sample, runs_where(is_dropped, false, sample),
                                    runs_where(is_dropped, true, sample), grid_.length - dropped,
                                    runs_where(is_hidden_[sample], true, sample)});
    selection_.dropped_count += dropped;
  }

  const PaddingPlan& plan_;
  const StagedRun& run_;
  TokenGrid grid_;
  std::vector<KeyMasks> masks_;
  TokenFlags is_hidden_;
  /// Hidden, and not picked either.
  TokenFlags is_unread_;
  /// By sample: whether none of its tokens may be dropped.
  std::vector<bool> is_whole_;
  TokenSelection selection_;
};

}  // namespace

TokenSelection select_tokens(const PaddingPlan& plan, const StagedRun& run) {
  return Selector(plan, run).select();
}

}  // namespace sardonyx
