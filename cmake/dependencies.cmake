include(FetchContent)

find_package(Threads REQUIRED)
add_library(sardonyx_dependencies INTERFACE)
target_link_libraries(sardonyx_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# Fetches a release, without running its own CMake files, and sets `result` to its folder.
function(sardonyx_download name debian_package repository tag result)
  message(WARNING "${name} was not found, so its release ${tag} will be downloaded. "
                  "Without a network, install the package ${debian_package} instead.")
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON GIT_SUBMODULES ""
                       SOURCE_SUBDIR sources-only)
  FetchContent_MakeAvailable(${name})
  set(${result} ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# Sets `result` to the folder of a library's headers, from the system or else from a pinned release.
function(sardonyx_find_headers result name header debian_package repository tag folder)
  find_path(${name}_INCLUDE_DIR ${header})
  set(include_dir ${${name}_INCLUDE_DIR})
  if(NOT include_dir)
    sardonyx_download(${name} ${debian_package} ${repository} ${tag} sources)
    set(include_dir ${sources}/${folder})
  endif()
  set(${result} ${include_dir} PARENT_SCOPE)
endfunction()

# Gives every source those headers. Nothing of the library is linked.
function(sardonyx_use_headers)
  sardonyx_find_headers(include_dir ${ARGV})
  target_include_directories(sardonyx_dependencies SYSTEM INTERFACE ${include_dir})
endfunction()

# Gives a folder of headers to just the sources that follow it.
function(sardonyx_show_headers include_dir)
  # Naming a folder of the compiler's own would change their order, and hide the C library from the C++ one.
  if(NOT include_dir IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    set_property(SOURCE ${ARGN} APPEND PROPERTY INCLUDE_DIRECTORIES ${include_dir})
  endif()
endfunction()

sardonyx_use_headers(highway hwy/highway.h libhwy-dev https://github.com/google/highway 1.0.3 .)
sardonyx_use_headers(protozero protozero/pbf_reader.hpp libprotozero-dev https://github.com/mapbox/protozero v1.7.1 include)
sardonyx_use_headers(fmt fmt/format.h libfmt-dev https://github.com/fmtlib/fmt 9.1.0 include)
