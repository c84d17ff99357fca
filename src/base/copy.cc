#include "base/copy.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/moves/tiled_copy.h"

namespace sardonyx {

void copy_elements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset, int64_t count) {
  require(from.dtype() == to.dtype(), "expected elements of {}, but got {}", to.dtype(), from.dtype());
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

void copy_strided(const Shape& box, const Tensor& from, const Strided& source, Tensor& to,
                  const Strided& target) {
  const TiledCopy tiled(box, from, source, to, target);
  tiled.copy(0, tiled.tiles());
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
