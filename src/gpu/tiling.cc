#include "gpu/tiling.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"

namespace sardonyx::gpu {
namespace {

double real(int64_t value) { return static_cast<double>(value); }

int64_t tile_count(const ProductSize& size, const TiledJob::Tile& tile) {
  return ceil_div(size.rows, tile.rows) * ceil_div(size.columns, tile.columns);
}

// Rough costs in microseconds, for one processor of an H100. They follow from its published rates.
constexpr double kLaunch = 2;
/// Our instructions reach about 60% of the rate that the libraries' do.
constexpr double kOwnMultiplyAdd = 5e-7;
constexpr double kLibraryMultiplyAdd = 3e-7;
constexpr double kByteFromCache = 2e-5;
constexpr double kByteOfMemory = 4e-5;

double tiled_microseconds(const ConvProblem& problem, Tiling tiling, const GpuFeatures& gpu) {
  const ProductSize size(problem);
  const TiledJob::Tile& tile = TiledJob::kTiles[tiling.tile];
  const double turns = real(ceil_div(tile_count(size, tile) * tiling.parts, gpu.processors));
  const double depth = real(ceil_div(ceil_div(size.depth, TiledJob::kStep), tiling.parts) * TiledJob::kStep);
  const double results = tile.rows * tile.columns;
  const double sums =
      depth * std::max(results * kOwnMultiplyAdd, 2 * (tile.rows + tile.columns) * kByteFromCache);
  const double ending = results * (problem.finish.has_addend || tiling.parts > 1 ? 4 : 2) * kByteOfMemory;
  return (tiling.parts > 1 ? 2 : 1) * kLaunch + turns * (sums + ending);
}

/// With a pass over the result.
double library_microseconds(const ConvProblem& problem, const GpuFeatures& gpu) {
  const ProductSize size(problem);
  // Blackwell's own instructions double the libraries' lead.
  const double multiply_add = gpu.capability >= 100 ? kLibraryMultiplyAdd / 2 : kLibraryMultiplyAdd;
  const double result = real(size.depth) * multiply_add + (problem.finish.has_addend ? 8 : 6) * kByteOfMemory;
  return 3 * kLaunch + real(size.rows * size.columns) / gpu.processors * result;
}

}  // namespace

ProductSize::ProductSize(const ConvProblem& problem)
    : rows(problem.batch * problem.output[0] * problem.output[1]),
      columns(problem.filters),
      depth(problem.kernel[0] * problem.kernel[1] * problem.channels) {}

bool suits_tiles(const ConvProblem& problem, const GpuFeatures& gpu) {
  // These leave room in 32 bits for a tile that reaches beyond the end.
  constexpr double kMostElements = 1 << 30;
  constexpr int64_t kLongest = 1 << 22;
  if (!gpu.has_asynchronous_copies() || problem.type == Type::kFloat32 || problem.groups != 1 ||
      problem.spatial_rank != 2 || problem.is_transposed || problem.is_channels_first ||
      problem.filters % kPack != 0)
    return false;
  double padded = real(problem.batch * problem.channels);
  for (int axis = 0; axis < 2; ++axis) {
    if (std::min(problem.pads_begin[axis], problem.pads_end[axis]) < 0) return false;
    const double window = real(problem.kernel[axis]) * real(problem.dilations[axis]);
    padded *=
        std::max({real(problem.input[axis]) + real(problem.pads_begin[axis]) + real(problem.pads_end[axis]),
                  real(problem.strides[axis]), window});
  }
  const ProductSize size(problem);
  return std::max(size.columns, size.depth) < kLongest &&
         std::max({padded, real(size.rows * size.columns), real(size.columns * size.depth)}) < kMostElements;
}

std::vector<Tiling> tilings_of(const ConvProblem& problem, const GpuFeatures& gpu) {
  const ProductSize size(problem);
  const int64_t steps = ceil_div(size.depth, TiledJob::kStep);
  const auto usable = static_cast<int>(problem.channels % kPack == 0 ? std::size(TiledJob::kTiles) : 1);
  std::vector<Tiling> tilings;
  for (int tile = 0; tile < usable; ++tile) {
    tilings.push_back({tile, 1});
    // Parts pay only where there are too few tiles to fill the GPU.
    const int64_t most_parts =
        std::min(steps / 2, 3 * gpu.processors / tile_count(size, TiledJob::kTiles[tile]));
    for (const int wanted : {2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      const auto parts = static_cast<int>(ceil_div(steps, ceil_div(steps, wanted)));
      if (wanted <= most_parts && parts > tilings.back().parts) tilings.push_back({tile, parts});
    }
  }
  std::ranges::stable_sort(tilings, {},
                           [&](Tiling tiling) { return tiled_microseconds(problem, tiling, gpu); });
  return tilings;
}

bool promises_to_beat_library(const ConvProblem& problem, Tiling tiling, bool with_pass,
                              const GpuFeatures& gpu) {
  // At the bare sums, the libraries are taken to be the better.
  return with_pass && tiled_microseconds(problem, tiling, gpu) < library_microseconds(problem, gpu);
}

}  // namespace sardonyx::gpu
