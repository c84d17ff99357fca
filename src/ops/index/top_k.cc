#include <algorithm>
#include <optional>

#include "base/blocked_loop.h"
#include "base/convert.h"
#include "base/moves/plane.h"
#include "ops/core/registry.h"
#include "ops/index/shortlist.h"

namespace sardonyx {
namespace {

/// Some lines of a tensor, with their steps in elements.
template <class T>
struct Lines {
  const T* data;
  int64_t count;
  int64_t line_step;
  int64_t element_step;
};

/// The same lines, either side by side or each contiguous. They are copied into `buffer` if need be.
template <class T>
Lines<T> rearranged(Lines<T> lines, int64_t length, bool is_side_by_side, std::vector<T>& buffer) {
  if ((is_side_by_side ? lines.line_step : lines.element_step) == 1) return lines;
  constexpr int64_t kSize = sizeof(T);
  buffer.resize(lines.count * length);
  const Lines<T> result{.data = buffer.data(),
                        .count = lines.count,
                        .line_step = is_side_by_side ? 1 : length,
                        .element_step = is_side_by_side ? lines.count : 1};
  const Plane::Axis across{
      .length = lines.count, .from_stride = lines.line_step * kSize, .to_stride = result.line_step * kSize};
  const Plane::Axis along{
      .length = length, .from_stride = lines.element_step * kSize, .to_stride = result.element_step * kSize};
  copy_plane({.from = reinterpret_cast<const std::byte*>(lines.data),
              .to = reinterpret_cast<std::byte*>(buffer.data()),
              .unit = {.bytes = kSize},
              .rows = is_side_by_side ? along : across,
              .columns = is_side_by_side ? across : along});
  return result;
}

/// The lines of a tensor along one axis, and where their best elements go. Either output may be null.
template <class T, bool kLargest>
struct Search {
  using List = Shortlist<T, kLargest>;
  using Lists = ParallelLists<OrderKey<T>>;

  void run(ThreadPool& pool) const {
    // Along the last axis, all the lines are one set. Otherwise, each outer position has a set of adjacent
    // ones.
    const bool is_last_axis = split.inner == 1;
    const int64_t lines = is_last_axis ? split.outer : split.inner;
    const int64_t sets = is_last_axis ? 1 : split.outer;
    const bool goes_across = suits_parallel_lists(lines);
    // Strided lines are taken in groups that use whole cache lines.
    constexpr int64_t kLinesOfStride = 16;
    int64_t group = is_last_axis ? 1 : kLinesOfStride;
    if (goes_across) group = Lists::kMostLines;
    const int64_t groups = ceil_div(lines, group);
    constexpr int64_t kCostOfResult = 32;
    const int64_t cost = lines / groups * (split.length + kCostOfResult * k);
    pool.for_ranges(sets * groups, cost, [&](int64_t begin, int64_t end) {
      std::optional<List> list;
      std::optional<Lists> lists;
      std::vector<T> buffer;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t set = task / groups;
        const int64_t first = task % groups * group;
        const int64_t line_step = is_last_axis ? split.length : 1;
        const Lines<T> given{.data = input + set * split.length * split.inner + first * line_step,
                             .count = std::min(group, lines - first),
                             .line_step = line_step,
                             .element_step = split.inner};
        const Lines<T> in = rearranged(given, split.length, goes_across, buffer);
        const int64_t out = set * k * split.inner + first * out_step();
        if (goes_across) {
          find_across(in, out, lists ? *lists : lists.emplace(k));
        } else {
          find_in_each(in, out, list ? *list : list.emplace(k, split.length));
        }
      }
    });
  }

  const T* input;
  AxisSplit split;
  int64_t k;
  T* values;
  int64_t* positions;

 private:
  /// From one line's results to the next's.
  int64_t out_step() const { return split.inner == 1 ? k : 1; }

