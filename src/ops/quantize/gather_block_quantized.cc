#include "ops/quantize/gather_block_quantized.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/quantize/code_levels.h"
#include "ops/quantize/matmul_nbits.h"

namespace sardonyx {
namespace {

using Gather = GatherBlockQuantized;

int64_t codes_per_element(const Gather::Settings& settings, DType dtype) {
  return dtype == DType::kUInt8 ? 8 / settings.bits : 1;
}

/// Only uint8 packs several codes. A code of any other type has a byte to itself.
CodeLevels levels_of(const Gather::Settings& settings, DType dtype) {
  if (dtype == DType::kUInt8) return CodeLevels::whole_numbers(settings.bits);
  Tensor codes(dtype, {256});
  const int mask = (1 << bit_width(dtype)) - 1;
  for (int code = 0; code < codes.size(); ++code) codes.bytes()[code] = static_cast<std::byte>(code & mask);
  return {converted(codes, DType::kFloat32).values<float>(), CodeLevels::Order::kLowBitsFirst};
}

const uint8_t* row_of_codes(const Tensor& tensor, int64_t row) {
  return reinterpret_cast<const uint8_t*>(tensor.bytes()) + row * tensor.dim(-1);
}

/// The table, seen as rows along its last axis.
class Table {
 public:
  Table(const Gather::Settings& settings, const KernelContext& context)
      : codes_(context.input(Gather::kCodes)),
        levels_(levels_of(settings, codes_.dtype())),
        scales_(context.input(Gather::kScales)),
        zero_points_(context.optional_input(Gather::kZeroPoints)),
        shape_(context.input(Gather::kCodes).shape()),
        axis_(normalize_axis(settings.quantize_axis, shape_.size())),
        block_size_(settings.block_size == 0 ? INT64_MAX : settings.block_size) {
    const DType dtype = context.input(Gather::kCodes).dtype();
    shape_.back() *= codes_per_element(settings, dtype);
    if (dtype == DType::kUInt8) usual_zero_point_ = static_cast<float>(1 << (settings.bits - 1));
  }

  const Shape& shape() const { return shape_; }

  /// Elements [first, first + count) of a row.
  void read(int64_t row, int64_t first, int64_t count, float* out) const {
    const int64_t length = scales_.dim(-1);
    const int64_t scale_row = scale_row_of(row);
    // Converting all the scales would take longer than most look-ups.
    const Tensor scales = converted(
        Tensor(scales_.dtype(), {length},
               const_cast<std::byte*>(scales_.bytes()) + scale_row * length * element_size(scales_.dtype())),
        DType::kFloat32);
    const int64_t segment = length == 1 ? shape_.back() : axis_ + 1 == shape_.size() ? block_size_ : 1;
    const uint8_t* codes = row_of_codes(codes_, row);
    const uint8_t* zero_points = zero_points_ ? row_of_codes(*zero_points_, scale_row) : nullptr;
    const float* factors = scales.data<float>();
    for (int64_t column = first, block = first / segment; column < first + count; ++block) {
      const int64_t end = std::min(first + count, (block + 1) * segment);
      const float zero_point = zero_points ? levels_.at(zero_points, block) : usual_zero_point_;
      levels_.decode(codes, column, end - column, zero_point, factors[block], out + (column - first));
      column = end;
    }
  }

 private:
  int64_t scale_row_of(int64_t row) const {
    int64_t found = 0;
    int64_t stride = 1;
    for (size_t axis = shape_.size() - 1; axis-- > 0; row /= shape_[axis]) {
      const int64_t length = scales_.shape()[axis];
      if (length > 1) found += row % shape_[axis] / (axis == axis_ ? block_size_ : 1) * stride;
      stride *= length;
    }
    return found;
  }

