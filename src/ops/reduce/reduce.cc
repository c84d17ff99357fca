#include "ops/reduce/reduce.h"

#include <algorithm>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/reduce/accumulators.h"

namespace sardonyx {
namespace {

using Function = Reduce::Function;

template <class T>
struct Mean {
  // Wide enough that the mean of integers is right even where their sum is not.
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, __int128>;
  int64_t count = 0;
  Wide total = 0;
  void add(T x) { total += x; }
  /// The standard leaves the mean of nothing open, and ONNX Runtime gives 0.
  T result() const {
    if (count == 0) return 0;
    if constexpr (std::is_integral_v<T>) {
      // A division of 128 bits is a slow call.
      if (const auto narrow = static_cast<int64_t>(total); narrow == total)
        return static_cast<T>(narrow / count);
    }
    return static_cast<T>(total / count);
  }
};

/// NaN beats every number.
template <class T, bool kGreatest>
struct Extreme {
  T best = 0;
  bool has_nan = false;
  void add(T x) {
    best = (kGreatest ? x > best : x < best) ? x : best;
    // NOLINTNEXTLINE(misc-redundant-expression)
    has_nan |= x != x;
  }
  T result() const { return has_nan ? std::numeric_limits<T>::quiet_NaN() : best; }
};

template <class T>
struct MagnitudeSum : Sum<T> {
  void add(T x) {
    const auto value = static_cast<Total<T>>(x);
    if constexpr (std::is_floating_point_v<T>) {
      this->total += std::fabs(value);
    } else {
      this->total += std::cmp_less(x, 0) ? -value : value;
    }
  }
};

template <class T>
struct SquareSum : Sum<T> {
  void add(T x) { this->total += static_cast<Total<T>>(x) * static_cast<Total<T>>(x); }
};

template <class T>
struct Norm : SquareSum<T> {
  T result() const { return static_cast<T>(std::sqrt(this->total)); }
};

template <class T>
struct LogSum : Sum<T> {
  T result() const { return static_cast<T>(std::log(this->total)); }
};

/// The lowest and highest values of `dtype`, which T can hold.
template <class T>
std::pair<T, T> range_of(DType dtype) {
  if constexpr (std::is_floating_point_v<T>) {
    return {-std::numeric_limits<T>::infinity(), std::numeric_limits<T>::infinity()};
  } else {
    const uint64_t all_ones = dtype == DType::kBool ? 1 : ~uint64_t{0} >> (64 - bit_width(dtype));
    if (!is_signed_integer(dtype)) return {0, static_cast<T>(all_ones)};
    return {static_cast<T>(~(all_ones / 2)), static_cast<T>(all_ones / 2)};
  }
}

template <class T>
void reduce_as(Function function, DType dtype, const T* in, T* out, const AxisSplit& split,
               ThreadPool& pool) {
  const auto run = [&](const auto& empty) { reduce_lines(in, out, split, pool, empty); };
  switch (function) {
    case Function::kSum: return run(Sum<T>{});
    case Function::kMean: return run(Mean<T>{split.length});
    case Function::kMax: return run(Extreme<T, true>{range_of<T>(dtype).first});
    case Function::kMin: return run(Extreme<T, false>{range_of<T>(dtype).second});
    case Function::kProd: return run(Product<T>{});
    case Function::kL1: return run(MagnitudeSum<T>{});
    case Function::kSumSquare: return run(SquareSum<T>{});
    default: break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (function == Function::kL2) return run(Norm<T>{});
    if (function == Function::kLogSum) return run(LogSum<T>{});
    run(LogSumExp<T>{});
  }
}

DType working_type(const Reduce& reduce, DType dtype) {
  if (is_float(dtype)) return dtype;
  if (reduce.needs_reals()) return DType::kFloat64;
  return dtype == DType::kUInt64 ? dtype : DType::kInt64;
}

bool contains(const Ints& axes, size_t axis) {
  return std::ranges::binary_search(axes, static_cast<int64_t>(axis));
}

/// The input with its reduced axes next to each other, and their place. Mostly they already are.
std::pair<Tensor, AxisSplit> gather_axes(const Tensor& input, const Ints& axes) {
  if (axes.empty()) return {input, {1, 1, input.size()}};
  const Shape& shape = input.shape();
  const size_t first = axes.front();
  const size_t end = axes.back() + 1;
  Ints perm = iota(shape.size());
  std::stable_partition(perm.begin(), perm.begin() + axes.back(),
                        [&](int64_t axis) { return !contains(axes, axis); });
  const Shape moved = permuted(shape, perm);
  const AxisSplit split{element_count(moved, 0, end - axes.size()),
                        element_count(moved, end - axes.size(), end),
                        element_count(moved, end, moved.size())};
  return {element_count(shape, first, end) == split.length ? input : transposed(input, perm), split};
}

/// Follows lengths through reductions, such as the product that counts a tensor's elements.
std::optional<Dims> reduce_elements(Function function, const Dims& elements) {
  if (elements.empty()) return std::nullopt;
  Dim result = elements[0];
  for (const Dim& element : std::span(elements).subspan(1)) {
    if (function == Function::kProd) result = result * element;
    if (function == Function::kSum) result = result + element;
    if (function == Function::kMax) result = max(result, element);
    if (function == Function::kMin) result = min(result, element);
  }
  const bool is_followed = function == Function::kProd || function == Function::kSum ||
                           function == Function::kMax || function == Function::kMin;
  return is_followed ? std::optional(Dims{result}) : std::nullopt;
}

int axes_input_since(Function function) { return function == Function::kSum ? 13 : 18; }

const OpRegistration kRegistration{
    {"ReduceL1", make_op<Reduce, Function::kL1>, {PrecisionRole::kWidening}},
    {"ReduceL2", make_op<Reduce, Function::kL2>, {PrecisionRole::kWidening}},
    {"ReduceLogSum", make_op<Reduce, Function::kLogSum>, {PrecisionRole::kKept}},
    {"ReduceLogSumExp", make_op<Reduce, Function::kLogSumExp>, {PrecisionRole::kKept}},
    {"ReduceMax", make_op<Reduce, Function::kMax>, {PrecisionRole::kPlain}},
    {"ReduceMean", make_op<Reduce, Function::kMean>, {PrecisionRole::kPlain}},
    {"ReduceMin", make_op<Reduce, Function::kMin>, {PrecisionRole::kPlain}},
    {"ReduceProd", make_op<Reduce, Function::kProd>, {PrecisionRole::kWidening}},
    {"ReduceSum", make_op<Reduce, Function::kSum>, {PrecisionRole::kWidening}},
    {"ReduceSumSquare", make_op<Reduce, Function::kSumSquare>, {PrecisionRole::kWidening}},
};

}  // namespace

Reduce::Reduce(AttributeReader& attributes, Function function)
    : function(function),
      keep_dims(attributes.get<bool>("keepdims", true)),
      axes_(attributes, "axes", 1, axes_input_since(function)),
      empty_means_none_(attributes.opset() >= axes_input_since(function) &&
                        attributes.get<bool>("noop_with_empty_axes", false)) {}

Ints Reduce::resolve_axes(const std::optional<Ints>& given, size_t rank) const {
  if (!given || given->empty()) return iota(empty_means_none_ ? 0 : rank);
  // As in ONNX Runtime, a scalar may be reduced over any axis, and an axis named twice counts once.
  if (rank == 0) return {};
  std::vector<bool> is_reduced(rank);
  for (const int64_t axis : *given) is_reduced[normalize_axis(axis, rank)] = true;
  Ints resolved = iota(rank);
  std::erase_if(resolved, [&](int64_t axis) { return !is_reduced[axis]; });
  return resolved;
}

Ints Reduce::axes(const ShapeContext& context) const {
  const bool is_empty = context.has_input(1) && product(context.shape(1)) == 0;
  return resolve_axes(is_empty ? std::nullopt : axes_.get(context), context.rank(0));
}

void Reduce::infer(ShapeContext& context) const {
  const Dims& input = context.shape(0);
  if (context.has_input(1) && !context.input(1).constant) {
    if (keep_dims) {
      context.set_shape(0, unknown_dims(input.size()));
    } else if (product(context.shape(1)) == 1 && !input.empty()) {
      context.set_shape(0, unknown_dims(input.size() - 1));
    }
  }
  const Ints reduced = axes(context);
  Dims shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (!contains(reduced, axis)) {
      shape.push_back(input[axis]);
    } else if (keep_dims) {
      shape.emplace_back(1);
    }
  }
  context.set_shape(0, std::move(shape));
  if (context.input(0).elements && reduced.size() == input.size())
    context.set_elements(0, reduce_elements(function, *context.input(0).elements));
}

void Reduce::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  Tensor& output = context.output();
  const auto [gathered, lines] = gather_axes(input, resolve_axes(axes_.get(context), input.rank()));
  const AxisSplit split = lines;
  const DType dtype = working_type(*this, input.dtype());
  const Tensor source = converted(gathered, dtype);
  Tensor result = dtype == output.dtype() ? output : Tensor(dtype, output.shape());
  dispatch_numeric(dtype, [&]<class T>() {
    reduce_as(function, input.dtype(), source.data<T>(), result.data<T>(), split, context.pool());
  });
  if (dtype != output.dtype()) convert_into(result, output);
}

}  // namespace sardonyx
