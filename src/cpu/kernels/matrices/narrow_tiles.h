#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"

// Float tiles whose panels are stored in 16 bits. They give the bits of Kernels::float_tiles.
namespace sardonyx::cpu {

/// One tile of a product. Its panels are whole, and have the usual width.
struct NarrowTile {
  /// Each has `depth` floats from `shift` on.
  const float* const* rows;
  int64_t row_count;
  int64_t shift;
  int64_t depth;
  /// What follows them is prefetched, but never read.
  const uint16_t* panels;
  /// Whether there are panels_together() of them, rather than one.
  bool joins;
  /// If not null, the panel is also written here as floats, for the tiles of further rows. This tile then has
  /// too many rows to join panels.
  float* widened;
};

/// The functions are null where widening is slow.
struct NarrowTiles {
  /// Returns whether widening would give the floats' bits back.
  bool (*narrow)(const float* in, int64_t count, uint16_t* out) = nullptr;
  /// For whole vectors.
  void (*widen)(const uint16_t* in, int64_t count, float* out) = nullptr;
  void (*multiply)(const NarrowTile&, const Destination&) = nullptr;
};

}  // namespace sardonyx::cpu
