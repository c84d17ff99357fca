# A wheel holds only what python.cmake, c_api.cmake and re2.cmake install.
if(SKBUILD)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/sardonyx)
install(TARGETS sardonyx EXPORT sardonyx INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/sardonyx TYPE INCLUDE)
install(EXPORT sardonyx NAMESPACE sardonyx:: FILE sardonyx-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(sardonyx-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/sardonyx-config-version.cmake DESTINATION ${package_folder})
