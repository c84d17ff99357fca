# Finds dlpack.h of version 1.1 or later, which added the narrow float types. Debian 12's libdlpack-dev is too old.

find_path(system_dlpack dlpack/dlpack.h NO_CACHE)
# pip installs apache-tvm-ffi for the build. It has DLPack's header as it is, and nothing else of it is used.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('tvm_ffi').origin)"
                OUTPUT_VARIABLE tvm_ffi_module OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
get_filename_component(tvm_ffi_folder "${tvm_ffi_module}" DIRECTORY)

set(dlpack_headers)
foreach(folder IN ITEMS "${system_dlpack}" "${tvm_ffi_folder}/include")
  if(EXISTS "${folder}/dlpack/dlpack.h")
    file(STRINGS "${folder}/dlpack/dlpack.h" newest_name REGEX "DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED")
    if(newest_name)
      set(dlpack_headers "${folder}")
      break()
    endif()
  endif()
endforeach()
if(NOT dlpack_headers)
  sardonyx_download(dlpack "apache-tvm-ffi with pip" https://github.com/dmlc/dlpack v1.1 dlpack_sources)
  set(dlpack_headers "${dlpack_sources}/include")
endif()
set_source_files_properties(python/binding/dlpack.cc PROPERTIES INCLUDE_DIRECTORIES "${dlpack_headers}")
