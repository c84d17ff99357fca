#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/digest.h"

namespace sardonyx {

class FileChecksums;

/// For a load that will hardly touch the weights, because it finds them prepared in a cache. Reading a model
/// then lends large tensors the file's own pages, and takes a digest of all that it reads.
///
/// Lent elements lie as they do in the file, so they may not be aligned for their type, which x86-64 and
/// 64-bit Arm allow. WeightMemory::hold() gives runs an aligned copy of each constant.
class Loans {
 public:
  explicit Loans(Digest digest) : digest_(std::move(digest)) {}

  Digest& digest() { return digest_; }
  /// Null if the bytes are better copied. Otherwise they are added to the digest, and to `record` if any.
  std::shared_ptr<void> lend(int descriptor, uint64_t offset, size_t size, FileChecksums* record);
  /// Replaces the pages of the tensors that still exist with copies, so that the file is free to change. No
  /// other thread may be using them.
  void settle();

 private:
  struct Pages;

  Digest digest_;
  std::vector<std::weak_ptr<Pages>> lent_;
};

}  // namespace sardonyx
