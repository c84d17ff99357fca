#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/convert.h"
#include "base/moves/plane.h"
#include "ops/core/registry.h"
#include "ops/index/order.h"

namespace sardonyx {
namespace {

/// What counts as good, in a search for the largest elements or for the smallest.
template <class T, bool kLargest>
struct Ranking {
  /// The best has the least.
  static OrderKey<T> key(T value) { return kLargest ? ~order_key(value) : order_key(value); }
  /// False for NaN, which is left to the keys.
  static bool is_no_better(T value, T other) { return kLargest ? value <= other : value >= other; }

  /// A value that at least k of a line's elements beat, and not many more, if one is quickly found. Starting
  /// from it spares a search most of its unpredictable branches.
  static std::optional<T> worse_than_the_best(int64_t k, const T* line, int64_t length) {
    // The start of the line is dealt out to lanes, of which the k-th best has such a value.
    constexpr int64_t kMostLanes = 2 * KeySorter::kFewItems;
    constexpr int64_t kLongestSample = 4096;
    const int64_t lanes = round_up(2 * k, kSkippedBlock);
    if (length < 2 * lanes) return std::nullopt;
    constexpr T kWorst = kLargest ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
    std::array<T, kMostLanes> best;
    for (int64_t lane = 0; lane < lanes; lane += kSkippedBlock) {
      std::array<T, kSkippedBlock> block;
      block.fill(kWorst);
      for (int64_t first = lane; first + kSkippedBlock <= std::min(length, kLongestSample); first += lanes) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < kSkippedBlock; ++i)
          block[i] = kLargest ? std::max(block[i], line[first + i]) : std::min(block[i], line[first + i]);
      }
      std::ranges::copy(block, best.begin() + lane);
    }
    T found = kWorst;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      OrderKey<T> as_good = 0;
      for (int64_t first = 0; k > 1 && first < lanes; first += kSkippedBlock) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < kSkippedBlock; ++i) as_good += is_no_better(best[lane], best[first + i]);
      }
      const T candidate = k == 1 || as_good >= k ? best[lane] : kWorst;
      found = kLargest ? std::max(found, candidate) : std::min(found, candidate);
    }
    if (found == kWorst) return std::nullopt;
    if constexpr (std::is_integral_v<T>) {
      return kLargest ? found - 1 : found + 1;
    } else {
      // Never a denormal, which a processor may be told to take for zero.
      const T margin =
          std::max(std::abs(found) * std::numeric_limits<T>::epsilon(), std::numeric_limits<T>::min());
      const T worse = kLargest ? found - margin : found + margin;
      return is_no_better(found, worse) || std::isnan(worse) ? std::nullopt : std::optional(worse);
    }
  }
};

/// Finds the best k elements of a line in linear time. Among equals, the first wins.
class Shortlist {
 public:
  Shortlist(int64_t k, bool wants_largest) : k_(k), wants_largest_(wants_largest) {}

  /// The best come first.
  template <class T>
  std::span<const Keyed> select(const T* line, int64_t length) {
    if (wants_largest_) {
      scan<T, true>(line, length);
    } else {
      scan<T, false>(line, length);
    }
    if (count_ > k_) prune();
    return std::span(entries_).first(k_);
  }

 private:
  bool is_short() const { return k_ <= KeySorter::kFewItems; }
  /// What a newcomer has to beat.
  const Keyed& bar() const { return entries_[k_ - 1]; }

  template <class T, bool kLargest>
  void scan(const T* line, int64_t length) {
    using Order = Ranking<T, kLargest>;
    // A short list is kept in order. A long one gathers newcomers, and is sorted and cut when it is full.
    constexpr int64_t kGrowth = 3;
    entries_.resize(std::min(is_short() ? k_ : kGrowth * k_, length));
    int64_t first = 0;
    // No element that is this bad or worse can join the list.
    T too_bad{};
    if (const std::optional<T> bound =
            is_short() ? Order::worse_than_the_best(k_, line, length) : std::nullopt) {
      too_bad = *bound;
      std::ranges::fill(entries_, Keyed{.key = Order::key(too_bad), .position = kPlaceholder});
      count_ = k_;
    } else {
      for (Keyed& entry : entries_) {
        entry = {.key = Order::key(line[first]), .position = first};
        ++first;
      }
      count_ = first;
      prune();
      too_bad = line[bar().position];
    }
    for (; first < length; first += kSkippedBlock) {
      const auto is_out = [&too_bad](T value) { return Order::is_no_better(value, too_bad); };
      const int64_t end = std::min(first + kSkippedBlock, length);
      if (end - first == kSkippedBlock && holds_for_block(line + first, is_out)) continue;
      for (int64_t i = first; i < end; ++i) {
        if (is_out(line[i])) continue;
        const int64_t key = Order::key(line[i]);
        if (key < bar().key) admit({.key = key, .position = i});
        if (bar().position != kPlaceholder) too_bad = line[bar().position];
      }
    }
  }

