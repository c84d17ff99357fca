#pragma once

#include "ops/attention/state_update.h"
#include "ops/core/op.h"
#include "ops/core/stateful.h"

namespace sardonyx {

/// Attention whose keys and values are summed into a state of a fixed size, one token after another.
class LinearAttention final : public FloatOp, public Stateful {
 public:
  struct HeadCounts {
    int64_t query;
    int64_t key;
    /// Each of these has a state.
    int64_t value;
    int64_t output;
  };

  /// The loops that a provider may replace.
  struct Arithmetic {
    void (*update_state)(const StateUpdate&);
    /// out = the sum of weights[i] * row i
    void (*weigh_rows)(const float* weights, const float* rows, int64_t pitch, int64_t count, int64_t length,
                       float* out);
  };

  explicit LinearAttention(AttributeReader& attributes);

  std::vector<StateLink> state_links() const override;
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  void compute_with(const Arithmetic& arithmetic, KernelContext& context) const;

 private:
  struct Rule {
    bool decays;
    bool corrects;
  };

  Rule rule_;
  float scale_;
  HeadCounts heads_{};
};

}  // namespace sardonyx
