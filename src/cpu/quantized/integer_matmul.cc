// A MatMulInteger of two activations, such as those of attention. Each right operand is packed in each run.

#include <algorithm>
#include <array>

#include "cpu/cpu_lowering.h"
#include "cpu/quantized/integer_operands.h"
#include "ops/linear/matmul.h"

namespace sardonyx::cpu {
namespace {

enum Input : uint8_t { kLeft, kRight, kLeftZero, kRightZero };

/// A task has some rows and some panels of one product. It packs each panel just before it reads it.
class ActivationProduct {
 public:
  ActivationProduct(const Kernels& kernels, const MatMul::Geometry& geometry, const StepShapes& shapes)
      : kernels_(kernels.int8),
        geometry_(geometry),
        input_(kernels, kernels_->word, shapes.inputs[kLeft]->dtype),
        format_(input_.format(1, geometry.depth)),
        width_(int64_t{kernels_->tiles.most_panel_vectors} * kernels.lanes),
        panels_(ceil_div(geometry.columns, width_)),
        row_blocks_(ceil_div(geometry.rows, PanelLayout::kMostRows)),
        bands_(shapes.threads == 1
                   ? 1
                   : std::min(ceil_div(int64_t{2} * shapes.threads, geometry.count * row_blocks_), panels_)),
        slice_(in_whole_lines(format_.words *
                              (width_ + (format_.convert ? ceil_div(geometry.rows, row_blocks_) : 0)))) {
    if (kernels_->word != IntegerWord::kShorts) append_ones(geometry.depth, ones_);
  }

  int64_t slice_words() const { return slice_; }

  void operator()(KernelContext& context) const {
    const int64_t tasks = geometry_.count * row_blocks_ * bands_;
    // Fewer products of words than this do not repay waking a thread.
    constexpr int64_t kLeastSharedWork = 1 << 17;
    const bool is_shared = context.output().size() >= kLeastSharedWork / format_.words;
    (is_shared ? context.pool() : ThreadPool::serial()).for_each(tasks, [&](int64_t task, int thread) {
      multiply(context, task / bands_ / row_blocks_,
               share_of(geometry_.rows, row_blocks_, task / bands_ % row_blocks_),
               share_of(panels_, bands_, task % bands_), scratch_floats(context) + thread * slice_);
    });
  }

 private:
  static constexpr int64_t kWidestPanel = 64;
  static constexpr int64_t kSingleSegment = 0;
  using PanelInts = std::array<int32_t, kWidestPanel>;

  void multiply(const KernelContext& context, int64_t index, Range rows, Range panels, Word* scratch) const {
    const std::byte* left =
        context.input(kLeft).bytes() + geometry_.left_offset(index) + rows.begin * geometry_.depth;
    Word* const converted = scratch + format_.words * width_;
    if (format_.convert) format_.convert(left, rows.size(), converted);
    const Word* const words = format_.convert ? converted : reinterpret_cast<const Word*>(left);
    std::array<const Word*, PanelLayout::kMostRows> pointers;
    for (int64_t row = 0; row < rows.size(); ++row) pointers[row] = words + row * format_.words;
    PanelOperands operands{.rows = pointers.data(),
                           .row_count = rows.size(),
                           .segment_offsets = &kSingleSegment,
                           .segment_count = 1,
                           .segment_length = format_.words,
                           .panel = scratch,
                           .upcoming = scratch};

    const Tensor& right = context.input(kRight);
    const bool is_signed = right.dtype() == DType::kInt8;
    const int32_t right_zero = zero_point_of(context.optional_input(kRightZero)) - (is_signed ? 0 : 128);
    const int32_t left_zero = input_.shifted(zero_point_of(context.optional_input(kLeftZero)));
    const bool keeps_zero = !ones_.empty() && right_zero != 0;
    std::array<int32_t, PanelLayout::kMostRows> row_sums;
    if (keeps_zero) kernels_->sum_rows(operands, ones_.data(), row_sums.data());
    PanelInts offsets;
    PanelInts zeros;
    PanelInts column_sums;
    offsets.fill(keeps_zero ? static_cast<int32_t>(geometry_.depth * left_zero * right_zero) : 0);
    zeros.fill(right_zero);
    const int64_t pitch = geometry_.columns;
    Requantization job{.offsets = offsets.data(),
                       .weight_sums = column_sums.data(),
                       .input_zero = left_zero,
                       .weight_zeros = keeps_zero ? zeros.data() : nullptr};

    const auto* codes = reinterpret_cast<const uint8_t*>(right.bytes());
    const uint8_t* matrix = codes + geometry_.right_offset(index);
    const uint8_t* end = codes + right.size();
    float* out =
        reinterpret_cast<float*>(context.output().bytes()) + (index * geometry_.rows + rows.begin) * pitch;
    for (int64_t column = panels.begin * width_; column < panels.end * width_; column += width_) {
      operands.columns = std::min(width_, pitch - column);
      kernels_->pack_panel({.codes = matrix + column,
                            .pitch = pitch,
                            .end = end,
                            .depth = geometry_.depth,
                            .columns = operands.columns,
                            .is_signed = is_signed,
                            .zeros = zeros.data(),
                            .panel = scratch,
                            .sums = column_sums.data()});
      job.reals = {out + column, pitch};
      kernels_->multiply_panel(operands, job, {.row_sums = keeps_zero ? row_sums.data() : nullptr});
    }
  }

  const Int8Kernels* kernels_;
  MatMul::Geometry geometry_;
  InputWords input_;
  PixelFormat format_;
  /// Of a panel.
  int64_t width_;
  int64_t panels_;
  int64_t row_blocks_;
  int64_t bands_;
  int64_t slice_;
  /// Empty where packing takes the zero point off.
  std::vector<Word> ones_;
};

Step plan(const Kernels& kernels, const StepShapes& shapes) {
  const MatMul::Geometry geometry(shapes.input(kLeft), shapes.input(kRight));
  const auto is_single = [&](Input zero) {
    return !shapes.has_input(zero) || shapes.inputs[zero]->size() == 1;
  };
  if (geometry.depth == 0 || !is_single(kLeftZero) || !is_single(kRightZero)) return {};
  const ActivationProduct product(kernels, geometry, shapes);
  return {"int8 gemm with packing", product, product.slice_words() * shapes.threads * sizeof(Word)};
}

std::unique_ptr<Kernel> lower_matmul_integer(const Lowering& lowering) {
  if (!lowering.node.is("MatMulInteger")) return nullptr;
  return make_kernel(
      [&kernels = lowering.kernels](const StepShapes& shapes) { return plan(kernels, shapes); });
}

const KernelRegistration kRegistration{is_byte, {lower_matmul_integer}};

}  // namespace
}  // namespace sardonyx::cpu
