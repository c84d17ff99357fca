// The three tree operators: two encodings of trees, read into one Forest.

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "ops/core/registry.h"
#include "ops/ml/forest.h"
#include "ops/ml/lookup.h"

namespace sardonyx {
namespace {

using Aggregate = TreeDescription::Aggregate;
using Test = TreeDescription::Test;

/// Reads lists that describe the same items, and so are equally long.
class ParallelLists {
 public:
  explicit ParallelLists(AttributeReader& attributes) : attributes_(attributes) {}

  template <class T = int64_t>
  std::vector<T> list(const std::string& name) {
    return checked(name, attributes_.get<std::vector<T>>(name, {}));
  }
  std::vector<double> numbers(const std::string& name) {
    return checked(name, find_numbers(attributes_, {name, name + "_as_tensor"}));
  }
  /// Zeros if it is absent.
  Ints optional_list(const std::string& name) {
    Ints values = attributes_.get<Ints>(name, {});
    return values.empty() ? Ints(length_) : checked(name, std::move(values));
  }

 private:
  template <class T>
  std::vector<T> checked(const std::string& name, std::vector<T> values) {
    if (first_.empty()) {
      first_ = name;
      length_ = values.size();
    }
    require(values.size() == length_, "'{}' has {} values, but '{}' has {}", name, values.size(), first_,
            length_);
    return values;
  }