  bool suits_parallel_lists(int64_t lines) const {
    constexpr int64_t kLeastLines = 8;
    constexpr int64_t kLongestLine = 64;
    const bool is_read_in_place = k == 1 && split.inner > 1 && split.length <= INT32_MAX;
    return k <= Lists::kMostPlaces && lines >= kLeastLines &&
           (split.length <= kLongestLine || is_read_in_place);
  }

  void write(const Lines<T>& in, int64_t line, int64_t position, int64_t out) const {
    if (values) values[out] = in.data[line * in.line_step + position * in.element_step];
    if (positions) positions[out] = position;
  }

  void find_in_each(const Lines<T>& in, int64_t out, List& list) const {
    for (int64_t line = 0; line < in.count; ++line, out += out_step()) {
      const std::span<const Keyed> best = list.select(in.data + line * in.line_step);
      for (int64_t place = 0; place < k; ++place)
        write(in, line, best[place].position, out + place * split.inner);
    }
  }

  void find_across(const Lines<T>& in, int64_t out, Lists& lists) const {
    for (OrderKey<T> position = 0; position < split.length; ++position) {
      generate_blocked(lists.newcomers(), in.count, [row = in.data + position * in.element_step](int64_t i) {
        return List::key_of(row[i]);
      });
      lists.offer(position, in.count);
    }
    for (int64_t place = 0; place < k; ++place, out += split.inner) {
      for (int64_t line = 0; line < in.count; ++line)
        write(in, line, lists.position(place, line), out + line * out_step());
    }
  }
};

class TopK final : public FloatOp {
 public:
  explicit TopK(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), largest_(attributes.get<bool>("largest", true)) {
    if (attributes.opset() < 10) k_ = attributes.get<int64_t>("k");
    attributes.ignore("sorted");  // Where any order will do, so will the sorted one.
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(1, DType::kInt64);
    Dims shape = context.shape(0);
    Dim& length = shape[normalize_axis(axis_, shape.size())];
    const Dim k = count(context);
    require(!k.is_known() || (k.value() >= 0 && (!length.is_known() || k.value() <= length.value())),
            "k is {}, but must lie between 0 and the length of the axis, {}", k, length);
    length = k;
    context.set_shape(0, shape);
    context.set_shape(1, shape);
  }

  void compute(KernelContext& context) const override {
    const Tensor input = converted(context.input(0), searched_type(context.input(0).dtype()));
    Tensor* output = context.optional_output(0);
    Tensor* positions = context.optional_output(1);
    Tensor values;
    if (output) values = output->dtype() == input.dtype() ? *output : Tensor(input.dtype(), output->shape());
    const auto search = [&]<class T, bool kLargest>() {
      Search<T, kLargest>{.input = input.data<T>(),
                          .split = split_at_axis(input.shape(), normalize_axis(axis_, input.rank())),
                          .k = (output ? output : positions)->dim(axis_),
                          .values = output ? values.data<T>() : nullptr,
                          .positions = positions ? positions->data<int64_t>() : nullptr}
          .run(context.pool());
    };
    dispatch<float, double, int32_t, int64_t, uint64_t>(input.dtype(), [&]<class T>() {
      largest_ ? search.template operator()<T, true>() : search.template operator()<T, false>();
    });
    if (output && output->dtype() != values.dtype()) convert_into(values, *output);
  }

 private:
  /// The narrowest with a search of its own that holds every value of `dtype`.
  static DType searched_type(DType dtype) {
    if (dtype == DType::kUInt32) return DType::kInt64;
    return is_integer(dtype) && bit_width(dtype) < 32 ? DType::kInt32 : dtype;
  }

  Dim count(const ShapeContext& context) const {
    if (k_) return *k_;
    if (!context.input(1).is_sized()) return Dim::unknown();
    require(product(context.shape(1)) == 1, "k must be a single value, but has the shape {}",
            context.shape(1));
    return context.lengths(1).front();
  }

  int64_t axis_;
  bool largest_;
  std::optional<int64_t> k_;
};

const OpRegistration kRegistration{{"TopK", make_op<TopK>, {PrecisionRole::kKept}}};

}  // namespace
}  // namespace sardonyx
