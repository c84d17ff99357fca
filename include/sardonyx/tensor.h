#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "sardonyx/dtype.h"
#include "sardonyx/export.h"

namespace sardonyx {

using Shape = std::vector<int64_t>;

/// Where a tensor is that is not on a GPU.
inline constexpr int kHost = -1;

/// A dense row-major array. Copying a Tensor shares its elements; clone() copies them.
class SARDONYX_API Tensor {
 public:
  /// No tensor at all: its type is kUndefined.
  Tensor();
  /// Allocates. Numbers are left uninitialised and strings are empty.
  Tensor(DType dtype, Shape shape);
  /// Uses memory that is aligned for the element type, without copying it. `owner` keeps that memory alive;
  /// without one, the caller does. The elements of a tensor on a GPU are only for Session and device.h.
  Tensor(DType dtype, Shape shape, void* data, std::shared_ptr<void> owner = nullptr, int device = kHost);
  Tensor(const Tensor&);
  Tensor(Tensor&&) noexcept;
  Tensor& operator=(const Tensor&);
  Tensor& operator=(Tensor&&) noexcept;
  ~Tensor();

  /// A tensor with a copy of `values`, which must fill the shape exactly.
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(kDTypeOf<T>, std::move(shape));
    tensor.expect_size(values.size());
    T* out = tensor.data<T>();
    for (size_t i = 0; i < values.size(); ++i) out[i] = values[i];
    return tensor;
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// kHost, or the number of a CUDA device.
  int device() const { return device_; }
  size_t rank() const { return shape_.size(); }
  /// The length of an axis; negative axes count from the end. Throws if there is no such axis.
  int64_t dim(int64_t axis) const;
  /// The number of elements.
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * element_size(dtype_); }

  /// The elements. Throws unless T is the element type.
  template <class T>
  T* data() {
    if (dtype_ != kDTypeOf<T>) throw_wrong_type(kDTypeOf<T>);
    return static_cast<T*>(data_);
  }
  template <class T>
  const T* data() const {
    if (dtype_ != kDTypeOf<T>) throw_wrong_type(kDTypeOf<T>);
    return static_cast<const T*>(data_);
  }
  template <class T>
  std::span<T> values() {
    return {data<T>(), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<const T> values() const {
    return {data<T>(), static_cast<size_t>(size_)};
  }
  std::byte* bytes() { return static_cast<std::byte*>(data_); }
  const std::byte* bytes() const { return static_cast<const std::byte*>(data_); }

  /// What keeps the elements alive, or null if they are borrowed.
  const std::shared_ptr<void>& owner() const { return owner_; }
  /// Points at other memory of the same size.
  void rebind(void* data, std::shared_ptr<void> owner = nullptr) {
    data_ = data;
    owner_ = std::move(owner);
  }

  Tensor clone() const;
  /// The same elements under another shape of equal size.
  Tensor reshaped(Shape shape) const;

 private:
  [[noreturn]] void throw_wrong_type(DType requested) const;
  void expect_size(size_t count) const;

  DType dtype_ = DType::kUndefined;
  int device_ = kHost;
  Shape shape_;
  int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace sardonyx
