#pragma once

#include "ops/core/op.h"

namespace sardonyx {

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
