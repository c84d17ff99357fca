#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

// The processor's and the kernel's event counters, through perf_event_open.
namespace sardonyx {

struct CounterReading {
  uint64_t count = 0;
  /// With more events than the hardware has counters, each counts for only a part of the time.
  uint64_t nanoseconds_enabled = 0;
  uint64_t nanoseconds_counting = 0;
};

/// The count between two readings, scaled up to the whole time. Nothing if the event never had a counter.
std::optional<int64_t> count_between(const CounterReading& first, const CounterReading& second);

/// An event in the form that the kernel takes.
class CounterEvent {
 public:
  /// Throws if libpfm4 is missing or does not know the name.
  explicit CounterEvent(const std::string& name);

 private:
  friend class Counter;
  struct Encoding;
  std::shared_ptr<Encoding> encoding_;
};

/// Counts an event on one thread, in user mode.
class Counter {
 public:
  /// Throws, with the reason, if the machine refuses.
  Counter(const CounterEvent& event, int thread_id);
  Counter(const Counter&) = delete;
  Counter& operator=(const Counter&) = delete;
  ~Counter();

  std::optional<CounterReading> read() const;

 private:
  int descriptor_ = -1;
};

}  // namespace sardonyx
