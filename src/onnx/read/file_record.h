#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "base/platform/mutex.h"
#include "sardonyx/export.h"

namespace sardonyx {

/// What a load has read from one file, as checksums, so that the same bytes can be found again later. A
/// file's times cannot tell that: they change when it is only touched, and may stay when it is rewritten.
class SARDONYX_API FileRecord {
 public:
  /// Checksums are taken of pieces up to this size, which are still in the cache when they have been read.
  static constexpr size_t kLargestPiece = size_t{1} << 18;

  FileRecord(std::string absolute_path, int descriptor, uint64_t size);
  FileRecord(const FileRecord&) = delete;
  FileRecord& operator=(const FileRecord&) = delete;
  ~FileRecord();

  void note(uint64_t offset, std::span<const std::byte> piece);
  /// Notes all that has not been noted, for a file that was also read through a mapping.
  void note_the_rest(int descriptor) noexcept;
  /// From now on the file does not outlast its name.
  void let_go();

  uint64_t size() const { return size_; }
  /// Whether its path leads to the bytes that were read. It believes a file that looks untouched, so whoever
  /// then reads the path must check with has_read_the_same().
  bool is_in_place() const;
  /// Fills size() bytes. Returns false if those that were read are nowhere to be found.
  bool read(std::span<std::byte> to) const;
  bool has_read_the_same(const FileRecord& other) const { return is_whole_ && pieces_ == other.pieces_; }

 private:
  struct Piece {
    uint64_t offset, size, checksum;
    auto operator<=>(const Piece&) const = default;
  };

  bool matches(std::span<const std::byte> content) const;
  bool read_held(std::span<std::byte> to) const;

  std::string path_;
  uint64_t size_;
  /// Missing for a file so new that its next change could get the same time.
  std::optional<std::array<uint64_t, 4>> looks_;
  std::set<Piece> pieces_;
  /// False if something that was read could not be noted.
  bool is_whole_ = true;
  /// Of the file's start. It holds a deleted file as a descriptor would, and a process has few of those.
  mutable void* mapping_ = nullptr;
  mutable Mutex mapping_mutex_;
};

/// Between start() and stop(), keeps a record of each file of a model that its thread reads.
class SARDONYX_API FileRecorder {
 public:
  void start();
  void stop();
  /// By the path that it was opened with. Null if it was not read.
  std::shared_ptr<FileRecord> find(const std::string& path) const;

  /// For a file that has just been opened. Null if the thread is not recording.
  static std::shared_ptr<FileRecord> record_for(const std::string& path, int descriptor, uint64_t size);

 private:
  FileRecorder* outer_ = nullptr;
  std::map<std::string, std::shared_ptr<FileRecord>> records_;
};

}  // namespace sardonyx
