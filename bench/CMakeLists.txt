find_package(benchmark REQUIRED)

add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE burnish_backends benchmark::benchmark)
# Or its ceiling would have no multiply-adds. A source's options come after those that the libraries pass on.
set_source_files_properties(kernel_bench.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

# It takes the CUDA backend's choice of kernels without the rest, so the linker must drop their uncalled neighbours.
set(cuda ${PROJECT_SOURCE_DIR}/src/backends/cuda)
set(dispatchers attention_by_key_head.cu attention_by_row.cu decoding_product.cu nf4_product.cu)
list(TRANSFORM dispatchers PREPEND ${cuda}/kernels/)
set_source_files_properties(${dispatchers} PROPERTIES LANGUAGE CXX)
add_executable(gpu_count gpu/count.cpp gpu/counting_gpu.cpp ${cuda}/../planned_gpu.cpp ${cuda}/products.cpp
  ${cuda}/lora_products.cpp ${cuda}/weights.cpp ${dispatchers})
target_include_directories(gpu_count PRIVATE ${PROJECT_SOURCE_DIR}/tests/cuda/emulator/include ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(gpu_count PRIVATE burnish_generate burnish_train)
target_compile_options(gpu_count PRIVATE -O0 -ffunction-sections -Wno-unknown-pragmas)
target_link_options(gpu_count PRIVATE LINKER:--gc-sections)
