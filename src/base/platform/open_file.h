#pragma once

#include <unistd.h>

namespace sardonyx {

/// Closes a descriptor, unless it is negative.
struct OpenFile {
  explicit OpenFile(int opened) : descriptor(opened) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }

  int descriptor;
};

}  // namespace sardonyx
