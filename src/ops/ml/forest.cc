#include "ops/ml/forest.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <unordered_map>

namespace sardonyx {
namespace {

using Aggregate = TreeDescription::Aggregate;
using Test = TreeDescription::Test;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// The walks that advance together.
constexpr int kLanes = 8;

bool is_additive(Aggregate aggregate) {
  return aggregate == Aggregate::kSum || aggregate == Aggregate::kAverage;
}

/// A test's outcome along the number line: `first` up to and including the first bound, flipping after each.
struct Intervals {
  bool first;
  std::vector<double> bounds;

  void flip_after(double value) {
    if (!std::isnan(value)) bounds.push_back(value);
  }
  void flip_at(double value) {
    if (value == -kInfinity) {
      first = !first;
    } else {
      flip_after(std::nextafter(value, -kInfinity));
    }
  }
  bool outcome(size_t interval) const { return first != (interval % 2 == 1); }
};

Intervals intervals_of(const TreeDescription::Node& node) {
  const bool is_below = node.test == Test::kLessOrEqual || node.test == Test::kLess;
  Intervals intervals{(is_below && !std::isnan(node.threshold)) || node.test == Test::kNotEqual};
  if (node.test == Test::kLessOrEqual || node.test == Test::kGreater) {
    intervals.flip_after(node.threshold);
  } else if (node.test == Test::kLess || node.test == Test::kGreaterOrEqual) {
    intervals.flip_at(node.threshold);
  } else {
    std::vector<double> members = node.test == Test::kMember ? node.members : std::vector{node.threshold};
    std::ranges::sort(members);
    members.erase(std::unique(members.begin(), members.end()), members.end());
    for (const double member : members) {
      intervals.flip_at(member);
      intervals.flip_after(member);
    }
  }
  return intervals;
}

}  // namespace

class Forest::Compiler {
 public:
  Compiler(const TreeDescription& trees, Forest& forest)
      : nodes_(trees.nodes), forest_(forest), states_(nodes_.size()), subtrees_(nodes_.size()) {}

  /// Compiles children before their parents, with a stack of its own because a tree may be very deep.
  void compile(size_t root) {
    std::vector<size_t> stack{root};
    while (!stack.empty()) {
      const size_t index = stack.back();
      const TreeDescription::Node& node = nodes_[index];
      if (states_[index] == State::kNew && node.test != Test::kLeaf) {
        states_[index] = State::kOpen;
        for (const size_t child : {node.if_false, node.if_true}) {
          require(states_[child] != State::kOpen, "the tree has a cycle through the node at position {}",
                  child);
          if (states_[child] == State::kNew) stack.push_back(child);
        }
        continue;
      }
      if (states_[index] != State::kDone)
        subtrees_[index] = node.test == Test::kLeaf ? leaf(node) : branch(node);
      states_[index] = State::kDone;
      stack.pop_back();
    }
  }

  void add_tree(size_t root) {
    compile(root);
    const Subtree& tree = subtrees_[root];
    // Placed twice, so that no pair of siblings lies across two cache lines.
    forest_.trees_.push_back({place(tree, tree), tree.depth});
    forest_.cost_ += tree.depth + 1;
  }

 private:
  enum class State : uint8_t { kNew, kOpen, kDone };

  /// A first step that is not placed yet. Each parent places a copy next to its other child.
  struct Subtree {
    Step step;
    uint32_t depth;
  };

  static uint32_t narrow(size_t count) {
    require(count < std::numeric_limits<uint32_t>::max() - 2, "the trees are too large");
    return static_cast<uint32_t>(count);
  }

  uint32_t place(const Subtree& low, const Subtree& high) {
    const uint32_t first = narrow(forest_.steps_.size());
    for (Step step : {low.step, high.step}) {
      if (step.column == 0) step.next = static_cast<uint32_t>(forest_.steps_.size()) - 1;
      forest_.steps_.push_back(step);
    }
    return first;
  }