  void admit(Keyed entry) {
    if (is_short()) return insert_in_order(entries_.data(), k_ - 1, entry);
    entries_[count_++] = entry;
    if (count_ == std::ssize(entries_)) prune();
  }

  void prune() {
    sorter_.sort(std::span(entries_).first(count_));
    count_ = k_;
  }

  /// The position of an entry that only sets the bar, until a real one pushes it out.
  static constexpr int64_t kPlaceholder = -1;

  int64_t k_;
  bool wants_largest_;
  std::vector<Keyed> entries_;
  int64_t count_ = 0;
  KeySorter sorter_;
};

/// The lines of a tensor along one axis, and where their best elements go. Either output may be null.
template <class T>
struct Search {
  static constexpr int64_t kVectorBlock = 16;

  void run(ThreadPool& pool) const {
    const bool goes_across = k == 1 && split.inner >= kVectorBlock && split.length <= INT32_MAX;
    const int64_t most_lines = goes_across ? kMostLinesAcross : kVectorBlock;
    const int64_t groups = ceil_div(split.inner, most_lines);
    constexpr int64_t kCostOfResult = 32;
    const int64_t cost = split.inner / groups * (split.length + kCostOfResult * k);
    pool.for_ranges(split.outer * groups, cost, [&](int64_t begin, int64_t end) {
      Shortlist shortlist(k, wants_largest);
      if (split.inner == 1)
        return find_in_each(input + begin * split.length, end - begin, begin * k, k, shortlist);
      std::vector<T> buffer;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % groups * split.inner / groups;
        const int64_t lines = (task % groups + 1) * split.inner / groups - first;
        const T* in = input + task / groups * split.length * split.inner + first;
        const int64_t out = task / groups * k * split.inner + first;
        if (goes_across) {
          find_best_across(in, lines, out);
        } else {
          find_in_each(made_contiguous(in, lines, buffer), lines, out, 1, shortlist);
        }
      }
    });
  }

  const T* input;
  AxisSplit split;
  int64_t k;
  bool wants_largest;
  T* values;
  int64_t* positions;

 private:
  static constexpr int64_t kMostLinesAcross = 512;

  void write(int64_t out, T value, int64_t position) const {
    if (values) values[out] = value;
    if (positions) positions[out] = position;
  }

  const T* made_contiguous(const T* in, int64_t lines, std::vector<T>& buffer) const {
    constexpr int64_t kSize = sizeof(T);
    buffer.resize(lines * split.length);
    copy_plane({.from = reinterpret_cast<const std::byte*>(in),
                .to = reinterpret_cast<std::byte*>(buffer.data()),
                .unit = {.bytes = kSize},
                .rows = {.length = lines, .from_stride = kSize, .to_stride = split.length * kSize},
                .columns = {.length = split.length, .from_stride = split.inner * kSize, .to_stride = kSize}});
    return buffer.data();
  }

  /// The lines follow each other in `in`, and their results start `out_step` apart.
  void find_in_each(const T* in, int64_t lines, int64_t out, int64_t out_step, Shortlist& shortlist) const {
    for (int64_t line = 0; line < lines; ++line, in += split.length) {
      int64_t place = out + line * out_step;
      for (const Keyed& entry : shortlist.select(in, split.length)) {
        write(place, in[entry.position], entry.position);
        place += split.inner;
      }
    }
  }

  /// The one best element of adjacent lines, with a lane of a vector for each line.
  void find_best_across(const T* in, int64_t lines, int64_t out) const {
    using Key = OrderKey<T>;
    const Key flip = wants_largest ? -1 : 0;
    std::array<Key, kMostLinesAcross> best;
    std::array<Key, kMostLinesAcross> places{};
    best.fill(std::numeric_limits<Key>::max());
    for (Key position = 0; position < split.length; ++position) {
      const T* row = in + position * split.inner;
      for (int64_t next = 0; next < lines; next += kVectorBlock) {
        // The last block overlaps the one before it.
        const int64_t first = std::min(next, lines - kVectorBlock);
        for (int64_t i = 0; i < kVectorBlock; ++i) {
          const Key key = order_key(row[first + i]) ^ flip;
          const Key wins = -Key{key < best[first + i]};
          best[first + i] ^= (best[first + i] ^ key) & wins;
          places[first + i] ^= (places[first + i] ^ position) & wins;
        }
      }
    }
    for (int64_t line = 0; line < lines; ++line)
      write(out + line, in[places[line] * split.inner + line], places[line]);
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
    dispatch<float, double, int32_t, int64_t, uint64_t>(input.dtype(), [&]<class T>() {
      Search<T>{.input = input.data<T>(),
                .split = split_at_axis(input.shape(), normalize_axis(axis_, input.rank())),
                .k = (output ? output : positions)->dim(axis_),
                .wants_largest = largest_,
                .values = output ? values.data<T>() : nullptr,
                .positions = positions ? positions->data<int64_t>() : nullptr}
          .run(context.pool());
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
