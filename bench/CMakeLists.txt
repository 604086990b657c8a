find_package(benchmark REQUIRED)

add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE burnish_backends benchmark::benchmark)
target_compile_options(kernel_bench PRIVATE -ffp-contract=fast)  # or its ceiling would have no multiply-adds
