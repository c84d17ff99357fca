// Operators whose output's length depends on the elements of an input.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "base/convert.h"
#include "base/copy.h"
#include "base/interruption.h"
#include "ops/core/registry.h"
#include "ops/index/gather.h"

namespace sardonyx {
namespace {

/// An axis, or without one the only axis of the flattened input.
class OptionalAxis {
 public:
  explicit OptionalAxis(AttributeReader& attributes) : axis_(attributes.find<int64_t>("axis")) {}

  size_t resolve(size_t rank) const { return normalize_axis(axis_.value_or(0), rank); }
  Tensor view(const Tensor& input) const { return axis_ ? input : input.reshaped({input.size()}); }
  /// The shape of that view.
  Dims shape(const ShapeContext& context) const {
    if (axis_) return context.shape(0);
    return {context.input(0).shape ? product(context.shape(0)) : Dim::unknown()};
  }

 private:
  std::optional<int64_t> axis_;
};

/// The real and imaginary parts of a complex tensor, in turn.
Tensor complex_parts(Tensor tensor) {
  const DType part = tensor.dtype() == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
  return {part, {2 * tensor.size()}, tensor.bytes(), tensor.owner()};
}

/// A bool tensor that tells which elements are not zero, or not empty strings.
Tensor nonzero_flags(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString && !is_complex(tensor.dtype())) return converted(tensor, DType::kBool);
  Tensor flags(DType::kBool, tensor.shape());
  bool* out = flags.data<bool>();
  if (tensor.dtype() == DType::kString) {
    for (const std::string& text : tensor.values<std::string>()) *out++ = !text.empty();
  } else {
    const std::vector<double> parts = to_doubles(complex_parts(tensor));
    for (size_t i = 0; i < parts.size(); i += 2) *out++ = parts[i] != 0 || parts[i + 1] != 0;
  }
  return flags;
}

/// The offsets of the elements that are not zero.
Ints nonzero_offsets(const Tensor& tensor) {
  const Tensor flags = nonzero_flags(tensor);
  const bool* flag = flags.data<bool>();
  Ints offsets;
  for (int64_t i = 0, size = flags.size(); i < size; ++i) {
    if (flag[i]) offsets.push_back(i);
  }
  return offsets;
}

/// A scalar counts as a vector of one element, as in ONNX Runtime.
class NonZero final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    const Fact& input = context.input(0);
    const Dim rank = input.shape ? Dim(std::max<int64_t>(std::ssize(*input.shape), 1)) : Dim::unknown();
    context.set_output(0, Fact::tensor(DType::kInt64, Dims{rank, Dim::unknown()}));
  }

  void compute(KernelContext& context) const override {
    const Shape shape = context.input(0).rank() == 0 ? Shape{1} : context.input(0).shape();
    Ints offsets = nonzero_offsets(context.input(0));
    Tensor output(DType::kInt64, {std::ssize(shape), std::ssize(offsets)});
    for (size_t axis = shape.size(); axis-- > 0;) {
      int64_t* out = output.data<int64_t>() + axis * offsets.size();
      const int64_t length = shape[axis];
      for (int64_t& offset : offsets) {
        *out++ = offset % length;
        offset /= length;
      }
    }
    context.set_output(0, std::move(output));
  }
};

/// As in ONNX Runtime, the condition is read flat, and what it has beyond the axis does not count.
class Compress final : public Op {
 public:
  explicit Compress(AttributeReader& attributes) : axis_(attributes) {}

  void infer(ShapeContext& context) const override {
    const std::optional<Tensor>& condition = context.input(1).constant;
    Dims shape = axis_.shape(context);
    Dim& length = shape[axis_.resolve(shape.size())];
    length =
        condition && length.is_known() ? Dim(std::ssize(chosen(*condition, length.value()))) : Dim::unknown();
    context.set_shape(0, std::move(shape));
  }

  void compute(KernelContext& context) const override {
    const Tensor input = axis_.view(context.input(0));
    const size_t axis = axis_.resolve(input.rank());
    context.set_output(0,
                       gathered(input, axis, chosen(context.input(1), input.shape()[axis]), context.pool()));
  }

 private:
  static Ints chosen(const Tensor& condition, int64_t length) {
    Ints positions = nonzero_offsets(condition);
    positions.erase(std::ranges::lower_bound(positions, length), positions.end());
    return positions;
  }

