#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/platform/thread_pool.h"

namespace sardonyx {

/// A keyed hash that is as fast as memory: a tree of NH, the universal hash of UMAC, on 64-bit words. Whoever
/// does not know the secret cannot make two messages agree, except with a chance of about 2^-62.
class Digest {
 public:
  using Sum = std::array<uint64_t, 2>;
  /// Threads share out a part of the message in pieces of this size.
  static constexpr size_t kPiece = size_t{1} << 18;

  Digest(std::string_view secret, ThreadPool& pool);

  /// Adds a part. Where one part ends and the next begins is part of the message.
  void add(std::span<const std::byte> bytes);
  /// `also` sees each piece while it is in the cache, on any thread.
  void add(std::span<const std::byte> bytes, FunctionRef<void(std::span<const std::byte> piece)> also);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }
  Sum sum() const;

 private:
  /// Writes a sum for each block of the bytes, and returns how many.
  size_t compress(std::span<const std::byte> bytes, size_t level, Sum* sums) const;

  /// A block's worth for each level of the tree.
  std::shared_ptr<const std::vector<uint64_t>> key_;
  ThreadPool* pool_;
  /// For each part, its length and then the sums of its pieces.
  std::vector<Sum> sums_;
};

}  // namespace sardonyx
