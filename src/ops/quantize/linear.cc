#include "ops/quantize/linear.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/blocked_loop.h"
#include "base/convert.h"
#include "base/copy.h"
#include "base/narrow_float.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

/// Consecutive elements, and the scales and zero points that go with them: one for all, or one for each.
struct Segment {
  int64_t first;
  int64_t count;
  int64_t first_parameter;
  int64_t parameter_step;
};

void for_each_segment(const Granularity& granularity, const Tensor& x, const Tensor& scale, ThreadPool& pool,
                      FunctionRef<void(const Segment&)> body) {
  if (scale.size() == 1)
    return pool.for_ranges(x.size(), 2,
                           [&](int64_t begin, int64_t end) { body({begin, end - begin, 0, 0}); });
  const AxisSplit split = split_at_axis(x.shape(), normalize_axis(granularity.axis, x.rank()));
  const int64_t block = std::min(granularity.block_size, split.length);
  const int64_t blocks = block == 0 ? 0 : ceil_div(split.length, block);
  if (split.inner == 1) {
    return pool.for_ranges(split.outer, 2 * split.length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        if (block == 0) body({row * split.length, split.length, 0, 1});
        for (int64_t i = 0; i < blocks; ++i)
          body({row * split.length + i * block, std::min(block, split.length - i * block), row * blocks + i,
                0});
      }
    });
  }
  pool.for_ranges(split.outer * split.length, 2 * split.inner, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t position = row % split.length;
      if (block == 0) {
        body({row * split.inner, split.inner, position, 0});
      } else {
        body({row * split.inner, split.inner, (row / split.length * blocks + position / block) * split.inner,
              1});
      }
    }
  });
}

/// out[i] = arithmetic(in[i], scale, zero point)
template <class In, class T, class Result, class Arithmetic>
void apply_segment(const Segment& segment, const In* in, const T* scales, const T* zero_points, Result* out,
                   Arithmetic arithmetic) {
  in += segment.first;
  scales += segment.first_parameter;
  zero_points += segment.first_parameter;
  if (segment.parameter_step == 1) {
    generate_blocked(out + segment.first, segment.count,
                     [=](int64_t i) { return arithmetic(in[i], scales[i], zero_points[i]); });
  } else {
    generate_blocked(
        out + segment.first, segment.count,
        [=, scale = *scales, zero = *zero_points](int64_t i) { return arithmetic(in[i], scale, zero); });
  }
}

Tensor zero_points_as(DType dtype, const KernelContext& context) {
  return context.has_input(2) ? converted(context.input(2), dtype) : zeros(dtype, context.input(1).shape());
}

struct Range {
  float low;
  float high;

  static Range of(DType integer) {
    const auto count = static_cast<float>(int64_t{1} << bit_width(integer));
    return is_signed_integer(integer) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
  }

  /// NaN becomes `low`, as in ONNX Runtime.
  template <class T>
  T clamp(T value) const {
    const T raised = value > low ? value : low;
    return raised < high ? raised : high;
  }
};

/// The common case, in one pass: float32 to codes of up to 16 bits, which are written as `Bits`. `rounded`
/// gives a quotient the precision of the division. A float32 has enough bits for that to round only once.
template <class Bits, class Rounded = std::identity>
void quantize_floats(const Granularity& granularity, const Tensor& x, const Tensor& scale,
                     const Tensor& zero_point, Tensor& y, ThreadPool& pool, Rounded rounded = {}) {
  const Range range = Range::of(y.dtype());
  const int32_t mask = (1 << bit_width(y.dtype())) - 1;
  const auto quantize = [=](float value, float step, float zero) {
    // The sum has no bits for a fraction, so it rounds to even; where it cannot, the result saturates anyway.
    constexpr float kRounder = 0x1.8p23F;
    return static_cast<Bits>(
        static_cast<int32_t>(range.clamp(rounded(value / step) + kRounder - kRounder + zero)) & mask);
  };
  for_each_segment(granularity, x, scale, pool, [&](const Segment& segment) {
    apply_segment(segment, x.data<float>(), scale.data<float>(), zero_point.data<float>(),
                  reinterpret_cast<Bits*>(y.bytes()), quantize);
  });
}

/// A type attribute, where 0 means none.
std::optional<DType> find_type(AttributeReader& attributes, std::string_view name) {
  const auto number = attributes.get<int64_t>(name, 0);
  return number == 0 ? std::nullopt : std::optional(dtype_from_onnx(number));
}

/// Passes over NaN.
Range range_with_zero(std::span<const float> values) {
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> lows{};
  std::array<float, kLanes> highs{};
  const auto include = [&](size_t lane, float value) {
    lows[lane] = value < lows[lane] ? value : lows[lane];
    highs[lane] = value > highs[lane] ? value : highs[lane];
  };
  for (; values.size() >= kLanes; values = values.subspan(kLanes)) {
    for (size_t lane = 0; lane < kLanes; ++lane) include(lane, values[lane]);
  }
  for (const float value : values) include(0, value);
  return {std::ranges::min(lows), std::ranges::max(highs)};
}

