find_package(benchmark REQUIRED)

add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE burnish_backends benchmark::benchmark)
# Or its ceiling would have no multiply-adds. A source's options come after those that the libraries pass on.
set_source_files_properties(kernel_bench.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