  AttributeReader& attributes_;
  std::string first_;
  size_t length_ = 0;
};

template <class Enum>
Enum numbered(std::string_view name, double number, Enum last) {
  require(number >= 0 && number <= static_cast<int>(last), "{} is not a valid value of '{}'", number, name);
  return static_cast<Enum>(static_cast<int>(number));
}

Test named_test(std::string_view name) {
  constexpr std::array<std::string_view, 8> kNames{"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",    "BRANCH_GT",
                                                   "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"};
  const auto test = static_cast<Test>(std::ranges::find(kNames, name) - kNames.begin());
  require(test <= Test::kLeaf && test != Test::kMember, "'{}' is not a valid value of 'nodes_modes'", name);
  return test;
}

/// The encoding in which nodes have ids. The names of the lists of votes begin with `prefix`.
TreeDescription read_trees_with_ids(AttributeReader& attributes, const std::string& prefix) {
  ParallelLists lists(attributes);
  const Ints tree_ids = lists.list("nodes_treeids");
  const Ints node_ids = lists.list("nodes_nodeids");
  const Ints features = lists.list("nodes_featureids");
  const Ints true_ids = lists.list("nodes_truenodeids");
  const Ints false_ids = lists.list("nodes_falsenodeids");
  const Ints missing = lists.optional_list("nodes_missing_value_tracks_true");
  const auto modes = lists.list<std::string>("nodes_modes");
  const auto thresholds = lists.numbers("nodes_values");
  attributes.ignore("nodes_hitrates");
  attributes.ignore("nodes_hitrates_as_tensor");

  TreeDescription trees;
  std::unordered_map<int64_t, std::unordered_map<int64_t, size_t>> positions;
  for (size_t i = 0; i < tree_ids.size(); ++i) {
    auto& tree = positions[tree_ids[i]];
    if (tree.empty()) trees.roots.push_back(i);
    require(tree.emplace(node_ids[i], i).second, "tree {} has node {} twice", tree_ids[i], node_ids[i]);
  }
  const auto position = [&](int64_t tree_id, int64_t node_id) {
    const auto& tree = positions[tree_id];
    const auto found = tree.find(node_id);
    require(found != tree.end(), "tree {} has no node {}", tree_id, node_id);
    return found->second;
  };
  std::vector<bool> is_child(tree_ids.size());
  trees.nodes.resize(tree_ids.size());
  for (size_t i = 0; i < tree_ids.size(); ++i) {
    const Test test = named_test(modes[i]);
    if (test == Test::kLeaf) continue;
    const size_t if_true = position(tree_ids[i], true_ids[i]);
    const size_t if_false = position(tree_ids[i], false_ids[i]);
    trees.nodes[i] = {test, features[i], thresholds[i], missing[i] != 0, if_true, if_false};
    is_child[if_true] = is_child[if_false] = true;
  }
  // A tree's root is its first node that has no parent.
  for (size_t& root : trees.roots) {
    for (size_t i = root; i < tree_ids.size() && is_child[root]; ++i) {
      if (tree_ids[i] == tree_ids[root] && !is_child[i]) root = i;
    }
  }

  ParallelLists votes(attributes);
  const Ints vote_trees = votes.list(prefix + "_treeids");
  const Ints vote_nodes = votes.list(prefix + "_nodeids");
  const Ints targets = votes.list(prefix + "_ids");
  const auto weights = votes.numbers(prefix + "_weights");
  for (size_t i = 0; i < targets.size(); ++i) {
    TreeDescription::Node& node = trees.nodes[position(vote_trees[i], vote_nodes[i])];
    // Old converters also wrote votes for inner nodes, where no walk ends.
    if (node.test == Test::kLeaf) node.votes.push_back({targets[i], weights[i]});
  }
  return trees;
}

/// The encoding in which branches and leaves are listed apart, and named by position.
TreeDescription read_trees_with_positions(AttributeReader& attributes) {
  ParallelLists lists(attributes);
  const Ints features = lists.list("nodes_featureids");
  const Ints true_ids = lists.list("nodes_truenodeids");
  const Ints false_ids = lists.list("nodes_falsenodeids");
  const Ints true_leaves = lists.list("nodes_trueleafs");
  const Ints false_leaves = lists.list("nodes_falseleafs");
  const Ints missing = lists.optional_list("nodes_missing_value_tracks_true");
  const auto modes = lists.numbers("nodes_modes");
  const auto thresholds = lists.numbers("nodes_splits");
  attributes.ignore("nodes_hitrates");
  ParallelLists leaves(attributes);
  const Ints targets = leaves.list("leaf_targetids");
  const auto weights = leaves.numbers("leaf_weights");
  const auto members = find_numbers(attributes, {"membership_values"});

  const auto position = [&](int64_t id, bool is_leaf) {
    require(id >= 0 && id < std::ssize(is_leaf ? targets : features), "there is no {} {}",
            is_leaf ? "leaf" : "node", id);
    return id + (is_leaf ? features.size() : 0);
  };
  TreeDescription trees;
  size_t next_member = 0;
  for (size_t i = 0; i < features.size(); ++i) {
    TreeDescription::Node node{numbered("nodes_modes", modes[i], Test::kMember),
                               features[i],
                               thresholds[i],
                               missing[i] != 0,
                               position(true_ids[i], true_leaves[i] != 0),
                               position(false_ids[i], false_leaves[i] != 0)};
    if (node.test == Test::kMember) {
      require(next_member < members.size(), "'membership_values' has no set for node {}", i);
      for (; next_member < members.size() && !std::isnan(members[next_member]); ++next_member) {
        node.members.push_back(members[next_member]);
      }
      ++next_member;
    }
    trees.nodes.push_back(std::move(node));
  }
  for (size_t i = 0; i < targets.size(); ++i) trees.nodes.push_back({.votes = {{targets[i], weights[i]}}});
  for (const int64_t root : attributes.get<Ints>("tree_roots")) trees.roots.push_back(position(root, false));
  return trees;
}

class TreeModel : public Predictor {
 protected:
  void set_trees(const TreeDescription& trees) {
    forest_ = Forest(trees);
    score_count_ = trees.target_count;
    feature_count_ = forest_.feature_count();
    allows_more_features_ = true;
    cost_ = 4 * forest_.cost();
  }

  /// One value stands for all the targets.
  void read_base_values(AttributeReader& attributes) {
    base_ = find_numbers(attributes, {"base_values", "base_values_as_tensor"});
    require(base_.size() <= 1 || std::ssize(base_) == score_count_,
            "there are {} targets, but {} base values", score_count_, base_.size());
  }

  void predict(const FeatureRows& rows, double* scores, int64_t* /*classes*/) const override {
    forest_.predict(rows, scores);
    if (base_.empty()) return;
    for (double* score = scores; score < scores + rows.count * score_count_;) {
      for (const double base : base_) *score++ += base;
    }
  }

