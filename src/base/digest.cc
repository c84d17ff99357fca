#include "base/digest.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace sardonyx {
namespace {

constexpr size_t kBlock = 4096;
constexpr size_t kWordsOfBlock = kBlock / sizeof(uint64_t);
constexpr size_t kWordsOfLine = 8;
// Each level shrinks the message 256 times.
constexpr size_t kLevels = 8;
constexpr size_t kLevelsOfPiece = 2;

Digest::Sum sum_of_block(const std::byte* block, const uint64_t* key) {
  const auto word = [&](size_t index) {
    uint64_t value = 0;
    std::memcpy(&value, block + index * sizeof(value), sizeof(value));
    return value + key[index];
  };
  __uint128_t sum = 0;
  for (size_t line = 0; line < kWordsOfBlock; line += kWordsOfLine) {
    // The processor's own prefetching stops at the end of a page.
    __builtin_prefetch(block + kBlock + line * sizeof(uint64_t));
#pragma GCC unroll 4
    for (size_t i = line; i < line + kWordsOfLine; i += 2)
      sum += static_cast<__uint128_t>(word(i)) * word(i + 1);
  }
  return {static_cast<uint64_t>(sum), static_cast<uint64_t>(sum >> 64)};
}

std::vector<uint64_t> key_from(std::string_view secret) {
  std::seed_seq seed(secret.begin(), secret.end());
  std::mt19937_64 random(seed);
  std::vector<uint64_t> key(kLevels * kWordsOfBlock);
  std::ranges::generate(key, std::ref(random));
  return key;
}

}  // namespace

Digest::Digest(std::string_view secret, ThreadPool& pool)
    : key_(std::make_shared<const std::vector<uint64_t>>(key_from(secret))), pool_(&pool) {}

size_t Digest::compress(std::span<const std::byte> bytes, size_t level, Sum* sums) const {
  const uint64_t* key = &key_->at(level * kWordsOfBlock);
  size_t count = 0;
  for (; bytes.size() >= kBlock; bytes = bytes.subspan(kBlock))
    sums[count++] = sum_of_block(bytes.data(), key);
  if (bytes.empty()) return count;
  std::array<std::byte, kBlock> padded{};
  std::ranges::copy(bytes, padded.begin());
  sums[count] = sum_of_block(padded.data(), key);
  return count + 1;
}

void Digest::add(std::span<const std::byte> bytes) {
  add(bytes, [](std::span<const std::byte> /*piece*/) {});
}

void Digest::add(std::span<const std::byte> bytes, FunctionRef<void(std::span<const std::byte>)> also) {
  sums_.push_back({bytes.size(), 1});
  const size_t first = sums_.size();
  const size_t pieces = (bytes.size() + kPiece - 1) / kPiece;
  sums_.resize(first + pieces);
  pool_->for_each(static_cast<int64_t>(pieces), [&](int64_t index, int /*thread*/) {
    const std::span<const std::byte> rest = bytes.subspan(index * kPiece);
    const std::span<const std::byte> piece = rest.first(std::min(rest.size(), kPiece));
    std::array<Sum, kPiece / kBlock> blocks{};
    compress(piece, 0, blocks.data());
    compress(std::as_bytes(std::span(blocks)), 1, &sums_[first + index]);
    also(piece);
  });
}

Digest::Sum Digest::sum() const {
  std::vector<Sum> sums = sums_;
  sums.push_back({sums.size(), 0});
  for (size_t level = kLevelsOfPiece; sums.size() > 1; ++level) {
    std::vector<Sum> fewer(sums.size());
    fewer.resize(compress(std::as_bytes(std::span(sums)), level, fewer.data()));
    sums = std::move(fewer);
  }
  return sums.front();
}

}  // namespace sardonyx
