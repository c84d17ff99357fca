// Operators that copy a tensor and then update the elements that indices name.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstring>
#include <functional>

#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/core/stateful.h"
#include "ops/index/indices.h"
#include "ops/shape/movement.h"

namespace sardonyx {
namespace {

enum class Reduction { kNone, kAdd, kMul, kMax, kMin, kMean };

using TakeSelection = FunctionRef<void(const Selection&)>;

template <class T, class Combine>
void combine(const Selection& targets, const Tensor& updates, Tensor& output, Combine combined) {
  const T* all_in = reinterpret_cast<const T*>(updates.bytes());
  T* all_out = reinterpret_cast<T*>(output.bytes());
  targets.for_each(1, [=, segment = targets.segment](int64_t to, int64_t from) {
    const T* in = all_in + from;
    T* out = all_out + to;
    // A block that is read before it is written becomes vector code.
    constexpr int64_t kBlock = 16 / sizeof(T);
    int64_t i = 0;
    for (; i + kBlock <= segment; i += kBlock) {
      std::array<T, kBlock> block;
      for (int64_t j = 0; j < kBlock; ++j) block[j] = combined(out[i + j], in[i + j]);
      std::memcpy(out + i, block.data(), sizeof(block));
    }
    for (; i < segment; ++i) out[i] = combined(out[i], in[i]);
  });
}

template <class T>
void add_or_multiply(Reduction reduction, const Selection& targets, const Tensor& updates, Tensor& output) {
  if (reduction == Reduction::kAdd) return combine<T>(targets, updates, output, std::plus<T>());
  combine<T>(targets, updates, output, std::multiplies<T>());
}

/// An update that is NaN wins. A mask picks it, since a branch would keep loops from becoming vector code.
template <class T>
T unless_nan(T extreme, T update) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    const Bits nan = -Bits{std::isnan(update)};
    return std::bit_cast<T>((std::bit_cast<Bits>(update) & nan) | (std::bit_cast<Bits>(extreme) & ~nan));
  } else {
    return extreme;
  }
}

template <class T>
void keep_extreme(Reduction reduction, const Selection& targets, const Tensor& updates, Tensor& output) {
  if (reduction == Reduction::kMax) {
    combine<T>(targets, updates, output,
               [](T old, T update) { return unless_nan(update > old ? update : old, update); });
  } else {
    combine<T>(targets, updates, output,
               [](T old, T update) { return unless_nan(update < old ? update : old, update); });
  }
}

template <class T>
void average(FunctionRef<void(TakeSelection)> select, const Tensor& updates, Tensor& output) {
  // Wide enough that the sum does not overflow where the mean would not.
  __extension__ using Sum = std::conditional_t<std::is_integral_v<T>, __int128, long double>;
  const T* in = updates.data<T>();
  const std::span<T> out = output.values<T>();
  std::vector<Sum> sums(out.begin(), out.end());
  Ints counts(out.size(), 1);
  select([&](const Selection& targets) {
    targets.for_each(1, [&](int64_t to, int64_t from) {
      for (int64_t i = 0; i < targets.segment; ++i) {
        sums[to + i] += in[from + i];
        ++counts[to + i];
      }
    });
  });
  for (size_t i = 0; i < out.size(); ++i) {
    Sum mean = sums[i] / counts[i];
    if (std::is_integral_v<T> && mean * counts[i] > sums[i]) --mean;
    out[i] = static_cast<T>(mean);
  }
}

void apply_updates(Reduction reduction, const Selection& targets, const Tensor& updates, Tensor& output) {
  const DType dtype = output.dtype();
  const bool is_arithmetic = reduction == Reduction::kAdd || reduction == Reduction::kMul;
  if (reduction == Reduction::kNone) {
    scatter_selection(targets, updates, output);
  } else if (dtype == DType::kBool) {
    const bool is_any = reduction == Reduction::kAdd || reduction == Reduction::kMax;
    keep_extreme<bool>(is_any ? Reduction::kMax : Reduction::kMin, targets, updates, output);
  } else if (!is_arithmetic) {
    dispatch_numeric(dtype, [&]<class T>() { keep_extreme<T>(reduction, targets, updates, output); });
  } else if (is_integer(dtype)) {
    // Unsigned arithmetic wraps, and gives the same bits for either sign.
    add_or_multiply<uint64_t>(reduction, targets, updates, output);
  } else if (dtype == DType::kComplex64) {
    add_or_multiply<std::complex<float>>(reduction, targets, updates, output);
  } else if (dtype == DType::kComplex128) {
    add_or_multiply<std::complex<double>>(reduction, targets, updates, output);
  } else {
    dispatch_float(dtype, [&]<class T>() { add_or_multiply<T>(reduction, targets, updates, output); });
  }
}

