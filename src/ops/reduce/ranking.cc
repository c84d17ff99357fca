// ArgMax, ArgMin and TopK.

#include <bit>

#include "base/interruption.h"
#include "ops/core/registry.h"
#include "ops/reduce/accumulators.h"

namespace sardonyx {
namespace {

class ArgExtreme final : public NumericOp {
 public:
  ArgExtreme(AttributeReader& attributes, bool finds_greatest)
      : finds_greatest_(finds_greatest),
        axis_(attributes.get<int64_t>("axis", 0)),
        keep_dims_(attributes.get<bool>("keepdims", true)),
        prefers_last_(attributes.get<bool>("select_last_index", false)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kInt64);
    Dims shape = context.shape(0);
    const size_t axis = normalize_axis(axis_, shape.size());
    const Dim length = std::exchange(shape[axis], 1);
    if (!keep_dims_) shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
    require(length != 0 || may_equal(product(shape), 0), "axis {} is empty, so it has no position to give",
            axis_);
    context.set_shape(0, std::move(shape));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    const AxisSplit split = split_at_axis(input.shape(), normalize_axis(axis_, input.rank()));
    auto* out = context.output().data<int64_t>();
    dispatch_numeric(input.dtype(), [&]<class T>() {
      if (finds_greatest_) {
        reduce_lines(input.data<T>(), out, split, context.pool(), BestPosition<T, true>{prefers_last_});
      } else {
        reduce_lines(input.data<T>(), out, split, context.pool(), BestPosition<T, false>{prefers_last_});
      }
    });
  }

 private:
  bool finds_greatest_;
  int64_t axis_;
  bool keep_dims_;
  bool prefers_last_;
};

/// A number that orders as the value does, with both zeros equal and NaN above all. One sort then serves
/// every type.
template <class T>
uint64_t order_key(T value) {
  constexpr uint64_t kTopBit = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return ~uint64_t{0};
    const auto bits = std::bit_cast<int64_t>(static_cast<double>(value) + 0.0);
    return static_cast<uint64_t>(bits) ^ (static_cast<uint64_t>(bits >> 63) | kTopBit);
  } else {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kTopBit : 0);
  }
}

/// Finds the k least keys in linear time. Among equal keys, the one offered first wins.
class Shortlist {
 public:
  struct Entry {
    uint64_t key;
    int64_t position;
    bool operator<(const Entry& other) const {
      return key != other.key ? key < other.key : position < other.position;
    }
  };

  explicit Shortlist(int64_t k) : k_(k) {}

  template <class Key>
  const std::vector<Entry>& select(int64_t count, Key key_at) {
    entries_.clear();
    const size_t capacity = 2 * k_ + 16;
    int64_t position = 0;
    for (; position < count && entries_.size() < capacity; ++position) admit({key_at(position), position});
    for (uint64_t bar = prune(); position < count; ++position) {
      const uint64_t key = key_at(position);
      if (key >= bar) continue;
      admit({key, position});
      if (entries_.size() == capacity) bar = prune();
    }
    return finish();
  }

 private:
  void admit(Entry entry) { entries_.push_back(entry); }

  /// Keeps the best k, and returns the key that a newcomer has to beat.
  uint64_t prune() {
    std::nth_element(entries_.begin(), entries_.begin() + k_ - 1, entries_.end(), meter_.counting());
    entries_.resize(k_);
    return entries_.back().key;
  }

  const std::vector<Entry>& finish() {
    if (std::ssize(entries_) > k_) prune();
    std::ranges::sort(entries_, meter_.counting());
    return entries_;
  }

  int64_t k_;
  std::vector<Entry> entries_;
  WorkMeter meter_;
};

class TopK final : public NumericOp {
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
    const Tensor& input = context.input(0);
    Tensor* values = context.optional_output(0);
    Tensor* positions = context.optional_output(1);
    const int64_t k = (values ? values : positions)->dim(axis_);
    const AxisSplit split = split_at_axis(input.shape(), normalize_axis(axis_, input.rank()));
    const uint64_t flip = largest_ ? ~uint64_t{0} : 0;
    dispatch_numeric(input.dtype(), [&]<class T>() {
      context.pool().for_ranges(split.outer * split.inner, 4 * split.length, [&](int64_t begin, int64_t end) {
        Shortlist shortlist(k);
        for (int64_t line = begin; line < end; ++line) {
          const Tile tile{line / split.inner, line % split.inner, 1};
          const T* in = input.data<T>() + tile.offset(split.length, split.inner);
          const auto key_at = [=](int64_t position) { return order_key(in[position * split.inner]) ^ flip; };
          int64_t at = tile.offset(k, split.inner);
          for (const Shortlist::Entry& entry : shortlist.select(split.length, key_at)) {
            if (values) values->data<T>()[at] = in[entry.position * split.inner];
            if (positions) positions->data<int64_t>()[at] = entry.position;
            at += split.inner;
          }
        }
      });
    });
  }

 private:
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

const OpRegistration kRegistration{
    {"ArgMax", make_op<ArgExtreme, true>, {PrecisionRole::kComparison}},
    {"ArgMin", make_op<ArgExtreme, false>, {PrecisionRole::kComparison}},
    {"TopK", make_op<TopK>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
