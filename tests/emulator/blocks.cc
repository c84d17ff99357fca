// The threads of a block, as coroutines that take turns at each barrier.

#include "emulator/blocks.h"

#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "base/narrow_float.h"
#include "gpu/kernels/dispatch.h"
#include "sardonyx/error.h"

namespace sardonyx {
namespace {

using gpu::kWarp;

constexpr int kMostThreads = 256;
// What every GPU from sm_80 on can give a block.
constexpr int kMostSharedBytes = 99 << 10;
constexpr size_t kUnitBytes = 16;
constexpr size_t kStackBytes = 64 << 10;

void check(bool condition, const char* problem) {
  if (!condition) throw Error(ErrorCode::kProviderFailed, problem);
}

/// Unlike swapcontext(), this makes no system call.
[[gnu::noinline]] void jump(jmp_buf& from, jmp_buf& to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

struct Barrier {
  int arrived = 0;
  int64_t passages = 0;
};

/// What a lane shows the rest of its warp.
struct Exchange {
  float value;
  /// The elements of its fragments.
  float a[8];
  float b[4];
  const void* row;
};

struct Copy {
  void* to;
  /// Null for zeros.
  const void* from;
  /// How many groups the thread has made since it began this.
  int age = 0;
};

struct Block {
  /// Threads without shared memory never wait for one another, so they need no stacks of their own.
  void run(const gpu::LaunchShape& shape, FunctionRef<void()> kernel) {
    size = shape.threads;
    body = &kernel;
    for (index = 0; index < shape.blocks; ++index) {
      if (shape.shared_bytes > 0) {
        run_together(shape.shared_bytes);
      } else {
        for (int turn = 0; turn < size; ++turn) {
          thread = in_turn(turn);
          kernel();
        }
      }
    }
  }

  /// The order alternates, so that a missing barrier changes the result whichever way it is missed.
  int in_turn(int turn) const { return index % 2 == 0 ? size - 1 - turn : turn; }

  void run_together(int shared_bytes);

  void wait(Barrier& barrier, int members) {
    ++events;
    if (++barrier.arrived == members) barrier = {0, barrier.passages + 1};
    const int64_t awaited = barrier.passages + (barrier.arrived == 0 ? 0 : 1);
    while (barrier.passages < awaited) jump(places[thread], scheduler);
  }

  int64_t index = 0;
  int size = 0;
  int thread = 0;
  const FunctionRef<void()>* body = nullptr;
  alignas(16) uint8_t shared[2 * kMostSharedBytes];
  Barrier whole;
  Barrier warps[kMostThreads / kWarp];
  Exchange exchanges[kMostThreads];
  std::vector<Copy> copies[kMostThreads];
  /// Arrivals and exits. A round without one is a deadlock.
  int64_t events = 0;
  std::vector<bool> has_ended;
  bool has_misaligned = false;
  jmp_buf scheduler;
  jmp_buf places[kMostThreads];
  int stacks_in_use = 0;
  std::unique_ptr<std::byte[]> stacks =
      std::make_unique_for_overwrite<std::byte[]>(kMostThreads * kStackBytes);
};

// The device does one thing at a time.
Block block;

void thread_main() {
  while (true) {
    jump(block.places[block.thread], block.scheduler);
    (*block.body)();
    block.has_ended[block.thread] = true;
    ++block.events;
  }
}

/// Returns once the thread waits, on a stack of its own, for its first kernel.
[[gnu::noinline]] void start_thread(int thread) {
  block.thread = thread;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = &block.stacks[thread * kStackBytes], .ss_size = kStackBytes};
  makecontext(&context, thread_main, 0);
  if (_setjmp(block.scheduler) == 0) setcontext(&context);
}

void Block::run_together(int shared_bytes) {
  // All bits set is a NaN in every float type, and shows what is read before it is written.
  constexpr int kGuardBytes = 4096;
  const std::span<uint8_t> guard = std::span(shared).subspan(shared_bytes, kGuardBytes);
  std::fill_n(shared, shared_bytes + kGuardBytes, 0xff);
  whole = {};
  std::ranges::fill(warps, Barrier{});
  has_ended.assign(size, false);
  while (stacks_in_use < size) start_thread(stacks_in_use++);
  while (std::ranges::count(has_ended, false) != 0) {
    const int64_t before = events;
    for (int turn = 0; turn < size; ++turn) {
      thread = in_turn(turn);
      if (!has_ended[thread]) jump(scheduler, places[thread]);
    }
    if (events == before) stacks_in_use = 0;
    check(events != before, "some threads wait at a barrier that others never reach");
  }
  check(std::ranges::count(guard, 0xff) == kGuardBytes, "a kernel wrote beyond its shared memory");
  check(!std::exchange(has_misaligned, false), "a kernel used a misaligned address");
}

/// An exception could not leave a thread's own stack, so the fault is reported when the block ends.
void require_alignment(const void* address) {
  block.has_misaligned |= reinterpret_cast<uintptr_t>(address) % kUnitBytes != 0;
}

const Exchange* own_warp() { return &block.exchanges[block.thread - block.thread % kWarp]; }

/// As the PTX manual lays out mma.m16n8k16: lane 4g + t has rows g and g + 8 of A, and column g of B, each at
/// the depths 2t, 2t + 1, 2t + 8 and 2t + 9.
template <class T>
void multiply(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  const auto element = [](const uint32_t* pairs, int index) {
    return gpu::to_float(T{static_cast<uint16_t>(pairs[index / 2] >> (16 * (index % 2)))});
  };
  Exchange& own = block.exchanges[block.thread];
  for (int i = 0; i < 8; ++i) own.a[i] = element(a, i);
  for (int i = 0; i < 4; ++i) own.b[i] = element(b, i);
  gpu::sync_warp();
  const int lane = block.thread % kWarp;
  for (int i = 0; i < 4; ++i) {
    const Exchange* row = own_warp() + lane / 4 * 4;
    const Exchange* column = own_warp() + 4 * (2 * (lane % 4) + i % 2);
    float sum = sums[i];
    for (int t = 0; t < 4; ++t) {
      const float* left = row[t].a + i / 2 * 2;
      const float* right = column[t].b;
      sum += left[0] * right[0] + left[1] * right[1] + left[4] * right[2] + left[5] * right[3];
    }
    sums[i] = sum;
  }
  gpu::sync_warp();
}

}  // namespace

namespace gpu {

int thread_index() { return block.thread; }
int block_size() { return block.size; }
int64_t block_index() { return block.index; }
void* shared_memory() { return block.shared; }
void sync_block() { block.wait(block.whole, block.size); }
void sync_warp() { block.wait(block.warps[block.thread / kWarp], kWarp); }

float shuffle_xor(float value, int lanes) {
  block.exchanges[block.thread].value = value;
  sync_warp();
  const float other = own_warp()[(block.thread % kWarp) ^ lanes].value;
  sync_warp();
  return other;
}

float power_of_two(float exponent) { return exponent < -126 ? 0 : std::exp2(exponent); }
float reciprocal(float value) { return std::abs(value) > 0x1p126F ? 0 : 1 / value; }

// Until the copy is waited for, its target holds NaNs.
void start_copy(void* to, const void* from, bool reads) {
  require_alignment(to);
  require_alignment(from);
  std::memset(to, 0xff, kUnitBytes);
  block.copies[block.thread].push_back({to, reads ? from : nullptr});
}

void group_copies() {
  for (Copy& copy : block.copies[block.thread]) ++copy.age;
}

void finish_groups_before(int recent) {
  std::erase_if(block.copies[block.thread], [&](const Copy& copy) {
    if (copy.age <= recent) return false;
    copy.from ? std::memcpy(copy.to, copy.from, kUnitBytes) : std::memset(copy.to, 0, kUnitBytes);
    return true;
  });
}

void finish_copies() {
  group_copies();
  finish_groups_before(0);
}

void load_matrices(uint32_t (&pairs)[4], const void* row, bool transposes) {
  require_alignment(row);
  block.exchanges[block.thread].row = row;
  sync_warp();
  const int group = block.thread % kWarp / 4;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int at) -> uint32_t {
      const void* start = own_warp()[8 * matrix + (transposes ? at : group)].row;
      return static_cast<const uint16_t*>(start)[transposes ? group : at];
    };
    pairs[matrix] = element(block.thread % 4 * 2) | element(block.thread % 4 * 2 + 1) << 16;
  }
  sync_warp();
}

