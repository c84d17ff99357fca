// The operators that spread each input element over a window of the output.

#include <algorithm>
#include <complex>

#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/linear/weighted_rows.h"
#include "ops/nn/conv.h"

namespace sardonyx {
namespace {

/// Adds what each tap holds for every window position onto the image that the window slides over.
template <class T>
void add_taps(const std::vector<WindowSegment>& segments, int64_t stride,
              FunctionRef<const T*(int64_t tap)> values_of, T* image) {
  int64_t tap = -1;
  const T* values = nullptr;
  for (const WindowSegment& segment : segments) {
    if (segment.tap != tap) values = values_of(tap = segment.tap);
    for (int64_t i = 0; i < segment.count; ++i)
      image[segment.input + i * stride] += values[segment.output + i];
  }
}

template <class T>
void transpose_convolve(const ConvTranspose& op, KernelContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& weights = context.input(1);
  Tensor& y = context.output();
  Window window = op.resolve(spatial_axes(x.shape()), spatial_axes(weights.shape()));
  const int64_t positions = element_count(window.input);
  const int64_t area = element_count(window.output);
  const int64_t taps = element_count(window.kernel);
  std::swap(window.input, window.output);
  const std::vector<WindowSegment> segments = window_segments(window);
  const int64_t channels = x.dim(1) / op.groups;
  const int64_t filters = weights.dim(1);
  const T* bias = context.has_input(2) ? context.input(2).data<T>() : nullptr;
  context.pool().for_ranges(y.size() / area, channels * taps * positions, [&](int64_t begin, int64_t end) {
    std::vector<T> sums(positions);
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t group = plane / filters % op.groups;
      const T* rows = x.data<T>() + plane / filters * channels * positions;
      const auto values_of = [&](int64_t tap) {
        const T* filter = weights.data<T>() + (group * channels * filters + plane % filters) * taps;
        sum_weighted_rows(filter + tap, filters * taps, rows, channels, positions, sums.data());
        return sums.data();
      };
      T* image = y.data<T>() + plane * area;
      std::fill_n(image, area, bias ? bias[plane % y.dim(1)] : T{});
      if (channels > 0) add_taps<T>(segments, window.strides.back(), values_of, image);
    }
  });
}

template <class T>
void fold(const WindowAttributes& attributes, KernelContext& context) {
  Tensor& y = context.output();
  const Window window = attributes.resolve(spatial_axes(y.shape()), to_ints(context.input(2)));
  const std::vector<WindowSegment> segments = window_segments(window);
  const int64_t positions = element_count(window.output);
  const int64_t area = element_count(window.input);
  const int64_t taps = element_count(window.kernel);
  context.pool().for_ranges(y.size() / area, taps * positions + area, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const T* columns = reinterpret_cast<const T*>(context.input(0).bytes()) + plane * taps * positions;
      T* image = reinterpret_cast<T*>(y.bytes()) + plane * area;
      std::fill_n(image, area, T{});
      add_taps<T>(
          segments, window.strides.back(), [&](int64_t tap) { return columns + tap * positions; }, image);
    }
  });
}

const OpRegistration kRegistration{
    {"ConvTranspose", make_op<ConvTranspose>, {PrecisionRole::kLayer}},
    {"Col2Im", make_op<Col2Im>, {PrecisionRole::kKept}},
};

}  // namespace

ConvTranspose::ConvTranspose(AttributeReader& attributes)
    : window(attributes),
      groups(read_groups(attributes)),
      output_padding(read_window_list(attributes, "output_padding", 0)),
      output_shape(read_window_list(attributes, "output_shape", 0)) {}

Dim ConvTranspose::full_length(size_t axis, const Dim& input, const Dim& kernel) const {
  return (input - 1) * window.stride(axis) + window.extent(axis, kernel) +
         (output_padding.empty() ? 0 : output_padding[axis]);
}

