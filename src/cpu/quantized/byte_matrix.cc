#include "cpu/quantized/byte_matrix.h"

#include <algorithm>
#include <array>

#include "base/interruption.h"
#include "cpu/kernels/bytes/bytes.h"

namespace sardonyx::cpu {
namespace {

// So many rounded rows leave room for a panel in the first-level cache.
constexpr int64_t kRowsOfBlock = 32;
constexpr int64_t kBytesOfWord = sizeof(Word);
// A row takes its own words, and at worst a spare for each.
constexpr int64_t kScratchOfWord = 1 + sizeof(SpareWord) / sizeof(Word);

}  // namespace

ByteMatrix::ByteMatrix(const Kernels& kernels, const Tensor& codes, std::span<const int64_t> zeros,
                       std::span<const float> scales, ThreadPool& pool, WeightMemory& memory)
    : kernels_(kernels.int8->rounded_rows),
      length_(codes.dim(0)),
      depth_(ceil_div(length_, kBytesOfWord)),
      row_words_(round_up(depth_, kernels.lanes)),
      columns_(codes.dim(1)),
      panel_width_(int64_t{kRoundedPanelVectors} * kernels.lanes),
      zeros_(round_up(columns_, panel_width_)),
      scales_(zeros_.size()) {
  // Flipping the highest bit moves codes from one kind of byte to the other.
  const bool is_signed = codes.dtype() == DType::kInt8;
  const int flip = is_signed == kernels_->has_signed_weights ? 0 : 0x80;
  for (int64_t column = 0; column < columns_; ++column) {
    zeros_[column] = static_cast<int32_t>(zeros[column % std::ssize(zeros)]) + (is_signed ? flip : -flip);
    scales_[column] = scales[column % std::ssize(scales)];
  }

  const int64_t panel_size = depth_ * panel_width_;
  const int64_t panels = ceil_div(columns_, panel_width_);
  words_ = memory.pack(panels * panel_size, [&](Word* packed) {
    pool.for_ranges(panels, panel_size * kBytesOfWord, [&](int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel)
        pack_panel(codes, panel, flip, packed + panel * panel_size);
    });
  });
}

void ByteMatrix::pack_panel(const Tensor& codes, int64_t panel, int flip, Word* words) const {
  std::fill_n(words, depth_ * panel_width_, Word{});
  const int64_t width = std::min(panel_width_, columns_ - panel * panel_width_);
  for (int64_t k = 0; k < length_; ++k) {
    const auto* in = reinterpret_cast<const uint8_t*>(codes.bytes()) + k * columns_ + panel * panel_width_;
    auto* out = reinterpret_cast<uint8_t*>(words + k / kBytesOfWord * panel_width_) + k % kBytesOfWord;
    const uint8_t mask = flip ^ (kernels_->flipped_bits >> 8 * (k % kBytesOfWord));
    for (int64_t i = 0; i < width; ++i) out[i * kBytesOfWord] = in[i] ^ mask;
  }
}

int64_t ByteMatrix::scratch_words() const { return kRowsOfBlock * row_words_ * kScratchOfWord; }

void ByteMatrix::multiply(const Call& call) const {
  const int64_t rows = std::ssize(call.rows);
  const int64_t panels = ceil_div(columns_, panel_width_);
  const int64_t row_blocks = ceil_div(rows, kRowsOfBlock);
  // Fewer products of words than this do not repay waking a thread.
  constexpr int64_t kLeastWorkOfTask = 1 << 15;
  const int64_t most_tasks =
      std::min<int64_t>(rows * depth_ * columns_ / kLeastWorkOfTask, call.pool.threads());
  const int64_t column_blocks = std::clamp<int64_t>(most_tasks, 1, panels);
  ThreadPool& pool = most_tasks > 1 ? call.pool : ThreadPool::serial();
  // Each thread keeps to the same columns from call to call, so that their weights stay in its cache.
  pool.for_each(column_blocks, [&](int64_t block, int thread) {
    for (int64_t i = 0; i < row_blocks; ++i) {
      Interruption::check();
      multiply_part(call, {i * kRowsOfBlock, std::min((i + 1) * kRowsOfBlock, rows)},
                    share_of(panels, column_blocks, block), call.scratch + thread * scratch_words());
    }
  });
}

void ByteMatrix::multiply_part(const Call& call, Range rows, Range panels, Word* scratch) const {
  std::array<RoundedRow, kRowsOfBlock> rounded;
  auto* words = reinterpret_cast<int32_t*>(scratch);
  auto* spares = reinterpret_cast<SpareWord*>(scratch + kRowsOfBlock * row_words_);
  for (int64_t i = 0; i < rows.size(); ++i) {
    rounded[i].words = words + i * row_words_;
    rounded[i].spares = spares + i * row_words_;
    kernels_->round_row(call.rows[rows.begin + i], length_, rounded[i]);
  }
  const int64_t first = panels.begin * panel_width_;
  const WeightPanels weights{.words = words_.get() + first * depth_,
                             .depth = depth_,
                             .columns = std::min(panels.end * panel_width_, columns_) - first,
                             .zeros = zeros_.data() + first,
                             .scales = scales_.data() + first};
  kernels_->multiply(rounded.data(), rows.size(), weights, call.out.at(rows.begin, first),
                     call.goes_backwards);
}

}  // namespace sardonyx::cpu
