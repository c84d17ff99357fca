#include "onnx/read/file_record.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <mutex>
#include <utility>
#include <vector>

#include "base/platform/open_file.h"

namespace sardonyx {
namespace {

namespace fs = std::filesystem;

/// Some models have a file for each tensor, and a process may have only so many mappings.
constexpr size_t kMostHeldFiles = 32;

thread_local FileRecorder* current_recorder = nullptr;

uint64_t folded_product(uint64_t a, uint64_t b) {
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

uint64_t chunk_at(const std::byte* bytes, size_t index) {
  uint64_t chunk = 0;
  std::memcpy(&chunk, bytes + index * sizeof(chunk), sizeof(chunk));
  return chunk;
}

/// Tells accidental changes, not forged ones. Its independent lanes keep it faster than reading.
uint64_t checksum(std::span<const std::byte> bytes) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  constexpr size_t kLanes = 8, kStep = 2 * kLanes * sizeof(uint64_t);
  std::array<uint64_t, kLanes> lanes{};
  for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] = kGoldenRatio * (2 * lane + 3);
  std::array<std::byte, kStep> padded_end{};
  const size_t whole = bytes.size() / kStep * kStep;
  std::ranges::copy(bytes.subspan(whole), padded_end.begin());
  for (size_t offset = 0; offset <= whole; offset += kStep) {
    const std::byte* step = offset < whole ? bytes.data() + offset : padded_end.data();
#pragma GCC unroll 8
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const uint64_t first = chunk_at(step, 2 * lane), second = chunk_at(step, 2 * lane + 1);
      lanes[lane] += folded_product(first ^ kGoldenRatio, second ^ lanes[lane]);
    }
  }
  uint64_t sum = 0;
#pragma GCC unroll 8
  for (const uint64_t lane : lanes) sum = folded_product(sum ^ lane, kGoldenRatio);
  return sum;
}

/// Without O_NONBLOCK, a pipe that has taken the name would wait for a writer.
OpenFile open_to_read(const std::string& path) {
  return OpenFile(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

std::optional<std::array<uint64_t, 4>> looks_of(int descriptor) {
  constexpr time_t kCoarsestClockSeconds = 2;
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || std::time(nullptr) - status.st_ctime <= kCoarsestClockSeconds)
    return {};
  return std::array<uint64_t, 4>{static_cast<uint64_t>(status.st_dev), status.st_ino,
                                 static_cast<uint64_t>(status.st_size),
                                 static_cast<uint64_t>(status.st_ctime)};
}

/// The system's copy fails where a truncated file has no pages, and our own would raise SIGBUS.
bool copy_through_pipe(const std::byte* from, std::span<std::byte> to) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return false;
  const OpenFile reading{ends[0]}, writing{ends[1]};
  fcntl(writing.descriptor, F_SETFL, O_NONBLOCK);
  while (!to.empty()) {
    const ssize_t count = write(writing.descriptor, from, std::min(to.size(), FileChecksums::kLargestPiece));
    if (count <= 0 || read(reading.descriptor, to.data(), count) != count) return false;
    from += count;
    to = to.subspan(count);
  }
  return true;
}

bool read_fully(int descriptor, uint64_t offset, std::span<std::byte> to) {
  while (!to.empty()) {
    const size_t wanted = std::min(to.size(), FileChecksums::kLargestPiece);
    const ssize_t count = pread(descriptor, to.data(), wanted, static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    offset += count;
    to = to.subspan(count);
  }
  return true;
}

/// Linux can lengthen a mapping when it is needed, which spares the address space until then.
size_t held_length([[maybe_unused]] uint64_t file_size) {
#ifdef __linux__
  return 1;
#else
  return file_size;
#endif
}

/// Null on failure, which leaves the mapping as it was.
void* resize_mapping(void* mapping, [[maybe_unused]] size_t from, [[maybe_unused]] size_t to) {
#ifdef __linux__
  mapping = mremap(mapping, from, to, MREMAP_MAYMOVE);
#endif
  return mapping == MAP_FAILED ? nullptr : mapping;
}

}  // namespace

