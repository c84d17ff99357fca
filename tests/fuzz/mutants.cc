// Gives seeded mutants of each file to all the targets, with any compiler and without libFuzzer.

#include <cstdio>
#include <string>

#include "fuzz/mutator.h"
#include "onnx/read/storage.h"

int main(int count, char** arguments) {
  using namespace sardonyx::fuzz;
  if (count < 3) {
    std::fputs("Usage: sardonyx_mutants MUTANTS_OF_EACH FILE...\n", stderr);
    return 2;
  }
  const auto mutants = static_cast<uint32_t>(std::stoul(arguments[1]));
  for (int index = 2; index < count; ++index) {
    sardonyx::File file(arguments[index]);
    const Bytes original = std::as_bytes(std::span(file.map()));
    const auto first_seed = static_cast<uint32_t>(original.size()) * mutants;
    for (uint32_t seed = first_seed; seed < first_seed + mutants; ++seed) {
      // After a crash, the last line names its cause.
      std::printf("%s %u: ", arguments[index], seed);
      std::fflush(stdout);
      const std::string mutant = seed % 4 == 0 ? mutate_fields(original, seed) : mutate_model(original, seed);
      const Bytes bytes = std::as_bytes(std::span(mutant));
      try_load(bytes);
      try_optimize(bytes);
      std::puts(try_run(bytes) ? "ran" : "refused");
    }
  }
}
