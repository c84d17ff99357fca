# The vector kernels are compiled once for each instruction set. Highway marks each function with its target,
# so no compiler flag lets those instructions into code that is shared with the rest of the library.
# Its assertions are off in every kind of build, since they would need its library.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(isas avx512:HWY_AVX3 avx2:HWY_AVX2 baseline:HWY_SSSE3)
  set(byte_dot_isas avx512_vnni:HWY_AVX3 avx2_vnni:HWY_AVX2)
  set(bfloat16_isas avx512_bf16:HWY_AVX3)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(isas neon:HWY_NEON baseline:HWY_BASELINE_SCALAR)
  set(byte_dot_isas neon_dot:HWY_NEON)
else()
  set(isas baseline:HWY_BASELINE_SCALAR)
endif()

file(GLOB_RECURSE common_sources CONFIGURE_DEPENDS src/cpu/kernels/*.cc)
list(FILTER common_sources EXCLUDE REGEX "/kernels/(integer|bfloat16)/[^/]*$")
file(GLOB integer_sources CONFIGURE_DEPENDS src/cpu/kernels/integer/*.cc)
file(GLOB bfloat16_sources CONFIGURE_DEPENDS src/cpu/kernels/bfloat16/*.cc)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Interleaves independent chains of a long polynomial, which the processor's window is too short to do.
  set_source_files_properties(src/cpu/kernels/float/elementwise.cc src/cpu/kernels/float/reductions.cc
                              src/cpu/kernels/numbers/softmax.cc
                              PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()

# Each entry is a namespace and a target of Highway's. The other arguments are the sources.
function(sardonyx_add_kernels entries)
  foreach(entry IN LISTS entries)
    string(REPLACE ":" ";" entry ${entry})
    list(GET entry 0 isa)
    list(GET entry 1 highway_target)
    string(TOUPPER ${isa} upper_isa)
    add_library(sardonyx_kernels_${isa} OBJECT ${ARGN})
    target_include_directories(sardonyx_kernels_${isa} PRIVATE include src)
    target_link_libraries(sardonyx_kernels_${isa} PRIVATE sardonyx_dependencies)
    target_compile_definitions(sardonyx_kernels_${isa} PRIVATE SARDONYX_ISA=${isa} SARDONYX_${upper_isa}
                               HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=${highway_target}
                               HWY_DISABLE_PCLMUL_AES HWY_IS_DEBUG_BUILD=0)
    # Parsing the intrinsics takes longer than compiling most kernels. A file has one group for all targets,
    # and some targets have only the integer kernels.
    sardonyx_group_sources(sardonyx_kernels_${isa} src/cpu/kernels/integer)
    target_sources(sardonyx_engine INTERFACE $<TARGET_OBJECTS:sardonyx_kernels_${isa}>)
  endforeach()
endfunction()

sardonyx_add_kernels("${isas}" ${common_sources} ${integer_sources})
# An extension compiles again only the kernels that gain by it.
sardonyx_add_kernels("${byte_dot_isas}" ${integer_sources})
sardonyx_add_kernels("${bfloat16_isas}" ${bfloat16_sources})
