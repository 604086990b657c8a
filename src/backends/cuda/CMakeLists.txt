# Adds the CUDA backend to burnish_backends: for real GPUs, or for the tests' emulator.

file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
target_sources(burnish_backends PRIVATE ${host_sources} $<TARGET_OBJECTS:burnish_cuda_kernels>)
add_library(burnish_cuda_kernels OBJECT ${kernel_sources})
target_link_libraries(burnish_backends PUBLIC ${CMAKE_DL_LIBS})

if(BURNISH_CUDA STREQUAL "emulated")
  set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
  target_compile_options(burnish_cuda_kernels PRIVATE -Wno-unknown-pragmas ${BURNISH_KERNEL_OPTIONS})
  target_link_libraries(burnish_cuda_kernels PRIVATE burnish_emulator burnish_options)
  target_link_libraries(burnish_backends PUBLIC burnish_emulator)
  set(architectures "the emulator")
else()
  set_target_properties(burnish_cuda_kernels PROPERTIES UNITY_BUILD OFF)
  target_include_directories(burnish_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
  # Kernels call constexpr functions that the host shares.
  target_compile_options(burnish_cuda_kernels PRIVATE --expt-relaxed-constexpr -Xfatbin=-compress-all
    -Xptxas=--warn-on-spills $<$<BOOL:${BURNISH_WERROR}>:-Xptxas=--warning-as-error>)
  target_link_libraries(burnish_backends PUBLIC CUDA::cudart_static)
  list(JOIN CMAKE_CUDA_ARCHITECTURES ", sm_" architectures)
  string(REPLACE "-real" "" architectures "sm_${architectures}")
  find_file(BURNISH_NCCL_HEADER nccl.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH)
  target_compile_definitions(burnish_backends PRIVATE $<$<BOOL:${BURNISH_NCCL_HEADER}>:BURNISH_HAS_NCCL_HEADER>)
endif()
target_compile_definitions(burnish_backends PRIVATE
  BURNISH_GPU_ARCHITECTURES="${architectures}" BURNISH_CUDA_LIBRARY_FOLDER="${BURNISH_CUDA_LIBRARY_FOLDER}")
