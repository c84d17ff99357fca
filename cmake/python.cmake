find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS python/binding/*.cc)
# From Python 3.12 on, a wheel uses the stable ABI. pyproject.toml asks for that.
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(_core ${abi} NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
sardonyx_group_sources(_core)
# The name of nanobind's library depends on the ABI.
get_target_property(nanobind_library _core LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind-")
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD ${SARDONYX_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(_core PRIVATE python)
include(cmake/dlpack.cmake)
target_link_libraries(_core PRIVATE sardonyx Python::NumPy)
target_compile_definitions(_core PRIVATE SARDONYX_VERSION="${PROJECT_VERSION}"
                           SARDONYX_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
# A RUNPATH would hide the interpreter's own search path. In a conda environment the system's older C++ runtime would
# then be loaded, and PyTorch could no longer be imported.
foreach(target _core sardonyx)
  target_link_options(${target} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
endforeach()

if(SKBUILD)
  set_target_properties(_core PROPERTIES INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  install(TARGETS sardonyx _core LIBRARY DESTINATION sardonyx)
elseif(SARDONYX_SANITIZE)
  # It loads only with the sanitizer preloaded, so it must not replace the ordinary extension.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/sardonyx)
else()
  # Beside the Python sources, so that PYTHONPATH=python finds a working package.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/sardonyx)
endif()
