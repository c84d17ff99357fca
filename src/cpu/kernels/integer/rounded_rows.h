#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"

// Products of 8-bit weights with rows of floats, each of which is first rounded to signed bytes with a scale
// of its own. The weights take a byte each on every instruction set, and the sums are exact.
namespace sardonyx::cpu {

/// A part of a word that must be multiplied apart from the rest, lest a 16-bit sum saturate.
struct SpareWord {
  int32_t position;
  int32_t codes;
};

struct RoundedRow {
  /// Both have room for the row's words, rounded up to whole vectors.
  int32_t* words;
  SpareWord* spares;
  int64_t spare_count;
  /// If spares would be too many: for each word, the bits of the weights that are to be flipped. They lie in
  /// the memory of the spares. Otherwise null.
  const int32_t* flips;
  /// Of all its codes.
  int32_t sum;
  /// What flipped weights take away from each of the row's sums.
  int32_t shortfall;
  /// NaN for a row that is not finite.
  float scale;
};

/// Whole panels of weights, of which the last may have idle columns.
struct WeightPanels {
  /// [panels, depth, kRoundedPanelVectors * lanes]
  const Word* words;
  /// In words.
  int64_t depth;
  int64_t columns;
  /// One for each column of the panels.
  const int32_t* zeros;
  const float* scales;
};

inline constexpr int kRoundedPanelVectors = 4;

struct RoundedRowKernels {
  /// Whether the bytes of the weights are signed.
  bool has_signed_weights;
  /// The bits of each word of weights that are stored flipped.
  uint32_t flipped_bits;
  /// Fills in all of `out` but its pointers.
  void (*round_row)(const float* values, int64_t length, RoundedRow& out);
  /// `out` does not clamp. Going backwards gives the same results, but starts with the panels that a product
  /// in the other direction has left in the cache.
  void (*multiply)(const RoundedRow* rows, int64_t count, const WeightPanels& weights, const Destination& out,
                   bool goes_backwards);
};

}  // namespace sardonyx::cpu
