#pragma once

#include "base/interruption.h"
#include "ops/core/op.h"
#include "ops/nn/interpolation.h"

namespace sardonyx {

/// Inputs: X, regions [count, (x1, y1, x2, y2)], and each region's batch index.
class RoiAlign final : public FloatOp {
 public:
  /// One axis of a region. Samples outside the image count, with the value zero.
  struct Bins {
    /// In each bin.
    double samples;
    /// For each bin, two for each of its samples inside the image.
    std::vector<std::vector<Tap>> taps;
  };
  struct Region {
    int64_t image;
    Bins vertical;
    Bins horizontal;
  };

  explicit RoiAlign(AttributeReader& attributes);

  /// Throws for a batch index that has no image, and for a coordinate that is not finite.
  Region region(const KernelContext& context, int64_t index, WorkMeter& meter) const;
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const bool takes_maximum;
  /// The samples along each axis of a bin. Unless it is positive, they are about a pixel apart.
  const int64_t sampling_ratio;

 private:
  template <class T>
  Bins divide(T low, T high, int64_t bin_count, int64_t length, WorkMeter& meter) const;
  template <class T>
  void align(KernelContext& context, int64_t index, WorkMeter& meter) const;

  bool half_pixel_;
  int64_t height_;
  int64_t width_;
  float spatial_scale_;
};

}  // namespace sardonyx
