#include "ops/elementwise/broadcast_walk.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/platform/memory.h"

namespace sardonyx {
namespace {

constexpr int64_t kShortestPiece = 128;
/// Shorter runs are copied element by element.
constexpr int64_t kShortestRun = 8;
constexpr int64_t kBufferBytes = 4096;
/// What one store writes. It is also the size of the largest element.
constexpr size_t kStoreBytes = 16;

/// May write up to kStoreBytes beyond the copies.
template <size_t kSize>
void repeat_element(const std::byte* element, int64_t count, std::byte* to) {
  std::array<std::byte, kStoreBytes> pattern;
#pragma GCC unroll 16
  for (size_t at = 0; at < kStoreBytes; at += kSize) std::memcpy(&pattern[at], element, kSize);
  for (size_t at = 0; at < count * kSize; at += kStoreBytes)
    std::memcpy(to + at, pattern.data(), kStoreBytes);
}

Ints from_axis(const Ints& values, size_t first) {
  return {values.begin() + static_cast<ptrdiff_t>(first), values.end()};
}

}  // namespace

/// Holds an input's elements for one piece. The next piece often needs the same ones.
class BroadcastWalk::Buffer {
 public:
  Elements::Operand operand(const Source& source, const std::byte* first, int64_t count) {
    if (source.kind == Source::Kind::kConsecutive) return {.data = first};
    if (first != first_ || count > count_) {
      switch (source.element_size) {
        case 1: lay_out<1>(source, first, count); break;
        case 2: lay_out<2>(source, first, count); break;
        case 4: lay_out<4>(source, first, count); break;
        case 8: lay_out<8>(source, first, count); break;
        default: lay_out<kStoreBytes>(source, first, count);
      }
      first_ = first;
      count_ = count;
    }
    return {.data = bytes_.data(), .repeats = source.kind == Source::Kind::kOneElement};
  }

 private:
  template <size_t kSize>
  void lay_out(const Source& source, const std::byte* first, int64_t count) {
    std::byte* to = bytes_.data();
    if (source.kind == Source::Kind::kOneElement) return repeat_element<kSize>(first, Elements::kBlock, to);
    const uint16_t* starts = source.run_starts.data();
    const int64_t length = source.run_length;
    if (length == 1) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, first + starts[i] * kSize, kSize);
      return;
    }
    const bool repeats = source.run_repeats;
    for (; count > 0; count -= length, to += length * kSize, ++starts) {
      if (repeats) {
        repeat_element<kSize>(first + *starts * kSize, length, to);
      } else {
        std::memcpy(to, first + *starts * kSize, length * kSize);
      }
    }
  }

  alignas(kCacheLine) std::array<std::byte, kBufferBytes + kStoreBytes> bytes_;
  const std::byte* first_ = nullptr;
  int64_t count_ = 0;
};

BroadcastWalk::BroadcastWalk(std::span<const Input> inputs, const Shape& result, int64_t longest_piece)
    : sources_(inputs.size()), cut_length_(element_count(result)) {
  require(inputs.size() <= kMostInputs, "cannot broadcast {} inputs at once", inputs.size());
  // Nodes whose shapes depend on data come here in every run, so the usual case is spared the search.
  bool is_one_row = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t count = element_count(inputs[i].shape);
    sources_[i].element_size = inputs[i].element_size;
    sources_[i].kind = count == cut_length_ ? Source::Kind::kConsecutive : Source::Kind::kOneElement;
    sources_[i].cut_stride = count == cut_length_ ? 1 : 0;
    is_one_row &= count == cut_length_ || count == 1;
  }
  if (is_one_row) {
    cut_pieces(longest_piece);
    return;
  }

  Shape shape = result;
  std::vector<Ints> strides;
  for (const Input& input : inputs) strides.push_back(broadcast_strides(input.shape, result));
  merge_axes(shape, strides);
  size_t cut = shape.size() - 1;
  while (cut > 0 && inner_ * shape[cut] < kShortestPiece) inner_ *= shape[cut--];
  outer_.assign(shape.begin(), shape.begin() + static_cast<ptrdiff_t>(cut));
  cut_length_ = shape[cut];

  for (size_t i = 0; i < inputs.size(); ++i) {
    Source& source = sources_[i];
    source.outer_strides.assign(strides[i].begin(), strides[i].begin() + static_cast<ptrdiff_t>(cut));
    source.cut_stride = strides[i][cut];
    Shape box = from_axis(shape, cut);
    Ints box_strides = from_axis(strides[i], cut);
    merge_axes(box, std::span(&box_strides, 1));
    source.kind = box_strides.back() == 0 ? Source::Kind::kOneElement : Source::Kind::kConsecutive;
    if (box.size() == 1) continue;
    source.kind = Source::Kind::kRuns;
    longest_piece = std::min(longest_piece, kBufferBytes / static_cast<int64_t>(source.element_size));
  }
  cut_pieces(longest_piece);

  for (size_t i = 0; i < inputs.size(); ++i) {
    Source& source = sources_[i];
    if (source.kind != Source::Kind::kRuns) continue;
    Shape box = from_axis(shape, cut);
    box.front() = step_;
    Ints box_strides = from_axis(strides[i], cut);
    merge_axes(box, std::span(&box_strides, 1));
    if (box.back() >= kShortestRun) {
      source.run_length = std::exchange(box.back(), 1);
      source.run_repeats = box_strides.back() == 0;
    }
    source.run_starts.reserve(element_count(box));
    Ints index(box.size());
    do {
      source.run_starts.push_back(static_cast<uint16_t>(offset_of(index, box_strides)));
    } while (next_index(index, box));
  }
}

void BroadcastWalk::cut_pieces(int64_t longest_piece) {
  const int64_t most_positions = longest_piece / inner_;
  // Whole blocks leave a loop no remainder.
  const int64_t unit = most_positions >= Elements::kBlock ? Elements::kBlock : 1;
  const int64_t pieces = ceil_div(cut_length_, most_positions / unit * unit);
  step_ = std::min(cut_length_, round_up(ceil_div(cut_length_, pieces), unit));
  pieces_of_cut_ = ceil_div(cut_length_, step_);
}

void BroadcastWalk::run(std::span<const std::byte* const> inputs, ThreadPool& pool, int64_t cost,
                        Body body) const {
  pool.for_ranges(element_count(outer_) * pieces_of_cut_, cost * step_ * inner_,
                  [&](int64_t begin, int64_t end) { walk(inputs, begin, end, body); });
}

void BroadcastWalk::walk(std::span<const std::byte* const> inputs, int64_t begin, int64_t end,
                         Body body) const {
  Ints index(outer_.size());
  int64_t rest = begin / pieces_of_cut_;
  int64_t position = begin % pieces_of_cut_ * step_;
  int64_t first = (rest * cut_length_ + position) * inner_;
  for (size_t axis = index.size(); axis-- > 0; rest /= outer_[axis]) index[axis] = rest % outer_[axis];

  std::array<Buffer, kMostInputs> buffers;
  std::array<Elements::Operand, kMostInputs> operands;
  for (int64_t piece = begin; piece < end; ++piece) {
    const int64_t count = std::min(step_, cut_length_ - position) * inner_;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Source& source = sources_[i];
      const int64_t offset = offset_of(index, source.outer_strides) + position * source.cut_stride;
      operands[i] = buffers[i].operand(source, inputs[i] + offset * source.element_size, count);
    }
    body(std::span(operands).first(inputs.size()), first, count);
    first += count;
    position += step_;
    if (position < cut_length_) continue;
    position = 0;
    next_index(index, outer_);
  }
}

}  // namespace sardonyx
