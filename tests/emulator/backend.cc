// A GPU for tests. It is stricter than a real one: nothing happens until a stream is waited for, and the host
// cannot touch its memory.

#include "gpu/backend.h"

#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "emulator/blocks.h"
#include "emulator/libraries.h"
#include "sardonyx/error.h"

namespace sardonyx::emulator {
namespace {

using Work = std::vector<std::function<void()>>;

AddressSpace& memory() {
  static auto* space = new AddressSpace;
  return *space;
}

/// What tests read and set through sardonyx_emulator_word().
struct Words {
  std::atomic<int64_t> uploaded_bytes, downloaded_bytes, device_copies, launches, library_calls, searches;
  std::atomic<int64_t> recordings, replays, allocations, streams;
  std::atomic<int64_t> capacity = int64_t{8} << 30;
  /// 1 makes the libraries refuse every Finish, and 2 every problem.
  std::atomic<int64_t> refusal;
  std::atomic<int64_t> refuses_recording;
} words;

class QueueStream final : public Stream {
 public:
  void add(std::function<void()> task) { queue_.push_back(std::move(task)); }

  void copy(void* to, const void* from, size_t bytes) override {
    add([=] {
      const bool leaves = memory().holds(from, bytes);
      const bool arrives = memory().holds(to, bytes);
      if (!leaves && !arrives)
        throw Error(ErrorCode::kProviderFailed, "a copy has neither side on the device");
      if (leaves && arrives) ++words.device_copies;
      if (leaves != arrives)
        (leaves ? words.downloaded_bytes : words.uploaded_bytes) += static_cast<int64_t>(bytes);
      std::memcpy(to, from, bytes);
    });
  }

  void follow_default_stream() override {}

  void synchronize() override {
    const Work work = std::exchange(queue_, {});
    memory().open_for([&] {
      for (const auto& task : work) task();
    });
  }

  std::unique_ptr<Recording> record(FunctionRef<void()> work) override {
    struct Replay final : Recording {
      Replay(QueueStream& owner, Work recorded) : stream(owner), tasks(std::move(recorded)) {}
      void replay() override {
        ++words.replays;
        stream.queue_.insert(stream.queue_.end(), tasks.begin(), tasks.end());
      }
      QueueStream& stream;
      Work tasks;
    };
    if (words.refuses_recording != 0) return nullptr;
    ++words.recordings;
    Work earlier = std::exchange(queue_, {});
    work();
    return std::make_unique<Replay>(*this, std::exchange(queue_, std::move(earlier)));
  }

 private:
  Work queue_;
};

template <class Problem>
class PlainRoutine final : public gpu::Routine {
 public:
  static constexpr size_t kWorkspaceBytes = 1000;

  explicit PlainRoutine(const Problem& problem) : problem_(problem) {}

  size_t workspace_bytes() const override { return kWorkspaceBytes; }
  void enqueue(Stream& stream, const Arguments& arguments) const override {
    static_cast<QueueStream&>(stream).add([problem = problem_, arguments] {
      if (reinterpret_cast<uintptr_t>(arguments.workspace) % 256 != 0 ||
          !memory().holds(arguments.workspace, kWorkspaceBytes))
        throw Error(ErrorCode::kProviderFailed, "a workspace is misaligned or not on the device");
      ++words.library_calls;
      std::memset(arguments.workspace, 0xff, kWorkspaceBytes);
      solve(problem, arguments, memory());
    });
  }

 private:
  Problem problem_;
};

template <class Problem>
std::shared_ptr<const gpu::Routine> offer(const Problem& problem, size_t most_workspace) {
  const bool refuses = words.refusal > (problem.finish == gpu::Finish{} ? 1 : 0) ||
                       most_workspace < PlainRoutine<Problem>::kWorkspaceBytes;
  return refuses ? nullptr : std::make_shared<PlainRoutine<Problem>>(problem);
}

class EmulatedBackend final : public gpu::Backend {
 public:
  int id() const override { return 0; }
  std::shared_ptr<void> allocate(size_t bytes) override {
    ++words.allocations;
    return memory().allocate(bytes, words.capacity);
  }
  std::shared_ptr<void> allocate_pinned(size_t bytes) override {
    auto block = std::make_shared<std::vector<uint8_t>>(bytes, 0xff);
    return {block, block->data()};
  }
  std::unique_ptr<Stream> make_stream() override {
    ++words.streams;
    return std::make_unique<QueueStream>();
  }
  /// The engine leaves no work on a stream between calls.
  void synchronize() override {}

  void launch(Stream& stream, const gpu::Job& job, const gpu::LaunchShape& shape) override {
    static_cast<QueueStream&>(stream).add([job, shape] {
      ++words.launches;
      run_job(job, shape);
    });
  }
  std::shared_ptr<const gpu::Routine> prepare(const gpu::ConvProblem& problem,
                                              size_t most_workspace) override {
    if (problem.searches) ++words.searches;
    return offer(problem, most_workspace);
  }
  std::shared_ptr<const gpu::Routine> prepare(const gpu::ProductProblem& problem,
                                              size_t most_workspace) override {
    return offer(problem, most_workspace);
  }
};

}  // namespace

extern "C" SARDONYX_API gpu::Backend* sardonyx_open_backend(int version, int device, std::string* obstacle) {
  static auto* backend = new EmulatedBackend;
  if (version == gpu::kBackendVersion && device == 0) return backend;
  *obstacle = device == 0 ? "the emulator is of another version."
                          : "device_id is " + std::to_string(device) + ", but there is only device 0.";
  return nullptr;
}

extern "C" SARDONYX_API void* sardonyx_emulator_word(const char* name) {
  static const std::map<std::string, std::atomic<int64_t>*> kWords{
      {"uploaded_bytes", &words.uploaded_bytes},
      {"downloaded_bytes", &words.downloaded_bytes},
      {"device_copies", &words.device_copies},
      {"launches", &words.launches},
      {"library_calls", &words.library_calls},
      {"searches", &words.searches},
      {"recordings", &words.recordings},
      {"replays", &words.replays},
      {"allocations", &words.allocations},
      {"streams", &words.streams},
      {"capacity", &words.capacity},
      {"refusal", &words.refusal},
      {"refuses_recording", &words.refuses_recording}};
  return kWords.at(name);
}

}  // namespace sardonyx::emulator
