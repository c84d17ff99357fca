#include "ops/fused/look_up.h"

#include <algorithm>

namespace sardonyx {

void LookUp::infer(ShapeContext& context) const {
  context.set_dtype(0, dtype);
  context.set_shape(0, context.shape(0));
}

void LookUp::compute(KernelContext& context) const {
  const Tensor& codes = context.input(0);
  std::transform(codes.bytes(), codes.bytes() + codes.size(), context.output().bytes(),
                 [&](std::byte code) { return std::byte{table[std::to_integer<size_t>(code)]}; });
}

}  // namespace sardonyx