  OptionalAxis axis_;
};

/// Zeros of either sign get one key, and so do all NaNs, which come last.
int64_t sort_key(double value) {
  if (std::isnan(value)) return INT64_MAX;
  const auto magnitude = std::bit_cast<int64_t>(std::fabs(value));
  return value < 0 ? -magnitude : magnitude;
}

/// Integers that compare as the elements do, so that one sort serves every type. A complex number has two.
Ints sort_keys(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (is_complex(dtype)) return sort_keys(complex_parts(tensor));
  Ints keys;
  if (is_float(dtype)) {
    for (const double value : to_doubles(tensor)) keys.push_back(sort_key(value));
  } else if (dtype == DType::kString) {
    WorkMeter meter;
    std::map<std::string_view, int64_t, decltype(meter.counting())> ranks(meter.counting());
    for (const std::string& text : tensor.values<std::string>()) ranks[text] = 0;
    int64_t next = 0;
    for (auto& [text, rank] : ranks) rank = next++;
    for (const std::string& text : tensor.values<std::string>()) keys.push_back(ranks[text]);
  } else {
    keys = to_ints(tensor);
    if (dtype != DType::kUInt64) return keys;
    for (int64_t& key : keys) key ^= INT64_MIN;
  }
  return keys;
}

struct Groups {
  /// Where each distinct layer first occurs, in ascending order of the layers.
  Ints firsts;
  /// For each layer, where the first one equal to it is.
  Ints first_equal;
};

Groups group_equal_layers(const Tensor& tensor, size_t axis) {
  const auto [outer, length, inner] = split_at_axis(tensor.shape(), axis);
  const Ints keys = sort_keys(transposed(tensor.reshaped({outer, length, inner}), Ints{1, 0, 2}));
  const int64_t width = length == 0 ? 0 : std::ssize(keys) / length;
  WorkMeter meter;
  const auto is_less = [&](int64_t a, int64_t b) {
    meter.count(1 + width);
    return std::ranges::lexicographical_compare(std::span(keys).subspan(a * width, width),
                                                std::span(keys).subspan(b * width, width));
  };
  meter.count(4 * length);
  Ints order = iota(length);
  std::ranges::stable_sort(order, is_less);
  Groups groups{{}, Ints(length)};
  for (const int64_t layer : order) {
    if (groups.firsts.empty() || is_less(groups.firsts.back(), layer)) groups.firsts.push_back(layer);
    groups.first_equal[layer] = groups.firsts.back();
  }
  return groups;
}

class Unique final : public Op {
 public:
  explicit Unique(AttributeReader& attributes)
      : axis_(attributes), is_sorted_(attributes.get<bool>("sorted", true)) {}

  void infer(ShapeContext& context) const override {
    const Dim count = Dim::unknown();
    for (size_t i = 1; i < 4; ++i) context.set_output(i, Fact::tensor(DType::kInt64));
    context.set_shape(1, {count});
    context.set_shape(3, {count});
    Dims shape = axis_.shape(context);
    context.set_shape(2, {std::exchange(shape[axis_.resolve(shape.size())], count)});
    context.set_shape(0, std::move(shape));
  }

  void compute(KernelContext& context) const override {
    const Tensor input = axis_.view(context.input(0));
    const size_t axis = axis_.resolve(input.rank());
    Groups groups = group_equal_layers(input, axis);
    if (WorkMeter meter; !is_sorted_) std::ranges::sort(groups.firsts, meter.counting());
    Ints numbers(groups.first_equal.size());
    for (size_t i = 0; i < groups.firsts.size(); ++i) numbers[groups.firsts[i]] = static_cast<int64_t>(i);
    const Ints inverse = permuted(numbers, groups.first_equal);
    Ints counts(groups.firsts.size());
    for (const int64_t number : inverse) ++counts[number];
    context.set_output(0, gathered(input, axis, groups.firsts, context.pool()));
    context.set_output(1, ints_tensor(groups.firsts));
    context.set_output(2, ints_tensor(inverse));
    context.set_output(3, ints_tensor(counts));
  }

 private:
  OptionalAxis axis_;
  bool is_sorted_;
};

const OpRegistration kRegistration{
    {"NonZero", make_op<NonZero>, {PrecisionRole::kKept}},
    {"Compress", make_op<Compress>, {PrecisionRole::kMovement}},
    {"Unique", make_op<Unique>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
