# Compiles neighbouring files as one, so that the headers and templates that they share are compiled once.
#
# Files in one group see each other's private names, which could clash or, worse, win a choice among overloads.
# So a file joins a group only if it mentions none of the private names of the files before it there. The groups
# are formed when CMake runs, and the sources are written as if each were compiled alone.

# What a file's unnamed namespaces declare. clang-format starts each such declaration in the first column.
function(sardonyx_private_names code result)
  string(REGEX REPLACE "\n [^\n]*" "" code "${code}")
  string(REGEX MATCHALL "[^\n]+" lines "${code}")
  set(names)
  set(is_private OFF)
  foreach(line IN LISTS lines)
    if(line MATCHES "^namespace {")
      set(is_private ON)
    elseif(line STREQUAL "end of private names")
      set(is_private OFF)
    elseif((is_private OR line MATCHES "^static ") AND NOT line MATCHES "^(template <[^(]*$|static_assert|using namespace|#)")
      string(REGEX REPLACE " final| : .*|alignas\\([^)]*\\)|<[^<>]*>" "" line "${line}")
      if(line MATCHES "([A-Za-z_][A-Za-z0-9_]*) ?([({=]|$)")
        list(APPEND names ${CMAKE_MATCH_1})
      endif()
    endif()
  endforeach()
  list(REMOVE_ITEM names kRegistration TEST TEST_F)
  set(${result} ${names} PARENT_SCOPE)
endfunction()

# A file's text without its comments and strings, or the characters that would split a CMake list.
function(sardonyx_read_code source result)
  file(READ ${source} code)
  string(REGEX REPLACE "\n}  // namespace\n" "\nend of private names\n" code "${code}")
  string(REGEX REPLACE "//[^\n]*|\"[^\"\n]*\"|\\[\\[[^]]*\\]\\]" "" code "${code}")
  string(REGEX REPLACE "[][;\\]" "=" code "${code}")
  set(${result} "${code}" PARENT_SCOPE)
endfunction()

# A private name that a header of the same layer declares could meet that header in a group that spans folders.
file(GLOB_RECURSE engine_headers RELATIVE ${PROJECT_SOURCE_DIR} src/*.h)
foreach(header IN LISTS engine_headers)
  sardonyx_read_code(${PROJECT_SOURCE_DIR}/${header} code)
  sardonyx_private_names("namespace {\n${code}" names)
  string(REGEX MATCH "^src/[^/]+" layer ${header})
  list(APPEND SARDONYX_NAMES_IN_${layer} ${names})
endforeach()

# The files of any folders that follow the target are grouped only with each other.
function(sardonyx_group_sources target)
  if(NOT SARDONYX_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP UNITY_BUILD_UNIQUE_ID SARDONYX_FILE)
  # Files that register operators or rules all call the object that does so kRegistration.
  target_compile_definitions(${target} PRIVATE kRegistration=SARDONYX_FILE)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC takes an included source for a header, where this warning would have a point.
    target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
    # Its budgets are made for smaller units: it would stop inlining early, and collect its garbage too often.
    target_compile_options(${target} PRIVATE --param=inline-unit-growth=100 --param=ggc-min-heapsize=262144)
  endif()

  # Larger groups would save little more, and would leave cores idle.
  set(most_group_letters 160000)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  foreach(source IN LISTS sources)
    sardonyx_read_code(${source} code)
    # A macro would outlive its file, and so would a using-directive unless the whole group has it.
    if(code MATCHES "(^|\n)#define")
      continue()
    endif()
    string(REGEX MATCHALL "\nusing namespace [a-z_:]+" directives "${code}")
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(REGEX MATCH "^[^/]+(/[^/]+)?" neighbourhood ${folder})
    if(folder IN_LIST ARGN)
      set(neighbourhood ${folder})
    endif()
    sardonyx_private_names("${code}" names)
    foreach(name IN LISTS names)
      if(name IN_LIST SARDONYX_NAMES_IN_${neighbourhood})
        set(neighbourhood ${folder})
      endif()
    endforeach()
    string(MAKE_C_IDENTIFIER "${neighbourhood}${directives}" family)

    set(index 0)
    while(NOT "${private_${family}_${index}}" STREQUAL "")
      list(JOIN private_${family}_${index} "|" taken)
      if(letters_${family}_${index} LESS most_group_letters AND NOT code MATCHES "[^A-Za-z0-9_.](${taken})[^A-Za-z0-9_]")
        break()
      endif()
      math(EXPR index "${index} + 1")
    endwhile()
    list(APPEND private_${family}_${index} ${names})
    string(LENGTH "${code}" letters)
    math(EXPR letters_${family}_${index} "0${letters_${family}_${index}} + ${letters}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${family}_${index})
  endforeach()
endfunction()
