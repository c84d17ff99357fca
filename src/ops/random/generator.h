#pragma once

#include <optional>
#include <random>
#include <string>

#include "base/platform/mutex.h"
#include "graph/graph.h"

namespace sardonyx {

/// A node's stream of numbers, which concurrent runs share. The standard library's distributions differ from
/// one platform to the next, so they are not used; a seed gives what it gives in NumPy's RandomState.
class Generator {
 public:
  /// Whether a stream without a seed of its own starts anew when set_seed() is called later.
  enum class Restart : uint8_t { kNever, kOnSetSeed };

  Generator(const Node& node, std::optional<double> seed, Restart restart);

  /// float64 values in [0, 1).
  Tensor uniform(const Shape& shape) const;
  /// float64 values with mean 0 and variance 1.
  Tensor normal(const Shape& shape) const;

 private:
  void follow_process_seed() const;
  double next() const;

  /// It keeps apart the streams of nodes that share the process's seed.
  std::string name_;
  bool restarts_;
  mutable Mutex mutex_;
  mutable std::mt19937 engine_;
  /// How many calls of set_seed() the stream has seen.
  mutable uint64_t seen_calls_ = 0;
};

}  // namespace sardonyx
