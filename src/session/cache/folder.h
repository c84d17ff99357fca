#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/function_ref.h"
#include "base/platform/open_file.h"

namespace sardonyx {

class StagedFile;

/// The folder of a cache. Its files appear whole or not at all, and are never changed, only removed. So any
/// number of processes may use it without a lock. A fault of the folder is thrown as an Error.
class CacheFolder {
 public:
  /// Makes the folder, for its owner alone, if there is none. Refuses one that others can write to.
  CacheFolder(const std::string& path, double most_bytes);

  /// Random bytes that stay with the folder, for keying its digests.
  const std::string& secret() const { return secret_; }
  std::string path_of(const std::string& key) const;
  /// Not open if there is no such entry, or if it could be someone else's work. It counts as used.
  OpenFile open_entry(const std::string& key) const;
  void remove_entry(const std::string& key) const;
  /// Makes room, and adds an entry unless another process does so first.
  void add_entry(const std::string& key, uint64_t size, FunctionRef<void(StagedFile&)> write) const;

 private:
  std::string find_or_make_secret() const;
  /// Removes the entries that were used least recently, until they leave so many bytes of the limit free.
  void make_room(uint64_t size) const;

  std::filesystem::path path_;
  double most_bytes_;
  std::string secret_;
};

}  // namespace sardonyx