  Subtree split(uint32_t column, double threshold, const Subtree& low, const Subtree& high) {
    return {{threshold, column, place(low, high)}, std::max(low.depth, high.depth) + 1};
  }

  uint32_t column(int64_t feature, bool missing_is_low) {
    require(feature >= 0 && feature <= std::numeric_limits<int32_t>::max(), "there is no feature {}",
            feature);
    uint32_t& index = columns_[2 * feature + (missing_is_low ? 1 : 0)];
    if (index == 0) {
      forest_.columns_.push_back({feature, missing_is_low ? -kInfinity : kNaN});
      forest_.feature_count_ = std::max(forest_.feature_count_, feature + 1);
      index = narrow(forest_.columns_.size());
    }
    return index;
  }

  Subtree leaf(const TreeDescription::Node& node) {
    const uint32_t begin = narrow(forest_.votes_.size());
    double sum = 0;
    for (const TreeDescription::Vote& vote : node.votes) {
      require(vote.target >= 0 && vote.target < forest_.target_count_,
              "a leaf votes for target {}, but there are {}", vote.target, forest_.target_count_);
      sum += vote.weight;
      const bool matters = vote.weight != 0 || !is_additive(forest_.aggregate_);
      if (matters && forest_.only_target_ < 0) forest_.votes_.push_back(vote);
    }
    const VoteRange range{begin, narrow(forest_.votes_.size())};
    return {{forest_.only_target_ < 0 ? std::bit_cast<double>(range) : sum, 0, 0}, 0};
  }

  Subtree branch(const TreeDescription::Node& node) {
    const Intervals intervals = intervals_of(node);
    const size_t last = intervals.bounds.size();
    // NaN differs from everything.
    const bool missing = node.missing_is_true || node.test == Test::kNotEqual;
    const bool goes_high = intervals.outcome(last) == missing;
    const bool goes_low = !goes_high && intervals.outcome(0) == missing;
    const uint32_t tested = column(node.feature, goes_low);
    const auto child = [&](bool outcome) { return subtrees_[outcome ? node.if_true : node.if_false]; };
    const auto search = [&](const auto& self, size_t low, size_t high) -> Subtree {
      if (low == high) return child(intervals.outcome(low));
      const size_t middle = (low + high) / 2;
      return split(tested, intervals.bounds[middle], self(self, low, middle), self(self, middle + 1, high));
    };
    const Subtree numbers = search(search, 0, last);
    return goes_high || goes_low ? numbers : split(tested, kInfinity, numbers, child(missing));
  }

  const std::vector<TreeDescription::Node>& nodes_;
  Forest& forest_;
  std::vector<State> states_;
  std::vector<Subtree> subtrees_;
  std::unordered_map<int64_t, uint32_t> columns_;
};

Forest::Forest(const TreeDescription& trees)
    : aggregate_(trees.aggregate), target_count_(trees.target_count) {
  require(target_count_ > 0, "there must be at least one target, not {}", target_count_);
  int64_t lowest = target_count_ - 1;
  int64_t highest = 0;
  for (const TreeDescription::Node& node : trees.nodes) {
    for (const TreeDescription::Vote& vote : node.votes) {
      lowest = std::min(lowest, vote.target);
      highest = std::max(highest, vote.target);
    }
  }
  if (lowest == highest && is_additive(aggregate_)) only_target_ = lowest;

  Compiler compiler(trees, *this);
  for (const size_t root : trees.roots) compiler.add_tree(root);
  // A cycle that no root leads to is as malformed as any.
  for (size_t node = 0; node < trees.nodes.size(); ++node) compiler.compile(node);
}

template <class Collect>
void Forest::walk(const double* table, int64_t rows, double* scores, const Collect& collect) const {
  const Step* steps = steps_.data();
  const size_t width = columns_.size() + 1;
  using Lanes = std::array<uint32_t, kLanes>;
  // Lane i reads the row at i * row_stride.
  const auto descend = [steps](Lanes at, uint32_t depth, const double* row,
                               size_t row_stride) __attribute__((always_inline)) {
    for (uint32_t moving = 1; depth > 0 && moving != 0; --depth) {
      moving = 0;
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) {
        const Step& step = steps[at[lane]];
        moving |= step.column;
        at[lane] =
            step.next + static_cast<uint32_t>(!(step.threshold >= row[lane * row_stride + step.column]));
      }
    }
    return at;
  };

