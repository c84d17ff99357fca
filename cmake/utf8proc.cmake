# utf8proc, from the system or else from a pinned release. Only two files include it, so only they get its header.

# The kernel tests that an emulator runs have no operators on text.
if(SARDONYX_TESTS AND CMAKE_CROSSCOMPILING)
  return()
endif()

find_path(utf8proc_INCLUDE_DIR utf8proc.h)
find_library(utf8proc_LIBRARY utf8proc)
if(utf8proc_INCLUDE_DIR AND utf8proc_LIBRARY)
  set(utf8proc_headers ${utf8proc_INCLUDE_DIR})
  target_link_libraries(sardonyx_engine PRIVATE ${utf8proc_LIBRARY})
else()
  sardonyx_download(utf8proc libutf8proc-dev https://github.com/JuliaStrings/utf8proc v2.8.0 utf8proc_headers)
  enable_language(C)
  add_library(sardonyx_utf8proc STATIC ${utf8proc_headers}/utf8proc.c)
  set_target_properties(sardonyx_utf8proc PROPERTIES C_VISIBILITY_PRESET hidden)
  target_compile_definitions(sardonyx_utf8proc PRIVATE UTF8PROC_STATIC)
  target_compile_options(sardonyx_utf8proc PRIVATE -w)
  target_link_libraries(sardonyx_engine PRIVATE sardonyx_utf8proc)
endif()
sardonyx_show_headers(${utf8proc_headers} src/ops/text/unicode.cc src/session/logger.cc)
