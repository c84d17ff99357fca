#pragma once

#include <array>

#include "ops/core/op.h"

namespace sardonyx {

/// A function from 8-bit codes to 8-bit codes, as a table. Signed codes count as their bytes.
class LookUp final : public Op {
 public:
  using Table = std::array<uint8_t, 256>;

  LookUp(const Table& table, DType dtype) : table(table), dtype(dtype) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Table table;
  /// That of the result.
  const DType dtype;
};

}  // namespace sardonyx
