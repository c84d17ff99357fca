#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// The permutation [0, 2, ..., rank - 1, 1].
Ints to_channels_last(size_t rank);
/// The permutation [0, rank - 1, 1, ..., rank - 2].
Ints to_channels_first(size_t rank);

class Transpose final : public Op {
 public:
  explicit Transpose(AttributeReader& attributes) : perm_(attributes.find<Ints>("perm")) {}

  /// The input axis of each output axis. Throws unless the attribute is a permutation of `rank` axes.
  Ints perm(size_t rank) const;

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

 private:
  std::optional<Ints> perm_;
};

}  // namespace sardonyx
