#pragma once

#include "gpu/kernels/activation.h"

namespace sardonyx::gpu {

template <class T>
SARDONYX_DEVICE Pack<T> pack_or_zeros(const Memory& memory, int offset, bool exists) {
  Pack<T> pack{};
  if (memory.data && exists)
    pack = *reinterpret_cast<const Pack<T>*>(static_cast<const T*>(memory.data) + offset);
  return pack;
}

template <class T>
SARDONYX_DEVICE void finish_sums(const TiledJob& job, int offset, Pack<float> sums, const Pack<T>& bias,
                                 const Pack<T>& addend) {
  SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
    sums.items[i] = sums.items[i] + cast_to<float>(bias.items[i]) + cast_to<float>(addend.items[i]);
  }
  activate(job.activation, sums);
  *reinterpret_cast<Pack<T>*>(static_cast<T*>(job.y.data) + offset) = cast_pack<T>(sums);
}

/// The second job, with a thread for each pack of y.
template <class T>
SARDONYX_DEVICE void add_parts(const TiledJob& job) {
  constexpr int kAtOnce = 8;
  const int packs = job.rows * job.columns / kPack;
  if (global_index() >= packs) return;
  const auto pack = static_cast<int>(global_index());
  const Pack<T> bias = pack_or_zeros<T>(job.bias, pack * kPack % job.columns, true);
  const Pack<T> addend = pack_or_zeros<T>(job.addend, pack * kPack, true);
  Pack<float> sums{};
  SARDONYX_ROLLED for (int first = 0; first < job.parts; first += kAtOnce) {
    Pack<float> parts[kAtOnce]{};
    SARDONYX_UNROLLED for (int at = 0; at < kAtOnce; ++at) {
      if (first + at < job.parts)
        parts[at] = reinterpret_cast<const Pack<float>*>(job.partial_sums)[(first + at) * packs + pack];
    }
    SARDONYX_UNROLLED for (const Pack<float>& part : parts) {
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) sums.items[i] += part.items[i];
    }
  }
  finish_sums(job, pack * kPack, sums, bias, addend);
}

/// One tile of a TiledJob. The four warps have a quarter each, and multiply one step of the depth while the
/// next ones arrive. kIsPacked says whether the channels are whole packs.
template <class T, int kTile, bool kIsPacked>
class TiledBlock {
 public:
  SARDONYX_DEVICE explicit TiledBlock(const TiledJob& job)
      : job_(job), part_(static_cast<int>(block_index())) {
    left_ = take_digit(part_, job.tiles_across) * kColumns;
    top_ = take_digit(part_, job.tiles_down) * kRows;
    const int all_steps = (job.depth + kStep - 1) / kStep;
    steps_ = lesser_of(job.part_steps, all_steps - part_ * job.part_steps);
  }

  SARDONYX_DEVICE void run() {
    SARDONYX_ROLLED for (int step = 0; step < lesser_of(kStages - 1, steps_); ++step) fetch_weights(step);
    locate_windows();
    await_earlier_kernels();
    SARDONYX_ROLLED for (int step = 0; step < kStages - 1; ++step) {
      if (step < steps_) fetch_windows(step);
      group_copies();
    }
    if constexpr (kHasSpareRegisters) load_addends();
    SARDONYX_ROLLED for (int step = 0; step < steps_; ++step) {
      finish_older_groups<kStages - 2>();
      sync_block();
      multiply(step, 0);
      if (const int next = step + kStages - 1; next < steps_) {
        fetch_weights(next);
        fetch_windows(next);
      }
      group_copies();
      SARDONYX_UNROLLED for (int depth = 16; depth < kStep; depth += 16) multiply(step, depth);
    }
    if constexpr (!kHasSpareRegisters) load_addends();
    sync_block();
    share_sums();
    sync_block();
    write();
  }

 private:
  static constexpr int kRows = TiledJob::kTiles[kTile].rows;
  static constexpr int kColumns = TiledJob::kTiles[kTile].columns;
  static constexpr int kStages = TiledJob::kTiles[kTile].stages;
  static constexpr int kStep = TiledJob::kStep;
  static constexpr int kThreads = TiledJob::kThreads;
  /// The rows of an operand that the block fetches at once, with a thread for each pack.
  static constexpr int kFetchedRows = kThreads / (kStep / kPack);
  /// The same for writing y.
  static constexpr int kWrittenRows = kThreads / (kColumns / kPack);
  static constexpr int kOwnPacks = kRows / kWrittenRows;
  static constexpr bool kHasSpareRegisters = kIsPacked && kOwnPacks <= 8;
  static constexpr int kSumsPitch = kColumns + TiledJob::kPadding;

