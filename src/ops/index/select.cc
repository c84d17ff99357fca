// Operators whose output's length depends on the elements of an input.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <unordered_map>

#include "base/convert.h"
#include "base/copy.h"
#include "base/interruption.h"
#include "base/result_memory.h"
#include "ops/core/registry.h"
#include "ops/index/gather.h"
#include "ops/index/order.h"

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

/// Flags are counted and listed in chunks of this many, which threads share out.
constexpr int64_t kChunkOfFlags = 2048;
constexpr int64_t kBlockOfFlags = 32;

/// Its fixed length makes it vector code.
int count_in_block(const uint8_t* flags) {
  uint8_t count = 0;
  for (int64_t i = 0; i < kBlockOfFlags; ++i) count += flags[i] != 0;
  return count;
}

int64_t count_set(const uint8_t* flags, int64_t begin, int64_t end) {
  int64_t count = 0;
  for (; begin + kBlockOfFlags <= end; begin += kBlockOfFlags) count += count_in_block(flags + begin);
  for (; begin < end; ++begin) count += flags[begin] != 0;
  return count;
}

/// Every offset is written, and only those that are set are kept, so that no branch depends on a single flag.
void list_set(const uint8_t* flags, int64_t begin, int64_t end, int64_t* offsets) {
  for (; begin < end; begin += kBlockOfFlags) {
    const int64_t stop = std::min(begin + kBlockOfFlags, end);
    if (stop - begin == kBlockOfFlags && count_in_block(flags + begin) == 0) continue;
#pragma GCC unroll 4
    for (int64_t offset = begin; offset < stop; ++offset) {
      *offsets = offset;
      offsets += flags[offset] != 0;
    }
  }
}

/// Divides ascending offsets by `length`, and writes the remainders. Neighbours share their division.
void take_coordinates(std::span<int64_t> offsets, int64_t length, int64_t* coordinates) {
  int64_t quotient = 0;
  for (int64_t& offset : offsets) {
    if (offset - quotient * length >= length) quotient = offset / length;
    *coordinates++ = offset - quotient * length;
    offset = quotient;
  }
}

/// A row for each axis of `shape`, with the coordinates of the flags that are set. Flags beyond it do not
/// count.
Tensor coordinates_of_set(const Tensor& flags, const Shape& shape, ThreadPool& pool) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(flags.bytes());
  const int64_t size = std::min(flags.size(), element_count(shape));
  const int64_t chunks = ceil_div(size, kChunkOfFlags);
  const auto start_of = [&](int64_t chunk) { return std::min(chunk * kChunkOfFlags, size); };
  Ints columns(chunks + 1);
  pool.for_ranges(chunks, kChunkOfFlags / 8, [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk)
      columns[chunk + 1] = count_set(bytes, start_of(chunk), start_of(chunk + 1));
  });
  std::partial_sum(columns.begin(), columns.end(), columns.begin());
  const int64_t total = columns.back();
  Tensor result = ResultMemory::take(DType::kInt64, {std::ssize(shape), total});
  pool.for_ranges(chunks, kChunkOfFlags, [&](int64_t begin, int64_t end) {
    std::array<int64_t, kChunkOfFlags> buffer;  // NOLINT(*-member-init): written before it is read.
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      const std::span<int64_t> offsets(buffer.data(), columns[chunk + 1] - columns[chunk]);
      if (offsets.empty()) continue;
      list_set(bytes, start_of(chunk), start_of(chunk + 1), buffer.data());
      int64_t* out = result.data<int64_t>() + columns[chunk];
      for (size_t axis = shape.size(); axis-- > 1;)
        take_coordinates(offsets, shape[axis], out + axis * total);
      std::ranges::copy(offsets, out);
    }
  });
  return result;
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
    context.set_output(0, coordinates_of_set(nonzero_flags(context.input(0)), shape, context.pool()));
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
    length = condition && length.is_known()
                 ? Dim(chosen(*condition, length.value(), ThreadPool::serial()).size())
                 : Dim::unknown();
    context.set_shape(0, std::move(shape));
  }

  void compute(KernelContext& context) const override {
    const Tensor input = axis_.view(context.input(0));
    const size_t axis = axis_.resolve(input.rank());
    const Tensor positions = chosen(context.input(1), input.shape()[axis], context.pool());
    output_gathered(context, input, axis, positions);
  }

 private:
  static Tensor chosen(const Tensor& condition, int64_t length, ThreadPool& pool) {
    return coordinates_of_set(nonzero_flags(condition), {length}, pool);
  }

  OptionalAxis axis_;
};

