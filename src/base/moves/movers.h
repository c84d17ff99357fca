#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

// Functions that copy a unit of memory, with its size known well enough to need no call or loop.
namespace sardonyx {

/// What a copy moves in one piece: an element, or several that are adjacent on both sides.
struct Unit {
  int64_t bytes;
  bool holds_strings;
};

template <size_t kBytes>
struct ExactMover {
  void operator()(const std::byte* from, std::byte* to) const { std::memcpy(to, from, kBytes); }
  static constexpr int64_t bytes = kBytes;
};

/// For more than kBytes and at most twice as many, as two moves that may overlap.
template <size_t kBytes>
struct PairMover {
  void operator()(const std::byte* from, std::byte* to) const {
    std::memcpy(to, from, kBytes);
    std::memcpy(to + bytes - kBytes, from + bytes - kBytes, kBytes);
  }
  int64_t bytes;
};

struct GeneralMover : Unit {
  void operator()(const std::byte* from, std::byte* to) const {
    if (holds_strings) {
      std::copy_n(reinterpret_cast<const std::string*>(from), bytes / sizeof(std::string),
                  reinterpret_cast<std::string*>(to));
    } else {
      std::memcpy(to, from, bytes);
    }
  }
};

/// Calls body(move), where move(from, to) copies one unit of `move.bytes`. The unit must not be empty.
template <class Body>
void with_mover(Unit unit, const Body& body) {
  const int64_t bytes = unit.bytes;
  if (unit.holds_strings || bytes > 64) return body(GeneralMover{unit});
  if (bytes == 1) return body(ExactMover<1>{});
  if (bytes == 2) return body(ExactMover<2>{});
  if (bytes == 4) return body(ExactMover<4>{});
  if (bytes == 8) return body(ExactMover<8>{});
  if (bytes < 4) return body(PairMover<2>{bytes});
  if (bytes < 8) return body(PairMover<4>{bytes});
  if (bytes <= 16) return body(PairMover<8>{bytes});
  if (bytes <= 32) return body(PairMover<16>{bytes});
  body(PairMover<32>{bytes});
}

}  // namespace sardonyx