  const Tensor& codes_;
  CodeLevels levels_;
  const Tensor& scales_;
  const Tensor* zero_points_;
  float usual_zero_point_ = 0;
  Shape shape_;
  size_t axis_;
  int64_t block_size_;
};

void check_parameters(const Gather::Settings& settings, const ShapeContext& context, Dims expected) {
  Dim& blocks = expected[normalize_axis(settings.quantize_axis, expected.size())];
  blocks = settings.block_size == 0 ? Dim(1) : floor_div(blocks - 1, settings.block_size) + 1;
  const Dims& scales = context.shape(Gather::kScales);
  const DType dtype = context.dtype(Gather::kCodes);
  for (size_t axis = 0; is_float(dtype) && axis < std::min(scales.size(), expected.size()); ++axis) {
    if (scales[axis] == 1 && &expected[axis] != &blocks) expected[axis] = 1;
  }
  require(may_equal(scales, expected), "the scales must have the shape {}, but they have {}", expected,
          scales);
  if (!context.has_input(Gather::kZeroPoints)) return;
  const DType given = context.dtype(Gather::kZeroPoints);
  require(given == dtype || given == DType::kUndefined, "the data is {}, but the zero points are {}", dtype,
          given);
  expected.back() = floor_div(expected.back() - 1, codes_per_element(settings, dtype)) + 1;
  require(may_equal(context.shape(Gather::kZeroPoints), expected),
          "the zero points must have the shape {}, but they have {}", expected,
          context.shape(Gather::kZeroPoints));
}

const OpRegistration kRegistration{
    {"GatherBlockQuantized", make_op<Gather>, {PrecisionRole::kPrecise}, kMicrosoftDomain}};

}  // namespace

GatherBlockQuantized::GatherBlockQuantized(AttributeReader& attributes)
    : settings{attributes.get<int64_t>("gather_axis", 0), attributes.get<int64_t>("quantize_axis", 1),
               attributes.get<int64_t>("block_size", 128), read_bit_count(attributes)} {
  require(settings.block_size >= 0, "the attribute 'block_size' is {}, but must not be negative",
          settings.block_size);
}

void GatherBlockQuantized::infer(ShapeContext& context) const {
  context.require_outputs_at_most(1);
  context.set_dtype(0, context.dtype(kScales));
  const DType dtype = context.dtype(kCodes);
  for (const Input input : {kCodes, kIndices, kScales}) {
    if (context.dtype(input) == DType::kUndefined) return;
  }
  require(dtype == DType::kUInt8 || bit_width(dtype) == 4 || (is_float(dtype) && bit_width(dtype) == 8),
          "the data must be uint8, of 4 bits or an 8-bit float, but it is {}", dtype);
  require(context.dtype(kIndices) == DType::kInt32 || context.dtype(kIndices) == DType::kInt64,
          "the indices must be int32 or int64, but they are {}", context.dtype(kIndices));
  require(is_float(context.dtype(kScales)), "the scales must be floats, but they are {}",
          context.dtype(kScales));

  Dims shape = context.shape(kCodes);
  const auto axis = static_cast<ptrdiff_t>(normalize_axis(settings.gather_axis, shape.size()));
  shape.back() = shape.back() * codes_per_element(settings, dtype);
  check_parameters(settings, context, shape);
  const Dims& indices = context.shape(kIndices);
  shape.insert(shape.erase(shape.begin() + axis), indices.begin(), indices.end());
  context.set_shape(0, std::move(shape));
}

void GatherBlockQuantized::compute(KernelContext& context) const {
  const Table table(settings, context);
  const AxisSplit split =
      split_at_axis(table.shape(), normalize_axis(settings.gather_axis, table.shape().size()));
  const Ints indices = to_ints(context.input(kIndices));
  const int64_t row_length = table.shape().back();
  const int64_t segment = std::min(split.inner, row_length);
  Tensor& y = context.output();
  Tensor result = y.dtype() == DType::kFloat32 ? y : Tensor(DType::kFloat32, y.shape());
  context.pool().for_ranges(result.size() / split.inner, 4 * split.inner, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t index = indices[item % std::ssize(indices)];
      float* out = result.data<float>() + item * split.inner;
      if (index < -split.length || index >= split.length) {
        require(!settings.rejects_bad_index, "the index {} is out of range for an axis of length {}", index,
                split.length);
        std::fill_n(out, split.inner, 0.0F);
        continue;
      }
      const int64_t first =
          (item / std::ssize(indices) * split.length + index + (index < 0 ? split.length : 0)) * split.inner;
      for (int64_t done = 0; done < split.inner; done += segment)
        table.read((first + done) / row_length, (first + done) % row_length, segment, out + done);
    }
  });
  if (y.dtype() != DType::kFloat32) convert_into(result, y);
}

}  // namespace sardonyx