Dims ConvTranspose::output_lengths(std::span<const Dim> input_spatial, std::span<const Dim> kernel) const {
  const size_t rank = input_spatial.size();
  window.check_rank(rank);
  require(output_padding.empty() || output_padding.size() == rank,
          "the attribute 'output_padding' is {}, but this input needs {} values", output_padding, rank);
  if (!output_shape.empty()) {
    // Some exporters include the batch and the channels.
    require(output_shape.size() == rank || output_shape.size() == rank + 2,
            "the attribute 'output_shape' is {}, but this input needs {} values", output_shape, rank);
    return to_dims(std::span(output_shape).last(rank));
  }
  Dims output;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim& input = input_spatial[axis];
    const Dim full = full_length(axis, input, kernel[axis]);
    // Automatic padding only crops, as in ONNX Runtime and in the onnx package's shape inference.
    output.push_back(window.pads_same() ? min(input * window.stride(axis), full)
                                        : full - window.pad_begin(axis) - window.pad_end(axis));
  }
  return output;
}

Window ConvTranspose::resolve(std::span<const int64_t> input_spatial, std::span<const int64_t> kernel) const {
  Window result;
  result.input.assign(input_spatial.begin(), input_spatial.end());
  result.kernel.assign(kernel.begin(), kernel.end());
  result.output = to_shape(output_lengths(to_dims(input_spatial), to_dims(kernel)));
  const bool derives_pads = window.pads_same() || !output_shape.empty();
  for (size_t axis = 0; axis < result.rank(); ++axis) {
    const int64_t excess = full_length(axis, input_spatial[axis], kernel[axis]).value() - result.output[axis];
    const int64_t begin =
        derives_pads ? window.leading_share(std::max<int64_t>(excess, 0)) : window.pad_begin(axis);
    result.strides.push_back(window.stride(axis));
    result.dilations.push_back(window.dilation(axis));
    result.pads_begin.push_back(begin);
    result.pads_end.push_back(excess - begin - (output_padding.empty() ? 0 : output_padding[axis]));
  }
  return result;
}

void ConvTranspose::infer(ShapeContext& context) const {
  const size_t rank = image_shape(context, context.input(0).shape ? 0 : 1).size();
  const Dims x = context.shape_of_rank(0, rank);
  const Dims weights = context.shape_of_rank(1, rank);
  require(may_equal(x[1], weights[0]), "the input has {} channels, but the weights expect {}", x[1],
          weights[0]);
  require(!weights[0].is_known() || weights[0].value() % groups == 0,
          "{} channels cannot be split into {} groups", weights[0], groups);
  const Dim filters = weights[1] * groups;
  check_bias(context, 2, filters);
  const Dims kernel = window.kernel_lengths(spatial_axes(weights));
  context.set_shape(0, image_shape(x[0], filters, output_lengths(spatial_axes(x), kernel)));
}

void ConvTranspose::compute(KernelContext& context) const {
  dispatch_float(context.input(0).dtype(), [&]<class T>() { transpose_convolve<T>(*this, context); });
}

Col2Im::Col2Im(AttributeReader& attributes) : window(attributes) {}

void Col2Im::infer(ShapeContext& context) const {
  const Dims columns = context.shape_of_rank(0, 3);
  const Dims image = context.lengths(1);
  const Dims kernel = window.kernel_lengths(context.lengths(2));
  require(!image.empty() && image.size() == kernel.size(),
          "the image {} and the block {} must have the same number of axes", image, kernel);
  for (const Dim& length : kernel) {
    require(!length.is_known() || length.value() > 0, "the block {} has a negative length", kernel);
  }
  const Dim taps = product(kernel);
  const Dim channels = floor_div(columns[1], taps);
  require(may_equal(channels * taps, columns[1]), "{} rows are not a whole number of blocks of {}",
          columns[1], kernel);
  context.set_shape(0, image_shape(columns[0], channels, image));
  const Dim positions = product(window.output_lengths(image, kernel));
  require(may_equal(positions, columns[2]), "the image has {} blocks, but the input has {}", positions,
          columns[2]);
}

void Col2Im::compute(KernelContext& context) const {
  switch (context.output().dtype()) {
    case DType::kFloat32: return fold<float>(window, context);
    case DType::kFloat64: return fold<double>(window, context);
    case DType::kComplex64: return fold<std::complex<float>>(window, context);
    case DType::kComplex128: return fold<std::complex<double>>(window, context);
    case DType::kBool: return fold<bool>(window, context);
    case DType::kString: return fold<std::string>(window, context);
    default: return fold<uint64_t>(window, context);
  }
}

}  // namespace sardonyx
