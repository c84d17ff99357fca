#include "cpu/quantized/paired_weights.h"

#include <algorithm>
#include <numeric>

namespace sardonyx::cpu {
namespace {

// Times for a vector of words of bytes. That of shorts includes something for their greater size.
constexpr double kCostAsShorts = 1.3;
constexpr double kCostAlone = 1;
constexpr double kCostTogether = 0.8;
constexpr double kCostOfSpare = 1.3;

/// Panels and vectors are numbered through all groups.
class Splitter {
 public:
  Splitter(const BytePairKernels& kernels, const PanelLayout& bytes, int64_t groups, int64_t segments,
           PairedWeights::ShortPanels shorts)
      : kernels_(kernels),
        bytes_(bytes),
        shorts_(shorts),
        segments_(segments),
        panels_(groups * bytes.panels()),
        group_vectors_(ceil_div(bytes.columns(), kernels.tiles.lanes)),
        starts_(groups * group_vectors_ + 1) {}

  /// Returns how many words go together, or 0 if shorts are faster. It then knows where all spares go.
  int choose(ThreadPool& pool) {
    const double alone = estimate_cost(1);
    if (alone > kCostAsShorts) return 0;
    const int together = estimate_cost(2) < alone ? 2 : 1;
    pool.for_ranges(panels_, 4 * bytes_.depth() * bytes_.panel_width(), [&](int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel) {
        for_vectors(panel, together, [&](const WeightSplit& job, int64_t vector, int64_t /*column*/) {
          starts_[vector + 1] = kernels_.split(job);
        });
      }
    });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    return cost(together, starts_.back(), std::ssize(starts_) - 1) > kCostAsShorts ? 0 : together;
  }

  void write(int64_t panel, int together, Word* out, Word* all_spares) const {
    for_vectors(panel, together, [&](WeightSplit job, int64_t vector, int64_t column) {
      job.bytes = out + column;
      job.spares = all_spares + starts_[vector] * kernels_.spare_words;
      kernels_.split(job);
    });
  }

  const Ints& starts() const { return starts_; }

 private:
  void for_vectors(int64_t index, int together,
                   FunctionRef<void(const WeightSplit& job, int64_t vector, int64_t column)> body) const {
    const int64_t lanes = kernels_.tiles.lanes;
    const int64_t group = index / bytes_.panels();
    const int64_t panel = index % bytes_.panels();
    std::vector<Word> room;
    const Word* shorts = shorts_(group, panel, room);
    for (int64_t column = 0; column < bytes_.stored_width(panel); column += lanes) {
      body({.shorts = shorts + column,
            .pitch = bytes_.stored_width(panel),
            .segments = segments_,
            .segment_length = bytes_.depth() / segments_,
            .words_together = together},
           group * group_vectors_ + (panel * bytes_.panel_width() + column) / lanes, column);
    }
  }

  double cost(int together, int64_t spares, int64_t vectors) const {
    return (together == 1 ? kCostAlone : kCostTogether) +
           kCostOfSpare * static_cast<double>(spares) / static_cast<double>(vectors * bytes_.depth());
  }

  double estimate_cost(int together) const {
    const int64_t samples = std::min<int64_t>(panels_, 4);
    int64_t spares = 0;
    int64_t vectors = 0;
    for (int64_t i = 0; i < samples; ++i) {
      for_vectors(i * panels_ / samples, together,
                  [&](const WeightSplit& job, int64_t /*vector*/, int64_t /*column*/) {
                    spares += kernels_.split(job);
                    ++vectors;
                  });
    }
    return cost(together, spares, vectors);
  }

  const BytePairKernels& kernels_;
  const PanelLayout& bytes_;
  PairedWeights::ShortPanels shorts_;
  int64_t segments_;
  int64_t panels_;
  int64_t group_vectors_;
  Ints starts_;
};

}  // namespace

std::optional<PairedWeights> PairedWeights::of(const Kernels& kernels, const DirectWeights& shorts,
                                               int64_t segments, ShortPanels panels, ThreadPool& pool,
                                               WeightMemory& memory) {
  const BytePairKernels& pairs = *kernels.int8->byte_pairs;
  const PanelLayout layout(kernels, pairs.tiles, shorts.layout.depth() / segments / 2,
                           shorts.layout.columns(), segments);
  if (layout.depth() > INT32_MAX) return std::nullopt;
  Splitter splitter(pairs, layout, shorts.groups, segments, panels);
  const int together = splitter.choose(pool);
  if (together == 0) return std::nullopt;

  // Pieces have one size, so with several groups each is a whole group.
  const int64_t panel_size = layout.depth() * layout.panel_width();
  const int64_t piece_panels = shorts.groups == 1 ? 1 : layout.panels();
  std::vector<Word> spares(splitter.starts().back() * pairs.spare_words);
  const auto fill = [&](int64_t index, Word* piece) {
    for (int64_t i = 0; i < piece_panels; ++i)
      splitter.write(index * piece_panels + i, together, piece + i * panel_size, spares.data());
  };
  const Pieces pieces{.count = shorts.groups * layout.size(),
                      .length = shorts.groups == 1 ? panel_size : layout.size(),
                      .fill = fill};
  PairedWeights result(pairs, {.layout = layout,
                               .taps_per_segment = shorts.taps_per_segment,
                               .groups = shorts.groups,
                               .data = pack_into(&memory, pieces, pool)});
  result.words_together_ = together;
  result.starts_ = splitter.starts();
  if (!spares.empty())
    result.spares_ = memory.pack(std::ssize(spares), [&](Word* block) { std::ranges::copy(spares, block); });
  return result;
}

void PairedWeights::multiply(const DirectProduct::Task& task, const Requantization& job) const {
  const PanelLayout& layout = bytes_.layout;
  const int64_t lanes = kernels_->tiles.lanes;
  const int64_t* starts = &starts_[task.first_filter / layout.columns() * ceil_div(layout.columns(), lanes)];
  layout.for_panels(task.left, task.weights, task.columns,
                    [&](const PanelOperands& operands, const PanelLayout::Stage& stage) {
                      kernels_->multiply_panel(
                          operands,
                          {.words_together = words_together_,
                           .spares = spares_.get(),
                           .starts = starts + stage.first_column / lanes},
                          job, {.row = task.rows.begin, .column = task.first_filter + stage.first_column});
                    });
}

}  // namespace sardonyx::cpu
