#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "base/platform/mutex.h"
#include "sardonyx/tools/file_record.h"

namespace sardonyx {

/// What a load has read from one file, as checksums, so that the same bytes can be found again later. A
/// file's times cannot tell that: they change when it is only touched, and may stay when it is rewritten.
class FileChecksums final : public FileRecord {
 public:
  /// Checksums are taken of pieces up to this size, which are still in the cache when they have been read.
  static constexpr size_t kLargestPiece = size_t{1} << 18;

  /// For a file that has just been opened. Null unless the thread has a FileRecorder.
  static std::shared_ptr<FileChecksums> record_for(const std::string& path, int descriptor, uint64_t size);

  FileChecksums(std::string absolute_path, int descriptor, uint64_t size);
  FileChecksums(const FileChecksums&) = delete;
  FileChecksums& operator=(const FileChecksums&) = delete;
  ~FileChecksums() override;

  /// Several threads may call this at once.
  void note(uint64_t offset, std::span<const std::byte> piece);
  /// Notes all that has not been noted, for a file that was also read through a mapping.
  void note_the_rest(int descriptor) noexcept;

  uint64_t size() const override { return size_; }
  bool is_in_place() const override;
  bool read(std::span<std::byte> to) const override;
  bool has_read_the_same(const FileRecord& other) const override {
    return is_whole_ && pieces_ == static_cast<const FileChecksums&>(other).pieces_;
  }
  void let_go() override;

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
  mutable Mutex mutex_;
};

}  // namespace sardonyx