template <class T>
Ints keys_of(const Tensor& tensor) {
  Ints keys(tensor.size());
  std::ranges::transform(tensor.values<T>(), keys.begin(), [](T value) { return order_key(value); });
  return keys;
}

Ints ranks_of_texts(const Tensor& tensor) {
  WorkMeter meter;
  std::unordered_map<std::string_view, int64_t> numbers;
  std::vector<std::string_view> distinct;
  Ints keys;
  keys.reserve(tensor.size());
  for (const std::string& text : tensor.values<std::string>()) {
    meter.count(1 + std::ssize(text) / 8);
    const auto [place, is_new] = numbers.try_emplace(text, std::ssize(distinct));
    if (is_new) distinct.push_back(text);
    keys.push_back(place->second);
  }
  Ints order = iota(distinct.size());
  std::ranges::sort(order, meter.counting([&](int64_t a, int64_t b) { return distinct[a] < distinct[b]; }));
  return permuted(inverse_permutation(order), keys);
}

/// Integers that compare as the elements do. A complex number has two.
Ints sort_keys(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (is_complex(dtype)) return sort_keys(complex_parts(tensor));
  if (dtype == DType::kString) return ranks_of_texts(tensor);
  if (dtype == DType::kFloat64) return keys_of<double>(tensor);
  if (dtype == DType::kUInt64) return keys_of<uint64_t>(tensor);
  return is_float(dtype) ? keys_of<float>(converted(tensor, DType::kFloat32)) : to_ints(tensor);
}

/// The layers of a tensor along one axis, in ascending order. Equal ones keep their order.
struct SortedLayers {
  /// It may leave out layers that repeat an earlier one.
  std::vector<Keyed> order;
  /// For each place in that order, whether its layer differs from the one before.
  std::vector<uint8_t> is_new;
  /// For each layer that is left out, such an earlier one.
  Tensor repeated;
};

/// A hash of that many bits.
size_t slot_of(int64_t key, int bits) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return static_cast<uint64_t>(key) * kGoldenRatio >> (64 - bits);
}

/// A small cache of recent keys finds most repeats if there are few distinct keys, and costs little
/// otherwise.
void list_unless_repeated(const Ints& keys, SortedLayers& layers) {
  constexpr int kMostSlotBits = 14;
  const int bits = std::min(static_cast<int>(std::bit_width(keys.size())), kMostSlotBits);
  std::vector<Keyed> cache(size_t{1} << bits, Keyed{.key = keys.front(), .position = 0});
  layers.order.push_back(cache.front());
  int64_t* const repeated = layers.repeated.data<int64_t>();
  for (int64_t layer = 1; layer < std::ssize(keys); ++layer) {
    Keyed& slot = cache[slot_of(keys[layer], bits)];
    if (slot.key != keys[layer]) {
      slot = {.key = keys[layer], .position = layer};
      layers.order.push_back(slot);
    }
    repeated[layer] = slot.position;
  }
}

/// Sorts by the layers' first elements, then each run of equals by their second, and so on.
SortedLayers sort_layers(const Tensor& tensor, size_t axis) {
  const auto [outer, length, inner] = split_at_axis(tensor.shape(), axis);
  WorkMeter().count(4 * length);
  SortedLayers layers{.repeated = Tensor(DType::kInt64, {length})};
  if (length == 0) return layers;
  const Ints keys =
      sort_keys(outer == 1 ? tensor : transposed(tensor.reshaped({outer, length, inner}), Ints{1, 0, 2}));
  const int64_t width = std::ssize(keys) / length;
  layers.order.reserve(length);
  if (width == 1) {
    list_unless_repeated(keys, layers);
  } else {
    for (int64_t layer = 0; layer < length; ++layer) layers.order.push_back({.position = layer});
  }
  layers.is_new.resize(layers.order.size());
  layers.is_new.front() = true;
  KeySorter sorter;
  std::vector<std::span<Keyed>> ties{layers.order};
  for (int64_t column = 0; column < width && !ties.empty(); ++column) {
    for (const std::span<Keyed> tie : std::exchange(ties, {})) {
      for (Keyed& layer : tie) layer.key = keys[layer.position * width + column];
      sorter.sort(tie);
      for (size_t first = 0, end = 0; first < tie.size(); first = end) {
        while (end < tie.size() && tie[end].key == tie[first].key) ++end;
        layers.is_new[&tie[first] - layers.order.data()] = true;
        if (end - first > 1 && column + 1 < width) ties.push_back(tie.subspan(first, end - first));
      }
    }
  }
  return layers;
}

