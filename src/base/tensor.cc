#include "sardonyx/tensor.h"

#include "base/copy.h"
#include "base/error.h"
#include "base/load_budget.h"
#include "base/platform/memory.h"
#include "base/shape.h"

namespace sardonyx {

Tensor::Tensor() = default;
Tensor::Tensor(const Tensor&) = default;
Tensor::Tensor(Tensor&&) noexcept = default;
Tensor& Tensor::operator=(const Tensor&) = default;
Tensor& Tensor::operator=(Tensor&&) noexcept = default;
Tensor::~Tensor() = default;

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {
  if (dtype == DType::kString) {
    auto strings = std::make_shared<std::pair<std::shared_ptr<void>, std::vector<std::string>>>(
        LoadBudget::hold(byte_size()), size_);
    rebind(strings->second.data(), strings);
  } else {
    owner_ = allocate(byte_size());
    data_ = owner_.get();
  }
}

Tensor::Tensor(DType dtype, Shape shape, void* data, std::shared_ptr<void> owner, int device)
    : dtype_(dtype),
      device_(device),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(data),
      owner_(std::move(owner)) {
  require(dtype != DType::kUndefined, "a tensor needs an element type");
}

int64_t Tensor::dim(int64_t axis) const { return shape_[normalize_axis(axis, rank())]; }

Tensor Tensor::clone() const {
  if (dtype_ == DType::kUndefined) return {};
  require(device_ == kHost, "a tensor on a GPU cannot be cloned; use copy_tensor()");
  Tensor copy(dtype_, shape_);
  copy_elements(*this, 0, copy, 0, size_);
  return copy;
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor view(dtype_, std::move(shape), data_, owner_, device_);
  require(view.size_ == size_, "cannot reshape {} to {}", shape_, view.shape_);
  return view;
}

void Tensor::throw_wrong_type(DType requested) const {
  fail(ErrorCode::kInvalidArgument, "expected a tensor of {}, but it holds {}", requested, dtype_);
}

void Tensor::expect_size(size_t count) const {
  if (count == static_cast<size_t>(size_)) return;
  fail(ErrorCode::kInvalidArgument, "the shape {} needs {} values, but {} were given", shape_, size_, count);
}

}  // namespace sardonyx
