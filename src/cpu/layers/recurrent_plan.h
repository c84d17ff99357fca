#pragma once

#include <span>

#include "cpu/product/row_product.h"
#include "ops/recurrent/recurrent.h"

// The steps of RNN, GRU and LSTM. One product projects the inputs of many steps, and each step adds its
// recurrence to that.
namespace sardonyx::cpu {

struct DirectionProducts {
  const RowProduct* projection;
  const RowProduct* recurrence;
  /// A GRU's candidate needs the reset gate first, so its recurrence is a product of its own.
  const RowProduct* candidate = nullptr;
};

/// Whether all its activations have vector kernels.
bool has_vector_gates(const Recurrent& op);

/// A layer fitted to shapes. Each task takes some samples through all steps of one direction, so tasks never
/// wait for one another.
class RecurrentPlan {
 public:
  /// `product_scratch` is the greatest RowProduct::scratch_words().
  RecurrentPlan(const Kernels& kernels, const Recurrent& op, const RecurrentLayout& layout, int threads,
                int64_t product_scratch);

  int64_t scratch_words() const;
  void run(std::span<const DirectionProducts> products, const KernelContext& context) const;

 private:
  class Sweep;

  int64_t tasks() const { return parts_ * layout_.directions; }
  int64_t sweep_words() const;

  const Kernels& kernels_;
  const Recurrent& op_;
  RecurrentLayout layout_;
  int threads_;
  int64_t product_words_;
  /// Of the batch.
  int64_t parts_;
  /// With fewer tasks than threads, all threads first project all steps. Otherwise each task projects a few
  /// steps at a time, whose gates stay in the cache.
  bool shares_projection_;
  int64_t projected_steps_;
  int64_t gates_pitch_;
  int64_t gates_words_;
  int64_t state_words_;
};

}  // namespace sardonyx::cpu
