#include "onnx/read/loans.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <utility>

#include "onnx/read/file_record.h"

namespace sardonyx {
namespace {

constexpr size_t kLeastLentBytes = 64 << 10;
// A process may have only so many mappings.
constexpr size_t kMostLoans = 8192;
// Private, so that writing to a tensor has the same effect as on a copy.
constexpr int kAccess = PROT_READ | PROT_WRITE;

// Processors take any address, but a sanitizer does not.
#ifdef __SANITIZE_ADDRESS__
constexpr uint64_t kAlignment = 8;
#else
constexpr uint64_t kAlignment = 1;
#endif

static_assert(Digest::kPiece == FileChecksums::kLargestPiece,
              "a file's record must not tell how it was read");

}  // namespace

struct Loans::Pages {
  Pages(void* mapping, size_t size) : bytes(static_cast<std::byte*>(mapping), size) {}
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(bytes.data(), bytes.size()); }

  std::span<std::byte> bytes;
};

std::shared_ptr<void> Loans::lend(int descriptor, uint64_t offset, size_t size, FileChecksums* record) {
  if (size < kLeastLentBytes || lent_.size() == kMostLoans || offset % kAlignment != 0) return nullptr;
  const size_t skip = offset % static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  void* mapping =
      mmap(nullptr, skip + size, kAccess, MAP_PRIVATE, descriptor, static_cast<off_t>(offset - skip));
  if (mapping == MAP_FAILED) return nullptr;
  const auto pages = std::make_shared<Pages>(mapping, skip + size);
  lent_.push_back(pages);
  const std::span<std::byte> bytes = pages->bytes.subspan(skip);
  digest_.add(bytes, [&](std::span<const std::byte> piece) {
    if (record) record->note(offset + (piece.data() - bytes.data()), piece);
  });
  // Most are not touched again, and would count as the process's memory.
  madvise(mapping, skip + size, MADV_DONTNEED);
  return {pages, bytes.data()};
}

void Loans::settle() {
  constexpr size_t kStep = 1 << 20;
  std::vector<std::byte> copy;
  for (const std::weak_ptr<Pages>& lent : std::exchange(lent_, {})) {
    const std::shared_ptr<Pages> pages = lent.lock();
    for (size_t done = 0; pages && done < pages->bytes.size(); done += kStep) {
      const std::span<std::byte> part =
          pages->bytes.subspan(done, std::min(kStep, pages->bytes.size() - done));
      copy.assign(part.begin(), part.end());
      if (mmap(part.data(), part.size(), kAccess, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
          MAP_FAILED)
        throw std::bad_alloc();
      std::ranges::copy(copy, part.begin());
    }
  }
}

}  // namespace sardonyx
