#include "ops/elementwise/broadcast.h"

#include <algorithm>
#include <cstring>

#include "base/copy.h"
#include "base/platform/memory.h"

namespace sardonyx {
namespace {

constexpr int64_t kLongestRepeat = 256;
constexpr size_t kLargestElement = 16;

/// Consecutive copies of one element.
class Repeated {
 public:
  const void* of(const std::byte* element, size_t size, int64_t count) {
    if (element == source_ && count <= count_) return bytes_.data();
    std::array<std::byte, kLargestElement> pattern{};
    switch (size) {
      case 1: tile<1>(element, pattern); break;
      case 2: tile<2>(element, pattern); break;
      case 4: tile<4>(element, pattern); break;
      case 8: tile<8>(element, pattern); break;
      default: tile<kLargestElement>(element, pattern);
    }
    for (size_t at = 0; at < size * count; at += kLargestElement)
      std::memcpy(&bytes_[at], pattern.data(), kLargestElement);
    source_ = element;
    count_ = count;
    return bytes_.data();
  }

 private:
  template <size_t kSize>
  static void tile(const std::byte* element, std::array<std::byte, kLargestElement>& pattern) {
    for (size_t at = 0; at < kLargestElement; at += kSize) std::memcpy(&pattern[at], element, kSize);
  }

  alignas(kCacheLine) std::array<std::byte, kLongestRepeat * kLargestElement> bytes_;
  const std::byte* source_ = nullptr;
  int64_t count_ = 0;
};

class BroadcastWalk {
 public:
  BroadcastWalk(ElementLoop loop, std::span<const Tensor* const> inputs, Tensor& output)
      : loop_(loop), inputs_(inputs), output_(output), rows_(output.shape()) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      strides_.at(i) = broadcast_strides(inputs[i]->shape(), rows_);
      sizes_[i] = element_size(inputs[i]->dtype());
    }
    merge_axes(rows_, std::span(strides_).first(inputs.size()));
    row_length_ = rows_.back();
    rows_.pop_back();
  }

  void run(int64_t begin, int64_t end) const {
    Ints row(rows_.size());
    int64_t rest = begin / row_length_;
    for (size_t axis = row.size(); axis-- > 0; rest /= rows_[axis]) row[axis] = rest % rows_[axis];
    const size_t output_size = element_size(output_.dtype());
    std::array<Repeated, 3> repeated;
    for (int64_t column = begin % row_length_; begin < end;) {
      int64_t count = std::min(row_length_ - column, end - begin);
      Operands operands{};
      for (size_t i = 0; i < inputs_.size(); ++i) {
        const int64_t step = strides_[i].back();
        const std::byte* first =
            inputs_[i]->bytes() + (offset_of(row, strides_[i]) + column * step) * sizes_[i];
        if (step == 0) count = std::min(count, kLongestRepeat);
        operands[i] = step == 0 ? repeated[i].of(first, sizes_[i], count) : first;
      }
      loop_(operands, output_.bytes() + begin * output_size, count);
      begin += count;
      column += count;
      if (column < row_length_) continue;
      column = 0;
      next_index(row, rows_);
    }
  }

 private:
  ElementLoop loop_;
  std::span<const Tensor* const> inputs_;
  Tensor& output_;
  Shape rows_;
  int64_t row_length_ = 0;
  std::array<Ints, 3> strides_;
  std::array<size_t, 3> sizes_{};
};

Dims broadcast_shape(const ShapeContext& context) {
  Dims shape = context.shape(0);
  for (size_t i = 1; i < context.input_count(); ++i) shape = broadcast_shapes(shape, context.shape(i));
  return shape;
}

}  // namespace

void run_broadcast(ElementLoop loop, std::initializer_list<const Tensor*> inputs, Tensor& output,
                   ThreadPool& pool, int64_t cost) {
  if (output.size() == 0) return;
  std::array<const Tensor*, 3> operands{};
  std::array<Tensor, 3> expanded;
  size_t count = 0;
  for (const Tensor* input : inputs) {
    // Strings cannot be repeated byte by byte.
    if (input->dtype() == DType::kString)
      input = &(expanded.at(count) = broadcast_to(*input, output.shape()));
    operands.at(count++) = input;
  }
  if (std::ranges::all_of(inputs, [&](const Tensor* input) { return input->size() == output.size(); })) {
    return pool.for_ranges(output.size(), cost, [&](int64_t begin, int64_t end) {
      Operands elements{};
      for (size_t i = 0; i < count; ++i)
        elements[i] = operands[i]->bytes() + begin * element_size(operands[i]->dtype());
      loop(elements, output.bytes() + begin * element_size(output.dtype()), end - begin);
    });
  }
  const BroadcastWalk walk(loop, std::span(operands).first(count), output);
  pool.for_ranges(output.size(), cost, [&](int64_t begin, int64_t end) { walk.run(begin, end); });
}

void set_broadcast_shape(ShapeContext& context) { context.set_shape(0, broadcast_shape(context)); }

void follow_elements(ShapeContext& context, FunctionRef<std::optional<Dim>(std::span<const Dim>)> rule) {
  const size_t count = context.input_count();
  bool is_symbolic = false;
  for (size_t i = 0; i < count; ++i) is_symbolic |= context.input(i).elements.has_value();
  if (!is_symbolic) return;
  const Shape shape = to_shape(broadcast_shape(context));
  if (element_count(shape) == 0 || element_count(shape) > Fact::kMaxElements) return;
  std::vector<Dims> elements;
  std::vector<Ints> strides;
  for (size_t i = 0; i < count; ++i) {
    std::optional<Dims> known = context.input(i).known_elements();
    if (!known) return;
    elements.push_back(std::move(*known));
    strides.push_back(broadcast_strides(to_shape(context.shape(i)), shape));
  }
  Dims results;
  Dims operands(count);
  Ints index(shape.size());
  do {
    for (size_t i = 0; i < count; ++i) operands[i] = elements[i].at(offset_of(index, strides[i]));
    std::optional<Dim> result = rule(operands);
    if (!result) return;
    results.push_back(std::move(*result));
  } while (next_index(index, shape));
  context.set_elements(0, std::move(results));
}

}  // namespace sardonyx
