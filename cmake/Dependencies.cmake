# Libraries come from the system. Highway alone is downloaded where the system's is missing or too old.

find_package(Threads REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(CURL 7.68 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)  # only the headers of Beast and Asio
find_package(PkgConfig REQUIRED)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp>=0.7)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(uchardet REQUIRED IMPORTED_TARGET uchardet)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd>=1.4)
pkg_check_modules(webp REQUIRED IMPORTED_TARGET libwebp libwebpdemux)

# Snappy's own build makes no file for pkg-config, so not every system has one.
find_library(snappy_library snappy REQUIRED)
find_path(snappy_headers snappy-c.h REQUIRED)
add_library(burnish_snappy UNKNOWN IMPORTED)
set_target_properties(burnish_snappy PROPERTIES
  IMPORTED_LOCATION ${snappy_library} INTERFACE_INCLUDE_DIRECTORIES ${snappy_headers})

# Only Highway's headers are used: the kernels are compiled once per instruction set and chosen by us.
add_library(burnish_highway INTERFACE)
target_compile_definitions(burnish_highway INTERFACE HWY_IS_DEBUG_BUILD=0)  # its assertions call its library
option(BURNISH_FETCH_HIGHWAY "Download Highway even if the system has it" OFF)
pkg_check_modules(highway QUIET libhwy>=1.0.3)
if(highway_FOUND AND NOT BURNISH_FETCH_HIGHWAY)
  target_include_directories(burnish_highway SYSTEM INTERFACE ${highway_INCLUDE_DIRS})
else()
  include(FetchContent)
  FetchContent_Declare(highway
    GIT_REPOSITORY https://github.com/google/highway.git
    GIT_TAG 1.0.3
    GIT_SHALLOW ON
    SOURCE_SUBDIR headers-only)  # no such folder, so Highway's own build is skipped
  FetchContent_MakeAvailable(highway)
  target_include_directories(burnish_highway SYSTEM INTERFACE ${highway_SOURCE_DIR})
endif()
