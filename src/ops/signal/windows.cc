// The weights that spectral analysis needs: windows over time, and mel filters over frequency.

#include <cmath>
#include <numbers>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/signal/length_input.h"

namespace sardonyx {
namespace {

enum class WindowKind { kHann, kHamming, kBlackman };

/// A constant, less a cosine of one period, plus one of two.
class CosineWindow final : public Op {
 public:
  CosineWindow(AttributeReader& attributes, WindowKind kind)
      : dtype_(attributes.get<DType>("output_datatype", DType::kFloat32)),
        is_periodic_(attributes.get<bool>("periodic", true)) {
    if (kind == WindowKind::kBlackman) {
      constant_ = 0.42;
      second_ = 0.08;
    } else if (kind == WindowKind::kHamming) {
      const bool is_adjustable = attributes.opset() >= 29;
      constant_ = is_adjustable ? attributes.get<float>("alpha", 0.54F) : 25.0 / 46;
      first_ = is_adjustable ? attributes.get<float>("beta", 0.46F) : 21.0 / 46;
    }
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, dtype_);
    context.set_shape(0, {length_input(context, 0)});
  }

  void compute(KernelContext& context) const override {
    Tensor window(DType::kFloat64, context.output().shape());
    const auto period = static_cast<double>(is_periodic_ ? window.size() : window.size() - 1);
    for (int64_t i = 0; i < window.size(); ++i) {
      // A symmetric window of one point is its peak.
      const double angle = std::numbers::pi * (period == 0 ? 1 : 2 * static_cast<double>(i) / period);
      const double of_two_periods = second_ == 0 ? 0 : second_ * std::cos(2 * angle);
      window.data<double>()[i] = constant_ + of_two_periods - first_ * std::cos(angle);
    }
    convert_into(window, context.output());
  }

 private:
  DType dtype_;
  bool is_periodic_;
  double constant_ = 0.5;
  double first_ = 0.5;
  double second_ = 0;
};

class MelWeightMatrix final : public Op {
 public:
  explicit MelWeightMatrix(AttributeReader& attributes)
      : dtype_(attributes.get<DType>("output_datatype", DType::kFloat32)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, dtype_);
    context.set_shape(0, {floor_div(length_input(context, 1), 2) + 1, length_input(context, 0)});
  }

  void compute(KernelContext& context) const override {
    Tensor matrix = zeros(DType::kFloat64, context.output().shape());
    const int64_t bands = matrix.dim(1);
    const Ints corners = corner_bins(context, matrix.dim(0), bands + 2);
    for (int64_t band = 0; band < bands; ++band) {
      double* column = matrix.data<double>() + band;
      const int64_t peak = corners[band + 1];
      column[peak * bands] = 1;
      for (const int64_t foot : {corners[band], corners[band + 2]}) {
        for (int64_t bin = std::min(foot, peak) + 1; bin < std::max(foot, peak); ++bin) {
          column[bin * bands] = static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
        }
      }
    }
    convert_into(matrix, context.output());
  }

 private:
  /// The spectrum's bins at which the triangles begin, peak and end: evenly spaced in mels, and as the
  /// standard has it, stopping one step short of the upper edge.
  static Ints corner_bins(const KernelContext& context, int64_t bins, int64_t count) {
    constexpr double kBreakHertz = 700;
    const double length = to_double(context.input(1));
    const double rate = to_double(context.input(2));
    const double lower = to_double(context.input(3));
    const double upper = to_double(context.input(4));
    const double low_mel = std::log1p(lower / kBreakHertz);
    const double step = (std::log1p(upper / kBreakHertz) - low_mel) / static_cast<double>(count);
    Ints corners;
    for (int64_t i = 0; i < count; ++i) {
      const double hertz = i == 0 ? lower : kBreakHertz * std::expm1(low_mel + static_cast<double>(i) * step);
      const double bin = std::floor((length + 1) * hertz / rate);
      require(lower <= upper && bin >= 0 && bin < static_cast<double>(bins),
              "the bands from {} to {} Hz are not within the spectrum of a signal sampled at {} Hz", lower,
              upper, rate);
      corners.push_back(static_cast<int64_t>(bin));
    }
    return corners;
  }

  DType dtype_;
};

const OpRegistration kRegistration{
    {"BlackmanWindow", make_op<CosineWindow, WindowKind::kBlackman>, {PrecisionRole::kKept}},
    {"HammingWindow", make_op<CosineWindow, WindowKind::kHamming>, {PrecisionRole::kKept}},
    {"HannWindow", make_op<CosineWindow, WindowKind::kHann>, {PrecisionRole::kKept}},
    {"MelWeightMatrix", make_op<MelWeightMatrix>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
