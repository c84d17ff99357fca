cmake_minimum_required(VERSION 3.24)
project(c_api_examples LANGUAGES C CXX)

find_package(sardonyx REQUIRED)
# The headers are ONNX Runtime's own.
find_path(ONNXRUNTIME_HEADERS onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
include_directories(${ONNXRUNTIME_HEADERS})
link_libraries(sardonyx::onnxruntime)

add_executable(in_c in_c.c)
add_executable(in_cpp in_cpp.cc)
target_compile_features(in_cpp PRIVATE cxx_std_17)
