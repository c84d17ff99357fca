# RE2, from the system or else from a pinned release. Only one file includes it, so only that one gets its headers.

# The kernel tests that an emulator runs have no operators on text.
if(SARDONYX_TESTS AND CMAKE_CROSSCOMPILING)
  return()
endif()

find_path(re2_INCLUDE_DIR re2/re2.h)
find_library(re2_LIBRARY re2)
if(re2_INCLUDE_DIR AND re2_LIBRARY)
  set(re2_headers ${re2_INCLUDE_DIR})
  target_link_libraries(sardonyx_engine PRIVATE ${re2_LIBRARY})
else()
  # Later releases would bring Abseil with them.
  sardonyx_download(re2 libre2-dev https://github.com/google/re2 2022-06-01 re2_headers)
  file(GLOB re2_sources ${re2_headers}/re2/*.cc)
  add_library(sardonyx_re2 STATIC ${re2_sources} ${re2_headers}/util/rune.cc ${re2_headers}/util/strutil.cc)
  target_include_directories(sardonyx_re2 PRIVATE ${re2_headers})
  target_compile_definitions(sardonyx_re2 PRIVATE NDEBUG)
  target_compile_options(sardonyx_re2 PRIVATE -w)
  target_link_libraries(sardonyx_engine PRIVATE sardonyx_re2)
endif()
sardonyx_show_headers(${re2_headers} src/ops/text/regex.cc)

# Debian's archive cannot go into a shared library, so a wheel carries the system's shared RE2, and Abseil if that
# uses it. utf8proc travels in the same way. They are found through the extension's search path.
if(SKBUILD AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES LIBRARIES $<TARGET_FILE:sardonyx> RESOLVED_DEPENDENCIES_VAR libraries
         PRE_INCLUDE_REGEXES "^lib(re2|absl|utf8proc)" PRE_EXCLUDE_REGEXES ".")
    foreach(library IN LISTS libraries)
      get_filename_component(name "${library}" NAME)
      get_filename_component(file "${library}" REALPATH)
      file(INSTALL "${file}" DESTINATION "${CMAKE_INSTALL_PREFIX}/sardonyx" RENAME ${name})
    endforeach()
  ]])
endif()
