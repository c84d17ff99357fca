#pragma once

#include <cudnn.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "cuda/status.h"

namespace sardonyx::cuda {

/// The name under which cuDNN takes a value of this type. It is derived, so that the two cannot disagree.
template <class T>
consteval cudnnBackendAttributeType_t attribute_type() {
  if (std::is_same_v<T, bool>) return CUDNN_TYPE_BOOLEAN;
  if (std::is_same_v<T, char>) return CUDNN_TYPE_CHAR;
  if (std::is_same_v<T, int64_t>) return CUDNN_TYPE_INT64;
  if (std::is_same_v<T, float>) return CUDNN_TYPE_FLOAT;
  if (std::is_same_v<T, void*>) return CUDNN_TYPE_VOID_PTR;
  if (std::is_same_v<T, cudnnHandle_t>) return CUDNN_TYPE_HANDLE;
  if (std::is_same_v<T, cudnnDataType_t>) return CUDNN_TYPE_DATA_TYPE;
  if (std::is_same_v<T, cudnnConvolutionMode_t>) return CUDNN_TYPE_CONVOLUTION_MODE;
  if (std::is_same_v<T, cudnnPointwiseMode_t>) return CUDNN_TYPE_POINTWISE_MODE;
  if (std::is_same_v<T, cudnnBackendHeurMode_t>) return CUDNN_TYPE_HEUR_MODE;
  if (std::is_same_v<T, cudnnBackendNumericalNote_t>) return CUDNN_TYPE_NUMERICAL_NOTE;
  if (std::is_same_v<T, cudnnBackendBehaviorNote_t>) return CUDNN_TYPE_BEHAVIOR_NOTE;
  throw "cuDNN has no name for this type";
}

/// An object of cuDNN's graph interface: attributes are set, it is finalised, and then others can be read.
/// Copies share the object, and it keeps alive the descriptors that it was given.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);
  cudnnBackendDescriptor_t handle() const { return state_->handle; }

  template <class T>
  Descriptor& set_all(Name name, std::span<const T> values) {
    return set_raw(name, attribute_type<T>(), values.size(), values.data());
  }
  Descriptor& set_all(Name name, std::span<const Descriptor> parts);
  template <class T>
  Descriptor& set(Name name, const T& value) {
    return set_all(name, std::span<const T>(&value, 1));
  }

  Descriptor& finalize();
  /// False if cuDNN does not support what is described.
  bool try_finalize();

  /// At most `most` values.
  template <class T>
  std::vector<T> get_all(Name name, size_t most) const {
    std::vector<T> values(most);
    values.resize(std::min(most, get_raw(name, attribute_type<T>(), most, values.data())));
    return values;
  }
  std::vector<Descriptor> get_parts(Name name, cudnnBackendDescriptorType_t type, size_t most) const;
  size_t count_parts(Name name) const { return get_raw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr); }

 private:
  struct State {
    ~State();
    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<std::shared_ptr<const State>> needs;
  };

  Descriptor& set_raw(Name name, cudnnBackendAttributeType_t type, size_t count, const void* values);
  size_t get_raw(Name name, cudnnBackendAttributeType_t type, size_t most, void* values) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace sardonyx::cuda
