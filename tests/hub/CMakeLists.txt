pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
add_library(burnish_fake_hub STATIC fake_hub.cpp)
target_compile_options(burnish_fake_hub PRIVATE ${BURNISH_TEST_OPTIONS})
target_link_libraries(burnish_fake_hub PRIVATE burnish_test_support PkgConfig::httplib OpenSSL::Crypto)

burnish_test(hub burnish_fake_hub SOURCES download_test.cpp repository_test.cpp)