FileChecksums::FileChecksums(std::string absolute_path, int descriptor, uint64_t size)
    : path_(std::move(absolute_path)), size_(size), looks_(looks_of(descriptor)) {
  void* mapping = mmap(nullptr, held_length(size_), PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapping != MAP_FAILED) mapping_ = mapping;
}

FileChecksums::~FileChecksums() { let_go(); }

void FileChecksums::note(uint64_t offset, std::span<const std::byte> piece) {
  const uint64_t sum = checksum(piece);
  const std::scoped_lock lock(mutex_);
  // The file has been opened again, and has grown meanwhile.
  if (offset + piece.size() > size_) is_whole_ = false;
  pieces_.insert({offset, piece.size(), sum});
}

void FileChecksums::note_the_rest(int descriptor) noexcept try {
  std::vector<std::byte> buffer(std::min<uint64_t>(size_, kLargestPiece));
  for (uint64_t reached = 0; reached < size_;) {
    const auto next = pieces_.lower_bound({reached, 0, 0});
    const uint64_t gap = (next == pieces_.end() ? size_ : next->offset) - reached;
    if (gap == 0) {
      reached += next->size;
      continue;
    }
    const std::span piece(buffer.data(), std::min<uint64_t>(gap, buffer.size()));
    is_whole_ = is_whole_ && read_fully(descriptor, reached, piece);
    note(reached, piece);
    reached += piece.size();
  }
} catch (const std::bad_alloc&) {
  is_whole_ = false;
}

void FileChecksums::let_go() {
  const std::scoped_lock lock(mutex_);
  if (mapping_) munmap(std::exchange(mapping_, nullptr), held_length(size_));
}

bool FileChecksums::is_in_place() const {
  const OpenFile file = open_to_read(path_);
  if (!is_whole_ || file.descriptor < 0) return false;
  if (looks_ && looks_of(file.descriptor) == looks_) return true;
  std::vector<std::byte> buffer(kLargestPiece);
  return lseek(file.descriptor, 0, SEEK_END) == static_cast<off_t>(size_) &&
         std::ranges::all_of(pieces_, [&](const Piece& piece) {
           const std::span bytes(buffer.data(), piece.size);
           return read_fully(file.descriptor, piece.offset, bytes) && checksum(bytes) == piece.checksum;
         });
}

bool FileChecksums::read(std::span<std::byte> to) const {
  const OpenFile file = open_to_read(path_);
  return (read_fully(file.descriptor, 0, to) && matches(to)) || (read_held(to) && matches(to));
}

bool FileChecksums::matches(std::span<const std::byte> content) const {
  return is_whole_ && std::ranges::all_of(pieces_, [&](const Piece& piece) {
           return checksum(content.subspan(piece.offset, piece.size)) == piece.checksum;
         });
}

bool FileChecksums::read_held(std::span<std::byte> to) const {
  if (size_ == 0) return true;
  const std::scoped_lock lock(mutex_);
  if (!mapping_) return false;
  void* whole = resize_mapping(mapping_, held_length(size_), size_);
  if (!whole) throw std::bad_alloc();
  const bool is_read = copy_through_pipe(static_cast<const std::byte*>(whole), to);
  mapping_ = resize_mapping(whole, size_, held_length(size_));
  return is_read;
}

void FileRecorder::start() { outer_ = std::exchange(current_recorder, this); }

void FileRecorder::stop() { current_recorder = outer_; }

std::shared_ptr<FileRecord> FileRecorder::find(const std::string& path) const {
  const auto found = records_.find(fs::path(path).lexically_normal());
  return found == records_.end() ? nullptr : found->second;
}

std::shared_ptr<FileChecksums> FileChecksums::record_for(const std::string& path, int descriptor,
                                                         uint64_t size) {
  if (!current_recorder) return nullptr;
  if (auto known = current_recorder->find(path)) return std::static_pointer_cast<FileChecksums>(known);
  std::error_code ignored;
  auto record = std::make_shared<FileChecksums>(fs::absolute(path, ignored), descriptor, size);
  if (current_recorder->records_.size() >= kMostHeldFiles) record->let_go();
  current_recorder->records_.emplace(fs::path(path).lexically_normal(), record);
  return record;
}

}  // namespace sardonyx