uint32_t to_pair(Half /*type*/, float low, float high) {
  return to_float16(low) | uint32_t{to_float16(high)} << 16;
}
uint32_t to_pair(Brain /*type*/, float low, float high) {
  return to_bfloat16(low) | uint32_t{to_bfloat16(high)} << 16;
}

float to_float(Half value) { return from_float16(value.bits); }
float to_float(Brain value) { return from_bfloat16(value.bits); }
void assign(Half& to, float value) { to.bits = to_float16(value); }
void assign(Brain& to, float value) { to.bits = to_bfloat16(value); }

void multiply_fragments(Half /*type*/, float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  multiply<Half>(sums, a, b);
}
void multiply_fragments(Brain /*type*/, float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  multiply<Brain>(sums, a, b);
}

}  // namespace gpu

void emulator::run_job(const gpu::Job& job, const gpu::LaunchShape& shape) {
  check(shape.blocks > 0 && shape.blocks <= INT32_MAX, "the number of blocks is invalid");
  check(shape.threads > 0 && shape.threads <= kMostThreads && shape.threads % kWarp == 0,
        "the size of a block is invalid");
  check(shape.shared_bytes <= kMostSharedBytes, "a block asks for too much shared memory");
  gpu::dispatch(job, [&](auto kernel, const auto& given) { block.run(shape, [&] { kernel.run(given); }); });
}

}  // namespace sardonyx
