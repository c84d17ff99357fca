// Pooling of planar images. A large window is pooled down the columns first, and then along the rows.

#include <algorithm>

#include "cpu/cpu_lowering.h"
#include "cpu/images/tiled_pool.h"
#include "cpu/images/window_blocks.h"
#include "cpu/images/window_rows.h"
#include "cpu/kernels/bytes/bytes.h"
#include "ops/nn/pool.h"

namespace sardonyx::cpu {
namespace {

class PlanarPoolStep {
 public:
  PlanarPoolStep(const Kernels& kernels, const Pool& pool, const Window& window, WindowBlocks blocks)
      : kernels_(kernels),
        is_max_(pool.function == Pool::Function::kMax),
        input_area_(element_count(window.input)),
        output_area_(element_count(window.output)),
        blocks_(std::move(blocks)),
        first_offsets_(blocks_.line_offsets()),
        offsets_(blocks_.column_offsets()) {
    constexpr int64_t kTapsWorthOnePass = 4;
    constexpr int64_t kWindowsWorthASearch = 3;
    const int64_t in_one_pass = std::ssize(first_offsets_) * std::ssize(offsets_) * blocks_.columns();
    const int64_t in_two = (std::ssize(first_offsets_) + kTapsWorthOnePass) * blocks_.patch_pitch() +
                           std::ssize(offsets_) * blocks_.columns();
    overlaps_ = in_one_pass * blocks_.rows() > kWindowsWorthASearch * blocks_.patch_size();
    cost_ = std::min(in_one_pass, in_two) * blocks_.rows() / 4 + blocks_.patch_size() / 2;
    if (in_one_pass <= in_two) {
      offsets_.clear();
      for (const int64_t line : std::exchange(first_offsets_, {})) {
        for (const int64_t column : blocks_.column_offsets()) offsets_.push_back(line + column);
      }
    }
    if (is_max_) return;
    const Ints divisors = pool.divisors(window);
    const bool is_uniform = std::ranges::count(divisors, divisors.front()) == std::ssize(divisors);
    divisors_.assign(divisors.begin(), is_uniform ? divisors.begin() + 1 : divisors.end());
  }

  void operator()(KernelContext& context) const {
    const bool has_bytes = is_byte(context.output().dtype());
    const int64_t planes = context.output().size() / output_area_;
    context.pool().for_ranges(planes * blocks_.count(), cost_, [&](int64_t begin, int64_t end) {
      const int64_t pitch = blocks_.patch_pitch();
      Workspace space{
          .patches = {kernels_, blocks_, 1, is_max_ ? -kInfinity : 0},
          .first_pass = {kernels_.lanes, first_offsets_, 0, 0},
          .last_pass = {kernels_.lanes, offsets_, pitch,
                        has_bytes ? blocks_.columns() : blocks_.output_width()},
          .halfway = std::vector<float>(first_offsets_.empty() ? 0 : blocks_.rows() * pitch + kernels_.lanes),
          .maxima = std::vector<float>(has_bytes ? blocks_.rows() * blocks_.columns() : 0)};
      for (int64_t task = begin; task < end; ++task) {
        // The same block of the next plane has the same padding, which is then written only once.
        space.patches.move_to(task / planes);
        if (has_bytes) {
          pool_bytes(context, task % planes, space);
        } else {
          pool_floats(context, task % planes, space);
        }
      }
    });
  }

 private:
  /// Of one thread.
  struct Workspace {
    WindowBlocks::Patches patches;
    WindowRows first_pass;
    WindowRows last_pass;
    std::vector<float> halfway;
    /// The maxima of bytes, as floats.
    std::vector<float> maxima;
  };

