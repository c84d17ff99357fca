#include "runtime/device/device_memory.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>

#include "base/error.h"
#include "base/shape.h"

namespace sardonyx {
namespace {

constexpr size_t kMostSpareBlocks = 64;

}  // namespace

struct DeviceMemory::Account {
  using Spares = std::list<std::pair<size_t, std::shared_ptr<void>>>;

  std::shared_ptr<void> try_allocate(size_t bytes) {
    const bool is_allowed = used->fetch_add(bytes) + bytes <= limit;
    std::shared_ptr<void> block = is_allowed ? device.allocate(bytes) : nullptr;
    if (!block) {
      *used -= bytes;
      return nullptr;
    }
    return {block.get(), [block, bytes, count = used](void*) { *count -= bytes; }};
  }

  Device& device;
  size_t limit;
  std::shared_ptr<std::atomic<size_t>> used = std::make_shared<std::atomic<size_t>>(0);

  std::mutex mutex;
  /// The last to be freed comes first.
  Spares spares;
  std::unique_ptr<Stream> upload_stream;
};

DeviceMemory::DeviceMemory(Device& device, size_t limit) : account_(new Account{device, limit}) {}

Device& DeviceMemory::device() const { return account_->device; }

size_t DeviceMemory::room() const {
  return account_->limit - std::min(account_->limit, account_->used->load());
}

std::shared_ptr<void> DeviceMemory::allocate(size_t bytes) const {
  bytes = std::max<size_t>(bytes, 1);
  if (std::shared_ptr<void> block = account_->try_allocate(bytes)) return block;
  free_spares();
  if (std::shared_ptr<void> block = account_->try_allocate(bytes)) return block;
  if (bytes > room()) {
    fail(ErrorCode::kProviderFailed,
         "{} more bytes are needed on GPU {}, but gpu_mem_limit is {} and {} are in use", bytes,
         device().id(), account_->limit, account_->used->load());
  }
  fail(ErrorCode::kProviderFailed,
       "GPU {} is out of memory: {} more bytes are needed beside the {} in use here. Try a smaller batch, a "
       "lower precision or another GPU",
       device().id(), bytes, account_->used->load());
}

void DeviceMemory::free_spares() const {
  const std::lock_guard lock(account_->mutex);
  account_->spares.clear();
}

Tensor DeviceMemory::take(DType dtype, Shape shape) const {
  const size_t bytes = element_count(shape) * element_size(dtype);
  std::shared_ptr<void> block;
  {
    const std::lock_guard lock(account_->mutex);
    const auto spare = std::ranges::find(account_->spares, bytes, &Account::Spares::value_type::first);
    if (spare != account_->spares.end()) {
      block = std::move(spare->second);
      account_->spares.erase(spare);
    }
  }
  if (!block) block = allocate(bytes);
  const auto keep = [block, bytes, weak = std::weak_ptr(account_)](void*) {
    const std::shared_ptr<Account> account = weak.lock();
    if (!account) return;
    const std::lock_guard lock(account->mutex);
    account->spares.emplace_front(bytes, block);
    if (account->spares.size() > kMostSpareBlocks) account->spares.pop_back();
  };
  return {dtype, std::move(shape), block.get(), std::shared_ptr<void>(block.get(), keep), device().id()};
}

std::shared_ptr<void> DeviceMemory::upload(const Tensor& tensor) const {
  std::shared_ptr<void> block = allocate(tensor.byte_size());
  if (tensor.size() == 0) return block;
  const std::lock_guard lock(account_->mutex);
  if (!account_->upload_stream) account_->upload_stream = device().make_stream();
  account_->upload_stream->copy(block.get(), tensor.bytes(), tensor.byte_size());
  account_->upload_stream->synchronize();
  return block;
}

}  // namespace sardonyx
