#pragma once

#include <optional>
#include <vector>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/bytes/bytes.h"
#include "cpu/product/gemm.h"

namespace sardonyx::cpu {

/// Whether a node is an elementwise one that an Epilogue can compute.
bool is_vector_elementwise(const Node& node, const Kernels& kernels);

/// kSquare or kCube, if the exponent of a Pow is such a constant.
std::optional<ElementFunction> power_by_multiplying(const Wire* exponent);

/// The elementwise terms of a node: all of them, or those after a convolution or a product. A bias, a
/// residual and a clamp at their start go into that kernel's Destination. The rest are interpreted on pieces
/// that are still in the cache. Values are float32, or the 8-bit codes of QuantizeLinear.
class Epilogue {
 public:
  /// The most terms that a fused node may have.
  static constexpr size_t kMostTerms = 16;

  /// What the first term's kernel is like.
  struct MainOp {
    /// An input of the first term that is added to each row.
    std::optional<size_t> bias_input;
    bool takes_addend = true;
  };

  /// Without a main operator, the first term is elementwise too.
  Epilogue(const Lowering& lowering, std::optional<MainOp> main_op);

  /// Fitted to shapes. The output is seen as rows along its last axis, unless there is no main operator: then
  /// rows are as long as they can be.
  class Bound {
   public:
    int64_t rows() const { return element_count(row_axes_); }
    int64_t columns() const { return columns_; }
    /// For the main operator's kernel: where its row 0 and column 0 go.
    Destination destination(const KernelContext& context) const;
    /// The same without its `data` and `pitch`, for a kernel that writes elsewhere.
    Destination destination_aside(const KernelContext& context) const;
    /// The same, for a main operator that gives codes.
    CodeDestination code_destination(const KernelContext& context) const;
    bool has_instructions() const { return !epilogue_->instructions_.empty(); }
    /// Completes a piece, once the main operator has written it.
    void finish(const KernelContext& context, Range rows, Range columns) const {
      if (has_instructions()) interpret(context, rows, columns, nullptr, 0);
    }
    /// The same for a node of floats with one output, if the piece lies at `piece` and is to stay there.
    void finish_aside(const KernelContext& context, Range rows, Range columns, float* piece,
                      int64_t piece_pitch) const;
    /// A step with what this allows: overwriting inputs, and writing into a Concat.
    Step step(std::string description, std::function<void(KernelContext&)> run,
              int64_t scratch_floats = 0) const;

   private:
    friend class Epilogue;
    void interpret(const KernelContext& context, Range rows, Range columns, float* aside,
                   int64_t aside_pitch) const;
    int64_t pitch(size_t output) const {
      return output == 0 && offered_pitch_ != 0 ? offered_pitch_ : columns_;
    }

    const Epilogue* epilogue_ = nullptr;
    Shape row_axes_;
    int64_t columns_ = 0;
    int64_t offered_pitch_ = 0;
    /// For each of the epilogue's operands: along `row_axes_`, and then along a row.
    std::vector<Ints> strides_;
    std::vector<size_t> overwritable_inputs_;
  };

  /// The result points into this object.
  Bound bind(const StepShapes& shapes) const;
  /// The whole step of a node that has no main operator. It points into this object.
  Step plan(const StepShapes& shapes) const;

 private:
  struct Place {
    enum class Kind : uint8_t { kNone, kOperand, kOutput, kTemporary };
    Kind kind = Kind::kNone;
    size_t index = 0;
    bool holds_codes = false;

    int64_t element_size() const { return holds_codes ? 1 : int64_t{sizeof(float)}; }
  };
  struct Instruction {
    ElementFunction function;
    Place a;
    Place b;
    Place result;
    /// Of `a` or of `result`, if it holds codes.
    Coding coding;
    /// If both do.
    const uint8_t* table;
  };

  /// Rows of values or of codes.
  struct Spot {
    std::byte* data = nullptr;
    int64_t pitch = 0;
    bool is_splat = false;

    Operand floats() const { return {reinterpret_cast<const float*>(data), pitch, is_splat}; }
  };

  /// Runs the instructions on one piece. locate(place) gives its Spot.
  template <class Locate>
  void execute(const Locate& locate, int64_t rows, int64_t columns) const;
  Step plan_across_rows(const Bound& bound, const StepShapes& shapes) const;

  /// Moves terms into the Destination. Returns the first that remains.
  size_t absorb_terms(const Lowering& lowering, const MainOp& main_op);
  /// The same, for a main operator that gives codes: the addition of other codes.
  size_t absorb_coded_sum(const Lowering& lowering);

  const Kernels* kernels_;
  bool has_main_op_;
  std::optional<size_t> bias_input_;
  std::optional<size_t> addend_input_;
  float lowest_ = -kInfinity;
  float highest_ = kInfinity;
  /// Its codings, if the main operator gives codes and has an addend.
  CodeDestination coded_sum_;
  /// The output whose memory the main operator writes to.
  size_t main_output_ = 0;
  /// The inputs that instructions read.
  std::vector<size_t> operands_;
  std::vector<Instruction> instructions_;
};

}  // namespace sardonyx::cpu
