#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// Gather from a table that is quantised in blocks: element = (code - zero point) * scale.
class GatherBlockQuantized final : public Op {
 public:
  enum Input : uint8_t { kCodes, kIndices, kScales, kZeroPoints };

  struct Settings {
    int64_t gather_axis;
    int64_t quantize_axis;
    /// Zero makes one block of the whole axis.
    int64_t block_size;
    /// Of each code in uint8 data, whose last axis then counts bytes.
    int bits;
    /// Whether an index out of range is an error, as in Gather, or gives zeros.
    bool rejects_bad_index = false;
  };

  explicit GatherBlockQuantized(AttributeReader& attributes);
  explicit GatherBlockQuantized(const Settings& chosen) : settings(chosen) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Settings settings;
};

}  // namespace sardonyx