  /// A pixel, or a tap's distance from its window's corner. The offset is that of an element in x.
  struct Place {
    int down, across, offset;
  };

  /// A stage has the windows' rows, and then the weights'. The order of the packs in a row depends on the
  /// row, so that the eight rows of a matrix lie in different banks.
  SARDONYX_DEVICE static T* pack_in_stage(int step, int row, int pack) {
    const unsigned stage = static_cast<unsigned>(step) % kStages;
    return static_cast<T*>(shared_memory()) + (stage * (kRows + kColumns) + row) * kStep +
           (pack ^ (row & 7)) * kPack;
  }
  SARDONYX_DEVICE static int first_fetched_row() { return thread_index() / (kStep / kPack); }
  SARDONYX_DEVICE static int fetched_pack() { return thread_index() % (kStep / kPack); }
  SARDONYX_DEVICE int fetched_depth(int step) const {
    return (part_ * job_.part_steps + step) * kStep + fetched_pack() * kPack;
  }

  SARDONYX_DEVICE Place place_at(int image, int down, int across, int channel) const {
    const int pixel = (image * job_.down.input + down) * job_.across.input + across;
    return {down, across, pixel * static_cast<int>(job_.channels.value) + channel};
  }

  /// Rows beyond the last repeat it.
  SARDONYX_DEVICE void locate_windows() {
    SARDONYX_UNROLLED for (int turn = 0; turn < kRows / kFetchedRows; ++turn) {
      int image = lesser_of(top_ + first_fetched_row() + turn * kFetchedRows, job_.rows - 1);
      const int across = take_digit(image, job_.across.output) * job_.across.stride - job_.across.padding;
      const int down = take_digit(image, job_.down.output) * job_.down.stride - job_.down.padding;
      corners_[turn] = place_at(image, down, across, 0);
    }
  }

