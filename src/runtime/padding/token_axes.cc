#include "runtime/padding/token_axes.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"

namespace sardonyx {
namespace {

int64_t stride_of(const TokenPlace& place, const Shape& shape) {
  return element_count(shape, place.axis + 1, shape.size()) * place.step;
}

std::optional<TokenPlace> place_in(const Shape& shape, int64_t stride, int64_t extent) {
  int64_t axis_stride = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (stride % axis_stride == 0 && axis_stride * shape[axis] % (stride * extent) == 0)
      return TokenPlace{axis, stride / axis_stride};
    axis_stride *= shape[axis];
  }
  return std::nullopt;
}

}  // namespace

std::optional<TokenAxes> reshaped(const TokenAxes& axes, const TokenGrid& grid, const Shape& from,
                                  const Shape& to) {
  const std::optional<TokenPlace> position = place_in(to, stride_of(axes.position, from), grid.length);
  const std::optional<TokenPlace> sample =
      axes.sample.exists() ? place_in(to, stride_of(axes.sample, from), grid.samples) : TokenPlace{};
  return position && sample ? std::optional(TokenAxes{*sample, *position}) : std::nullopt;
}

Shape packed_shape(Shape shape, const TokenAxes& axes, const TokenGrid& grid, int64_t tokens) {
  if (axes.sample.exists()) shape[axes.sample.axis] /= grid.samples;
  shape[axes.position.axis] = shape[axes.position.axis] / grid.length * tokens;
  return shape;
}

TokenLayout::TokenLayout(const Shape& shape, const TokenAxes& axes, const TokenGrid& grid)
    : position_stride_(stride_of(axes.position, shape)) {
  inner_ = position_stride_;
  outer_stride_ = position_stride_ * grid.length;
  if (axes.sample.exists()) {
    sample_stride_ = stride_of(axes.sample, shape);
    is_position_first_ = position_stride_ > sample_stride_;
    const int64_t all_samples = sample_stride_ * grid.samples;
    inner_ = std::min(position_stride_, sample_stride_);
    middle_stride_ = std::min(outer_stride_, all_samples);
    middle_ = std::max(position_stride_, sample_stride_) / middle_stride_;
    outer_stride_ = std::max(outer_stride_, all_samples);
  }
  outer_ = element_count(shape) / outer_stride_;
}

TokenLayout TokenLayout::packed(int64_t tokens) const {
  TokenLayout layout = *this;
  layout.sample_stride_ = 0;
  layout.position_stride_ = is_position_first_ ? middle_ * inner_ : inner_;
  layout.middle_stride_ = is_position_first_ ? inner_ : tokens * inner_;
  layout.outer_stride_ = tokens * middle_ * inner_;
  return layout;
}

void TokenLayout::walk(const TokenRun& run, const TokenLayout& other, const TokenRun& place,
                       FunctionRef<void(int64_t, int64_t, int64_t)> visit) const {
  const bool is_joined = position_stride_ == inner_ && other.position_stride_ == inner_;
  const int64_t tokens_at_once = is_joined ? run.count : 1;
  for (int64_t outer = 0; outer < outer_; ++outer) {
    for (int64_t middle = 0; middle < middle_; ++middle) {
      const int64_t here = start(run) + outer * outer_stride_ + middle * middle_stride_;
      const int64_t there = other.start(place) + outer * other.outer_stride_ + middle * other.middle_stride_;
      for (int64_t token = 0; token < run.count; token += tokens_at_once)
        visit(here + token * position_stride_, there + token * other.position_stride_,
              tokens_at_once * inner_);
    }
  }
}

void copy_tokens(const Tensor& from, const TokenLayout& source, const TokenRun& run, Tensor& to,
                 const TokenLayout& target, const TokenRun& place) {
  const size_t size = element_size(from.dtype());
  source.walk(run, target, place, [&](int64_t here, int64_t there, int64_t count) {
    std::memcpy(to.bytes() + there * size, from.bytes() + here * size, count * size);
  });
}

void zero_tokens(Tensor& tensor, const TokenLayout& layout, const TokenRun& run) {
  const size_t size = element_size(tensor.dtype());
  layout.walk(run, layout, run, [&](int64_t offset, int64_t /*same*/, int64_t count) {
    std::memset(tensor.bytes() + offset * size, 0, count * size);
  });
}

}  // namespace sardonyx
