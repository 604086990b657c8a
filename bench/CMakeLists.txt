find_package(benchmark REQUIRED)

add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE burnish_backends benchmark::benchmark)
# Or its ceiling would have no multiply-adds. A source's options come after those that the libraries pass on.
set_source_files_properties(kernel_bench.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

# It takes the CUDA backend's products without the rest, so the linker must drop their uncalled neighbours.
set(backends ${PROJECT_SOURCE_DIR}/src/backends)
add_executable(gpu_count gpu_count.cpp ${backends}/planned_gpu.cpp ${backends}/cuda/products.cpp ${backends}/cuda/weights.cpp)
target_include_directories(gpu_count PRIVATE ${PROJECT_SOURCE_DIR}/tests/cuda/emulator/include)
target_link_libraries(gpu_count PRIVATE burnish_train)
target_compile_options(gpu_count PRIVATE -O0 -ffunction-sections)
target_link_options(gpu_count PRIVATE LINKER:--gc-sections)