  void combine(Workspace& space, float* out) const {
    const WindowBlocks::Patches& patches = space.patches;
    const ImageKernels& images = *kernels_.images;
    auto kernel = images.sum_windows;
    if (is_max_) {
      // Looking for a NaN beforehand pays if each input is in several windows.
      const bool has_only_numbers = overlaps_ && !images.has_nan(patches.data(), blocks_.patch_size());
      kernel = has_only_numbers ? images.max_windows_of_numbers : images.max_windows;
    }
    const float* in = patches.data();
    if (!first_offsets_.empty()) {
      kernel(space.first_pass.windows(in, 1, patches.rows() * blocks_.patch_pitch(), space.halfway.data()));
      in = space.halfway.data();
    }
    kernel(space.last_pass.windows(in, patches.rows(), patches.columns(), out));
  }

  void pool_floats(const KernelContext& context, int64_t plane, Workspace& space) const {
    WindowBlocks::Patches& patches = space.patches;
    const int64_t pitch = blocks_.output_width();
    float* out = context.output().data<float>() + plane * output_area_ + patches.first_output();
    patches.load(0, floats(context, 0) + plane * input_area_);
    combine(space, out);
    if (is_max_) return;
    const Operand divisors = divisors_.size() == 1
                                 ? Operand{.data = divisors_.data(), .is_splat = true}
                                 : Operand{.data = &divisors_[patches.first_output()], .pitch = pitch};
    kernels_.elementwise({.opcode = Opcode::kDiv,
                          .a = {.data = out, .pitch = pitch},
                          .b = divisors,
                          .out = out,
                          .out_pitch = pitch,
                          .rows = patches.rows(),
                          .columns = patches.columns()});
  }

  void pool_bytes(const KernelContext& context, int64_t plane, Workspace& space) const {
    WindowBlocks::Patches& patches = space.patches;
    const bool is_signed = context.output().dtype() == DType::kInt8;
    patches.load(reinterpret_cast<const uint8_t*>(context.input(0).bytes()) + plane * input_area_, is_signed);
    combine(space, space.maxima.data());
    const int lowest = is_signed ? INT8_MIN : 0;
    kernels_.bytes->encode({.in = space.maxima.data(),
                            .in_pitch = blocks_.columns(),
                            .out = context.output().bytes() + plane * output_area_ + patches.first_output(),
                            .out_pitch = blocks_.output_width(),
                            .rows = patches.rows(),
                            .columns = patches.columns(),
                            .coding = {.scale = 1,
                                       .zero = 0,
                                       .lowest = lowest,
                                       .highest = lowest + UINT8_MAX,
                                       .is_signed = is_signed}});
  }

  const Kernels& kernels_;
  bool is_max_;
  int64_t input_area_;
  int64_t output_area_;
  WindowBlocks blocks_;
  /// The taps of the first pass, if there are two, and those of the last.
  Ints first_offsets_;
  Ints offsets_;
  /// One for all outputs, or one for each of a plane.
  std::vector<float> divisors_;
  bool overlaps_;
  int64_t cost_;
};

/// Such a window is mostly padding, which the portable kernel skips.
bool dwarfs_its_image(const Window& window) {
  constexpr int64_t kSmallKernel = 16;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    if (window.kernel[axis] > 2 * window.input[axis] + kSmallKernel) return true;
  }
  return false;
}

std::unique_ptr<Kernel> lower_planar_pool(const Lowering& lowering) {
  const auto* pool = lowering.as<Pool>();
  if (!pool || pool->function == Pool::Function::kLp || !lowering.has_one_result()) return nullptr;
  return make_kernel([&kernels = lowering.kernels, pool](const StepShapes& shapes) -> Step {
    const Shape input = shapes.input(0);
    const Window window = pool->resolve(spatial_axes(input));
    if (dwarfs_its_image(window)) return {};
    if (Step step = plan_tiled_pool(kernels, *pool, window, shapes); step.run) return step;
    WindowBlocks blocks(window, 1);
    if (!blocks.is_compact()) return {};
    return {.description = "planar", .run = PlanarPoolStep(kernels, *pool, window, std::move(blocks))};
  });
}

constexpr bool is_pooled_type(DType dtype) { return is_float32(dtype) || is_byte(dtype); }

const KernelRegistration kRegistration{is_pooled_type, {lower_planar_pool}};

}  // namespace
}  // namespace sardonyx::cpu
