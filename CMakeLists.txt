cmake_minimum_required(VERSION 3.24)
project(sardonyx VERSION 0.1.0 DESCRIPTION "An ONNX inference runtime" LANGUAGES CXX)

option(SARDONYX_PYTHON "Build the Python extension" OFF)
option(SARDONYX_TESTS "Build the C++ tests" OFF)
option(SARDONYX_WERROR "Treat warnings as errors" OFF)
set(SARDONYX_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)

# An object library, because operators register themselves and an archive would drop them.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER engine_sources EXCLUDE REGEX "/src/cpu/kernels/")
add_library(sardonyx_engine OBJECT ${engine_sources})
target_include_directories(sardonyx_engine PUBLIC include src)
target_link_libraries(sardonyx_engine PUBLIC sardonyx_dependencies)
include(cmake/kernels.cmake)

add_library(sardonyx SHARED)
add_library(sardonyx::sardonyx ALIAS sardonyx)
target_link_libraries(sardonyx PRIVATE sardonyx_engine)
target_include_directories(sardonyx PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(sardonyx PUBLIC cxx_std_20)

include(cmake/install.cmake)
if(SARDONYX_PYTHON)
  include(cmake/python.cmake)
endif()
if(SARDONYX_TESTS AND CMAKE_CROSSCOMPILING)
  include(cmake/emulated_tests.cmake)
elseif(SARDONYX_TESTS)
  include(cmake/tests.cmake)
endif()
