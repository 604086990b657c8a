# One program, for the emulator or for a real GPU.
add_executable(cuda_test backend_test.cpp fp16_test.cpp images_test.cpp leak_test.cpp long_rows_test.cpp models_test.cpp
  policy_test.cpp)
target_link_libraries(cuda_test PRIVATE burnish_operation_tests burnish_cli GTest::gtest_main)
target_compile_options(cuda_test PRIVATE ${BURNISH_TEST_OPTIONS})
target_compile_definitions(cuda_test PRIVATE BURNISH_LEAK_ROUNDS=$<IF:$<STREQUAL:${BURNISH_CUDA},emulated>,4,1000>)
if(NOT BURNISH_CUDA STREQUAL "emulated")
  target_sources(cuda_test PRIVATE huge_test.cpp)
  return()  # tests/gpu runs it
endif()

target_sources(cuda_test PRIVATE counts_test.cpp drivers_test.cpp emulator_test.cpp machines_test.cpp)
target_include_directories(cuda_test BEFORE PRIVATE emulator/include)
target_compile_options(cuda_test PRIVATE -Wno-unknown-pragmas)
# Slow tests that would run the same code on both GPUs run on one.
set(not_on_sm_75 "*InFp32.*:LongRows.*:Machines.TheDoctor*:Counts.*:*CheckedMemory.*")
set(not_on_sm_87 "Fp16.*:Machines.AWrong*:Operations.DeltaRuleOverGroups*")
foreach(gpu sm_75 sm_87)
  burnish_discover(cuda_test cuda.${gpu} BURNISH_EMULATED_GPU=${gpu} "${not_on_${gpu}}")
endforeach()
# Only attention's tiles differ on Hopper.
gtest_discover_tests(cuda_test TEST_PREFIX cuda.sm_90. TEST_FILTER "Operations.Attention:Operations.AttentionOverPages"
  DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES ENVIRONMENT BURNISH_EMULATED_GPU=sm_90)