  // Groups of rows go through one tree, which stays in the cache for all the groups.
  const int64_t grouped = rows - rows % kLanes;
  for (size_t t = 0; t < trees_.size() && grouped > 0; ++t) {
    Lanes roots;
    roots.fill(trees_[t].root);
    for (int64_t row = 0; row < grouped; row += kLanes) {
      const Lanes leaves = descend(roots, trees_[t].depth, table + row * width, width);
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) {
        collect(steps[leaves[lane]].threshold, scores + (row + lane) * target_count_);
      }
    }
  }
  // Each other row goes through groups of trees.
  for (size_t first = 0; first < trees_.size() && grouped < rows; first += kLanes) {
    const size_t count = std::min<size_t>(kLanes, trees_.size() - first);
    Lanes roots;
    uint32_t depth = 0;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const Tree& tree = trees_[first + std::min(lane, count - 1)];
      roots[lane] = tree.root;
      depth = std::max(depth, tree.depth);
    }
    for (int64_t row = grouped; row < rows; ++row) {
      const Lanes leaves = descend(roots, depth, table + row * width, 0);
      for (size_t lane = 0; lane < count; ++lane)
        collect(steps[leaves[lane]].threshold, scores + row * target_count_);
    }
  }
}

void Forest::predict(const FeatureRows& rows, double* scores) const {
  const std::span<double> all_scores(scores, rows.count * target_count_);
  std::ranges::fill(all_scores, is_additive(aggregate_) ? 0 : kNaN);
  const auto voting = [this](auto combine) {
    return [votes = votes_.data(), combine](double leaf, double* out) {
      const auto range = std::bit_cast<VoteRange>(leaf);
      for (uint32_t i = range.begin; i < range.end; ++i) {
        out[votes[i].target] = combine(out[votes[i].target], votes[i].weight);
      }
    };
  };

  // The table of tested columns is kept small enough for the second-level cache.
  constexpr int64_t kTableSize = 32 * 1024;
  const int64_t width = std::ssize(columns_) + 1;
  const int64_t block = round_up(ceil_div(kTableSize, width), kLanes);
  const auto table = std::make_unique_for_overwrite<double[]>(std::min(block, rows.count) * width);
  for (int64_t first = 0; first < rows.count; first += block) {
    const FeatureRows part{rows.matrix, rows.first + first, std::min(block, rows.count - first)};
    double* cell = table.get();
    part.for_each([&](int64_t, auto features) {
      *cell++ = kNaN;
      for (const Column& column : columns_) {
        const double value = features[column.feature];
        *cell++ = std::isnan(value) ? column.missing : value;
      }
    });
    double* out = scores + first * target_count_;
    if (only_target_ >= 0) {
      walk(table.get(), part.count, out + only_target_, [](double leaf, double* score) { *score += leaf; });
    } else if (is_additive(aggregate_)) {
      walk(table.get(), part.count, out, voting(std::plus{}));
    } else {
      const bool is_min = aggregate_ == Aggregate::kMin;
      walk(table.get(), part.count, out,
           voting([is_min](double a, double b) { return is_min ? std::fmin(a, b) : std::fmax(a, b); }));
    }
  }

  if (aggregate_ == Aggregate::kAverage && !trees_.empty()) {
    for (double& score : all_scores) score /= static_cast<double>(trees_.size());
  } else if (!is_additive(aggregate_)) {
    for (double& score : all_scores) score = std::isnan(score) ? 0 : score;
  }
}

}  // namespace sardonyx