/// The sets of equal layers.
struct Groups {
  /// For each group, its first layer.
  Tensor firsts;
  /// For each layer, its group.
  Tensor inverse;
  Tensor counts;
};

/// The groups are in ascending order if `is_sorted`, and otherwise in that of their first layers.
Groups group_by_sorting(const Tensor& input, size_t axis, bool is_sorted) {
  auto [order, is_new, inverse] = sort_layers(input, axis);
  // A group of equal layers, known by its start in the order, with the place where it first occurs as its
  // key.
  std::vector<Keyed> groups;
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    if (is_new[i]) groups.push_back({.key = order[i].position, .position = i});
  }
  if (!is_sorted) KeySorter().sort(groups);
  Tensor firsts(DType::kInt64, {std::ssize(groups)});
  const std::span<int64_t> numbers = inverse.values<int64_t>();
  // The sorted layers get the complement of their group's number, which tells them from the repeats.
  for (int64_t number = 0; number < std::ssize(groups); ++number) {
    firsts.data<int64_t>()[number] = groups[number].key;
    int64_t place = groups[number].position;
    do {
      numbers[order[place++].position] = ~number;
    } while (place < std::ssize(order) && !is_new[place]);
  }
  Tensor counts = zeros(DType::kInt64, firsts.shape());
  int64_t* const count_of = counts.data<int64_t>();
  for (int64_t& number : numbers) {
    number = number < 0 ? ~number : numbers[number];
    ++count_of[number];
  }
  return {.firsts = firsts, .inverse = inverse, .counts = counts};
}

/// The groups are in the order of their first layers. It gives up if the keys collide too often for its time
/// to be linear.
std::optional<Groups> group_by_hashing(const Ints& keys) {
  constexpr int64_t kMostCollisionsOfKey = 8;
  const int64_t length = std::ssize(keys);
  if (length == 0 || length >= INT32_MAX) return std::nullopt;
  const int bits = static_cast<int>(std::bit_width(keys.size())) + 1;
  const size_t last_slot = (size_t{1} << bits) - 1;
  // Each holds a group's first layer, plus one.
  std::vector<int32_t> slots(last_slot + 1);
  Tensor inverse(DType::kInt64, {length});
  int64_t* const numbers = inverse.data<int64_t>();
  int64_t count = 0;
  int64_t collisions = 0;
  WorkMeter meter;
  for (int64_t layer = 0; layer < length; ++layer) {
    meter.count(4);
    size_t slot = slot_of(keys[layer], bits);
    for (; slots[slot] != 0 && keys[slots[slot] - 1] != keys[layer]; slot = (slot + 1) & last_slot) {
      if (++collisions > kMostCollisionsOfKey * length) return std::nullopt;
    }
    if (slots[slot] == 0) {
      slots[slot] = static_cast<int32_t>(layer + 1);
      numbers[layer] = count++;
    } else {
      numbers[layer] = numbers[slots[slot] - 1];
    }
  }
  Groups groups{
      .firsts = Tensor(DType::kInt64, {count}), .inverse = inverse, .counts = zeros(DType::kInt64, {count})};
  int64_t* const firsts = groups.firsts.data<int64_t>();
  int64_t* const counts = groups.counts.data<int64_t>();
  for (int64_t layer = length; layer-- > 0;) {
    firsts[numbers[layer]] = layer;
    ++counts[numbers[layer]];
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
    std::optional<Groups> groups;
    if (!is_sorted_ && input.size() == input.shape()[axis] && !is_complex(input.dtype()))
      groups = group_by_hashing(sort_keys(input));
    if (!groups) groups = group_by_sorting(input, axis, is_sorted_);
    const auto& [firsts, inverse, counts] = *groups;
    output_gathered(context, input, axis, firsts);
    context.set_output(1, firsts);
    context.set_output(2, inverse);
    context.set_output(3, counts);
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
