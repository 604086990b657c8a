# The operations' tests, which the CUDA backend's program runs too.
add_library(burnish_operation_tests OBJECT experts_test.cpp harness.cpp images_test.cpp operations_test.cpp
  recurrences_test.cpp reference.cpp reference_experts.cpp reference_recurrences.cpp)
target_link_libraries(burnish_operation_tests PUBLIC burnish_backends burnish_test_support)
target_compile_options(burnish_operation_tests PRIVATE -O0)
# The reference is slow enough as it is, and it is not what the sanitizers are there to test.
set_source_files_properties(reference.cpp reference_experts.cpp reference_recurrences.cpp
  PROPERTIES COMPILE_OPTIONS "-O1;-fno-sanitize=all")

burnish_test(backends burnish_operation_tests SOURCES bytes_test.cpp cpu_backend_test.cpp reference_test.cpp)
