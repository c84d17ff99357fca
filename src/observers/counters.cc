#include "observers/counters.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <system_error>

#include "base/error.h"

#ifdef __linux__
#include <linux/perf_event.h>
#include <sys/syscall.h>
#endif

namespace sardonyx {

std::optional<int64_t> count_between(const CounterReading& first, const CounterReading& second) {
  const auto enabled = static_cast<double>(second.nanoseconds_enabled - first.nanoseconds_enabled);
  const auto counting = static_cast<double>(second.nanoseconds_counting - first.nanoseconds_counting);
  // Neither clock advances while a thread sleeps, and then it has truly caused no events.
  if (counting == 0) return enabled == 0 ? std::optional<int64_t>(0) : std::nullopt;
  return std::llround(static_cast<double>(second.count - first.count) * (enabled / counting));
}

Counter::~Counter() { close(descriptor_); }

std::optional<CounterReading> Counter::read() const {
  CounterReading reading;
  if (::read(descriptor_, &reading, sizeof(reading)) != sizeof(reading)) return std::nullopt;
  return reading;
}

#ifdef __linux__

namespace {

/// What is needed of libpfm4's interface, so that building needs no header.
struct Libpfm {
  static constexpr int kUserMode = 8;
  static constexpr int kForPerfEvent = 1;

  struct Request {
    perf_event_attr* attributes;
    char** full_name;
    size_t size;
    int index, cpu, flags, padding;
  };

  Libpfm() {
    void* library = dlopen("libpfm.so.4", RTLD_NOW | RTLD_LOCAL);
    require(library != nullptr, "libpfm4, which knows the names of events, is not installed");
    encode = reinterpret_cast<decltype(encode)>(dlsym(library, "pfm_get_os_event_encoding"));
    explain = reinterpret_cast<decltype(explain)>(dlsym(library, "pfm_strerror"));
    const auto initialize = reinterpret_cast<int (*)()>(dlsym(library, "pfm_initialize"));
    require(encode && explain && initialize && initialize() == 0, "libpfm4 does not work on this machine");
  }

  int (*encode)(const char* name, int privileges, int system, Request* request);
  const char* (*explain)(int status);
};

std::string explain_refusal(int error) {
  switch (error) {
    case EACCES:
    case EPERM:
      return "it is not permitted; see the setting kernel.perf_event_paranoid, or the container's seccomp "
             "profile";
    case ENOENT:
    case ENODEV:
    case EOPNOTSUPP: return "this machine has no such counter, as is usual in a virtual one";
    default: return "perf_event_open failed: " + std::generic_category().message(error);
  }
}

}  // namespace

struct CounterEvent::Encoding {
  perf_event_attr attributes{};
};

CounterEvent::CounterEvent(const std::string& name) : encoding_(std::make_shared<Encoding>()) {
  static const Libpfm library;
  perf_event_attr& attributes = encoding_->attributes;
  Libpfm::Request request{.attributes = &attributes, .size = sizeof(Libpfm::Request)};
  const int status = library.encode(name.c_str(), Libpfm::kUserMode, Libpfm::kForPerfEvent, &request);
  if (status != 0) fail("libpfm4 does not know it on this machine ({})", library.explain(status));
  attributes.size = sizeof(attributes);
  attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
}

Counter::Counter(const CounterEvent& event, int thread_id)
    : descriptor_(static_cast<int>(syscall(SYS_perf_event_open, &event.encoding_->attributes, thread_id, -1,
                                           -1, PERF_FLAG_FD_CLOEXEC))) {
  if (descriptor_ < 0) fail("{}", explain_refusal(errno));
}

#else

CounterEvent::CounterEvent(const std::string& /*name*/) { fail("counters need Linux"); }
Counter::Counter(const CounterEvent& /*event*/, int /*thread_id*/) {}

#endif

}  // namespace sardonyx