  /// Fills this thread's pack in kCount rows of a stage. reader(depth) gives a function that says, for each
  /// turn, whether there is an element at that depth, and sets its offset.
  template <int kCount, class Reader>
  SARDONYX_DEVICE void fetch(const Memory& memory, int step, int first_row, const Reader& reader) const {
    constexpr int kTurns = kCount / kFetchedRows;
    const T* data = static_cast<const T*>(memory.data);
    T* target = pack_in_stage(step, first_row + first_fetched_row(), fetched_pack());
    if constexpr (kIsPacked) {
      const auto find = reader(fetched_depth(step));
      SARDONYX_UNROLLED for (int turn = 0; turn < kTurns; ++turn) {
        int offset = 0;
        const bool exists = find(turn, offset);
        start_copy(target + turn * kFetchedRows * kStep, data + (exists ? offset : 0), exists);
      }
    } else {
      Pack<T> packs[kTurns];
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
        const auto find = reader(fetched_depth(step) + i);
        SARDONYX_UNROLLED for (int turn = 0; turn < kTurns; ++turn) {
          int offset = 0;
          packs[turn].items[i] = find(turn, offset) ? data[offset] : T{};
        }
      }
      SARDONYX_UNROLLED for (int turn = 0; turn < kTurns; ++turn) {
        *reinterpret_cast<Pack<T>*>(target + turn * kFetchedRows * kStep) = packs[turn];
      }
    }
  }

  SARDONYX_DEVICE void fetch_weights(int step) const {
    fetch<kColumns>(job_.weights, step, kRows, [&](int depth) {
      return [this, depth](int turn, int& offset) {
        const int column = left_ + first_fetched_row() + turn * kFetchedRows;
        offset = column * job_.depth + depth;
        return column < job_.columns && depth < job_.depth;
      };
    });
  }

  SARDONYX_DEVICE void fetch_windows(int step) const {
    fetch<kRows>(job_.x, step, 0, [&](int depth) {
      int tap = lesser_of(depth, job_.depth - 1);
      const int channel = take_digit(tap, job_.channels);
      const int across = take_digit(tap, job_.window_width) * job_.across.dilation;
      const Place distance = place_at(0, tap * job_.down.dilation, across, channel);
      // No row lies in an image without height.
      const unsigned height = depth < job_.depth ? job_.down.input : 0;
      return [this, distance, height](int turn, int& offset) {
        const Place& corner = corners_[turn];
        offset = corner.offset + distance.offset;
        return static_cast<unsigned>(corner.down + distance.down) < height &&
               static_cast<unsigned>(corner.across + distance.across) <
                   static_cast<unsigned>(job_.across.input);
      };
    });
  }

  SARDONYX_DEVICE static int warp_row() { return thread_index() / kWarp / 2 * (kRows / 2); }
  SARDONYX_DEVICE static int warp_column() { return thread_index() / kWarp % 2 * (kColumns / 2); }

  /// Adds the products at 16 depths of a step.
  SARDONYX_DEVICE void multiply(int step, int depth) {
    const int lane = thread_index() % kWarp;
    const T* windows = pack_in_stage(step, warp_row() + lane % 16, depth / kPack + lane / 16);
    const T* weights =
        pack_in_stage(step, kRows + warp_column() + lane / 16 * 8 + lane % 8, depth / kPack + lane / 8 % 2);
    uint32_t a[kRows / 32][4];
    uint32_t b[kColumns / 32][4];
    SARDONYX_UNROLLED for (int i = 0; i < kRows / 32; ++i)
        load_matrices(a[i], windows + i * 16 * kStep, false);
    SARDONYX_UNROLLED for (int j = 0; j < kColumns / 32; ++j)
        load_matrices(b[j], weights + j * 16 * kStep, false);
    SARDONYX_UNROLLED for (int j = 0; j < kColumns / 16; ++j) {
      SARDONYX_UNROLLED for (int i = 0; i < kRows / 32; ++i) {
        multiply_fragments(T{}, sums_[i][j], a[i], {b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]});
      }
    }
  }

  /// Puts the sums into shared memory as plain rows, from which each thread can take whole packs.
  SARDONYX_DEVICE void share_sums() const {
    const int lane = thread_index() % kWarp;
    float* own = static_cast<float*>(shared_memory()) + (warp_row() + lane / 4) * kSumsPitch + warp_column() +
                 lane % 4 * 2;
    SARDONYX_UNROLLED for (int eight = 0; eight < kRows / 16; ++eight) {
      SARDONYX_UNROLLED for (int j = 0; j < kColumns / 16; ++j) {
        const float* pair = &sums_[eight / 2][j][eight % 2 * 2];
        *reinterpret_cast<Pack<float, 2>*>(own + eight * 8 * kSumsPitch + j * 8) = {{pair[0], pair[1]}};
      }
    }
  }

  SARDONYX_DEVICE static int first_written_row() { return thread_index() / (kColumns / kPack); }
  SARDONYX_DEVICE static int written_column() { return thread_index() % (kColumns / kPack) * kPack; }

  SARDONYX_DEVICE void load_addends() {
    const int column = left_ + written_column();
    const bool finishes = job_.parts == 1 && column < job_.columns;
    bias_ = pack_or_zeros<T>(job_.bias, column, finishes);
    SARDONYX_UNROLLED for (int turn = 0; turn < kOwnPacks; ++turn) {
      const int row = top_ + first_written_row() + turn * kWrittenRows;
      addends_[turn] =
          pack_or_zeros<T>(job_.addend, row * job_.columns + column, finishes && row < job_.rows);
    }
  }

  SARDONYX_DEVICE void write() {
    constexpr int kAtOnce = kOwnPacks < 2 ? 1 : 2;
    const int column = left_ + written_column();
    if (column >= job_.columns) return;
    // Moving the addends up keeps them in registers, with few copies of the activations' code.
    SARDONYX_ROLLED for (int first = first_written_row(); first < kRows; first += kAtOnce * kWrittenRows) {
      SARDONYX_UNROLLED for (int turn = 0; turn < kAtOnce; ++turn) {
        const int row = first + turn * kWrittenRows;
        if (top_ + row >= job_.rows) return;
        const Pack<float> sums = *reinterpret_cast<const Pack<float>*>(
            static_cast<const float*>(shared_memory()) + row * kSumsPitch + written_column());
        const int offset = (top_ + row) * job_.columns + column;
        if (job_.parts == 1) {
          finish_sums(job_, offset, sums, bias_, addends_[turn]);
        } else {
          *reinterpret_cast<Pack<float>*>(job_.partial_sums + part_ * job_.rows * job_.columns + offset) =
              sums;
        }
      }
      SARDONYX_UNROLLED for (int turn = kAtOnce; turn < kOwnPacks; ++turn) addends_[turn - kAtOnce] =
          addends_[turn];
    }
  }

  const TiledJob& job_;
  int part_;
  int top_;
  int left_;
  int steps_;
  Place corners_[kRows / kFetchedRows];
  /// In the layout of the tensor cores, for each 16 rows and 8 columns of this warp's quarter.
  float sums_[kRows / 32][kColumns / 16][4]{};
  Pack<T> bias_;
  Pack<T> addends_[kOwnPacks];
};

}  // namespace sardonyx::gpu
