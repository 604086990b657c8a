find_package(GTest REQUIRED)
include(GoogleTest)

add_library(burnish_test_support STATIC support/support.cpp)
target_include_directories(burnish_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(burnish_test_support PRIVATE BURNISH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(burnish_test_support PUBLIC burnish_base GTest::gmock GTest::gtest)

# burnish_test(MODULE [libraries...] [SOURCES files...]) makes MODULE_test, by default from the .cpp files below
# the current folder. These tests are of the CPU, so they are shown no GPU.
function(burnish_test module)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES")
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_executable(${module}_test ${arg_SOURCES})
  target_link_libraries(${module}_test PRIVATE burnish_${module} burnish_test_support GTest::gtest_main
    ${arg_UNPARSED_ARGUMENTS})
  target_compile_options(${module}_test PRIVATE ${BURNISH_TEST_OPTIONS})
  gtest_discover_tests(${module}_test TEST_PREFIX ${module}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    NO_PRETTY_VALUES PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
endfunction()

foreach(module IN LISTS BURNISH_MODULES)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${module}/CMakeLists.txt)
    add_subdirectory(${module})
  endif()
endforeach()

if(BURNISH_HAS_CUDA)
  add_subdirectory(cuda)
endif()
if(NOT BURNISH_SANITIZE)
  add_subdirectory(tools)
endif()

add_test(NAME layering COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}/src "-DMODULES=${BURNISH_MODULES}"
  -P ${CMAKE_CURRENT_SOURCE_DIR}/layering.cmake)
