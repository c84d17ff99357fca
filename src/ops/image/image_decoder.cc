#include "sardonyx/image_decoder.h"

#include <atomic>

#include "base/copy.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

std::atomic<ImageDecoder> installed_decoder = nullptr;

class DecodeImage final : public Op {
 public:
  explicit DecodeImage(AttributeReader& attributes)
      : format_(attributes.choice<Format>(
            "pixel_format", {{"RGB", Format::kRgb}, {"BGR", Format::kBgr}, {"Grayscale", Format::kGrey}})),
        decoder_(installed_decoder) {
    if (!decoder_)
      fail(ErrorCode::kNotImplemented, "there is no image decoder; call sardonyx::set_image_decoder first");
  }

  void infer(ShapeContext& context) const override {
    context.shape_of_rank(0, 1);
    context.set_shape(0, {Dim::unknown(), Dim::unknown(), channels()});
  }

  void compute(KernelContext& context) const override {
    const Tensor image = decoder_(context.input(0).values<uint8_t>(), channels());
    require(image.dtype() == DType::kUInt8 && image.rank() == 3 && image.dim(2) == channels(),
            "the image decoder gave {}{}, but must give uint8[height, width, {}]", image.dtype(),
            image.shape(), channels());
    if (format_ != Format::kBgr) return context.set_output(0, image);
    Tensor reversed(DType::kUInt8, image.shape());
    copy_strided({image.size() / 3, 3}, image, {2, {3, -1}}, reversed, {0, {3, 1}});
    context.set_output(0, reversed);
  }

 private:
  enum class Format { kRgb, kBgr, kGrey };

  int channels() const { return format_ == Format::kGrey ? 1 : 3; }

  Format format_;
  ImageDecoder decoder_;
};

const OpRegistration kRegistration{{"ImageDecoder", make_op<DecodeImage>, {PrecisionRole::kKept}}};

}  // namespace

void set_image_decoder(ImageDecoder decoder) { installed_decoder = decoder; }

}  // namespace sardonyx
