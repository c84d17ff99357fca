#pragma once

#include <unordered_set>

#include "graph/graph.h"

namespace sardonyx {

/// The values that come from a graph's inputs through plain arithmetic alone. Nothing bounds their range, but
/// the constants that meet them tell when they are in units that 16 bits cannot hold: a price, a date.
class RawFeatures {
 public:
  enum class Step {
    kNone,
    /// It takes off a large mean, and so leaves values that may still be large.
    kCentres,
    /// It brings those to a usual size.
    kStandardises,
    /// Any other shift, scale or norm that needs its operand unrounded.
    kAdjusts,
  };

  explicit RawFeatures(const Graph& graph);

  bool contains(const Wire* wire) const { return raw_.contains(wire); }
  /// What a node does towards standardising such values.
  Step step_of(const Node& node) const;

 private:
  Step step_of_shift(const Node& node) const;
  Step step_of_scale(const Node& node) const;

  std::unordered_set<const Wire*> raw_;
};

}  // namespace sardonyx
