#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/convert.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

/// Where one row or column of a crop lies in the image.
struct Sample {
  bool is_inside = false;
  int64_t low = 0;
  int64_t high = 0;
  float fraction = 0;
};

float between(float low, float high, float fraction) { return low + (high - low) * fraction; }

/// TensorFlow's operator, on images whose channels come first. A box is [top, left, bottom, right], where 0
/// and 1 are the centres of the first and last pixels.
class CropAndResize final : public FloatOp {
 public:
  explicit CropAndResize(AttributeReader& attributes)
      : outside_(attributes.get<float>("extrapolation_value", 0)) {
    auto mode = attributes.get<std::string>("mode", "bilinear");
    for (char& letter : mode) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    require(mode == "bilinear" || mode == "nearest", "the mode '{}' is neither bilinear nor nearest", mode);
    takes_nearest_ = mode == "nearest";
  }

  void infer(ShapeContext& context) const override {
    context.require_outputs_at_most(1);
    const Dims images = context.shape_of_rank(kImages, 4);
    const Dims boxes = context.shape_of_rank(kBoxes, 2);
    const Dims expected = {context.shape_of_rank(kImageOfBox, 1)[0], 4};
    require(may_equal(boxes, expected), "rois must have the shape {}, but has {}", expected, boxes);
    require(may_equal(context.shape_of_rank(kCropSize, 1)[0], 2), "crop_size must have two elements");
    context.set_shape(0, {boxes[0], images[1], Dim::unknown(), Dim::unknown()});
    const Ints size = context.ints(kCropSize);
    require(size[0] > 0 && size[1] > 0, "crop_size is {}, but must be positive", size);
    context.set_shape(0, {boxes[0], images[1], size[0], size[1]});
  }

  void compute(KernelContext& context) const override {
    const Tensor& images = context.input(kImages);
    const Ints image_of_box = to_ints(context.input(kImageOfBox));
    for (const int64_t image : image_of_box) {
      require(image >= 0 && image < images.dim(0), "the batch index {} is out of range for {} images", image,
              images.dim(0));
    }
    Tensor& crops = context.output();
    const int64_t channels = images.dim(1);
    const int64_t width = images.dim(3);
    const int64_t image_area = images.dim(2) * width;
    const int64_t crop_area = crops.dim(2) * crops.dim(3);
    context.pool().for_ranges(crops.dim(0), channels * crop_area * 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const float* box = context.input(kBoxes).data<float>() + i * 4;
        const std::vector<Sample> rows = samples(box[0], box[2], crops.dim(2), images.dim(2));
        const std::vector<Sample> columns = samples(box[1], box[3], crops.dim(3), width);
        float* out = crops.data<float>() + i * channels * crop_area;
        for (int64_t channel = 0; channel < channels; ++channel) {
          const float* plane = images.data<float>() + (image_of_box[i] * channels + channel) * image_area;
          for (const Sample& row : rows) {
            for (const Sample& column : columns) *out++ = read(plane, width, row, column);
          }
        }
      }
    });
  }

 private:
  enum Input : uint8_t { kImages, kBoxes, kImageOfBox, kCropSize };

  std::vector<Sample> samples(float start, float end, int64_t count, int64_t length) const {
    const auto last = static_cast<float>(length - 1);
    std::vector<Sample> result(count);
    for (int64_t i = 0; i < count; ++i) {
      // The last is computed apart, so that rounding cannot take it out of the image.
      float place = count == 1 ? (start + end) / 2 * last : end * last;
      if (i < count - 1)
        place = start * last + static_cast<float>(i) * ((end - start) * last / static_cast<float>(count - 1));
      if (!(place >= 0 && place <= last)) continue;
      if (takes_nearest_) place = std::round(place);
      const int64_t low = std::min(static_cast<int64_t>(place), length - 1);
      const float fraction = place - std::floor(place);
      result[i] = {true, low, std::min(fraction > 0 ? low + 1 : low, length - 1), fraction};
    }
    return result;
  }

  float read(const float* plane, int64_t width, const Sample& row, const Sample& column) const {
    if (!row.is_inside || !column.is_inside) return outside_;
    const float* upper = plane + row.low * width;
    if (takes_nearest_) return upper[column.low];
    const float* lower = plane + row.high * width;
    return between(between(upper[column.low], upper[column.high], column.fraction),
                   between(lower[column.low], lower[column.high], column.fraction), row.fraction);
  }

  float outside_;
  bool takes_nearest_;
};

const OpRegistration kRegistration{
    {"CropAndResize", make_op<CropAndResize>, {PrecisionRole::kPrecise}, kMicrosoftDomain}};

}  // namespace
}  // namespace sardonyx
