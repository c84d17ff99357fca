// The entry points of libFuzzer. The variable SARDONYX_FUZZ names the target: load, optimize or run.

#include <sys/time.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "fuzz/mutator.h"
#include "fuzz/targets.h"

namespace {

using namespace sardonyx::fuzz;

// libFuzzer's own limit is on the wall clock, which a busy machine would exceed.
constexpr time_t kMostCpuSeconds = 3;

bool (*target)(Bytes) = nullptr;

void limit_cpu_time(time_t seconds) {
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chose the names.
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

int LLVMFuzzerInitialize(int*, char***) {
  const char* variable = std::getenv("SARDONYX_FUZZ");
  const std::string_view name = variable ? variable : "";
  if (name == "load") target = try_load;
  if (name == "optimize") target = try_optimize;
  if (name == "run") target = try_run;
  if (!target) {
    std::fputs("Set SARDONYX_FUZZ to load, optimize or run.\n", stderr);
    std::exit(2);
  }
  std::signal(SIGPROF, [](int) { std::abort(); });
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  limit_cpu_time(kMostCpuSeconds);
  target(std::as_bytes(std::span(data, size)));
  limit_cpu_time(0);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  const unsigned kind = seed % (target == try_load ? 4 : 16);
  if (kind == 0) return LLVMFuzzerMutate(data, size, capacity);
  const Bytes bytes = std::as_bytes(std::span(data, size));
  const std::string mutant = kind < 3 ? mutate_fields(bytes, seed) : mutate_model(bytes, seed);
  if (mutant.size() > capacity) return LLVMFuzzerMutate(data, size, capacity);
  std::memcpy(data, mutant.data(), mutant.size());
  return mutant.size();
}
}
// NOLINTEND(readability-identifier-naming)
