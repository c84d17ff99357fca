#include "cpu/product/sparse_product.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>

#include "cpu/kernels/float/sparse_tiles.h"
#include "cpu/product/gemm.h"

namespace sardonyx::cpu {
namespace {

// The weights of a piece leave a third of the smallest first-level cache to the rows and sums that pass.
constexpr int64_t kWeightsOfPiece = 5120;
constexpr int64_t kLeastSegment = 32;
// Fewer would not repay even the look at their density.
constexpr int64_t kLeastProducts = 1 << 16;
constexpr int64_t kMostPieces = 32;
constexpr int64_t kCarriedSums = 16384;

int64_t usual_panel_width(const Kernels& kernels) {
  return int64_t{kernels.float_tiles.usual_panel_vectors} * kernels.lanes;
}

/// One block of a product's depth, cut into pieces, and its panels, taken in groups.
class SparseBlock {
 public:
  SparseBlock(const Kernels& kernels, const PanelOperands& job)
      : tiles_(*kernels.sparse_tiles),
        job_(job),
        width_(usual_panel_width(kernels)),
        panels_(job.columns / width_),
        groups_(ceil_div(panels_ - 1, tiles_.usual_panels)),
        depth_(job.segment_count * job.segment_length) {
    const int64_t most_length = std::min<int64_t>(kWeightsOfPiece / (tiles_.usual_panels * width_), 64);
    const int64_t cuts = ceil_div(job.segment_length, most_length);
    if (cuts * job.segment_count > kMostPieces) return;
    const int64_t length = std::min(round_up(ceil_div(job.segment_length, cuts), 8), most_length);
    for (int64_t segment = 0; segment < job.segment_count; ++segment) {
      for (int64_t skip = 0; skip < job.segment_length; skip += length) {
        pieces_[piece_count_++] = {.position = job.shift + job.segment_offsets[segment] + skip,
                                   .first_weight = (segment * job.segment_length + skip) * width_,
                                   .length = std::min(length, job.segment_length - skip)};
      }
    }
  }

  /// Looks at a few pieces, spread over the rows and the depth, so that dense rows cost next to nothing.
  bool seems_sparse() const {
    constexpr int64_t kSamples = 8;
    if (piece_count_ == 0) return false;
    int64_t non_zeros = 0;
    int64_t seen = 0;
    for (int64_t i = 0; i < kSamples; ++i) {
      const Piece& piece = pieces_[i * 3 % kSamples * piece_count_ / kSamples];
      uint64_t bits = 0;
      non_zeros += tiles_.find_non_zeros(job_.rows + (2 * i + 1) * job_.row_count / (2 * kSamples), 1,
                                         piece.position, piece.length, &bits);
      seen += piece.length;
      if (non_zeros == seen && i > 0) return false;
    }
    return static_cast<double>(non_zeros) <= most_density() * static_cast<double>(seen);
  }

  void multiply(const Destination& out) const {
    // It is too large for the stack of a caller's thread, which may have only 128 KiB.
    thread_local const auto workspace = std::make_unique_for_overwrite<Workspace>();
    auto& [sums, non_zeros] = *workspace;
    const int64_t most_rows =
        std::min(kCarriedSums / (ceil_div(panels_, groups_) * width_), PanelLayout::kMostRows);
    const int64_t parts = ceil_div(job_.row_count, most_rows);
    for (int64_t part = 0; part < parts; ++part)
      multiply_rows(share_of(job_.row_count, parts, part), out, non_zeros.data(), sums.data());
  }

 private:
  struct Workspace {
    alignas(64) std::array<float, kCarriedSums> sums;
    std::array<uint64_t, kMostPieces * PanelLayout::kMostRows> non_zeros;
  };

  struct Piece {
    /// In a row.
    int64_t position;
    /// In a panel.
    int64_t first_weight;
    int64_t length;
  };

  double most_density() const {
    // Few rows wait for their weights, which memory delivers faster in order than with gaps.
    constexpr double kMostForFewRows = 0.25;
    constexpr double kMostForSeveralRows = 0.5;
    if (job_.row_count <= 3) return kMostForFewRows;
    // Narrow groups load more for each multiply-add, and few columns share the cost of finding the zeros.
    constexpr double kCostOfFewPanels = 0.1;
    const double most = tiles_.most_density - (panels_ < tiles_.usual_panels ? kCostOfFewPanels : 0);
    return job_.row_count < 12 ? std::min(most, kMostForSeveralRows) : most;
  }

  void multiply_rows(Range rows, const Destination& out, uint64_t* non_zeros, float* sums) const {
    const float* const* left = job_.rows + rows.begin;
    // Weights that no row needs are not even prefetched.
    std::array<uint64_t, kMostPieces> needed{};
    for (int64_t i = 0; i < piece_count_; ++i) {
      uint64_t* bits = non_zeros + i * rows.size();
      tiles_.find_non_zeros(left, rows.size(), pieces_[i].position, pieces_[i].length, bits);
      needed[i] = std::accumulate(bits, bits + rows.size(), uint64_t{0}, std::bit_or());
    }
    const int64_t panel_step = depth_ * width_;
    for (int64_t group = 0; group < groups_; ++group) {
      const Range panels = share_of(panels_, groups_, group);
      const float* weights = job_.panel + panels.begin * panel_step;
      const float* following = panels.end < panels_ ? job_.panel + panels.end * panel_step : job_.upcoming;
      const Destination part = out.at(rows.begin, panels.begin * width_);
      for (int64_t i = 0; i < piece_count_; ++i) {
        const bool is_last = i + 1 == piece_count_;
        tiles_.multiply({.rows = left,
                         .row_count = rows.size(),
                         .position = pieces_[i].position,
                         .non_zeros = non_zeros + i * rows.size(),
                         .panel = weights + pieces_[i].first_weight,
                         .panel_step = panel_step,
                         .panels = panels.size(),
                         .upcoming = is_last ? following : weights + pieces_[i + 1].first_weight,
                         .upcoming_rows = needed[is_last ? 0 : i + 1],
                         .sums = sums,
                         .is_first = i == 0,
                         .out = is_last ? &part : nullptr});
      }
    }
  }

  const SparseTiles& tiles_;
  const PanelOperands& job_;
  int64_t width_;
  int64_t panels_;
  int64_t groups_;
  int64_t depth_;
  std::array<Piece, kMostPieces> pieces_;
  /// Zero if they would be too many.
  int64_t piece_count_ = 0;
};

}  // namespace

bool suits_sparse_product(const Kernels& kernels, int64_t segment_length, int64_t columns) {
  return segment_length >= kLeastSegment &&
         columns >= kernels.sparse_tiles->least_panels * usual_panel_width(kernels);
}

bool multiply_if_sparse(const Kernels& kernels, const PanelOperands& job, const Destination& out) {
  if (!suits_sparse_product(kernels, job.segment_length, job.columns) ||
      job.row_count * job.segment_count * job.segment_length * job.columns < kLeastProducts)
    return false;
  const SparseBlock block(kernels, job);
  if (!block.seems_sparse()) return false;
  // Such a bias would let the sign of a zero sum through.
  const auto is_minus_zero = [](float x) { return x == 0 && std::signbit(x); };
  if (std::any_of(out.bias, out.bias + job.columns, is_minus_zero)) return false;
  block.multiply(out);
  return true;
}

}  // namespace sardonyx::cpu
