#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "base/platform/mutex.h"
#include "graph/graph.h"
#include "ops/random/twister.h"

namespace sardonyx {

/// Values in [0, 1), or values with mean 0 and variance 1.
enum class Distribution : uint8_t { kUniform, kNormal };

/// A node's stream of numbers, which concurrent runs share. The standard library's distributions differ from
/// one platform to the next, so they are not used; a seed gives what it gives in NumPy's RandomState.
class Generator {
 public:
  /// Whether a stream without a seed of its own starts anew when set_seed() is called later.
  enum class Restart : uint8_t { kNever, kOnSetSeed };

  Generator(const Node& node, std::optional<double> seed, Restart restart);

  /// The most values in one block.
  static constexpr int64_t kBlock = 1024;
  /// Gets the values from number `first` on, and may change them. It runs under a Mutex, so it must not poll.
  using BlockReader = FunctionRef<void(int64_t first, std::span<double> values)>;

  /// Hands the next `count` values of the stream to `read`, in blocks that stay in the cache.
  void draw(Distribution distribution, int64_t count, BlockReader read) const;

 private:
  void follow_process_seed() const;

  /// It keeps apart the streams of nodes that share the process's seed.
  std::string name_;
  bool restarts_;
  mutable Mutex mutex_;
  mutable Twister engine_;
  /// How many calls of set_seed() the stream has seen.
  mutable uint64_t seen_calls_ = 0;
};

}  // namespace sardonyx
