#pragma once

#include "gpu/kernels/elements.h"

namespace sardonyx::gpu {

/// One thread's share of a row. If every tensor has one type and the rows are whole packs, T is that type,
/// which lets all the loads be under way at once. Otherwise it is void.
template <class T>
class RowNorm {
 public:
  SARDONYX_DEVICE explicit RowNorm(const RowNormJob& job)
      : job_(job),
        packs_((job.length + kPack - 1) / kPack),
        lane_(thread_index() & (job.threads_of_row - 1)) {
    const int64_t row =
        block_index() * (block_size() / job.threads_of_row) + thread_index() / job.threads_of_row;
    // Threads beyond the last row repeat it, since the whole warp must shuffle.
    writes_ = row < job.rows;
    first_ = lesser_of(row, job.rows - 1) * job.length;
  }

  SARDONYX_DEVICE void run() {
    Stored scale[kHeld]{};
    Stored bias[kHeld]{};
    // Differences from one element keep a large common offset out of the rounding.
    const Stored start = read(job_.in, first_, 0);
    for_held([&](int slot, int64_t pack) {
      held_[slot] = read(job_.in, first_, pack);
      scale[slot] = read(job_.scale, 0, pack);
      bias[slot] = read_bias(pack);
    });
    const float pivot = job_.subtracts_mean ? cast_to<float>(start.items[0]) : 0;
    const float mean = job_.subtracts_mean ? average([&](float x) { return x - pivot; }) : 0;
    const float variance = average([&](float x) { return (x - pivot - mean) * (x - pivot - mean); });
    const float factor = 1 / sqrtf(variance + job_.epsilon);
    if (!writes_) return;
    const auto finish = [&](int64_t pack, const Stored& in, const Stored& scales, const Stored& biases) {
      Pack<float> x = cast_pack<float>(in);
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
        x.items[i] = (x.items[i] - pivot - mean) * factor * cast_to<float>(scales.items[i]) +
                     cast_to<float>(biases.items[i]);
      }
      write(pack, x);
    };
    for_held([&](int slot, int64_t pack) { finish(pack, held_[slot], scale[slot], bias[slot]); });
    for_others([&](int64_t pack) {
      finish(pack, read(job_.in, first_, pack), read(job_.scale, 0, pack), read_bias(pack));
    });
  }

 private:
  static constexpr bool kIsUniform = !std::is_void_v<T>;
  static constexpr int kHeld = RowNormJob::kHeldPacks;
  using Stored = Pack<std::conditional_t<kIsUniform, T, float>>;

  template <class Body>
  SARDONYX_DEVICE void for_held(const Body& body) const {
    SARDONYX_UNROLLED for (int slot = 0; slot < kHeld; ++slot) {
      const int pack = lane_ + slot * job_.threads_of_row;
      if (pack < packs_) body(slot, pack);
    }
  }
  template <class Body>
  SARDONYX_DEVICE void for_others(const Body& body) const {
    const int step = job_.threads_of_row;
    SARDONYX_ROLLED for (int64_t pack = lane_ + kHeld * step; pack < packs_; pack += step) body(pack);
  }

  SARDONYX_DEVICE Span span(int64_t first, int64_t pack) const {
    return span_of(first, pack, job_.length, job_.length % kPack == 0);
  }
  SARDONYX_DEVICE Stored read(const Memory& memory, int64_t first, int64_t pack) const {
    if constexpr (kIsUniform) {
      return reinterpret_cast<const Stored*>(static_cast<const T*>(memory.data) + first)[pack];
    } else {
      return load_pack(memory, span(first, pack));
    }
  }
  SARDONYX_DEVICE Stored read_bias(int64_t pack) const {
    return job_.bias.data ? read(job_.bias, 0, pack) : Stored{};
  }
  SARDONYX_DEVICE void write(int64_t pack, const Pack<float>& values) const {
    if constexpr (kIsUniform) {
      reinterpret_cast<Stored*>(static_cast<T*>(job_.out.data) + first_)[pack] = cast_pack<T>(values);
    } else {
      store_pack(job_.out, span(first_, pack), values);
    }
  }

  template <class Term>
  SARDONYX_DEVICE float average(const Term& term) const {
    float sum = 0;
    const auto add = [&](int64_t pack, const Stored& x) {
      const int count = kIsUniform ? kPack : span(0, pack).count;
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
        if (i < count) sum += term(cast_to<float>(x.items[i]));
      }
    };
    for_held([&](int slot, int64_t pack) { add(pack, held_[slot]); });
    for_others([&](int64_t pack) { add(pack, read(job_.in, first_, pack)); });
    if (job_.threads_of_row > kWarp) {
      sum = sum_over_block(sum);
    } else {
      for (int lanes = job_.threads_of_row / 2; lanes > 0; lanes /= 2) sum += shuffle_xor(sum, lanes);
    }
    return sum / static_cast<float>(job_.length);
  }

  const RowNormJob& job_;
  int64_t packs_;
  int lane_;
  bool writes_;
  int64_t first_;
  Stored held_[kHeld]{};
};

}  // namespace sardonyx::gpu
