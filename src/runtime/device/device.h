#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/function_ref.h"

// A processor with memory of its own, as far as the runtime needs to know it. Failures throw Error.
namespace sardonyx {

/// Work that a stream has recorded.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Adds the work to that stream, which must still exist.
  virtual void replay() = 0;
};

/// A queue of work, for one thread at a time. Nothing need have happened until synchronize() returns.
class Stream {
 public:
  /// Waits for the work, and ignores its failures.
  virtual ~Stream() = default;
  /// Either side may be on this device, on another or on the host.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  /// Puts later work behind what other libraries have so far put on the device's default stream.
  virtual void follow_default_stream() = 0;
  virtual void synchronize() = 0;
  /// Keeps what `work` adds to the stream, without doing it. That work must have run on this stream before,
  /// so that libraries have set themselves up. If that throws, the stream remains usable.
  virtual std::unique_ptr<Recording> record(FunctionRef<void()> work) = 0;
};

/// Any number of threads may use it at once. It lives as long as the process.
class Device {
 public:
  virtual ~Device() = default;
  virtual int id() const = 0;
  /// Aligned to 256 bytes, of which there is at least one. Null if the memory is exhausted.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  /// Host memory that the device's copies and kernels can reach at the same address.
  virtual std::shared_ptr<void> allocate_pinned(size_t bytes) = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  /// Puts its work on a stream of the program's, which it does not touch while it has no work there.
  virtual std::unique_ptr<Stream> borrow_stream(uintptr_t handle) = 0;
  /// Waits for every stream of the process.
  virtual void synchronize() = 0;
};

}  // namespace sardonyx
