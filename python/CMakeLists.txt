# The module burnish._native. The component `python` is what a wheel holds besides the Python sources.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS
  native/call.cpp native/images.cpp native/jobs.cpp native/membership.cpp native/model.cpp native/module.cpp
  native/rows.cpp native/text.cpp native/turns.cpp)
target_include_directories(_native PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(_native PRIVATE burnish_commands burnish_cluster)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)  # PyTorch may have loaded another CUDA runtime

# cuBLASLt and NCCL are looked for in NVIDIA's wheels too, which lie beside the package.
set(nvidia $ORIGIN/../nvidia/cu13/lib $ORIGIN/../nvidia/cublas/lib $ORIGIN/../nvidia/nccl/lib)
if(SKBUILD)
  set_target_properties(_native burnish PROPERTIES INSTALL_RPATH "${nvidia}")
  install(TARGETS _native burnish DESTINATION burnish COMPONENT python)
endif()
