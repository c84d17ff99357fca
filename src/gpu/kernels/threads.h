#pragma once

// The few things that a kernel asks of the GPU. Elsewhere than in nvcc they are only declared, so that a test
// can supply them and run the very same kernels on the host.

#include <cmath>
#include <cstdint>

#include "gpu/kernels/jobs.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define SARDONYX_DEVICE __device__ __forceinline__
#define SARDONYX_UNROLLED _Pragma("unroll")
#define SARDONYX_ROLLED _Pragma("unroll 1")
#else
#define SARDONYX_DEVICE inline
#define SARDONYX_UNROLLED
#define SARDONYX_ROLLED
#endif

namespace sardonyx::gpu {

struct Half {
  uint16_t bits;
};
struct Brain {
  uint16_t bits;
};

#ifdef __CUDACC__

SARDONYX_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
SARDONYX_DEVICE int block_size() { return static_cast<int>(blockDim.x); }
SARDONYX_DEVICE int64_t block_index() { return blockIdx.x; }
SARDONYX_DEVICE void* shared_memory() {
  extern __shared__ uint4 shared_words[];
  return shared_words;
}
SARDONYX_DEVICE void sync_block() { __syncthreads(); }
SARDONYX_DEVICE void sync_warp() { __syncwarp(); }
SARDONYX_DEVICE float shuffle_xor(float value, int lanes) { return __shfl_xor_sync(~0U, value, lanes); }

SARDONYX_DEVICE uint32_t high_product(uint32_t a, uint32_t b) { return __umulhi(a, b); }

SARDONYX_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  // The kernel after may then be set up, and waits in the same way.
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

SARDONYX_DEVICE float power_of_two(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}
SARDONYX_DEVICE float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

SARDONYX_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}
// Turing (sm_75) has no asynchronous copies, converts one number at a time, and multiplies half as deep.
#if __CUDA_ARCH__ == 750
SARDONYX_DEVICE void start_copy(void* to, const void* from, bool reads) {
  *static_cast<uint4*>(to) = reads ? *static_cast<const uint4*>(from) : uint4{};
}
SARDONYX_DEVICE void finish_copies() {}
SARDONYX_DEVICE void group_copies() {}
template <int kRecent>
SARDONYX_DEVICE void finish_older_groups() {}
#else
SARDONYX_DEVICE void start_copy(void* to, const void* from, bool reads) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(reads ? 16 : 0)
               : "memory");
}
SARDONYX_DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
SARDONYX_DEVICE void group_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kRecent>
SARDONYX_DEVICE void finish_older_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kRecent) : "memory");
}
#endif

SARDONYX_DEVICE float to_float(Half value) { return __half2float(__ushort_as_half(value.bits)); }
SARDONYX_DEVICE float to_float(Brain value) { return __bfloat162float(__ushort_as_bfloat16(value.bits)); }
SARDONYX_DEVICE void assign(Half& to, float value) { to.bits = __half_as_ushort(__float2half_rn(value)); }
SARDONYX_DEVICE void assign(Brain& to, float value) {
  to.bits = __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

SARDONYX_DEVICE uint32_t to_pair(Half /*type*/, float low, float high) {
#if __CUDA_ARCH__ == 750
  return __half_as_ushort(__float2half_rn(low)) | uint32_t{__half_as_ushort(__float2half_rn(high))} << 16;
#else
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#endif
}
SARDONYX_DEVICE uint32_t to_pair(Brain /*type*/, float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

#define SARDONYX_LOAD_MATRICES(order)                                                      \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])            \
               : "r"(shared_address(row))                                                  \
               : "memory")

SARDONYX_DEVICE void load_matrices(uint32_t (&pairs)[4], const void* row, bool transposes) {
  if (transposes) {
    SARDONYX_LOAD_MATRICES(".trans");
  } else {
    SARDONYX_LOAD_MATRICES("");
  }
}

#define SARDONYX_MMA(type)                                                            \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

SARDONYX_DEVICE void multiply_fragments(Half /*type*/, float (&sums)[4], const uint32_t (&a)[4],
                                        const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ == 750
  SARDONYX_UNROLLED for (int half = 0; half < 2; ++half) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#else
  SARDONYX_MMA("f16");
#endif
}
SARDONYX_DEVICE void multiply_fragments(Brain /*type*/, float (&sums)[4], const uint32_t (&a)[4],
                                        const uint32_t (&b)[2]) {
  SARDONYX_MMA("bf16");
}

#else

int thread_index();
int block_size();
int64_t block_index();
/// LaunchShape::shared_bytes, aligned to 16.
void* shared_memory();
// Every thread of the block, or of the warp, must make each of these calls.
void sync_block();
void sync_warp();
/// The value of the lane whose number differs from this one's in these bits.
float shuffle_xor(float value, int lanes);

inline uint32_t high_product(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }

/// Until this returns, a kernel may read only constants, and may write only to shared memory.
inline void await_earlier_kernels() {}

// These two are within 2 ulps, and take and give zero for a denormal.
float power_of_two(float exponent);
float reciprocal(float value);

/// Begins to fill 16 aligned bytes of shared memory, from global memory or else with zeros.
void start_copy(void* to, const void* from, bool reads);
/// Waits for this thread's copies.
void finish_copies();
/// Makes a group of the copies that this thread has begun since the last group.
void group_copies();
void finish_groups_before(int recent);
/// Waits for all this thread's groups but the most recent.
template <int kRecent>
void finish_older_groups() {
  finish_groups_before(kRecent);
}

float to_float(Half value);
float to_float(Brain value);
void assign(Half& to, float value);
void assign(Brain& to, float value);
uint32_t to_pair(Half type, float low, float high);
uint32_t to_pair(Brain type, float low, float high);

/// A warp's load of four [8, 8] matrices of 16-bit elements from shared memory: PTX's ldmatrix. Lane 8m + r
/// points at row r of matrix m. Of each matrix, lane 4g + t gets elements 2t and 2t + 1 of row g, or column
/// g.
void load_matrices(uint32_t (&pairs)[4], const void* row, bool transposes);

/// A warp's product of [16, 16] by [16, 8] on the tensor cores: PTX's mma.m16n8k16, with its layout of
/// fragments.
void multiply_fragments(Half type, float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);
void multiply_fragments(Brain type, float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);

#endif

inline constexpr float kLog2E = 1.44269504F;

SARDONYX_DEVICE int64_t global_index() { return block_index() * block_size() + thread_index(); }

/// Combines a value of each thread, and gives every thread the result. It needs kWarp floats of shared
/// memory.
template <class Combine>
SARDONYX_DEVICE float over_block(float value, const Combine& combine) {
  for (int lanes = kWarp / 2; lanes > 0; lanes /= 2) value = combine(value, shuffle_xor(value, lanes));
  if (block_size() == kWarp) return value;
  auto* of_warps = static_cast<float*>(shared_memory());
  sync_block();
  if (thread_index() % kWarp == 0) of_warps[thread_index() / kWarp] = value;
  sync_block();
  value = of_warps[0];
  for (int warp = 1; warp < block_size() / kWarp; ++warp) value = combine(value, of_warps[warp]);
  return value;
}

SARDONYX_DEVICE float sum_over_block(float value) {
  return over_block(value, [](float a, float b) { return a + b; });
}

}  // namespace sardonyx::gpu
