#include "quantizer/coding.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "base/copy.h"
#include "base/dtype.h"
#include "quantizer/quads.h"
#include "quantizer/statistics.h"

namespace sardonyx::quantizer {
namespace {

/// Adjacent elements, which have one scale, or else adjacent scales.
struct Stretch {
  int64_t first;
  int64_t count;
  int64_t scale;
  bool has_one_scale;
};

/// Which scale each element of a tensor has.
class Groups {
 public:
  Groups(const Shape& shape, std::optional<int64_t> axis, int64_t block_size)
      : split_{1, 1, element_count(shape)}, block_size_(block_size) {
    require(block_size >= 0 && (axis || block_size == 0), "blocks need an axis and a positive size");
    if (!axis) return;
    const size_t position = normalize_axis(*axis, shape.size());
    split_ = split_at_axis(shape, position);
    scale_shape_ = block_size == 0 ? Shape{split_.length} : shape;
    if (block_size != 0) scale_shape_[position] = ceil_div(split_.length, block_size);
  }

  const Shape& scale_shape() const { return scale_shape_; }

  template <class Visit>
  void for_each_stretch(const Visit& visit) const {
    const auto [outer, length, inner] = split_;
    const int64_t blocks = block_size_ == 0 ? 0 : ceil_div(length, block_size_);
    for (int64_t row = 0; row < outer; ++row) {
      if (block_size_ == 0 && inner == 1) {
        visit(Stretch{row * length, length, 0, false});
      } else if (block_size_ == 0) {
        for (int64_t i = 0; i < length; ++i) visit(Stretch{(row * length + i) * inner, inner, i, true});
      } else if (inner == 1) {
        for (int64_t i = 0; i < length; i += block_size_)
          visit(Stretch{row * length + i, std::min(block_size_, length - i), row * blocks + i / block_size_,
                        true});
      } else {
        for (int64_t i = 0; i < length; ++i)
          visit(Stretch{(row * length + i) * inner, inner, (row * blocks + i / block_size_) * inner, false});
      }
    }
  }

 private:
  AxisSplit split_;
  int64_t block_size_;
  Shape scale_shape_;
};

/// Widens each of several ranges by one value. Returns whether all the values were numbers.
bool widen_each(const float* values, int64_t count, float* least, float* greatest) {
  IntQuad are_numbers = {-1, -1, -1, -1};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    const Quad quad = load_quad(values + i);
    const Quad low = lesser(quad, load_quad(least + i));
    const Quad high = greater(quad, load_quad(greatest + i));
    std::memcpy(least + i, &low, sizeof(low));
    std::memcpy(greatest + i, &high, sizeof(high));
    are_numbers &= quad >= low;
  }
  bool has_no_nan = (are_numbers[0] & are_numbers[1] & are_numbers[2] & are_numbers[3]) != 0;
  for (; i < count; ++i) {
    least[i] = std::min(least[i], values[i]);
    greatest[i] = std::max(greatest[i], values[i]);
    has_no_nan &= !std::isnan(values[i]);
  }
  return has_no_nan;
}

/// Each includes zero.
std::vector<Range> ranges_of(const Tensor& values, const Groups& groups) {
  const Tensor floats = converted(values, DType::kFloat32);
  const auto* data = floats.data<float>();
  std::vector<float> least(element_count(groups.scale_shape()));
  std::vector<float> greatest(least.size());
  bool has_no_nan = true;
  groups.for_each_stretch([&](const Stretch& stretch) {
    float* low = least.data() + stretch.scale;
    float* high = greatest.data() + stretch.scale;
    if (!stretch.has_one_scale) {
      has_no_nan &= widen_each(data + stretch.first, stretch.count, low, high);
    } else if (const auto found = find_extremes(std::span(data + stretch.first, stretch.count))) {
      has_no_nan &= !std::isnan(found->least);
      *low = std::min(*low, found->least);
      *high = std::max(*high, found->greatest);
    }
  });
  std::vector<Range> ranges(least.size());
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (!has_no_nan || std::isinf(least[i]) || std::isinf(greatest[i]))
      fail(ErrorCode::kInvalidArgument, "NaN and infinities have no codes");
    ranges[i] = {least[i], greatest[i]};
  }
  return ranges;
}

