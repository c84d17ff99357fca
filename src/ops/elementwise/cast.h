#pragma once

#include "base/convert.h"
#include "ops/core/op.h"

namespace sardonyx {

class Cast final : public Op {
 public:
  explicit Cast(DType to, Rounding rounding = {}) : to(to), rounding(rounding) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const DType to;
  const Rounding rounding;
};

/// convert_into(), for numbers.
void convert_in_parallel(const Tensor& from, Tensor& to, ThreadPool& pool, const Rounding& rounding = {});

}  // namespace sardonyx
