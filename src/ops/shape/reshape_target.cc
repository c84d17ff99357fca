#include "ops/shape/reshape_target.h"

#include <algorithm>

#include "base/error.h"
#include "graph/assumptions.h"

namespace sardonyx {
namespace {

bool is_positive(const Dim& length) { return (length - 1).is_nonnegative(); }

/// Whether `dependent` is 0 whenever the symbolic `length` is.
bool vanishes_with(const Dim& dependent, const Dim& length) {
  if (dependent == length || dependent == 0) return true;
  if (dependent.is_known()) return false;
  return broadcast(dependent, length) == dependent || floor_div(dependent, length) * length == dependent;
}

/// Whether it is the product of some adjacent lengths, and so is not negative whatever its polynomial.
bool spans_axes(const Dim& length, const Dims& shape) {
  for (size_t first = 0; first < shape.size(); ++first) {
    Dim spanned = 1;
    for (size_t axis = first; axis < shape.size(); ++axis) {
      spanned = spanned * shape[axis];
      if (spanned == length) return true;
    }
  }
  return false;
}

class Reshaping {
 public:
  Reshaping(const std::optional<Dims>& input, const Dims& target, bool allow_zero)
      : input_(input), target_(target), allow_zero_(allow_zero) {}

  /// As exporters mean it: a symbolic length is a length. Exact if all are known.
  Dims as_meant() const {
    Dims shape = with_copies();
    if (const std::optional<size_t> open = open_axis()) shape[*open] = rest(shape, *open).value;
    return shape;
  }

  /// For every value of the symbols.
  Dims certainly() const {
    Dims shape = with_copies();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!target_[axis].is_known()) shape[axis] = computed_length(axis);
    }
    if (const std::optional<size_t> open = open_axis()) {
      const Rest found = rest(shape, *open);
      shape[*open] = found.is_certain ? found.value : Dim::unknown();
    }
    return shape;
  }

  void check(const Dims& shape) const {
    if (input_ && !may_equal(product(*input_), product(shape)))
      fail("cannot reshape {} to {}", *input_, target_);
  }

 private:
  struct Rest {
    Dim value;
    /// Whether it is also right where another length turns out to be 0.
    bool is_certain;
  };

  std::optional<size_t> open_axis() const {
    const auto found = std::ranges::find(target_, Dim(-1));
    if (found == target_.end()) return std::nullopt;
    require(std::ranges::count(target_, Dim(-1)) == 1, "the target shape {} has more than one -1", target_);
    return found - target_.begin();
  }

  Dims with_copies() const {
    Dims shape = target_;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      require(!shape[axis].is_known() || shape[axis].value() >= -1,
              "the target shape {} has a negative length", target_);
      if (shape[axis] != 0 || allow_zero_) continue;
      require(!input_ || axis < input_->size(), "the target shape {} copies axis {}, which the input lacks",
              target_, axis);
      shape[axis] = input_ ? (*input_)[axis] : Dim::unknown();
    }
    return shape;
  }

  /// The length that -1 stands for. Beside a 0 the standard leaves it open. It is then what any other length
  /// in place of that 0 would give, so that an empty batch works like the rest.
  Rest rest(Dims others, size_t open) const {
    if (!input_) return {Dim::unknown(), true};
    others[open] = 1;
    Dims input = *input_;
    // With allowzero, ONNX Runtime leaves out every 0 on both sides.
    if (allow_zero_ && std::ranges::count(others, Dim(0)) != 0 && may_equal(product(input), 0)) {
      std::erase(input, Dim(0));
      std::erase(others, Dim(0));
      return {floor_div(product(input), product(others)), all_known(input) && all_known(others)};
    }
    // Cancelling equal lengths first also keeps the quotient exact when one is a sum, such as past + new.
    Dim divisor = 1;
    for (const Dim& length : others) {
      const auto same = std::ranges::find(input, length);
      if (same == input.end()) {
        divisor = divisor * length;
      } else {
        *same = 1;
      }
    }
    require(divisor != 0, "the length for -1 is ambiguous beside a length of 0");
    const Dim dividend = product(input);
    const bool is_certain = is_positive(divisor) && (!allow_zero_ || is_positive(dividend) ||
                                                     std::ranges::all_of(others, is_positive));
    return {floor_div(dividend, divisor), is_certain};
  }

  Dim computed_length(size_t axis) const {
    const Dim& length = target_[axis];
    if (!length.is_nonnegative() && !open_axis() && !(input_ && spans_axes(length, *input_)))
      return Dim::unknown();
    if (allow_zero_ || is_positive(length)) return length;
    if (!input_) return Dim::unknown();
    if (axis >= input_->size() || vanishes_with((*input_)[axis], length) || refuses_zero(axis)) return length;
    const Dim& copied = (*input_)[axis];
    const int64_t least = is_positive(copied) ? 1 : 0;
    return max(length + (1 - min(length, 1)) * copied - least, 0) + least;
  }

  /// Whether a 0 there would ask for elements where the input has none.
  bool refuses_zero(size_t axis) const {
    Dims shape = target_;
    shape[axis] = (*input_)[axis];
    return std::ranges::all_of(shape, is_positive) && vanishes_with(product(*input_), target_[axis]);
  }

  const std::optional<Dims>& input_;
  const Dims& target_;
  bool allow_zero_;
};

/// The lists are the input's shape, the target and the assumed result.
template <bool kAllowZero>
bool reshapes_as_assumed(std::span<const Ints> lists) {
  const std::optional<Dims> input = to_dims(lists[0]);
  const Dims target = to_dims(lists[1]);
  try {
    const Reshaping reshaping(input, target, kAllowZero);
    const Dims shape = reshaping.as_meant();
    reshaping.check(shape);
    return shape == to_dims(lists[2]);
  } catch (const Error&) {
    // The node may lie in a branch that is not taken, as beside a decoder's empty cache.
    return std::ranges::count(lists[0], 0) != 0;
  }
}

bool assume_plain_lengths(const Dims& target) {
  return assume({{target}, [](std::span<const Ints> lists) {
                   return std::ranges::all_of(lists[0], [](int64_t length) { return length > 0; });
                 }});
}

}  // namespace

Dims reshaped_shape(const std::optional<Dims>& input, const Dims& target, bool allow_zero) {
  const Reshaping reshaping(input, target, allow_zero);
  Dims shape = reshaping.as_meant();
  reshaping.check(shape);
  if (all_known(target) && (!input || all_known(*input))) return shape;
  Dims certain = reshaping.certainly();
  if (certain == shape) return shape;
  if (input &&
      assume({{*input, target, shape}, allow_zero ? reshapes_as_assumed<true> : reshapes_as_assumed<false>}))
    return shape;
  // Some length of the input depends on data, but those of the target may not.
  Dims lengths = target;
  std::erase(lengths, Dim(-1));
  return std::ranges::count(lengths, Dim(0)) == 0 && assume_plain_lengths(lengths) ? shape : certain;
}

}  // namespace sardonyx