/// Those that the extremes of a range get.
Range codes_in_use(const CodeType& type) {
  const Range all = codes_of(type.dtype);
  const bool is_wide_and_signed = all.least <= -128;
  if (type.is_reduced)
    return {all.least / 2, is_wide_and_signed ? -all.least / 2 : std::floor(all.greatest / 2)};
  return type.is_symmetric && is_wide_and_signed ? Range{-all.greatest, all.greatest} : all;
}

Coding coding_of_ranges(const std::vector<Range>& ranges, const Shape& shape, const CodeType& type) {
  const Range codes = codes_in_use(type);
  const double middle = std::nearbyint((double{codes.least} + codes.greatest) / 2);
  Tensor scales(DType::kFloat32, shape);
  Tensor zero_points(DType::kInt32, shape);
  auto* scale = scales.data<float>();
  auto* zero_point = zero_points.data<int32_t>();
  for (const Range& range : ranges) {
    double least = std::min(range.least, 0.0F);
    double greatest = std::max({double{range.greatest}, 0.0, least + type.least_width});
    if (type.is_symmetric) {
      greatest = std::max(greatest, -least);
      least = -greatest;
    }
    double step = (greatest - least) / (codes.greatest - codes.least);
    if (step < std::numeric_limits<float>::min()) step = 1;
    *scale++ = static_cast<float>(step);
    *zero_point++ =
        static_cast<int32_t>(type.is_symmetric ? middle : std::nearbyint(codes.least - least / step));
  }
  return {rounded_scales(scales, type.scale_type), converted(zero_points, type.dtype)};
}

/// `mask` clears the high bits of codes that are narrower than a byte.
template <class Code>
void encode_stretch(const float* values, const Stretch& stretch, const float* scales,
                    const float* zero_points, Range limits, int32_t mask, Code* codes) {
  constexpr int64_t kPiece = 32;
  constexpr float kBeyondAllCodes = 0x1p20F;
  for (int64_t first = 0; first < stretch.count; first += kPiece) {
    const int64_t count = std::min(kPiece, stretch.count - first);
    std::array<int32_t, kPiece> wide{};
    for (int64_t i = 0; i < count; i += 4) {
      const auto at = [&](const float* list) {
        return stretch.has_one_scale ? quad_of(*list) : load_quad(list + first + i, count - i);
      };
      const Quad steps = load_quad(values + first + i, count - i) / at(scales);
      const Quad bounded = lesser(greater(steps, quad_of(-kBeyondAllCodes)), quad_of(kBeyondAllCodes));
      const Quad code = lesser(greater(nearest(bounded) + at(zero_points), quad_of(limits.least)),
                               quad_of(limits.greatest));
      const IntQuad whole = __builtin_convertvector(code, IntQuad) & mask;
      std::memcpy(&wide[i], &whole, sizeof(whole));
    }
    std::array<Code, kPiece> narrow;
    for (int64_t i = 0; i < kPiece; ++i) narrow[i] = static_cast<Code>(wide[i]);
    std::memcpy(codes + first, narrow.data(), count * sizeof(Code));
  }
}

Groups checked_groups(const Shape& shape, const Coding& coding) {
  Groups groups(shape, coding.axis, coding.block_size);
  require(coding.scales.shape() == groups.scale_shape() && coding.zero_points.shape() == groups.scale_shape(),
          "a tensor of the shape {} needs scales and zero points of the shape {}, not {} and {}", shape,
          groups.scale_shape(), coding.scales.shape(), coding.zero_points.shape());
  return groups;
}

}  // namespace