 private:
  Forest forest_;
  std::vector<double> base_;
};

class TreeEnsemble final : public TreeModel {
 public:
  explicit TreeEnsemble(AttributeReader& attributes) {
    const auto read_enum = [&](std::string_view name, int64_t fallback, auto last) {
      return numbered(name, static_cast<double>(attributes.get<int64_t>(name, fallback)), last);
    };
    TreeDescription trees = read_trees_with_positions(attributes);
    trees.target_count = attributes.get<int64_t>("n_targets", 1);
    trees.aggregate = read_enum("aggregate_function", 1, Aggregate::kMax);
    transform_ = read_enum("post_transform", 0, PostTransform::kProbit);
    set_trees(trees);
  }

  void infer(ShapeContext& context) const override {
    TreeModel::infer(context);
    context.set_dtype(0, context.dtype(0));
  }
};

class TreeEnsembleRegressor final : public TreeModel {
 public:
  explicit TreeEnsembleRegressor(AttributeReader& attributes) {
    TreeDescription trees = read_trees_with_ids(attributes, "target");
    trees.target_count = attributes.get<int64_t>("n_targets", 1);
    trees.aggregate = attributes.choice<Aggregate>("aggregate_function", {{"SUM", Aggregate::kSum},
                                                                          {"AVERAGE", Aggregate::kAverage},
                                                                          {"MIN", Aggregate::kMin},
                                                                          {"MAX", Aggregate::kMax}});
    transform_ = read_post_transform(attributes);
    set_trees(trees);
    read_base_values(attributes);
  }
};

/// With two labels and votes for only one of them, the votes are the second label's score: its probability if
/// none is negative and no transform expects a margin, and else its margin.
class TreeEnsembleClassifier final : public TreeModel {
 public:
  explicit TreeEnsembleClassifier(AttributeReader& attributes) {
    labels_ = get_list(attributes, {"classlabels_strings", "classlabels_int64s"});
    TreeDescription trees = read_trees_with_ids(attributes, "class");
    trees.target_count = labels_->size();
    transform_ = read_post_transform(attributes);
    set_trees(trees);
    read_base_values(attributes);
    if (score_count_ != 2) return;

    std::array<bool, 2> has_votes{};
    is_probability_ = transform_ == PostTransform::kNone || transform_ == PostTransform::kProbit;
    for (const TreeDescription::Node& node : trees.nodes) {
      for (const TreeDescription::Vote& vote : node.votes) {
        has_votes[vote.target] = true;
        is_probability_ &= vote.weight >= 0;
      }
    }
    if (has_votes[0] != has_votes[1]) only_class_ = has_votes[0] ? 0 : 1;
  }

 private:
  void predict(const FeatureRows& rows, double* scores, int64_t* classes) const override {
    TreeModel::predict(rows, scores, classes);
    for (int64_t row = 0; row < rows.count; ++row, scores += score_count_) {
      if (!only_class_) {
        classes[row] = best_class(scores);
        continue;
      }
      // Rounded first, so that half of the votes is a tie although each weight was rounded.
      const double score = static_cast<float>(scores[*only_class_]);
      const double opposite = is_probability_ ? 1 - score : -score;
      classes[row] = score > opposite ? 1 : 0;
      // Votes that name the second label are already in its place.
      if (only_class_ == 0) std::ranges::copy(std::array{opposite, score}, scores);
    }
  }

  std::optional<int> only_class_;
  bool is_probability_ = false;
};

const OpRegistration kRegistration{
    {"TreeEnsemble", make_op<TreeEnsemble>, {PrecisionRole::kKept}, kMlDomain},
    {"TreeEnsembleClassifier", make_op<TreeEnsembleClassifier>, {PrecisionRole::kKept}, kMlDomain},
    {"TreeEnsembleRegressor", make_op<TreeEnsembleRegressor>, {PrecisionRole::kKept}, kMlDomain},
};

}  // namespace
}  // namespace sardonyx
