#include "runtime/buffer_pool.h"

#include <atomic>
#include <map>
#include <mutex>

#include "base/platform/memory.h"
#include "base/platform/mutex.h"

namespace sardonyx {
namespace {

// The system's allocator reuses smaller blocks well by itself.
constexpr size_t kLeastPooledBytes = size_t{64} << 10;
constexpr int kIdleRunsBeforeFreeing = 3;

}  // namespace

struct BufferPool::Shelf {
  struct Block {
    std::shared_ptr<void> memory;
    int idle_runs = 0;
  };
  Mutex mutex;
  std::multimap<size_t, Block> blocks;
  std::atomic<bool> was_used = false;
  /// A block that was out during a clearing is not taken back.
  int64_t clearings = 0;
};

BufferPool::BufferPool() : shelf_(std::make_shared<Shelf>()) {}

std::shared_ptr<void> BufferPool::take(size_t bytes) const {
  if (bytes < kLeastPooledBytes) return allocate(bytes);
  std::shared_ptr<void> memory;
  // Some room to spare lets a block serve a value that grows from run to run, as a KV cache does.
  size_t capacity = bytes + bytes / 8;
  int64_t clearings = 0;
  std::shared_ptr<void> outgrown;
  {
    const std::lock_guard lock(shelf_->mutex);
    clearings = shelf_->clearings;
    shelf_->was_used = true;
    if (const auto fit = shelf_->blocks.lower_bound(bytes);
        fit != shelf_->blocks.end() && fit->first / 2 <= bytes) {
      capacity = fit->first;
      memory = std::move(fit->second.memory);
      shelf_->blocks.erase(fit);
    } else if (fit != shelf_->blocks.begin() && std::prev(fit)->first >= bytes - bytes / 8) {
      // Such a value has just outgrown this block, which would otherwise lie idle beside its successor.
      outgrown = std::move(shelf_->blocks.extract(std::prev(fit)).mapped().memory);
    }
  }
  outgrown.reset();
  if (!memory) memory = allocate(capacity);
  void* data = memory.get();
  return {data,
          [home = std::weak_ptr(shelf_), capacity, clearings, memory = std::move(memory)](void*) mutable {
            if (const std::shared_ptr<Shelf> shelf = home.lock()) {
              const std::lock_guard lock(shelf->mutex);
              if (shelf->clearings == clearings)
                shelf->blocks.emplace(capacity, Shelf::Block{std::move(memory)});
            }
          }};
}

Tensor BufferPool::take(DType dtype, Shape shape) const {
  if (dtype == DType::kString) return {dtype, std::move(shape)};
  Tensor tensor(dtype, std::move(shape), nullptr);
  std::shared_ptr<void> memory = take(tensor.byte_size());
  void* data = memory.get();
  tensor.rebind(data, std::move(memory));
  return tensor;
}

void BufferPool::clear() const {
  const std::lock_guard lock(shelf_->mutex);
  shelf_->blocks.clear();
  ++shelf_->clearings;
}

void BufferPool::age() const {
  if (!shelf_->was_used.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(shelf_->mutex);
  for (auto block = shelf_->blocks.begin(); block != shelf_->blocks.end();) {
    block =
        ++block->second.idle_runs > kIdleRunsBeforeFreeing ? shelf_->blocks.erase(block) : std::next(block);
  }
}

Tensor output_memory(const OutputBinding* binding, DType dtype, Shape shape, const BufferPool& buffers) {
  const bool fits = binding && binding->memory.device() == kHost && binding->memory.dtype() == dtype &&
                    binding->memory.shape() == shape;
  return fits ? binding->memory : buffers.take(dtype, std::move(shape));
}

}  // namespace sardonyx
