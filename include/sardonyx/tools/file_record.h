#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "sardonyx/export.h"

// Finding a model's files again as they were when it was loaded, without keeping a copy of them.
namespace sardonyx {

/// What a load has read from one file. It holds on to the file, and so outlasts its deletion or replacement.
class SARDONYX_API FileRecord {
 public:
  virtual ~FileRecord() = default;

  virtual uint64_t size() const = 0;
  /// Whether its path leads to the bytes that were read. It believes a file that looks untouched, so whoever
  /// then reads the path must check with has_read_the_same().
  virtual bool is_in_place() const = 0;
  /// Fills size() bytes. Returns false if those that were read are nowhere to be found.
  virtual bool read(std::span<std::byte> to) const = 0;
  /// `other` must come from a FileRecorder too.
  virtual bool has_read_the_same(const FileRecord& other) const = 0;
  /// From now on the file does not outlast its name.
  virtual void let_go() = 0;
};

/// Between start() and stop(), keeps a record of each file of a model that its thread reads.
class SARDONYX_API FileRecorder {
 public:
  void start();
  void stop();
  /// By the path that it was opened with. Null if it was not read.
  std::shared_ptr<FileRecord> find(const std::string& path) const;

 private:
  friend class FileChecksums;

  FileRecorder* outer_ = nullptr;
  std::map<std::string, std::shared_ptr<FileRecord>> records_;
};

}  // namespace sardonyx
