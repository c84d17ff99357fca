#pragma once

#include <cstddef>
#include <memory>

namespace sardonyx {

inline constexpr size_t kCacheLine = 64;

/// Uninitialised memory aligned to a cache line. Large blocks come straight from the system, on huge pages
/// where it grants them, and go back to it when freed. Throws std::bad_alloc.
std::shared_ptr<void> allocate(size_t bytes);

}  // namespace sardonyx
