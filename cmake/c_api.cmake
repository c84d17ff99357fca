# libonnxruntime.so.1, which offers ONNX Runtime's C API over the public C++ API, and the two small libraries
# that lead programs to it.

file(GLOB c_api_sources CONFIGURE_DEPENDS src/c_api/*.cc src/c_api/custom/*.cc)
add_library(sardonyx_c_api OBJECT ${c_api_sources})
target_include_directories(sardonyx_c_api PUBLIC src)
target_link_libraries(sardonyx_c_api PUBLIC sardonyx PRIVATE sardonyx_dependencies)
target_compile_definitions(sardonyx_c_api PRIVATE SARDONYX_VERSION="${PROJECT_VERSION}")
# These are hundreds of short functions that only hand work on.
target_compile_options(sardonyx_c_api PRIVATE $<$<CONFIG:Release>:-Os>)
sardonyx_group_sources(sardonyx_c_api)

add_library(onnxruntime SHARED)
target_link_libraries(onnxruntime PRIVATE sardonyx_c_api)
# Threads of the engine may outlive a caller's dlclose.
target_link_options(onnxruntime PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/c_api/exports.map
                    LINKER:-z,nodelete LINKER:--disable-new-dtags)
# A wheel cannot hold the links that SOVERSION would make.
set_target_properties(onnxruntime PROPERTIES SUFFIX .so.1 INSTALL_RPATH "$ORIGIN/..")

add_library(sardonyx_redirect MODULE src/c_api/loader/redirect.cc)
target_include_directories(sardonyx_redirect PRIVATE include)
target_link_options(sardonyx_redirect PRIVATE LINKER:--as-needed)
add_dependencies(sardonyx_redirect onnxruntime)

if(NOT SKBUILD)
  # In a folder of their own, since on the loader's path they would replace ONNX Runtime for every program.
  set(c_api_folder ${CMAKE_INSTALL_LIBDIR}/sardonyx)
  install(TARGETS onnxruntime EXPORT sardonyx LIBRARY DESTINATION ${c_api_folder})
  install(TARGETS sardonyx_redirect LIBRARY DESTINATION ${c_api_folder})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
  file(CREATE_LINK libonnxruntime.so.1 ${PROJECT_BINARY_DIR}/links/libonnxruntime.so SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/links/libonnxruntime.so DESTINATION ${c_api_folder})
endif()

if(SARDONYX_PYTHON AND NOT SARDONYX_SANITIZE)
  add_library(sardonyx_forward MODULE src/c_api/loader/forward.cc)
  target_link_libraries(sardonyx_forward PRIVATE onnxruntime)
  target_link_options(sardonyx_forward PRIVATE LINKER:--no-as-needed LINKER:--disable-new-dtags)
  # The first path leads from its own place, and the second from that of its copy in a stand-in package.
  set_target_properties(sardonyx_forward PROPERTIES OUTPUT_NAME onnxruntime
                        INSTALL_RPATH "$ORIGIN/../../../../capi;$ORIGIN/../../sardonyx/capi")
  add_dependencies(sardonyx_forward sardonyx_redirect)
  set(stub_folder sardonyx/compat/_stub/onnxruntime/capi)
  if(SKBUILD)
    # After a redirection, the engine inherits no useful path to the libraries that lie beside it.
    set_target_properties(sardonyx PROPERTIES INSTALL_RPATH $ORIGIN)
    install(TARGETS onnxruntime sardonyx_redirect LIBRARY DESTINATION sardonyx/capi)
    install(TARGETS sardonyx_forward LIBRARY DESTINATION ${stub_folder})
  else()
    set(package ${PROJECT_SOURCE_DIR}/python)
    set_target_properties(onnxruntime sardonyx_redirect PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package}/sardonyx/capi)
    set_target_properties(sardonyx_forward PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package}/${stub_folder})
  endif()
endif()

if(SARDONYX_TESTS AND NOT CMAKE_CROSSCOMPILING)
  add_executable(sardonyx_slots tests/c_api/list_slots.cc)
  target_link_libraries(sardonyx_slots PRIVATE sardonyx_c_api)
endif()
