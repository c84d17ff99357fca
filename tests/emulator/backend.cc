// A GPU for tests. It is stricter than a real one: nothing happens until a stream is waited for, and the host
// cannot touch its memory.

#include "gpu/backend.h"

#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "emulator/blocks.h"
#include "emulator/libraries.h"
#include "emulator/streams.h"
#include "emulator/words.h"
#include "sardonyx/error.h"

namespace sardonyx::emulator {
namespace {

constexpr int64_t kCandidates = 3;
constexpr int kTuring = 75;

void refuse_if(bool condition, const std::string& reason) {
  if (condition) throw Error(ErrorCode::kProviderFailed, reason);
}

/// Of any type. It then is large, and finite.
void spoil_first_element(void* data) { std::memset(data, 0x70, sizeof(float)); }

template <class Given>
void* result_of(const Given& job) {
  if constexpr (requires { job.out; }) {
    return job.out.data;
  } else if constexpr (requires { job.to; }) {
    return job.to;
  } else if constexpr (requires { job.y; }) {
    return job.y.data;
  } else if constexpr (requires { job.output; }) {
    return job.output.data;
  } else {
    return job.operands[job.instructions[job.instruction_count - 1].target.index].memory.data;
  }
}

bool is_uneven(const gpu::ConvProblem& problem) { return problem.pads_begin != problem.pads_end; }
bool is_uneven(const gpu::ProductProblem& /*problem*/) { return false; }
bool is_channels_first(const gpu::ConvProblem& problem) { return problem.is_channels_first; }
bool is_channels_first(const gpu::ProductProblem& /*problem*/) { return false; }

template <class Problem>
class PlainRoutine final : public gpu::Routine {
 public:
  PlainRoutine(const Problem& problem, size_t rank) : problem_(problem), rank_(static_cast<int64_t>(rank)) {}

  /// Later candidates need more, so that a plan for an earlier one will not do.
  size_t workspace_bytes() const override { return 1000 * (rank_ + 1); }

  bool is_last_resort() const override {
    return words.works_badly != 0 || (words.fuses_badly != 0 && is_fused()) ||
           (words.pads_badly != 0 && is_uneven(problem_));
  }

  void enqueue(Stream& stream, const Arguments& arguments) const override {
    refuse_if(words.has_crashed != 0 || rank_ < words.late_refusals ||
                  (is_fused() && rank_ < words.late_fused_refusals),
              "the library refuses its candidate " + std::to_string(rank_) + ".");
    static_cast<QueueStream&>(stream).add([self = *this, arguments] { self.run(arguments); });
  }

 private:
  bool is_fused() const { return problem_.finish != gpu::Finish{}; }

  void run(const Arguments& arguments) const {
    refuse_if(reinterpret_cast<uintptr_t>(arguments.workspace) % kWorkspaceAlignment != 0 ||
                  !memory().holds(arguments.workspace, workspace_bytes()),
              "a workspace is misaligned or not on the device");
    ++words.library_calls;
    words.fused_calls += is_fused();
    words.channels_first_calls += is_channels_first(problem_);
    words.uneven_calls += is_uneven(problem_);
    words.last_resort_calls += is_last_resort();
    std::memset(arguments.workspace, 0xff, workspace_bytes());
    solve(problem_, arguments, memory());
    if (words.spoils_libraries != 0) spoil_first_element(arguments.y);
  }

