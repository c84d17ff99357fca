# libsardonyx_cuda.so, which the engine loads on demand. CMake's own support for CUDA is not used: before 3.25.2
# it has no C++20, and it does not recognise the toolkit as pip installs it.

if(NOT SARDONYX_CUDA OR CMAKE_CROSSCOMPILING OR SARDONYX_SANITIZE)
  return()
endif()

# Leaves this file.
macro(sardonyx_forgo_cuda reason)
  if(NOT SARDONYX_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "SARDONYX_CUDA is ${SARDONYX_CUDA}, but ${reason}. Set CUDA_HOME to a toolkit of version "
                        "13 with cuDNN 9, or install requirements/cuda.txt with pip.")
  endif()
  message(STATUS "CUDAExecutionProvider is left out, because ${reason}")
  return()
endmacro()

set(pip_roots)
if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                  OUTPUT_VARIABLE pip_folders ERROR_QUIET)
  foreach(folder IN LISTS pip_folders)
    list(APPEND pip_roots ${folder}/cu13 ${folder}/cudnn)
  endforeach()
endif()

find_program(SARDONYX_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda ${pip_roots} PATH_SUFFIXES bin)
if(NOT SARDONYX_NVCC)
  sardonyx_forgo_cuda("nvcc was not found")
endif()
file(REAL_PATH ${SARDONYX_NVCC} nvcc)
list(APPEND nvcc -ccbin ${CMAKE_CXX_COMPILER} -std=c++20)

execute_process(COMMAND ${nvcc} -v -x cu -E -Xcompiler -dM /dev/null OUTPUT_VARIABLE macros ERROR_VARIABLE log
                RESULT_VARIABLE failed)
if(failed)
  sardonyx_forgo_cuda("${SARDONYX_NVCC} does not work with ${CMAKE_CXX_COMPILER}")
elseif(NOT macros MATCHES "#define CUDART_VERSION 13")
  sardonyx_forgo_cuda("${SARDONYX_NVCC} is not of CUDA 13")
endif()
string(REGEX MATCH " TOP=([^\n]*)" toolkit "${log}")
cmake_path(SET toolkit NORMALIZE "${CMAKE_MATCH_1}")

# pip's packages have no links without the version.
set(cuda_headers)
set(cuda_libraries)
foreach(file cuda_runtime_api.h cublasLt.h cudnn.h libcudart_static.a libcublasLt.so.13 libcudnn.so.9)
  string(MAKE_C_IDENTIFIER SARDONYX_${file} found)
  if(file MATCHES "\\.h$")
    find_path(${found} ${file} HINTS ${toolkit} ${pip_roots} PATH_SUFFIXES include)
    list(APPEND cuda_headers ${${found}})
  else()
    find_library(${found} ${file} HINTS ${toolkit} ${pip_roots} PATH_SUFFIXES lib64 lib)
    list(APPEND cuda_libraries ${${found}})
  endif()
  if(NOT ${found})
    sardonyx_forgo_cuda("${file} was not found")
  endif()
endforeach()

# Machine code serves later GPUs of its generation too, except those in Jetsons. They, and later generations,
# compile the newest PTX that they can. Blackwell's code is made from Hopper's PTX, which spares two compilations.
set(images -gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=[sm_80,compute_80]
           -gencode arch=compute_90,code=[sm_90,sm_100,sm_120,compute_90])
set(kernels ${PROJECT_BINARY_DIR}/cuda_kernels.o)
add_custom_command(
  OUTPUT ${kernels}
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${nvcc} -O2 -I${PROJECT_SOURCE_DIR}/src ${images} --threads 0
          -Xcompiler -fPIC,-fvisibility=hidden,-Wall,-Wextra
          $<$<BOOL:${SARDONYX_WERROR}>:--Werror=all-warnings> -MD -MF ${kernels}.d
          -c ${PROJECT_SOURCE_DIR}/src/cuda/launch.cu -o ${kernels}
  DEPENDS src/cuda/launch.cu
  DEPFILE ${kernels}.d
  COMMENT "Building the CUDA kernels"
  COMMAND_EXPAND_LISTS VERBATIM)

file(GLOB cuda_sources CONFIGURE_DEPENDS src/cuda/*.cc)
list(POP_FRONT cuda_libraries cuda_runtime)
add_library(sardonyx_cuda_host OBJECT ${cuda_sources})
sardonyx_group_sources(sardonyx_cuda_host)
target_include_directories(sardonyx_cuda_host PUBLIC include src)
target_include_directories(sardonyx_cuda_host SYSTEM PUBLIC ${cuda_headers})
target_link_libraries(sardonyx_cuda_host PUBLIC ${cuda_libraries} Threads::Threads)

add_library(sardonyx_cuda MODULE ${kernels})
target_link_libraries(sardonyx_cuda PRIVATE sardonyx_cuda_host ${cuda_runtime} ${CMAKE_DL_LIBS} rt)
target_link_options(sardonyx_cuda PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/cuda/exports.map)
# In a wheel, NVIDIA's packages lie beside ours. Then come the folders that it was built with.
list(TRANSFORM cuda_libraries REPLACE "/[^/]+$" "" OUTPUT_VARIABLE cuda_folders)
set_target_properties(
  sardonyx_cuda PROPERTIES BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../nvidia/cudnn/lib;$ORIGIN/../nvidia/cu13/lib;${cuda_folders};/usr/local/cuda/lib64")

if(TARGET _core)
  add_dependencies(_core sardonyx_cuda)
endif()
if(SKBUILD)
  install(TARGETS sardonyx_cuda LIBRARY DESTINATION sardonyx)
else()
  install(TARGETS sardonyx_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

# These bring a CUDA runtime of their own, so that they need no GPU.
if(SARDONYX_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB cuda_test_sources CONFIGURE_DEPENDS tests/cuda/*.cc)
  add_executable(sardonyx_cuda_tests ${cuda_test_sources})
  target_compile_options(sardonyx_cuda_tests PRIVATE -O0)
  target_link_libraries(sardonyx_cuda_tests PRIVATE sardonyx_cuda_host GTest::gtest_main ${CMAKE_DL_LIBS})
endif()