/// The output may be the very memory of the data.
void copy_all(const Tensor& from, Tensor& to, ThreadPool& pool) {
  if (from.bytes() != to.bytes()) copy_rows(pool, 1, to.size(), from, {0, 0}, to, {0, 0});
}

/// Updates to different columns never meet, so threads can share out the columns and keep the updates' order.
/// Each part reads the indices again, which only a wide one repays.
int64_t parts_of_columns(int64_t columns, int64_t wanted) {
  constexpr int64_t kLeastColumns = 128;
  return std::clamp<int64_t>(columns / kLeastColumns, 1, wanted);
}

/// The inputs are data, indices and updates.
class ScatterOp : public Op, public Stateful {
 public:
  explicit ScatterOp(AttributeReader& attributes)
      : reduction_(attributes.choice<Reduction>("reduction", {{"none", Reduction::kNone},
                                                              {"add", Reduction::kAdd},
                                                              {"mul", Reduction::kMul},
                                                              {"max", Reduction::kMax},
                                                              {"min", Reduction::kMin},
                                                              {"mean", Reduction::kMean}})) {}

  std::vector<StateLink> state_links() const final { return {{0, 0}}; }

  Widening widening() const final {
    return reduction_ == Reduction::kNone ? Widening::kNone : Widening::kFloatsAndIntegers;
  }

  void compute(KernelContext& context) const final {
    Tensor& output = context.output();
    const Tensor& indices = context.input(1);
    const Tensor& updates = context.input(2);
    copy_all(context.input(0), output, context.pool());
    if (updates.size() == 0) return;
    const auto select_all = [&](TakeSelection take) {
      select(output.shape(), indices, context.pool(), take);
    };
    if (reduction_ == Reduction::kMean) {
      dispatch_numeric(output.dtype(), [&]<class T>() { average<T>(select_all, updates, output); });
    } else {
      select_all([&](const Selection& targets) { apply_updates(reduction_, targets, updates, output); });
    }
  }

 private:
  /// Passes on all the updates' targets. Those that name the same element come from one thread, in order.
  virtual void select(const Shape& data, const Tensor& indices, ThreadPool& pool,
                      TakeSelection take) const = 0;

  Reduction reduction_;
};

class ScatterElements final : public ScatterOp {
 public:
  explicit ScatterElements(AttributeReader& attributes)
      : ScatterOp(attributes), axis_(attributes.get<int64_t>("axis", 0)) {}

  void infer(ShapeContext& context) const override {
    context.set_shape(0, context.shape(0));
    check_element_indices(context.shape(0), context.shape(1), axis_);
    require(may_equal(context.shape(1), context.shape(2)),
            "the updates {} must have the shape of the indices {}", context.shape(2), context.shape(1));
  }

 private:
  void select(const Shape& data, const Tensor& indices, ThreadPool& pool, TakeSelection take) const override {
    const size_t axis = normalize_axis(axis_, data.size());
    const ElementIndices named(data, indices, axis);
    const AxisSplit split = split_at_axis(indices.shape(), axis);
    const int64_t slab = split.length * split.inner;
    const int64_t parts = parts_of_columns(split.inner, ceil_div(pool.threads(), split.outer));
    pool.for_ranges(split.outer * parts, 2 * slab / parts, [&](int64_t begin, int64_t end) {
      if (parts == 1) return named.select(begin * slab, end * slab, take);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task / parts * slab + task % parts * split.inner / parts;
        const int64_t last = task / parts * slab + (task % parts + 1) * split.inner / parts;
        for (int64_t row = 0; row < slab; row += split.inner) named.select(first + row, last + row, take);
      }
    });
  }

  int64_t axis_;
};

class ScatterND final : public ScatterOp {
 public:
  explicit ScatterND(AttributeReader& attributes) : ScatterOp(attributes) {}

