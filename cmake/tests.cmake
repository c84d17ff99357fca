find_package(GTest REQUIRED)
enable_testing()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cc)
add_executable(sardonyx_tests ${test_sources})
# Tests spend their time in the engine, so optimising their own code would only lengthen the build.
target_compile_options(sardonyx_tests PRIVATE -O0)
target_include_directories(sardonyx_tests PRIVATE tests/cpp)
target_link_libraries(sardonyx_tests PRIVATE sardonyx_engine GTest::gtest_main)
sardonyx_precompile_headers(sardonyx_tests <gtest/gtest.h>)
sardonyx_group_sources(sardonyx_tests)
add_test(NAME sardonyx_tests COMMAND sardonyx_tests)
file(GLOB session_tests tests/cpp/session/*.cc)
set_source_files_properties(${session_tests} PROPERTIES COMPILE_DEFINITIONS
                            SARDONYX_EXAMPLES="${PROJECT_SOURCE_DIR}/python/sardonyx/datasets")

# The other tests would show ThreadSanitizer little, and take it minutes.
if(SARDONYX_SANITIZE STREQUAL "thread")
  add_executable(sardonyx_thread_tests tests/cpp/base/thread_pool_test.cc tests/cpp/session/concurrent_runs_test.cc)
  target_link_libraries(sardonyx_thread_tests PRIVATE sardonyx_engine GTest::gtest_main)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_executable(gemm_limit EXCLUDE_FROM_ALL benchmarks/gemm_limit.cc)
  target_link_libraries(gemm_limit PRIVATE sardonyx_engine)
endif()

add_executable(many_cores EXCLUDE_FROM_ALL benchmarks/simulation/many_cores.cc benchmarks/simulation/simulated_workers.cc)
target_link_libraries(many_cores PRIVATE sardonyx_engine)

# Stands in for libsardonyx_cuda.so. The sanitizers cannot follow its switching of stacks.
if(NOT SARDONYX_SANITIZE)
  file(GLOB emulator_sources CONFIGURE_DEPENDS tests/emulator/*.cc)
  add_library(sardonyx_emulator MODULE ${emulator_sources})
  target_compile_options(sardonyx_emulator PRIVATE -O1 -fno-strict-aliasing -U_FORTIFY_SOURCE)
  target_include_directories(sardonyx_emulator PRIVATE include src tests)
  target_link_libraries(sardonyx_emulator PRIVATE sardonyx_dependencies)
endif()

# Its test builds it against the installed package. This only tells the linter how to read it.
add_library(sardonyx_example OBJECT EXCLUDE_FROM_ALL examples/cpp/run_model.cc)
target_link_libraries(sardonyx_example PRIVATE sardonyx)
