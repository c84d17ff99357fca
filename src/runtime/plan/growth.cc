#include "runtime/plan/growth.h"

#include <utility>

namespace sardonyx {

bool Growth::note(std::span<const Value> inputs) {
  last_.resize(inputs.size());
  open_.resize(inputs.size());
  bool grows = false;
  bool changes_otherwise = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_tensor()) {
      last_[i] = open_[i] = {};
      continue;
    }
    const Tensor& tensor = inputs[i].tensor();
    changes_otherwise |= last_[i].dtype != tensor.dtype() || last_[i].shape.size() != tensor.rank();
    open_[i].shape = tensor.shape();
    for (size_t axis = 0; axis < tensor.rank() && !changes_otherwise; ++axis) {
      const int64_t change = tensor.shape()[axis] - last_[i].shape[axis];
      if (change == 0) continue;
      if (change > 0) {
        grows = true;
      } else {
        changes_otherwise = true;
      }
      open_[i].shape[axis] = kOpenLength;
    }
    last_[i].dtype = open_[i].dtype = tensor.dtype();
    last_[i].shape = tensor.shape();
  }
  // Once is no pattern: two shapes may take turns.
  const bool had_grown = std::exchange(has_grown_, grows && !changes_otherwise);
  return had_grown && has_grown_;
}

}  // namespace sardonyx