  void infer(ShapeContext& context) const override {
    context.set_shape(0, context.shape(0));
    const Dims selected = shape_selected_by_tuples(context.shape(0), context.shape(1), 0);
    require(may_equal(selected, context.shape(2)), "the updates must have the shape {}, but they have {}",
            selected, context.shape(2));
  }

 private:
  void select(const Shape& data, const Tensor& indices, ThreadPool& pool, TakeSelection take) const override {
    const auto lengths = std::span(data).first(indices.dim(-1));
    const int64_t count = element_count(indices.shape(), 0, indices.rank() - 1);
    const int64_t segment = element_count(data, lengths.size(), data.size());
    Tensor positions(DType::kInt64, {count});
    pool.for_ranges(count, 2 * std::ssize(lengths), [&](int64_t begin, int64_t end) {
      Indices(indices).read_tuples(begin, end - begin, lengths, positions.data<int64_t>() + begin);
    });
    const int64_t parts = parts_of_columns(segment, pool.threads());
    pool.for_ranges(parts, count * (1 + segment / parts / 2), [&](int64_t begin, int64_t end) {
      const int64_t first = begin * segment / parts;
      take({.table_offset = first,
            .list_offset = first,
            .columns = {.length = count, .list_stride = segment},
            .indexed = {.length = element_count(lengths), .table_stride = segment},
            .indices = positions.data<int64_t>(),
            .segment = end * segment / parts - first});
    });
  }
};

class TensorScatter final : public Op, public Stateful {
 public:
  explicit TensorScatter(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -2)),
        is_circular_(attributes.choice<bool>("mode", {{"linear", false}, {"circular", true}})) {}

  std::vector<StateLink> state_links() const override { return {{0, 0}}; }

  void infer(ShapeContext& context) const override {
    const Dims& cache = context.shape(0);
    context.set_shape(0, cache);
    const size_t axis = normalize_axis(axis_, cache.size());
    require(axis != 0, "the sequence axis must not be the batch axis");
    if (context.has_input(2)) {
      require(may_equal(context.shape_of_rank(2, 1)[0], cache[0]),
              "there must be one write index for each sample");
    }
    Dims update = context.shape_of_rank(1, cache.size());
    const Dim room = cache[axis] - std::exchange(update[axis], cache[axis]);
    require(may_equal(update, cache) && (!room.is_known() || room.value() >= 0),
            "the update must have the cache's shape, and may only be shorter on axis {}", axis);
  }

  void compute(KernelContext& context) const override {
    const Tensor& update = context.input(1);
    Tensor& output = context.output();
    copy_all(context.input(0), output, context.pool());
    const size_t axis = normalize_axis(axis_, output.rank());
    const auto [outer, capacity, inner] = split_at_axis(output.shape(), axis);
    const int64_t steps = update.shape()[axis];
    const Ints starts = context.has_input(2) ? to_ints(context.input(2)) : Ints(output.dim(0), 0);
    const int64_t rows = outer / output.dim(0);
    for (int64_t sample = 0; sample < output.dim(0); ++sample) {
      const int64_t start = is_circular_ ? (starts[sample] % capacity + capacity) % capacity : starts[sample];
      require(is_circular_ || (start >= 0 && start <= capacity - steps),
              "{} steps from the write index {} do not fit in a cache of length {}", steps, start, capacity);
      const auto write = [&, length = capacity, size = inner](int64_t from, int64_t to, int64_t count) {
        copy_rows(context.pool(), rows, count * size, update,
                  {(sample * rows * steps + from) * size, steps * size}, output,
                  {(sample * rows * length + to) * size, length * size});
      };
      const int64_t before_wrap = std::min(steps, capacity - start);
      write(0, start, before_wrap);
      write(before_wrap, 0, steps - before_wrap);
    }
  }

 private:
  int64_t axis_;
  bool is_circular_;
};

const OpRegistration kRegistration{
    {"Scatter", make_op<ScatterElements>, {PrecisionRole::kKept}},
    {"ScatterElements", make_op<ScatterElements>, {PrecisionRole::kMovement}},
    {"ScatterND", make_op<ScatterND>, {PrecisionRole::kMovement}},
    {"TensorScatter", make_op<TensorScatter>, {PrecisionRole::kMovement}},
};

}  // namespace
}  // namespace sardonyx