const OpRegistration kRegistration{
    {"DequantizeLinear",
     make_op<DequantizeLinear>,
     {.role = PrecisionRole::kWidening, .exact_inputs = InputSet::kAllButFirst}},
    {"DynamicQuantizeLinear", make_op<DynamicQuantizeLinear>, {PrecisionRole::kKept}},
    {"QuantizeLinear",
     make_op<QuantizeLinear>,
     {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAllButFirst}},
};

Granularity read_granularity(AttributeReader& attributes) {
  const auto block_size = attributes.get<int64_t>("block_size", 0);
  require(block_size >= 0, "the attribute 'block_size' is {}, but must not be negative", block_size);
  return {attributes.get<int64_t>("axis", 1), block_size};
}

void check_parameters(const Granularity& granularity, const ShapeContext& context) {
  const Dims& scale = context.shape(1);
  const bool may_be_single = may_equal(product(scale), 1);
  if (context.has_input(2)) {
    const Dims& zero_point = context.shape(2);
    require(may_equal(scale, zero_point) || (may_be_single && may_equal(product(zero_point), 1)),
            "the scale and the zero point must have one shape, but they have {} and {}", scale, zero_point);
  }
  if (may_be_single) return;
  Dims expected = context.shape(0);
  const size_t axis = normalize_axis(granularity.axis, expected.size());
  if (granularity.block_size == 0) {
    expected = Dims{expected[axis]};
  } else {
    expected[axis] = floor_div(expected[axis] - 1, granularity.block_size) + 1;
  }
  require(may_equal(scale, expected), "the scale must be a single value or have the shape {}, but it has {}",
          expected, scale);
}

}  // namespace

std::pair<float, uint8_t> DynamicQuantizeLinear::choose(float lowest, float highest) {
  const float step = lowest == highest ? 1 : (highest - lowest) / 255;
  return {step, static_cast<uint8_t>(std::rint(Range::of(DType::kUInt8).clamp(-lowest / step)))};
}

void DynamicQuantizeLinear::infer(ShapeContext& context) const {
  context.set_dtype(0, DType::kUInt8);
  context.set_output(1, Fact::tensor(DType::kFloat32, Dims{}));
  context.set_output(2, Fact::tensor(DType::kUInt8, Dims{}));
  context.set_shape(0, context.shape(0));
}

void DynamicQuantizeLinear::compute(KernelContext& context) const {
  const Tensor& x = context.input(0);
  const Range range = range_with_zero(x.values<float>());
  const auto [step, zero] = choose(range.low, range.high);
  const Tensor scale = Tensor::of<float>({}, {step});
  const Tensor zero_point = Tensor::of<uint8_t>({}, {zero});
  if (context.has_output(0))
    quantize_floats<uint8_t>({}, x, scale, converted(zero_point, DType::kFloat32), context.output(),
                             context.pool());
  context.set_output(1, scale);
  context.set_output(2, zero_point);
}

QuantizeLinear::QuantizeLinear(AttributeReader& attributes)
    : granularity(read_granularity(attributes)),
      precision(find_type(attributes, "precision")),
      output_dtype_(find_type(attributes, "output_dtype")),
      saturate_(attributes.get<bool>("saturate", true)) {
  if (precision) require(is_float(*precision), "the precision must be a float type, not {}", *precision);
  if (!output_dtype_) return;
  const int most_bits = is_integer(*output_dtype_) ? 16 : is_float(*output_dtype_) ? 8 : -1;
  require(bit_width(*output_dtype_) <= most_bits, "{} is not a quantised type", *output_dtype_);
}

void QuantizeLinear::infer(ShapeContext& context) const {
  const DType stated = context.has_input(2) ? context.dtype(2) : output_dtype_.value_or(DType::kUInt8);
  const DType dtype = output_dtype_.value_or(stated);
  require(stated == dtype || stated == DType::kUndefined, "'output_dtype' is {}, but the zero point is {}",
          dtype, stated);
  context.set_dtype(0, dtype);
  context.set_shape(0, context.shape(0));
  check_parameters(granularity, context);
}

