# Looks for nvcc, and sets BURNISH_HAS_CUDA. Without a toolkit that works, the program is built for the CPU alone.

set(BURNISH_CUDA auto CACHE STRING "auto, on (fail without a toolkit), off, or emulated (for the tests)")
set(BURNISH_GPUS all CACHE STRING "all, native (this machine's GPUs), native-or-all, or architectures such as 75;87")
set(BURNISH_HAS_CUDA OFF)

if(BURNISH_CUDA STREQUAL "emulated")
  set(BURNISH_HAS_CUDA ON)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/cuda/emulator)
endif()
if(NOT BURNISH_CUDA MATCHES "^(auto|on)$")
  return()
endif()

macro(go_without_cuda reason)
  if(BURNISH_CUDA STREQUAL "on")
    message(FATAL_ERROR "No CUDA backend: ${reason}")
  endif()
  message(STATUS "No CUDA backend: ${reason}")
  return()
endmacro()

# JetPack and NVIDIA's packages leave nvcc off the path.
find_program(BURNISH_NVCC NAMES $ENV{CUDACXX} nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES bin)
if(NOT BURNISH_NVCC)
  go_without_cuda("nvcc was not found. CUDACXX can name it")
endif()

# An nvcc may be too old for C++20, or for the host's compiler, or come without cuBLAS's headers.
set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe.cu)
file(WRITE ${probe} "#include <cublasLt.h>\n#include <span>\n#if __cplusplus < 202002\n#error C++20 needs CUDA 12\n#endif\n")
if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
if(DEFINED ENV{CUDAHOSTCXX})
  set(CMAKE_CUDA_HOST_COMPILER $ENV{CUDAHOSTCXX})
endif()
if(NOT BURNISH_NVCC_WORKS STREQUAL BURNISH_NVCC)
  execute_process(COMMAND ${BURNISH_NVCC} -ccbin ${CMAKE_CUDA_HOST_COMPILER} -std=c++20 -c ${probe} -o ${probe}.o
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(failed)
    string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" complaint "${complaint}")
    go_without_cuda("${BURNISH_NVCC} cannot build it (${complaint}). CUDAHOSTCXX can name an older compiler")
  endif()
  set(BURNISH_NVCC_WORKS ${BURNISH_NVCC} CACHE INTERNAL "")
endif()

set(wanted ${BURNISH_GPUS})
if(wanted MATCHES "^native")
  get_filename_component(tools ${BURNISH_NVCC} REALPATH)
  get_filename_component(tools ${tools} DIRECTORY)
  execute_process(COMMAND ${tools}/__nvcc_device_query OUTPUT_VARIABLE found RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+" wanted "${found}")
  if((failed OR NOT wanted) AND BURNISH_GPUS STREQUAL "native-or-all")
    set(wanted all)
  elseif(failed OR NOT wanted)
    set(wanted 80)  # with no GPU here, any one keeps the backend compiling
  endif()
endif()
if(wanted STREQUAL "all")
  set(wanted 75 80 86 87 89 90 120)
endif()

# Machine code only: a driver would compile PTX at run time.
execute_process(COMMAND ${BURNISH_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
string(REGEX MATCHALL "[0-9]+" wanted "${wanted}")
list(REMOVE_DUPLICATES wanted)
set(CMAKE_CUDA_ARCHITECTURES "")
foreach(architecture IN LISTS wanted)
  if(architecture GREATER_EQUAL 75 AND known MATCHES "sm_${architecture}(\n|$)")
    list(APPEND CMAKE_CUDA_ARCHITECTURES ${architecture}-real)
  endif()
endforeach()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  go_without_cuda("GPUs '${wanted}' are older than 75, or newer than ${BURNISH_NVCC}")
endif()

set(CMAKE_CUDA_COMPILER ${BURNISH_NVCC})
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# Named where it is used, so that only that links it. Not before, or CMake 3.22's test of the compiler fails.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # which CMake knows only from 3.25.2
find_package(CUDAToolkit REQUIRED)
set(BURNISH_CUDA_LIBRARY_FOLDER ${CUDAToolkit_LIBRARY_DIR} CACHE STRING "A further place to look for cuBLAS at run time")
set(BURNISH_HAS_CUDA ON)
