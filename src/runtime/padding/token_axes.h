#pragma once

#include <optional>

#include "base/function_ref.h"
#include "base/shape.h"
#include "passes/rows/axis_links.h"

// Where the tokens of a padded batch lie in a tensor, and moving them into and out of a packed one.
namespace sardonyx {

/// The size of a padded batch.
struct TokenGrid {
  int64_t samples = 0;
  int64_t length = 0;
};

/// One of a token's two coordinates. A Reshape may have merged it with others into one axis, along which it
/// then rises by 1 every `step` indices.
struct TokenPlace {
  bool operator==(const TokenPlace&) const = default;
  bool exists() const { return axis != kNoAxis; }

  int64_t axis = kNoAxis;
  int64_t step = 1;
};

/// There is always a position. There is no sample if the batch has only one, or if all share the tensor.
struct TokenAxes {
  bool operator==(const TokenAxes&) const = default;

  TokenPlace sample;
  TokenPlace position;
};

/// Where the tokens lie once the tensor has another shape. Nothing if that cuts through a coordinate.
std::optional<TokenAxes> reshaped(const TokenAxes& axes, const TokenGrid& grid, const Shape& from,
                                  const Shape& to);

/// The shape for one sample of `tokens` tokens.
Shape packed_shape(Shape shape, const TokenAxes& axes, const TokenGrid& grid, int64_t tokens);

/// Consecutive tokens of one sample.
struct TokenRun {
  bool operator==(const TokenRun&) const = default;

  int64_t sample = 0;
  int64_t first = 0;
  int64_t count = 0;
};

/// Finds runs of tokens in tensors of one shape.
class TokenLayout {
 public:
  TokenLayout(const Shape& shape, const TokenAxes& axes, const TokenGrid& grid);

  /// That of packed_shape().
  TokenLayout packed(int64_t tokens) const;
  /// For a packed layout: whether a run's elements are adjacent.
  bool keeps_runs_together() const { return outer_ == 1 && (middle_ == 1 || is_position_first_); }
  /// The offset of a run's first element.
  int64_t start(const TokenRun& run) const {
    return run.sample * sample_stride_ + run.first * position_stride_;
  }

  /// Calls visit(offset, offset in `other`, count) for each stretch of a run's elements that are adjacent in
  /// both layouts. `place` is where the run lies in the other.
  void walk(const TokenRun& run, const TokenLayout& other, const TokenRun& place,
            FunctionRef<void(int64_t, int64_t, int64_t)> visit) const;

 private:
  /// The tensor is [outer, sample, middle, position, inner], or has those two coordinates the other way
  /// round.
  bool is_position_first_ = false;
  int64_t outer_;
  int64_t middle_ = 1;
  int64_t inner_;
  int64_t outer_stride_;
  int64_t middle_stride_ = 0;
  int64_t sample_stride_ = 0;
  int64_t position_stride_;
};

/// Copies a run of tokens to a place of the same length. The elements are not strings.
void copy_tokens(const Tensor& from, const TokenLayout& source, const TokenRun& run, Tensor& to,
                 const TokenLayout& target, const TokenRun& place);
void zero_tokens(Tensor& tensor, const TokenLayout& layout, const TokenRun& run);

}  // namespace sardonyx
