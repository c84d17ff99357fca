# The same targets and mutator serve libFuzzer, which needs Clang, and a quick test that any compiler builds.
set(fuzz_sources tests/fuzz/mutator.cc tests/fuzz/small_memory.cc tests/fuzz/targets.cc)
if(SARDONYX_SANITIZE MATCHES fuzzer-no-link)
  set(fuzz_program sardonyx_fuzzer)
  add_executable(sardonyx_fuzzer tests/fuzz/fuzzer.cc ${fuzz_sources})
  target_link_options(sardonyx_fuzzer PRIVATE -fsanitize=fuzzer)
  # Only the engine is under test.
  target_compile_options(sardonyx_fuzzer PRIVATE -fno-sanitize=fuzzer-no-link)
else()
  set(fuzz_program sardonyx_mutants)
  add_executable(sardonyx_mutants tests/fuzz/mutants.cc ${fuzz_sources})
  target_compile_options(sardonyx_mutants PRIVATE -O0)
  # This only tells the linter how to read the file.
  add_library(sardonyx_fuzzer_entry OBJECT EXCLUDE_FROM_ALL tests/fuzz/fuzzer.cc)
  target_include_directories(sardonyx_fuzzer_entry PRIVATE tests)
endif()
target_include_directories(${fuzz_program} PRIVATE tests)
target_link_libraries(${fuzz_program} PRIVATE sardonyx_engine)
