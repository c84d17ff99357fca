#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/platform/thread_pool.h"
#include "base/shape.h"
#include "ops/elementwise/element_loop.h"

namespace sardonyx {

/// Cuts the result of NumPy's broadcasting into pieces, and finds each piece's operands. Where the last axes
/// are short, a piece spans many rows, and an input that is not consecutive there is laid out in a buffer. So
/// a function needs only one loop for each type, and that loop is long whatever the shapes.
class BroadcastWalk {
 public:
  static constexpr size_t kMostInputs = 8;
  static constexpr int64_t kLongestPiece = 8192;

  struct Input {
    std::span<const int64_t> shape;
    /// At most 16, unless the input has the result's shape.
    size_t element_size;
  };
  /// Is given the operands of the results [first, first + count).
  using Body = FunctionRef<void(std::span<const Elements::Operand> operands, int64_t first, int64_t count)>;

  /// The result must have elements.
  BroadcastWalk(std::span<const Input> inputs, const Shape& result, int64_t longest_piece = kLongestPiece);

  /// `cost` is for one element, as in ThreadPool::for_ranges.
  void run(std::span<const std::byte* const> inputs, ThreadPool& pool, int64_t cost, Body body) const;

 private:
  /// How an input's elements for one piece lie.
  struct Source {
    enum class Kind { kConsecutive, kOneElement, kRuns };

    size_t element_size = 0;
    Kind kind = Kind::kConsecutive;
    Ints outer_strides;
    int64_t cut_stride = 0;
    /// The runs of a whole piece: where each starts, and whether it is copies of one element.
    std::vector<uint16_t> run_starts;
    int64_t run_length = 1;
    bool run_repeats = false;
  };
  class Buffer;

  void cut_pieces(int64_t longest_piece);
  void walk(std::span<const std::byte* const> inputs, int64_t begin, int64_t end, Body body) const;

  std::vector<Source> sources_;
  // The result is seen as [outer_..., cut_length_, inner_]. A piece is `step_` positions of the middle axis.
  Shape outer_;
  int64_t cut_length_ = 0;
  int64_t inner_ = 1;
  int64_t step_ = 0;
  int64_t pieces_of_cut_ = 0;
};

}  // namespace sardonyx
