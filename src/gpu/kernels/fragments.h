#pragma once

#include "gpu/kernels/elements.h"

namespace sardonyx::gpu {

/// A warp's 16 rows of sums, in the layout of the tensor cores: lane l holds rows l / 4 and l / 4 + 8, and of
/// each tile of 8 columns, columns 2 (l % 4) and the next. Operands lie in shared memory, in aligned rows.
template <int kColumns>
struct Fragments {
  static constexpr int kTiles = kColumns / 8;
  float sums[kTiles][4];

  /// Calls body(0 or 1 for this lane's upper or lower row, column, sum).
  template <class Body>
  SARDONYX_DEVICE void for_each(const Body& body) {
    SARDONYX_UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
      SARDONYX_UNROLLED for (int i = 0; i < 4; ++i) {
        body(i / 2, 8 * tile + 2 * (thread_index() % 4) + i % 2, sums[tile][i]);
      }
    }
  }

  /// Adds left [16, kDepth] times the transpose of right [kColumns, kDepth].
  template <int kDepth, class T>
  SARDONYX_DEVICE void add_dot_products(const T* left, const T* right, int pitch) {
    const int lane = thread_index() % kWarp;
    if constexpr (kIsNarrow<T>) {
      SARDONYX_UNROLLED for (int k = 0; k < kDepth; k += 16) {
        uint32_t a[4];
        load_matrices(a, left + lane % 16 * pitch + k + lane / 16 * 8, false);
        SARDONYX_UNROLLED for (int tile = 0; tile < kTiles; tile += 2) {
          const T* row = right + (8 * tile + lane / 16 * 8 + lane % 8) * pitch;
          add_to_two_tiles(tile, a, row + k + lane / 8 % 2 * 8, false);
        }
      }
    } else {
      struct alignas(16) Four {
        float items[4];
      };
      SARDONYX_ROLLED for (int k = 0; k < kDepth; k += 4) {
        for_each([&](int half, int column, float& sum) {
          const Four a = *reinterpret_cast<const Four*>(left + (lane / 4 + 8 * half) * pitch + k);
          const Four b = *reinterpret_cast<const Four*>(right + column * pitch + k);
          SARDONYX_UNROLLED for (int i = 0; i < 4; ++i) sum += a.items[i] * b.items[i];
        });
      }
    }
  }

  /// Adds left, rounded to T, times right [kDepth, kColumns].
  template <int kDepth, class T>
  SARDONYX_DEVICE void add_product(const Fragments<kDepth>& left, const T* right, int pitch) {
    const int lane = thread_index() % kWarp;
    if constexpr (kIsNarrow<T>) {
      SARDONYX_UNROLLED for (int k = 0; k < kDepth; k += 16) {
        uint32_t a[4];
        SARDONYX_UNROLLED for (int i = 0; i < 4; ++i) {
          const float* pair = &left.sums[k / 8 + i / 2][2 * (i % 2)];
          a[i] = to_pair(T{}, pair[0], pair[1]);
        }
        SARDONYX_UNROLLED for (int tile = 0; tile < kTiles; tile += 2) {
          add_to_two_tiles(tile, a, right + (k + lane % 16) * pitch + 8 * tile + lane / 16 * 8, true);
        }
      }
    } else {
      struct alignas(8) Two {
        float items[2];
      };
      // The four lanes that share a row pass their columns of `left` around.
      SARDONYX_ROLLED for (int partner = 0; partner < 4; ++partner) {
        SARDONYX_UNROLLED for (int k = 0; k < kDepth / 4; ++k) {
          const float upper = shuffle_xor(left.sums[k / 2][k % 2], partner);
          const float lower = shuffle_xor(left.sums[k / 2][2 + k % 2], partner);
          const T* row = right + (k / 2 * 8 + 2 * (lane % 4 ^ partner) + k % 2) * pitch + 2 * (lane % 4);
          SARDONYX_UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
            const Two b = *reinterpret_cast<const Two*>(row + 8 * tile);
            SARDONYX_UNROLLED for (int i = 0; i < 4; ++i) {
              sums[tile][i] += (i < 2 ? upper : lower) * b.items[i % 2];
            }
          }
        }
      }
    }
  }

 private:
  template <class T>
  SARDONYX_DEVICE void add_to_two_tiles(int tile, const uint32_t (&a)[4], const T* row, bool transposes) {
    uint32_t b[4];
    load_matrices(b, row, transposes);
    multiply_fragments(T{}, sums[tile], a, {b[0], b[1]});
    multiply_fragments(T{}, sums[tile + 1], a, {b[2], b[3]});
  }
};

}  // namespace sardonyx::gpu
