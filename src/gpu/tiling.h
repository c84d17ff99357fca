#pragma once

#include <compare>
#include <vector>

#include "gpu/backend.h"

// How a layer is cut up for a TiledJob, and how long that is expected to take.
namespace sardonyx::gpu {

/// A convolution as the product that a TiledJob sees.
struct ProductSize {
  explicit ProductSize(const ConvProblem& problem);

  int64_t rows, columns, depth;
};

struct Tiling {
  /// An index into TiledJob::kTiles.
  int tile;
  /// Of the depth. None is empty.
  int parts;
};

bool suits_tiles(const ConvProblem& problem, const GpuFeatures& gpu);

/// For a problem that suits tiles. The most promising comes first.
std::vector<Tiling> tilings_of(const ConvProblem& problem, const GpuFeatures& gpu);

/// `with_pass` says whether the library needs a pass over the result, and the tiles do not.
bool promises_to_beat_library(const ConvProblem& problem, Tiling tiling, bool with_pass,
                              const GpuFeatures& gpu);

}  // namespace sardonyx::gpu
