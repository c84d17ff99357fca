#include "cuda/descriptor.h"

namespace sardonyx::cuda {
namespace {

std::vector<cudnnBackendDescriptor_t> handles_of(std::span<const Descriptor> parts) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const Descriptor& part : parts) handles.push_back(part.handle());
  return handles;
}

}  // namespace

Descriptor::State::~State() {
  if (handle) cudnnBackendDestroyDescriptor(handle);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  check(cudnnBackendCreateDescriptor(type, &state_->handle), "make a descriptor");
}

Descriptor& Descriptor::set_all(Name name, std::span<const Descriptor> parts) {
  for (const Descriptor& part : parts) state_->needs.push_back(part.state_);
  return set_raw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts.size(), handles_of(parts).data());
}

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(handle()), "accept a descriptor");
  return *this;
}

bool Descriptor::try_finalize() {
  const cudnnStatus_t status = cudnnBackendFinalize(handle());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check(status, "accept a descriptor");
  return true;
}

std::vector<Descriptor> Descriptor::get_parts(Name name, cudnnBackendDescriptorType_t type,
                                              size_t most) const {
  // cuDNN fills descriptors that the caller has made.
  std::vector<Descriptor> parts;
  while (parts.size() < most) parts.emplace_back(type).state_->needs.push_back(state_);
  const size_t count =
      most ? get_raw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, handles_of(parts).data()) : 0;
  while (parts.size() > count) parts.pop_back();
  return parts;
}

Descriptor& Descriptor::set_raw(Name name, cudnnBackendAttributeType_t type, size_t count,
                                const void* values) {
  check(cudnnBackendSetAttribute(handle(), name, type, static_cast<int64_t>(count), values),
        "take an attribute");
  return *this;
}

size_t Descriptor::get_raw(Name name, cudnnBackendAttributeType_t type, size_t most, void* values) const {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(handle(), name, type, static_cast<int64_t>(most), &count, values),
        "give an attribute");
  return count;
}

}  // namespace sardonyx::cuda
