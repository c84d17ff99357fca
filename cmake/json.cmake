# nlohmann-json, which only the profiler's two files include.

# The kernel tests that an emulator runs have no profiler.
if(SARDONYX_TESTS AND CMAKE_CROSSCOMPILING)
  return()
endif()

sardonyx_find_headers(json_headers json nlohmann/json.hpp nlohmann-json3-dev https://github.com/nlohmann/json v3.11.2 include)
sardonyx_show_headers(${json_headers} src/observers/counters_file.cc src/observers/trace_format.cc)
