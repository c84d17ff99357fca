// The file has a header, a row for each request, and the distinct blocks. The key says which build of the
// engine wrote it, so the format needs no version.

#include "session/cache/entry.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <utility>

#include "base/platform/memory.h"
#include "base/text.h"
#include "sardonyx/tools/staged_file.h"

namespace sardonyx {
namespace {

using Request = WeightJournal::Request;

struct EntryHeader {
  /// Of the key, and of all that follows the header.
  Digest::Sum checksum;
  uint64_t rows;
};

struct EntryRow {
  uint64_t fingerprint;
  uint64_t offset;
  uint64_t size;
};

// The system gives a file huge pages only if it is written in whole ones. Threads share the digest of each
// piece.
constexpr size_t kBytesOfWrite = 16 << 20;

uint64_t next_line(uint64_t offset) { return (offset + kCacheLine - 1) / kCacheLine * kCacheLine; }

template <class T>
std::string_view bytes_of(std::span<T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

/// Writes what follows the header, and takes its digest a piece at a time.
class BodyWriter {
 public:
  BodyWriter(StagedFile& file, Digest& digest)
      : file_(file), digest_(digest), buffer_(sizeof(EntryHeader), '\0') {
    buffer_.reserve(kBytesOfWrite);
  }

  void write_at(uint64_t offset, std::string_view bytes) {
    append(std::string(offset - written_ - buffer_.size(), '\0'));
    append(bytes);
  }

  void flush() {
    if (buffer_.empty()) return;
    file_.write(buffer_);
    digest_.add(std::string_view(buffer_).substr(written_ == 0 ? sizeof(EntryHeader) : 0));
    written_ += buffer_.size();
    buffer_.clear();
  }

 private:
  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const size_t count = std::min(bytes.size(), kBytesOfWrite - buffer_.size());
      buffer_.append(bytes.substr(0, count));
      bytes.remove_prefix(count);
      if (buffer_.size() == kBytesOfWrite) flush();
    }
  }

  StagedFile& file_;
  Digest& digest_;
  std::string buffer_;
  uint64_t written_ = 0;
};

std::optional<std::vector<Request>> read_requests(const WeightBlock& file, const std::string& key,
                                                  Digest& digest) {
  EntryHeader header{};
  std::memcpy(&header, file.bytes.data(), sizeof(header));
  digest.add(format_text("{} {}", key, header.rows));
  for (size_t done = 0; done < file.bytes.size(); done += kBytesOfWrite)
    digest.add(file.bytes.substr(done, kBytesOfWrite).substr(done == 0 ? sizeof(header) : 0));
  if (digest.sum() != header.checksum ||
      header.rows > (file.bytes.size() - sizeof(header)) / sizeof(EntryRow))
    return std::nullopt;
  std::vector<Request> requests;
  for (uint64_t i = 0; i < header.rows; ++i) {
    EntryRow row{};
    std::memcpy(&row, file.bytes.data() + sizeof(header) + i * sizeof(row), sizeof(row));
    if (row.offset > file.bytes.size() || row.size > file.bytes.size() - row.offset) return std::nullopt;
    requests.push_back({row.fingerprint, {{file.memory, file.bytes.data() + row.offset}, row.size}});
  }
  return requests;
}

}  // namespace

void write_entry(const CacheFolder& folder, const std::string& key, std::span<const Request> requests,
                 Digest digest) {
  std::vector<EntryRow> rows;
  std::map<std::pair<const void*, size_t>, uint64_t> offsets;
  std::vector<std::pair<uint64_t, std::string_view>> blocks;
  uint64_t end = next_line(sizeof(EntryHeader) + requests.size() * sizeof(EntryRow));
  for (const auto& [fingerprint, block] : requests) {
    const auto [place, is_new] = offsets.try_emplace({block.memory.get(), block.bytes.size()}, end);
    rows.push_back({fingerprint, place->second, block.bytes.size()});
    if (!is_new) continue;
    blocks.emplace_back(end, block.bytes);
    end = next_line(end + block.bytes.size());
  }
  folder.add_entry(key, end, [&](StagedFile& file) {
    digest.add(format_text("{} {}", key, rows.size()));
    BodyWriter body(file, digest);
    body.write_at(sizeof(EntryHeader), bytes_of(std::span(rows)));
    for (const auto& [offset, bytes] : blocks) body.write_at(offset, bytes);
    body.write_at(end, {});
    body.flush();
    const EntryHeader header{digest.sum(), rows.size()};
    file.seek(0, SEEK_SET);
    file.write(bytes_of(std::span(&header, 1)));
  });
}

std::optional<std::vector<Request>> map_entry(const CacheFolder& folder, const std::string& key,
                                              Digest digest) {
  const OpenFile file = folder.open_entry(key);
  if (file.descriptor < 0 && errno != EPERM && errno != ELOOP) return std::nullopt;
  std::optional<std::vector<Request>> requests;
  if (struct stat status{};
      fstat(file.descriptor, &status) == 0 && std::cmp_greater_equal(status.st_size, sizeof(EntryHeader))) {
    const auto size = static_cast<size_t>(status.st_size);
    void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor, 0);
    if (mapping == MAP_FAILED) return std::nullopt;
#ifdef MADV_HUGEPAGE
    madvise(mapping, size, MADV_HUGEPAGE);
#endif
    const std::shared_ptr<void> memory(mapping, [size](void* start) { munmap(start, size); });
    requests = read_requests({memory, size}, key, digest);
  }
  if (!requests) folder.remove_entry(key);
  return requests;
}

}  // namespace sardonyx
