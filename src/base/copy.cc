#include "base/copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"

namespace sardonyx {
namespace {

template <size_t kSize>
using Bytes = std::array<std::byte, kSize>;

template <class Element>
void fill_segment(Element* out, int64_t length, const Element& value) {
  // Stores of a fixed size become vector stores, which a plain loop does not at -O2.
  constexpr int64_t kBlock = std::max<size_t>(32 / sizeof(Element), 1);
  std::array<Element, kBlock> block;
  block.fill(value);
  int64_t i = 0;
  for (; i + kBlock <= length; i += kBlock) std::copy_n(block.begin(), kBlock, out + i);
  for (; i < length; ++i) out[i] = value;
}

/// The box has at least two axes. The last two are plain loops, so that short segments stay cheap.
template <class Element>
void copy_box(const Shape& box, const void* from, const Strided& source, void* to, const Strided& target) {
  const size_t row_axis = box.size() - 2;
  const int64_t rows = box[row_axis];
  const int64_t in_pitch = source.strides[row_axis];
  const int64_t out_pitch = target.strides[row_axis];
  const int64_t length = box.back();
  const int64_t in_step = source.strides.back();
  const int64_t out_step = target.strides.back();
  Ints index(row_axis);
  do {
    const int64_t in_start = source.offset + offset_of(index, source.strides);
    const int64_t out_start = target.offset + offset_of(index, target.strides);
    for (int64_t row = 0; row < rows; ++row) {
      const Element* in = static_cast<const Element*>(from) + in_start + row * in_pitch;
      Element* out = static_cast<Element*>(to) + out_start + row * out_pitch;
      if (in_step == 1 && out_step == 1) {
        std::copy_n(in, length, out);
      } else if (in_step == 0 && out_step == 1) {
        fill_segment(out, length, *in);
      } else {
        for (int64_t i = 0; i < length; ++i) out[i * out_step] = in[i * in_step];
      }
    }
  } while (next_index(index, box));
}

void check_inside(const Shape& box, const Strided& place, const Tensor& tensor) {
  require(place.strides.size() == box.size(), "a box {} cannot have the strides {}", box, place.strides);
  __extension__ using Wide = __int128;
  Wide lowest = place.offset;
  Wide highest = place.offset;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    (place.strides[axis] < 0 ? lowest : highest) += Wide{box[axis] - 1} * place.strides[axis];
  }
  require(lowest >= 0 && highest < tensor.size(), "a box {} reaches outside a tensor of shape {}", box,
          tensor.shape());
}

void check_same_type(const Tensor& from, const Tensor& to) {
  require(from.dtype() == to.dtype(), "expected elements of {}, but got {}", to.dtype(), from.dtype());
}

}  // namespace

void copy_elements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset, int64_t count) {
  check_same_type(from, to);
  if (count == 0) return;
  require(count > 0 && from_offset >= 0 && to_offset >= 0 && from_offset <= from.size() - count &&
              to_offset <= to.size() - count,
          "cannot copy {} elements from a tensor of shape {} to one of shape {}", count, from.shape(),
          to.shape());
  if (from.dtype() == DType::kString) {
    std::copy_n(from.data<std::string>() + from_offset, count, to.data<std::string>() + to_offset);
    return;
  }
  const size_t size = element_size(from.dtype());
  std::memmove(to.bytes() + to_offset * size, from.bytes() + from_offset * size, count * size);
}

void copy_strided(Shape box, const Tensor& from, Strided source, Tensor& to, Strided target) {
  check_same_type(from, to);
  if (element_count(box) == 0) return;
  check_inside(box, source, from);
  check_inside(box, target, to);
  std::array strides{std::move(source.strides), std::move(target.strides)};
  merge_axes(box, strides);
  if (box.size() == 1) {
    box.insert(box.begin(), 1);
    for (Ints& operand : strides) operand.insert(operand.begin(), 0);
  }
  source.strides = std::move(strides[0]);
  target.strides = std::move(strides[1]);

  auto* copy = copy_box<std::string>;
  if (from.dtype() != DType::kString) {
    switch (element_size(from.dtype())) {
      case 1: copy = copy_box<Bytes<1>>; break;
      case 2: copy = copy_box<Bytes<2>>; break;
      case 4: copy = copy_box<Bytes<4>>; break;
      case 8: copy = copy_box<Bytes<8>>; break;
      default: copy = copy_box<Bytes<16>>;
    }
  }
  copy(box, from.bytes(), source, to.bytes(), target);
}

void fill(Tensor& tensor, const Tensor& value) {
  require(value.size() == 1, "expected one value to fill with, but got shape {}", value.shape());
  copy_strided({tensor.size()}, value, {0, {0}}, tensor, {0, {1}});
}

void fill_zero(Tensor& tensor) {
  if (tensor.dtype() == DType::kString) {
    for (std::string& text : tensor.values<std::string>()) text.clear();
  } else {
    std::fill_n(tensor.bytes(), tensor.byte_size(), std::byte{0});
  }
}

Tensor zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  fill_zero(tensor);
  return tensor;
}

Tensor transposed(const Tensor& tensor, std::span<const int64_t> perm) {
  require(perm.size() == tensor.rank(), "cannot permute shape {} by {}", tensor.shape(), perm);
  Tensor result(tensor.dtype(), permuted(tensor.shape(), perm));
  copy_strided(result.shape(), tensor, {0, permuted(strides_of(tensor.shape()), perm)}, result,
               {0, strides_of(result.shape())});
  return result;
}

Tensor broadcast_to(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  Tensor result(tensor.dtype(), shape);
  copy_strided(shape, tensor, {0, broadcast_strides(tensor.shape(), shape)}, result, {0, strides_of(shape)});
  return result;
}

Value retained(const Value& value) {
  if (value.owns_elements()) return value;
  if (value.is_tensor()) return value.tensor().clone();
  if (value.kind() == Value::Kind::kMap)
    return Value::map(retained(value.map_keys()).tensor(), retained(value.map_values()).tensor());
  std::vector<Value> items;
  items.reserve(value.items().size());
  for (const Value& item : value.items()) items.push_back(retained(item));
  return Value::sequence(std::move(items));
}

}  // namespace sardonyx
