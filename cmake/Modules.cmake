# How a folder of sources becomes a target.

add_library(burnish_options INTERFACE)
target_include_directories(burnish_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(burnish_options INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-psabi
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>  # GCC 12 reports overlaps inside std::string that cannot happen
  -ffp-contract=off  # a product is fused only where the source says so, which keeps results repeatable
  $<$<BOOL:${BURNISH_WERROR}>:-Werror>)
if(BURNISH_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(burnish_options INTERFACE ${sanitizers} -fno-omit-frame-pointer)
  target_compile_definitions(burnish_options INTERFACE _GLIBCXX_ASSERTIONS)
  target_link_options(burnish_options INTERFACE ${sanitizers})
endif()
if(BURNISH_FUZZ)
  target_compile_options(burnish_options INTERFACE -fsanitize=fuzzer-no-link)
endif()

# The sanitizers' build is hardly optimized, to be quick to compile. Kernels would then be too slow to test.
set(BURNISH_KERNEL_OPTIONS $<$<BOOL:${BURNISH_SANITIZE}>:-O1>)
if(BURNISH_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Checks made by a call, not inline, compile faster; so does a compiler that seldom collects its garbage.
  add_compile_options(--param=asan-instrumentation-with-call-threshold=0 --param=ggc-min-heapsize=786432)
  list(APPEND BURNISH_KERNEL_OPTIONS --param=asan-instrumentation-with-call-threshold=7000)
endif()

# Tests spend their time in the library, or compiling.
set(BURNISH_TEST_OPTIONS -O0)

# burnish_module(NAME [PUBLIC libraries...] [PRIVATE libraries...] [EXCLUDE regex])
# Makes the static library burnish_NAME from the .cpp files below the current folder.
function(burnish_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCLUDE" "PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  add_library(burnish_${name} STATIC ${sources})
  target_link_libraries(burnish_${name} PUBLIC burnish_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Gives a module "code_digest.inc", a hash of the other arguments' sources. What it caches on disk is keyed by
# that too, so that no change to the code can leave stale results in use.
function(burnish_code_digest name)
  set(code "")
  foreach(module IN LISTS ARGN)
    file(GLOB_RECURSE files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${module}/*.cpp ${PROJECT_SOURCE_DIR}/src/${module}/*.h)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
    foreach(file IN LISTS files)
      file(SHA256 ${file} digest)
      string(APPEND code ${digest})
    endforeach()
  endforeach()
  string(SHA256 code ${code})
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/code_digest.inc CONTENT "\"@code@\"\n" @ONLY)
  target_include_directories(burnish_${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
