# The kernel tests alone, for a processor that an emulator stands in for. To keep the build short, only the
# kernels are optimised, and what those tests never reach is left out.
enable_testing()

set(googletest /usr/src/googletest/googletest CACHE PATH "GoogleTest's sources")
add_library(sardonyx_googletest OBJECT ${googletest}/src/gtest-all.cc ${googletest}/src/gtest_main.cc)
target_include_directories(sardonyx_googletest SYSTEM PUBLIC ${googletest}/include PRIVATE ${googletest})
target_compile_options(sardonyx_googletest PRIVATE -O0)

set(needed_sources ${engine_sources})
list(FILTER needed_sources EXCLUDE REGEX
     "/src/(gpu|observers|onnx|optimizer|providers|quantizer|session|tools|ops/(generation|random|signal|text|training))/")
file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/cpu/*.cc)
add_executable(sardonyx_kernel_tests ${test_sources} ${needed_sources}
               $<TARGET_PROPERTY:sardonyx_engine,INTERFACE_SOURCES>)
target_compile_definitions(sardonyx_kernel_tests PRIVATE SARDONYX_EMULATED)
target_compile_options(sardonyx_kernel_tests PRIVATE -O0)
target_include_directories(sardonyx_kernel_tests PRIVATE include src tests/cpp)
target_link_libraries(sardonyx_kernel_tests PRIVATE sardonyx_dependencies sardonyx_googletest)
sardonyx_precompile_headers(sardonyx_kernel_tests src/graph/graph.h src/ops/core/op.h)
sardonyx_group_sources(sardonyx_kernel_tests)
add_test(NAME sardonyx_kernel_tests COMMAND sardonyx_kernel_tests)
# The emulator's usual processor lacks dot products, which shows that nothing else needs them.
add_test(NAME sardonyx_dot_product_tests
         COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} -cpu cortex-a76 $<TARGET_FILE:sardonyx_kernel_tests>
                 --gtest_filter=Integers.*:MatMulNBits.*)
