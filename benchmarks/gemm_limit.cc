// Times large products on one core, in turns with a loop of nothing but fused multiply-adds, and prints their
// share of that limit. SARDONYX_ISA chooses the instruction set, which must be avx2 or avx512.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <random>

#include "base/text.h"
#include "cpu/cpu_provider.h"
#include "ops/core/builder.h"
#include "runtime/program.h"

namespace sardonyx {
namespace {

constexpr int kRounds = 101;

double seconds_of(FunctionRef<void()> body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Twelve independent sums are more than the multipliers' latency needs.
#define SARDONYX_FMA_LOOP(kind, count)                                                                 \
  asm volatile("vzeroall\n1:\n.irp i,0,1,2,3,4,5,6,7,8,9,10,11\nvfmadd231ps %%" kind "14, %%" kind     \
               "15, %%" kind "\\i\n.endr\ndec %0\njnz 1b\nvzeroupper"                                  \
               : "+r"(count)                                                                           \
               :                                                                                       \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                 "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

double limit_flops(int lanes) {
  constexpr int64_t kIterations = 2'000'000;
  const double seconds = seconds_of([lanes] {
    int64_t count = kIterations;
    if (lanes == 16) {
      SARDONYX_FMA_LOOP("zmm", count);
    } else {
      SARDONYX_FMA_LOOP("ymm", count);
    }
  });
  return 2.0 * 12 * lanes * kIterations / seconds;
}

Tensor random_tensor(const Shape& shape) {
  static std::minstd_rand generator;
  Tensor tensor(DType::kFloat32, shape);
  for (float& value : tensor.values<float>()) value = std::uniform_real_distribution<float>(-1, 1)(generator);
  return tensor;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void report(int lanes, int64_t rows, int64_t depth, int64_t columns) {
  Graph graph;
  Wire* left = graph.add_wire("left");
  left->fact = Fact::tensor(DType::kFloat32, Dims{rows, depth});
  graph.add_input(left);
  Builder builder(graph);
  graph.add_output(
      {"product", builder.add("MatMul", {left, builder.constant(random_tensor({depth, columns}))})});
  const Program program(std::move(graph), {.providers = {make_cpu_provider()}}, ThreadPool::serial());
  const std::vector<Value> inputs{random_tensor({rows, depth})};

  std::vector<double> limits;
  std::vector<double> speeds;
  for (int round = 0; round < kRounds; ++round) {
    limits.push_back(limit_flops(lanes));
    speeds.push_back(2.0 * static_cast<double>(rows * depth * columns) /
                     seconds_of([&] { program.run(inputs, {ThreadPool::serial()}); }));
  }
  const double speed = median(speeds) / 1e9;
  const double limit = median(limits) / 1e9;
  // The best rounds show the core alone: another thread on it slows a product more than it slows the limit.
  const double best_share = std::ranges::max(speeds) / std::ranges::max(limits);
  std::puts(format_text("| {} x {} x {} | {:.1f} | {:.1f} | {:.0f}% | {:.0f}% |", rows, depth, columns, speed,
                        limit, 100 * speed / limit, 100 * best_share)
                .c_str());
}

}  // namespace
}  // namespace sardonyx

int main() {
  const std::string isa = sardonyx::default_isa();
  if (isa != "avx2" && isa != "avx512") {
    std::fprintf(stderr, "The limit can be measured for avx2 and avx512, but the instruction set is %s\n",
                 isa.c_str());
    return 2;
  }
  std::printf(
      "| Rows x depth x columns | %s, GFLOP/s | Limit | Share | In the best rounds |\n| --- | --: | --: | "
      "--: | --: |\n",
      isa.c_str());
  constexpr std::array<std::array<int64_t, 3>, 5> kShapes{
      {{128, 768, 3072}, {128, 3072, 768}, {197, 768, 2304}, {3136, 256, 256}, {1024, 1024, 1024}}};
  for (const auto& [rows, depth, columns] : kShapes)
    sardonyx::report(isa == "avx512" ? 16 : 8, rows, depth, columns);
}