Range codes_of(DType dtype) {
  require(is_integer(dtype) && bit_width(dtype) <= 32, "codes cannot be of the type {}", dtype);
  const float count = std::ldexp(1.0F, bit_width(dtype));
  return is_signed_integer(dtype) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

Tensor rounded_scales(const Tensor& scales, DType dtype) {
  if (dtype == DType::kFloat32) return scales;
  Tensor rounded = converted(converted(scales, dtype), DType::kFloat32);
  // The least float16. A scale of zero would turn zeros into NaN.
  for (float& scale : rounded.values<float>()) scale = scale == 0 ? 0x1p-24F : scale;
  return rounded;
}

Coding coding_for(Range range, const CodeType& type) {
  if (!std::isfinite(range.least) || !std::isfinite(range.greatest))
    fail(ErrorCode::kInvalidArgument, "NaN and infinities have no codes");
  return coding_of_ranges({range}, {}, type);
}

Coding coding_for(const Tensor& values, const CodeType& type, std::optional<int64_t> axis,
                  int64_t block_size) {
  const Groups groups(values.shape(), axis, block_size);
  Coding coding = coding_of_ranges(ranges_of(values, groups), groups.scale_shape(), type);
  if (axis) coding.axis = normalize_axis(*axis, values.rank());
  coding.block_size = block_size;
  return coding;
}

Coding signed_coding_for(const Tensor& values, const CodeType& type, int64_t axis, int64_t block_size) {
  const Groups groups(values.shape(), axis, block_size);
  const Range codes = codes_of(type.dtype);
  const float half = (codes.greatest - codes.least + 1) / 2;
  Tensor scales(DType::kFloat32, groups.scale_shape());
  std::ranges::transform(ranges_of(values, groups), scales.data<float>(), [&](Range range) {
    const float scale = (range.greatest > -range.least ? range.greatest : range.least) / -half;
    return std::abs(scale) < std::numeric_limits<float>::min() ? 1 : scale;
  });
  Tensor zero_points(type.dtype, groups.scale_shape());
  fill(zero_points, scalar_tensor(type.dtype, codes.least + half));
  return {rounded_scales(scales, type.scale_type), zero_points, normalize_axis(axis, values.rank()),
          block_size};
}

CodedTensor encode(const Tensor& values, Coding coding) {
  const Groups groups = checked_groups(values.shape(), coding);
  const DType dtype = coding.zero_points.dtype();
  const Range limits = codes_of(dtype);
  const Tensor floats = converted(values, DType::kFloat32);
  const Tensor zero_floats = converted(coding.zero_points, DType::kFloat32);
  const auto* data = floats.data<float>();
  const auto* scales = coding.scales.data<float>();
  const auto* zero_points = zero_floats.data<float>();
  const int bits = bit_width(dtype);
  Tensor codes(dtype, values.shape());
  groups.for_each_stretch([&](const Stretch& stretch) {
    const auto encode_as = [&]<class Code>(Code* out) {
      encode_stretch(data + stretch.first, stretch, scales + stretch.scale, zero_points + stretch.scale,
                     limits, (1 << bits) - 1, out + stretch.first);
    };
    if (bits <= 8) return encode_as(reinterpret_cast<uint8_t*>(codes.bytes()));
    if (bits == 16) return encode_as(reinterpret_cast<uint16_t*>(codes.bytes()));
    // Only biases have 32 bits, which float32 cannot count.
    for (int64_t i = 0; i < stretch.count; ++i) {
      const int64_t group = stretch.scale + (stretch.has_one_scale ? 0 : i);
      const double code =
          std::nearbyint(double{data[stretch.first + i]} / scales[group]) + zero_points[group];
      codes.data<int32_t>()[stretch.first + i] =
          static_cast<int32_t>(std::fmin(std::fmax(code, INT32_MIN), INT32_MAX));
    }
  });
  return {std::move(coding), std::move(codes)};
}

Tensor decode(const CodedTensor& coded) {
  const Groups groups = checked_groups(coded.codes.shape(), coded.coding);
  Tensor result = converted(coded.codes, DType::kFloat32);
  const Tensor zero_floats = converted(coded.coding.zero_points, DType::kFloat32);
  auto* values = result.data<float>();
  const auto* scales = coded.coding.scales.data<float>();
  const auto* zero_points = zero_floats.data<float>();
  groups.for_each_stretch([&](const Stretch& stretch) {
    for (int64_t i = 0; i < stretch.count; ++i) {
      const int64_t group = stretch.scale + (stretch.has_one_scale ? 0 : i);
      values[stretch.first + i] = (values[stretch.first + i] - zero_points[group]) * scales[group];
    }
  });
  return result;
}

}  // namespace sardonyx::quantizer
