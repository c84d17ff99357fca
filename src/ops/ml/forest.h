#pragma once

#include <cstdint>
#include <vector>

#include "ops/ml/predictor.h"

namespace sardonyx {

/// Decision trees as a file describes them. Trees may share nodes.
struct TreeDescription {
  /// Numbered as in the TreeEnsemble operator, as is Aggregate.
  enum class Test { kLessOrEqual, kLess, kGreaterOrEqual, kGreater, kEqual, kNotEqual, kMember, kLeaf };
  enum class Aggregate { kAverage, kSum, kMin, kMax };

  struct Vote {
    int64_t target;
    double weight;
  };

  struct Node {
    Test test = Test::kLeaf;
    int64_t feature = 0;
    double threshold = 0;
    bool missing_is_true = false;
    /// Positions in `nodes`.
    size_t if_true = 0;
    size_t if_false = 0;
    std::vector<double> members;
    std::vector<Vote> votes;
  };

  std::vector<Node> nodes;
  std::vector<size_t> roots;
  int64_t target_count = 1;
  Aggregate aggregate = Aggregate::kSum;
};

/// Decision trees laid out for speed. Every kind of test is rewritten as steps of one kind, "x <= threshold",
/// so that several walks advance together without a branch, and wait for memory at the same time.
class Forest {
 public:
  Forest() = default;
  /// Throws if a tree has a cycle, a negative feature or a vote for a target that does not exist.
  explicit Forest(const TreeDescription& trees);

  /// One more than the highest feature tested.
  int64_t feature_count() const { return feature_count_; }
  /// The most steps that a row can take.
  int64_t cost() const { return cost_; }

  /// Writes each row's aggregate for each target. A row's votes are always taken in the order of the trees.
  void predict(const FeatureRows& rows, double* scores) const;

 private:
  class Compiler;

  /// A walk goes on to `next` if its column is at most `threshold`, and else to the step after that. A leaf
  /// tests column 0, which is always NaN, and so leads back to itself. That frees its threshold to hold its
  /// weight or, if leaves have votes, their VoteRange.
  struct Step {
    double threshold;
    uint32_t column;
    uint32_t next;
  };

  struct VoteRange {
    uint32_t begin;
    uint32_t end;
  };

  /// A feature that is tested, with what stands in for NaN: itself, or minus infinity to go the other way.
  struct Column {
    int64_t feature;
    double missing;
  };

  struct Tree {
    uint32_t root;
    uint32_t depth;
  };

  template <class Collect>
  void walk(const double* table, int64_t rows, double* scores, const Collect& collect) const;

  std::vector<Step> steps_;
  std::vector<Tree> trees_;
  /// From column 1 on.
  std::vector<Column> columns_;
  std::vector<TreeDescription::Vote> votes_;
  /// The target that all weights are added to, or -1 if leaves have votes.
  int64_t only_target_ = -1;
  TreeDescription::Aggregate aggregate_ = TreeDescription::Aggregate::kSum;
  int64_t target_count_ = 0;
  int64_t feature_count_ = 0;
  int64_t cost_ = 0;
};

}  // namespace sardonyx
