#pragma once

#include <algorithm>

#include "ops/core/op.h"
#include "ops/core/stateful.h"

namespace sardonyx {

/// One head's rows in a cache: those that the past supplies, any zeros, the fresh ones, and zeros for ever.
struct CacheRows {
  /// Rows that lie `pitch_bytes` apart. Zeros have no data.
  struct Run {
    const std::byte* data;
    int64_t count;
  };

  /// Rows that all lie in one place.
  static CacheRows at(const std::byte* data, int64_t pitch_bytes) {
    return {.pitch_bytes = pitch_bytes, .past = data, .past_end = INT64_MAX};
  }

  /// The longest run that starts at `begin` and does not pass `end`.
  Run run(int64_t begin, int64_t end) const {
    if (begin < past_end) return {past + begin * pitch_bytes, std::min(end, past_end) - begin};
    if (begin < fresh_begin) return {nullptr, std::min(end, fresh_begin) - begin};
    if (begin < fresh_end)
      return {fresh + (begin - fresh_begin) * pitch_bytes, std::min(end, fresh_end) - begin};
    return {nullptr, end - begin};
  }

  /// The rows must be adjacent. `out` may lie in the past, at or before the row `begin`.
  void copy(int64_t begin, int64_t end, std::byte* out) const;

  int64_t pitch_bytes;
  const std::byte* past;
  int64_t past_end;
  const std::byte* fresh = nullptr;
  int64_t fresh_begin = 0;
  int64_t fresh_end = 0;
};

/// The inputs of a WriteCache. Without `starts`, the fresh rows follow all those of the past.
struct CacheUpdate {
  /// Throws unless the fresh rows fit a cache of that length, and that is as long as `least_length` asks.
  void check(int64_t length) const;
  CacheRows rows(int64_t sample, int64_t head) const;
  /// Each sample's rows from `drops[sample]` on, or else from the first. If `present` is the past's memory,
  /// only what changes is written.
  void write(Tensor& present, ThreadPool& pool, const int64_t* drops = nullptr) const;

  const Tensor& fresh;
  const Tensor* past;
  const Tensor* starts;
  const Tensor* least_length;
};

/// Writes fresh keys or values into a cache, [batch, head, position, feature]. The rows after them are zeros,
/// or stay as they were if the cache is updated in place.
class WriteCache final : public Op, public Stateful {
 public:
  enum Input : uint8_t {
    kFresh,
    /// Optional.
    kPast,
    /// int64: where each sample's fresh rows go.
    kStarts,
    /// int64: the least length of the result, which is otherwise that of the past. Optional.
    kLength,
    /// int64: how many of each sample's first rows are then dropped. With these, the fresh rows need not fit.
    kDrops,
  };

  std::vector<StateLink> state_links() const override { return {{kPast, 0}}; }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
};

}  // namespace sardonyx
