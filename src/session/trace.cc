#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <filesystem>

#include "base/error.h"
#include "observers/step_recorder.h"
#include "observers/trace_format.h"
#include "sardonyx/profiler.h"
#include "session/loaded_model.h"

namespace sardonyx {
namespace {

using std::chrono::milliseconds;

std::string trace_name(const std::string& prefix, milliseconds since_1970) {
  const std::time_t seconds = since_1970.count() / 1000;
  std::tm local{};
  localtime_r(&seconds, &local);
  std::array<char, 32> date{};
  std::strftime(date.data(), date.size(), "%Y-%m-%d_%H-%M-%S", &local);
  return format_text("{}_{}_{:03}.json", prefix, date.data(), since_1970.count() % 1000);
}

/// Returns false if the name is taken.
bool create_empty_file(const std::string& path) {
  if (path.find('\0') != std::string::npos)
    fail(ErrorCode::kInvalidArgument, "A path cannot hold a null byte.");
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor >= 0) {
    close(descriptor);
    return true;
  }
  if (errno == EEXIST) return false;
  fail(ErrorCode::kFail, "Cannot write the profile '{}': {}", path, std::generic_category().message(errno));
}

}  // namespace

Trace::Trace(Profiler profiler, const std::string& prefix)
    : profiler_(std::move(profiler)), process_(getpid()) {
  auto moment = std::chrono::floor<milliseconds>(std::chrono::system_clock::now().time_since_epoch());
  while (!create_empty_file(trace_name(prefix, moment))) ++moment;
  name_ = trace_name(prefix, moment);
  absolute_path_ = std::filesystem::absolute(name_);
}

void Trace::note_loading(const Session& session) {
  const LoadedModel::Loading& loading = LoadedModel::of(session).loading();
  const auto phase = [&](const char* name, auto begin, auto end) {
    return ProfiledPhase{.name = name,
                         .thread = loading.thread,
                         .start = std::max<int64_t>(profiler_.recorder().time_of(begin), 0),
                         .duration = std::chrono::nanoseconds(end - begin).count()};
  };
  loading_ = {
      phase(loading.is_file ? "model_loading_uri" : "model_loading_array", loading.start, loading.read),
      phase("session_initialization", loading.read, loading.prepared)};
}

std::string Trace::write() const {
  if (getpid() != process_) return "";
  StagedFile file(absolute_path_);
  write_trace(file, process_, loading_, profiler_.take(), profiler_.counter_labels());
  file.commit();
  return name_;
}

}  // namespace sardonyx
