#pragma once

// The CPU's vector kernels include this, so it must need nothing else of the engine.

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace sardonyx {

/// Consecutive results of an elementwise function, and their operands. The results overlap no operand.
struct Elements {
  /// Loops go in blocks of this fixed length, since those are the only ones that compilers vectorise at -O2.
  static constexpr int kBlock = 32;

  struct Operand {
    const void* data = nullptr;
    /// Whether one element stands for all. `data` then has a block of its copies, so that the same loop
    /// serves.
    bool repeats = false;
  };

  std::array<Operand, 3> operands;
  void* results = nullptr;
  int64_t count = 0;
};

using ElementLoop = void (*)(const Elements&);

/// Goes through an operand, block by block.
template <class T>
struct BlockCursor {
  explicit BlockCursor(const Elements::Operand& operand)
      : block(static_cast<const T*>(operand.data)), step(operand.repeats ? 0 : Elements::kBlock) {}

  const T* block;
  int64_t step;
};

template <class Formula, class Result, class... T>
[[gnu::always_inline]] inline void map_blocks(Result* __restrict out, int64_t count, BlockCursor<T>... in) {
  for (; count >= Elements::kBlock; count -= Elements::kBlock, out += Elements::kBlock) {
#if !defined(__clang__)
#pragma GCC ivdep
#endif
    for (int i = 0; i < Elements::kBlock; ++i) out[i] = Formula{}(in.block[i]...);
    ((in.block += in.step), ...);
  }
  for (int64_t i = 0; i < count; ++i) out[i] = Formula{}(in.block[i]...);
}

/// Takes the types of the operands and of the results from a lambda without captures. Everything is inlined,
/// so the loop gets the instruction set of its caller.
template <class Formula, class Call = decltype(&Formula::operator())>
struct ElementMap;

template <class Formula, class Result, class... T>
struct ElementMap<Formula, Result (Formula::*)(T...) const> {
  [[gnu::always_inline]] static void run(const Elements& job) { run(job, std::index_sequence_for<T...>{}); }

  template <size_t... kOperand>
  [[gnu::always_inline]] static void run(const Elements& job, std::index_sequence<kOperand...> /*operands*/) {
    map_blocks<Formula>(static_cast<Result*>(job.results), job.count,
                        BlockCursor<T>(job.operands[kOperand])...);
  }
};

/// Compiles loops for every processor. A provider has a class like this for each of its instruction sets.
struct PortableTarget {
  template <class Formula>
  static void loop(const Elements& job) {
    ElementMap<Formula>::run(job);
  }
};

template <class Target = PortableTarget, class Formula>
ElementLoop loop_of(Formula /*formula*/) {
  return Target::template loop<Formula>;
}

}  // namespace sardonyx
