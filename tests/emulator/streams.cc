#include "emulator/streams.h"

#include <cstring>
#include <utility>

#include "emulator/words.h"
#include "sardonyx/error.h"

namespace sardonyx::emulator {
namespace {

class Replay final : public Recording {
 public:
  Replay(QueueStream& stream, QueueStream::Work tasks) : stream_(stream), tasks_(std::move(tasks)) {}

  void replay() override {
    ++words.replays;
    if (words.spoils_replays != 0) return;
    for (const auto& task : tasks_) stream_.add(task);
  }

 private:
  QueueStream& stream_;
  QueueStream::Work tasks_;
};

}  // namespace

AddressSpace& memory() {
  static auto* space = new AddressSpace;
  return *space;
}

void QueueStream::add(std::function<void()> task) {
  if (recorded_) return recorded_->push_back(std::move(task));
  if (borrowed_) {
    ++words.user_stream_tasks;
    return borrowed_->add(std::move(task));
  }
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(task));
}

void QueueStream::copy(void* to, const void* from, size_t bytes) {
  add([=] {
    const bool leaves = memory().holds(from, bytes);
    const bool arrives = memory().holds(to, bytes);
    if (!leaves && !arrives) throw Error(ErrorCode::kProviderFailed, "a copy has neither side on the device");
    if (leaves && arrives) ++words.device_copies;
    if (leaves != arrives)
      (leaves ? words.downloaded_bytes : words.uploaded_bytes) += static_cast<int64_t>(bytes);
    std::memcpy(to, from, bytes);
  });
}

void QueueStream::synchronize() {
  if (borrowed_) return borrowed_->synchronize();
  const std::lock_guard lock(mutex_);
  const Work work = std::exchange(queue_, {});
  if (words.has_crashed != 0) throw Error(ErrorCode::kProviderFailed, "a kernel has crashed.");
  memory().open_for([&] {
    for (const auto& task : work) task();
  });
}

std::unique_ptr<Recording> QueueStream::record(FunctionRef<void()> work) {
  Work tasks;
  recorded_ = &tasks;
  const std::shared_ptr<void> closer(nullptr, [this](void*) { recorded_ = nullptr; });
  work();
  if (words.refuses_recording != 0) throw Error(ErrorCode::kProviderFailed, "the emulator does not record.");
  ++words.recordings;
  return std::make_unique<Replay>(*this, std::move(tasks));
}

}  // namespace sardonyx::emulator
