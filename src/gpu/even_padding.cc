#include "gpu/even_padding.h"

#include <algorithm>

#include "gpu/movement.h"

namespace sardonyx::gpu {
namespace {

using SpatialLengths = std::array<int64_t, 3>;

/// The image that the window slides over, and that the padding surrounds.
template <class Problem>
auto& covered_image(Problem& problem) {
  return problem.is_transposed ? problem.output : problem.input;
}

/// A window that strides may never reach the padding at the end, or may have room for more.
void even_out_idle_padding(ConvProblem& problem) {
  const SpatialLengths& stops = problem.is_transposed ? problem.input : problem.output;
  for (int axis = 0; axis < problem.spatial_rank; ++axis) {
    const int64_t extent = (problem.kernel[axis] - 1) * problem.dilations[axis] + 1;
    const int64_t room = covered_image(problem)[axis] + 2 * problem.pads_begin[axis] - extent;
    if (room >= 0 && room / problem.strides[axis] + 1 == stops[axis])
      problem.pads_end[axis] = problem.pads_begin[axis];
  }
}

/// The same sums, on an image that includes what one end has more of than the other.
ConvProblem with_larger_image(ConvProblem problem) {
  for (int axis = 0; axis < problem.spatial_rank; ++axis) {
    covered_image(problem)[axis] += std::abs(problem.pads_begin[axis] - problem.pads_end[axis]);
    problem.pads_begin[axis] = std::min(problem.pads_begin[axis], problem.pads_end[axis]);
    problem.pads_end[axis] = problem.pads_begin[axis];
  }
  return problem;
}

Shape covered_shape(const ConvProblem& problem) {
  const SpatialLengths& lengths = covered_image(problem);
  Shape shape{problem.batch};
  for (int axis = 0; axis < problem.spatial_rank; ++axis) shape.push_back(lengths[axis]);
  shape.insert(problem.is_channels_first ? shape.begin() + 1 : shape.end(),
               problem.is_transposed ? problem.filters : problem.channels);
  return shape;
}

/// Into the larger image, or for a transposed convolution out of it.
BoxCopy copy_between_images(const ConvProblem& given, const ConvProblem& larger, DType dtype) {
  const Shape box = covered_shape(given);
  const Strided whole{.strides = strides_of(box)};
  Strided part{.strides = strides_of(covered_shape(larger))};
  const int first_axis = given.is_channels_first ? 2 : 1;
  for (int axis = 0; axis < given.spatial_rank; ++axis)
    part.offset += (given.pads_begin[axis] - larger.pads_begin[axis]) * part.strides[first_axis + axis];
  return given.is_transposed ? BoxCopy(dtype, box, part, whole) : BoxCopy(dtype, box, whole, part);
}

/// Keeps the larger image at the start of its workspace.
class PaddedConvolution final : public Routine {
 public:
  PaddedConvolution(Backend& backend, const ConvProblem& given, const ConvProblem& larger, DType dtype,
                    std::shared_ptr<const Routine> inner)
      : backend_(backend),
        inner_(std::move(inner)),
        copy_(copy_between_images(given, larger, dtype)),
        type_(given.type),
        is_transposed_(given.is_transposed),
        image_size_(element_count(covered_shape(larger))),
        image_bytes_(round_up(image_size_ * static_cast<int64_t>(element_size(dtype)), kAlignment)) {}

  size_t workspace_bytes() const override { return image_bytes_ + inner_->workspace_bytes(); }
  bool is_last_resort() const override { return inner_->is_last_resort(); }

  void enqueue(Stream& stream, const Arguments& arguments) const override {
    void* image = arguments.workspace;
    Arguments changed = arguments;
    changed.workspace = static_cast<std::byte*>(image) + image_bytes_;
    if (is_transposed_) {
      changed.y = image;
      inner_->enqueue(stream, changed);
      copy_.enqueue(backend_, stream, image, arguments.y);
    } else {
      clear(stream, image);
      copy_.enqueue(backend_, stream, arguments.x, image);
      changed.x = image;
      inner_->enqueue(stream, changed);
    }
  }

 private:
  static constexpr int64_t kAlignment = Routine::kWorkspaceAlignment;

  void clear(Stream& stream, void* image) const {
    const int64_t packs = ceil_div(image_size_, kPack);
    MapJob job{
        .axes = to_axes(Ints{image_size_}), .packs_of_row = packs, .packs = packs, .instruction_count = 1};
    // Without a source, this gives zeros.
    job.instructions[0] = {.function = {Opcode::kCopy}, .target = {.kind = MapJob::Source::Kind::kOperand}};
    job.operands[0] = {
        .memory = {.data = image, .type = type_}, .is_packed = true, .strides = to_strides(Ints{1})};
    backend_.launch(stream, job, thread_for_each(job.packs));
  }

  Backend& backend_;
  std::shared_ptr<const Routine> inner_;
  BoxCopy copy_;
  Type type_;
  bool is_transposed_;
  int64_t image_size_;
  size_t image_bytes_;
};

}  // namespace

std::shared_ptr<const Routine> convolution_routine(const Target& target, ConvProblem problem, DType dtype) {
  even_out_idle_padding(problem);
  std::shared_ptr<const Routine> direct = target.routine(problem);
  // An addend would not fit a larger result.
  if (is_good(direct) || problem.pads_begin == problem.pads_end ||
      (problem.is_transposed && problem.finish.has_addend))
    return direct;
  const ConvProblem larger = with_larger_image(problem);
  std::shared_ptr<const Routine> even = target.routine(larger);
  if (!even || (direct && !is_good(even))) return direct;
  return std::make_shared<PaddedConvolution>(target.backend, problem, larger, dtype, std::move(even));
}

}  // namespace sardonyx::gpu
