// Operators that copy a tensor and then update the elements that indices name.
#include <algorithm>
#include <complex>
#include <functional>

#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/index/indices.h"
#include "ops/shape/movement.h"

namespace sardonyx {
namespace {

enum class Reduction { kNone, kAdd, kMul, kMax, kMin, kMean };

/// Where the updates go: segment i of them lands at offsets[i].
struct Targets {
  Ints offsets;
  int64_t segment;
};

/// Calls apply(offset in the output, offset in the updates) for each updated element, in the updates' order.
template <class Apply>
void for_each_update(const Targets& targets, const Apply& apply) {
  int64_t update = 0;
  for (const int64_t offset : targets.offsets) {
    for (int64_t i = 0; i < targets.segment; ++i) apply(offset + i, update++);
  }
}

template <class T, class Combine>
void combine(const Targets& targets, const Tensor& updates, Tensor& output, const Combine& combined) {
  const T* in = reinterpret_cast<const T*>(updates.bytes());
  T* out = reinterpret_cast<T*>(output.bytes());
  for_each_update(targets, [&](int64_t to, int64_t from) { out[to] = combined(out[to], in[from]); });
}

template <class T>
void add_or_multiply(Reduction reduction, const Targets& targets, const Tensor& updates, Tensor& output) {
  if (reduction == Reduction::kAdd) return combine<T>(targets, updates, output, std::plus<T>());
  combine<T>(targets, updates, output, std::multiplies<T>());
}

template <class T>
void keep_extreme(Reduction reduction, const Targets& targets, const Tensor& updates, Tensor& output) {
  combine<T>(targets, updates, output, [is_max = reduction == Reduction::kMax](T old, T update) {
    const bool is_nan = update != update;  // NOLINT(misc-redundant-expression)
    return is_nan || (is_max ? update > old : update < old) ? update : old;
  });
}

template <class T>
void average(const Targets& targets, const Tensor& updates, Tensor& output) {
  // Wide enough that the sum does not overflow where the mean would not.
  __extension__ using Sum = std::conditional_t<std::is_integral_v<T>, __int128, long double>;
  const T* in = updates.data<T>();
  const std::span<T> out = output.values<T>();
  std::vector<Sum> sums(out.begin(), out.end());
  Ints counts(out.size(), 1);
  for_each_update(targets, [&](int64_t to, int64_t from) {
    sums[to] += in[from];
    ++counts[to];
  });
  for (size_t i = 0; i < out.size(); ++i) {
    Sum mean = sums[i] / counts[i];
    if (std::is_integral_v<T> && mean * counts[i] > sums[i]) --mean;
    out[i] = static_cast<T>(mean);
  }
}

void reduce(Reduction reduction, const Targets& targets, const Tensor& updates, Tensor& output) {
  const DType dtype = output.dtype();
  const bool is_arithmetic = reduction == Reduction::kAdd || reduction == Reduction::kMul;
  if (reduction == Reduction::kMean) {
    dispatch_numeric(dtype, [&]<class T>() { average<T>(targets, updates, output); });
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

void copy_all(const Tensor& from, Tensor& to, ThreadPool& pool) {
  copy_rows(pool, 1, to.size(), from, {0, 0}, to, {0, 0});
}

/// Of several updates to one place, the last wins.
void overwrite(const Targets& targets, const Tensor& updates, Tensor& output, ThreadPool& pool) {
  const auto write_between = [&](int64_t begin, int64_t end) {
    const RunCopier copy(updates, output);
    const int64_t segment = targets.segment;
    int64_t from = 0;
    for (const int64_t offset : targets.offsets) {
      if (offset >= begin * segment && offset < end * segment) copy(from, offset, segment);
      from += segment;
    }
  };
  // Each thread owns a part of the output and so reads all the offsets, which only long segments repay.
  constexpr int64_t kLeastSharedSegment = 64;
  const int64_t places = output.size() / targets.segment;
  if (targets.segment < kLeastSharedSegment || updates.size() < output.size() / 4)
    return write_between(0, places);
  pool.for_ranges(places, cost_of_segment(updates.size() / places), write_between);
}

/// The inputs are data, indices and updates.
class ScatterOp : public Op {
 public:
  explicit ScatterOp(AttributeReader& attributes)
      : reduction_(attributes.choice<Reduction>("reduction", {{"none", Reduction::kNone},
                                                              {"add", Reduction::kAdd},
                                                              {"mul", Reduction::kMul},
                                                              {"max", Reduction::kMax},
                                                              {"min", Reduction::kMin},
                                                              {"mean", Reduction::kMean}})) {}

  Widening widening() const final {
    return reduction_ == Reduction::kNone ? Widening::kNone : Widening::kFloatsAndIntegers;
  }

  void compute(KernelContext& context) const final {
    Tensor& output = context.output();
    const Targets found = targets(output.shape(), context.input(1), context.pool());
    copy_all(context.input(0), output, context.pool());
    if (reduction_ == Reduction::kNone) return overwrite(found, context.input(2), output, context.pool());
    reduce(reduction_, found, context.input(2), output);
  }

 private:
  virtual Targets targets(const Shape& data, const Tensor& indices, ThreadPool& pool) const = 0;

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
  Targets targets(const Shape& data, const Tensor& indices, ThreadPool& pool) const override {
    Targets result{Ints(indices.size()), 1};
    for_each_named_element(
        data, indices, normalize_axis(axis_, data.size()), pool,
        [offsets = result.offsets.data()](int64_t i, int64_t offset) { offsets[i] = offset; });
    return result;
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
  Targets targets(const Shape& data, const Tensor& indices, ThreadPool& pool) const override {
    const auto lengths = std::span(data).first(indices.dim(-1));
    Targets result{Ints(element_count(indices.shape(), 0, indices.rank() - 1)),
                   element_count(data, lengths.size(), data.size())};
    const Indices reader(indices);
    pool.for_ranges(std::ssize(result.offsets), 2 * std::ssize(lengths), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        result.offsets[i] = reader.tuple_position(i, lengths) * result.segment;
    });
    return result;
  }
};

class TensorScatter final : public Op {
 public:
  explicit TensorScatter(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -2)),
        is_circular_(attributes.choice<bool>("mode", {{"linear", false}, {"circular", true}})) {}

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