void QuantizeLinear::compute(KernelContext& context) const {
  Tensor& y = context.output();
  const DType scale_type = context.input(1).dtype();
  const DType division = precision.value_or(!is_float(scale_type)              ? DType::kFloat64
                                            : scale_type == DType::kFloat8E8M0 ? DType::kFloat32
                                                                               : scale_type);
  const auto in_one_pass = [&]<class Bits>(auto rounded) {
    const auto operand = [&](size_t i) {
      return converted(converted(context.input(i), division), DType::kFloat32);
    };
    quantize_floats<Bits>(granularity, operand(0), operand(1), zero_points_as(DType::kFloat32, context), y,
                          context.pool(), rounded);
  };
  const int bits = is_integer(y.dtype()) ? std::max(bit_width(y.dtype()), 8) : 0;
  if (division == DType::kFloat32 && bits == 8) return in_one_pass.operator()<uint8_t>(std::identity());
  if (division == DType::kFloat32 && bits == 16) return in_one_pass.operator()<uint16_t>(std::identity());
  if (division == DType::kFloat16 && bits == 8) {
    // Only the rounding of the fraction matters here: what float16 would flush gives 0, and what would
    // overflow it saturates.
    return in_one_pass.operator()<uint8_t>([](float quotient) {
      constexpr int kDropped = 13;
      const auto all = std::bit_cast<uint32_t>(quotient);
      const uint32_t raised = all + (1U << (kDropped - 1)) - 1 + (all >> kDropped & 1);
      return std::bit_cast<float>(select_bits(!std::isnan(quotient), raised >> kDropped << kDropped, all));
    });
  }
  const auto is_zero = [](double zero) { return zero == 0; };
  if (division == DType::kFloat32 && is_float(y.dtype()) &&
      (!context.has_input(2) || std::ranges::all_of(to_doubles(context.input(2)), is_zero))) {
    const Tensor x = converted(context.input(0), division);
    const Tensor steps = converted(context.input(1), division);
    Tensor ratios(division, x.shape());
    for_each_segment(granularity, x, steps, context.pool(), [&](const Segment& segment) {
      apply_segment(segment, x.data<float>(), steps.data<float>(), steps.data<float>(), ratios.data<float>(),
                    [](float value, float step, float /*zero*/) { return value / step; });
    });
    return convert_into(ratios, y, {saturate_});
  }
  // A double has so many more bits that its quotient, rounded again, is the one of any narrower type.
  const auto rounded = [&](const Tensor& tensor) {
    return converted(converted(tensor, division), DType::kFloat64);
  };
  const Tensor scale = rounded(context.input(1));
  const Tensor zero_point = zero_points_as(DType::kFloat64, context);
  const auto mapped = [&](const Tensor& in, auto arithmetic) {
    Tensor out(DType::kFloat64, in.shape());
    for_each_segment(granularity, in, scale, context.pool(), [&](const Segment& segment) {
      apply_segment(segment, in.data<double>(), scale.data<double>(), zero_point.data<double>(),
                    out.data<double>(), arithmetic);
    });
    return out;
  };
  const Tensor quotients = rounded(
      mapped(rounded(context.input(0)), [](double x, double step, double /*zero*/) { return x / step; }));
  const std::optional<Range> range =
      is_integer(y.dtype()) ? std::optional(Range::of(y.dtype())) : std::nullopt;
  const Tensor shifted = mapped(quotients, [=](double quotient, double /*step*/, double zero) {
    if (range) return range->clamp(std::rint(quotient) + zero);
    return zero == 0 ? quotient : quotient + zero;
  });
  convert_into(shifted, y, {saturate_});
}

DequantizeLinear::DequantizeLinear(AttributeReader& attributes)
    : granularity(read_granularity(attributes)), output_dtype_(find_type(attributes, "output_dtype")) {}

void DequantizeLinear::infer(ShapeContext& context) const {
  const DType dtype = output_dtype_.value_or(context.dtype(1));
  require(
      dtype == DType::kUndefined || dtype == DType::kFloat32 || (is_float(dtype) && bit_width(dtype) == 16),
      "the output cannot be {}; set 'output_dtype' to float32, float16 or bfloat16", dtype);
  context.set_dtype(0, dtype);
  context.set_shape(0, context.shape(0));
  check_parameters(granularity, context);
}

void DequantizeLinear::compute(KernelContext& context) const {
  const Tensor& x = context.input(0);
  const Tensor scale = converted(context.input(1), DType::kFloat32);
  const Tensor zero_point = zero_points_as(DType::kFloat32, context);
  Tensor& y = context.output();
  Tensor result = y.dtype() == DType::kFloat32 ? y : Tensor(DType::kFloat32, y.shape());
  const auto dequantize = [&]<class T>(const T* codes) {
    for_each_segment(granularity, x, scale, context.pool(), [&](const Segment& segment) {
      apply_segment(segment, codes, scale.data<float>(), zero_point.data<float>(), result.data<float>(),
                    [](T code, float step, float zero) { return (static_cast<float>(code) - zero) * step; });
    });
  };
  if (is_integer(x.dtype()) && bit_width(x.dtype()) >= 8 && x.dtype() != DType::kUInt32 &&
      bit_width(x.dtype()) < 64) {
    dispatch<uint8_t, int8_t, uint16_t, int16_t, int32_t>(x.dtype(),
                                                          [&]<class T>() { dequantize(x.data<T>()); });
  } else {
    dequantize(converted(x, DType::kFloat32).data<float>());
  }
  if (y.dtype() != DType::kFloat32) convert_into(result, y);
}

}  // namespace sardonyx
