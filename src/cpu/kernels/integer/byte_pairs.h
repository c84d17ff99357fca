#pragma once

#include "cpu/kernels/bytes/bytes.h"

// Exact products on x86's multiplication of pairs of bytes, whose sums have only 16 bits. No unsigned input
// can overflow such a sum if its positive weights add up to at most 128, and so do its negative ones. What a
// weight has beyond that is split off as a *spare*, which is multiplied apart. Trained layers need few
// spares.
namespace sardonyx::cpu {

/// One vector of columns in a panel of shorts, and where its bytes and its spares go.
struct WeightSplit {
  /// It has two words for each of `bytes`.
  const Word* shorts;
  /// Of both panels.
  int64_t pitch;
  int64_t segments;
  /// In words of bytes.
  int64_t segment_length;
  /// 1 or 2: how many adjacent words of a segment share their 16-bit sums. With 2, a product is faster, but
  /// needs more spares.
  int words_together;
  /// Both are null if the spares are only to be counted.
  Word* bytes;
  Word* spares;
};

struct PanelSpares {
  int words_together;
  const Word* spares;
  /// The number of the first spare of each of the panel's vectors, and of the vector after them.
  const int64_t* starts;
};

struct BytePairKernels {
  /// Their panels are as wide as those of Int8Kernels.
  Tiles tiles;
  /// The size of one spare.
  int64_t spare_words;
  /// Returns the number of spares.
  int64_t (*split)(const WeightSplit&);
  /// The words of the left operand are unsigned bytes.
  void (*multiply_panel)(const PanelOperands&, const PanelSpares&, const Requantization&, const PanelPlace&);
};

}  // namespace sardonyx::cpu