  Problem problem_;
  int64_t rank_;
};

template <class Problem>
std::shared_ptr<const gpu::Routine> offer(const Problem& problem, gpu::RoutineLimits limits) {
  refuse_if(words.fails_planning != 0, "the library cannot start.");
  auto routine = std::make_shared<PlainRoutine<Problem>>(problem, limits.passed_over);
  const bool refuses = words.refusal > (problem.finish == gpu::Finish{} ? 1 : 0) ||
                       limits.passed_over >= kCandidates ||
                       limits.most_workspace < routine->workspace_bytes();
  return refuses ? nullptr : routine;
}

QueueStream& user_stream() {
  static auto* stream = new QueueStream;
  return *stream;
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
  std::unique_ptr<Stream> borrow_stream(uintptr_t handle) override {
    refuse_if(handle != reinterpret_cast<uintptr_t>(&user_stream()),
              "user_compute_stream is no stream of this GPU.");
    return std::make_unique<QueueStream>(&user_stream());
  }
  /// The engine leaves no work on a stream between calls.
  void synchronize() override { user_stream().synchronize(); }

  /// It has the least shared memory that a GPU of its generation can give a block.
  gpu::GpuFeatures features() const override {
    return {.name = "Emulator",
            .capability = static_cast<int>(words.capability),
            .most_shared_bytes = words.capability == kTuring ? 64 << 10 : 99 << 10,
            .processors = 132};
  }

  void launch(Stream& stream, const gpu::Job& job, const gpu::LaunchShape& shape) override {
    const auto* attention = std::get_if<gpu::AttentionJob>(&job);
    const bool needs_ampere =
        (attention && attention->type == gpu::Type::kBFloat16) || std::holds_alternative<gpu::TiledJob>(job);
    refuse_if(words.refuses_launches != 0 || (needs_ampere && words.capability == kTuring),
              "no kernel image is available.");
    refuse_if(shape.shared_bytes > features().most_shared_bytes, "a block asks for too much shared memory");
    if (const auto* tiled = std::get_if<gpu::TiledJob>(&job)) {
      words.launched_tiles |= int64_t{1} << tiled->tile;
      words.added_parts += tiled->adds_parts;
    }
    words.attentions += attention != nullptr;
    words.narrow_attentions += attention && attention->type != gpu::Type::kFloat32;
    static_cast<QueueStream&>(stream).add([job, shape] {
      ++words.launches;
      words.launched_jobs |= int64_t{1} << job.index();
      run_job(job, shape);
      if (std::cmp_equal(job.index(), words.spoilt_job.load()))
        spoil_first_element(std::visit([](const auto& given) { return result_of(given); }, job));
    });
  }
  std::shared_ptr<const gpu::Routine> prepare(const gpu::ConvProblem& problem,
                                              gpu::RoutineLimits limits) override {
    if (problem.searches) ++words.searches;
    return offer(problem, limits);
  }
  std::shared_ptr<const gpu::Routine> prepare(const gpu::ProductProblem& problem,
                                              gpu::RoutineLimits limits) override {
    return offer(problem, limits);
  }
  std::vector<double> time(const gpu::Routines& candidates, const gpu::ConvProblem& /*problem*/) override {
    words.timed_candidates = std::ssize(candidates);
    std::vector<double> seconds(candidates.size(), 2);
    seconds[std::min<size_t>(words.fastest_candidate, seconds.size() - 1)] = 1;
    return seconds;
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

/// What a program would pass as user_compute_stream.
extern "C" SARDONYX_API void* sardonyx_emulator_stream() { return &user_stream(); }

/// Puts a copy on that stream, as the program's own work.
extern "C" SARDONYX_API void sardonyx_emulator_copy_later(void* to, const void* from, size_t bytes) {
  user_stream().copy(to, from, bytes);
}

extern "C" SARDONYX_API void* sardonyx_emulator_word(const char* name) {
  static Words::Word job_kinds = std::variant_size_v<gpu::Job>;
  static const std::map<std::string, Words::Word*> kWords{
      {"job_kinds", &job_kinds},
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
      {"fused_calls", &words.fused_calls},
      {"channels_first_calls", &words.channels_first_calls},
      {"uneven_calls", &words.uneven_calls},
      {"last_resort_calls", &words.last_resort_calls},
      {"attentions", &words.attentions},
      {"narrow_attentions", &words.narrow_attentions},
      {"launched_jobs", &words.launched_jobs},
      {"launched_tiles", &words.launched_tiles},
      {"added_parts", &words.added_parts},
      {"timed_candidates", &words.timed_candidates},
      {"fastest_candidate", &words.fastest_candidate},
      {"user_stream_tasks", &words.user_stream_tasks},
      {"capacity", &words.capacity},
      {"capability", &words.capability},
      {"refusal", &words.refusal},
      {"late_refusals", &words.late_refusals},
      {"late_fused_refusals", &words.late_fused_refusals},
      {"fails_planning", &words.fails_planning},
      {"fuses_badly", &words.fuses_badly},
      {"pads_badly", &words.pads_badly},
      {"works_badly", &words.works_badly},
      {"refuses_recording", &words.refuses_recording},
      {"refuses_launches", &words.refuses_launches},
      {"has_crashed", &words.has_crashed},
      {"spoilt_job", &words.spoilt_job},
      {"spoils_libraries", &words.spoils_libraries},
      {"spoils_replays", &words.spoils_replays}};
  return kWords.at(name);
}

}  // namespace sardonyx::emulator
