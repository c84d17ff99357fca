#pragma once

#include <optional>
#include <vector>

#include "cpu/kernels/integer/byte_pairs.h"
#include "cpu/product/direct_product.h"

namespace sardonyx::cpu {

/// A layer's weights as the bytes and the spares of byte_pairs.h.
class PairedWeights {
 public:
  /// Gives a panel of a group. It may use `room` for that, and is called on any thread.
  using ShortPanels = FunctionRef<const Word*(int64_t group, int64_t panel, std::vector<Word>& room)>;

  /// `shorts` needs no data, and each of its `segments` has an even number of words. Nothing if so many
  /// spares are needed that the shorts are faster.
  static std::optional<PairedWeights> of(const Kernels& kernels, const DirectWeights& shorts,
                                         int64_t segments, ShortPanels panels, ThreadPool& pool,
                                         WeightMemory& memory);

  const DirectWeights& bytes() const { return bytes_; }
  void multiply(const DirectProduct::Task& task, const Requantization& job) const;

 private:
  PairedWeights(const BytePairKernels& kernels, DirectWeights bytes)
      : kernels_(&kernels), bytes_(std::move(bytes)) {}

  const BytePairKernels* kernels_;
  DirectWeights bytes_;
  int words_together_ = 1;
  /// Null if there are none.
  PackedFloats spares_;
  /// As in PanelSpares, for the vectors of one group after another.
  Ints starts_;
};

}  // namespace sardonyx::cpu
