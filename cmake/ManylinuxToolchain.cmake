# For scripts/package.sh, which installs conda-forge's compilers and libraries here. They need only glibc 2.28.
get_filename_component(conda ${CMAKE_CURRENT_LIST_DIR}/../build/conda ABSOLUTE)
set(compilers ${conda}/package-compilers)
set(libraries ${conda}/package-libraries)

set(CMAKE_C_COMPILER ${compilers}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${compilers}/bin/x86_64-conda-linux-gnu-g++)
set(BURNISH_NVCC ${compilers}/bin/nvcc CACHE FILEPATH "")
set(CMAKE_SYSROOT ${compilers}/x86_64-conda-linux-gnu/sysroot)
set(CMAKE_PREFIX_PATH ${libraries})
set(CMAKE_FIND_ROOT_PATH ${conda})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(PKG_CONFIG_EXECUTABLE ${compilers}/bin/pkg-config.bin CACHE FILEPATH "")
set(ENV{PKG_CONFIG_LIBDIR} ${libraries}/lib/pkgconfig)

# The libstdc++ of such systems is too old for C++20, so ours is linked in. So are fmt and yaml-cpp, whose objects
# and exceptions must not pass between two copies of it.
set(CMAKE_CXX_FLAGS_INIT "-DFMT_HEADER_ONLY -UFMT_SHARED")
set(linking "-static-libstdc++ -Wl,--exclude-libs,ALL,--as-needed")

# auditwheel bundles what it finds on this path, to which the compiler appends its own folder of libraries.
string(APPEND linking ",-rpath,${libraries}/lib")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_EXE_LINKER_FLAGS_INIT ${linking})
set(CMAKE_MODULE_LINKER_FLAGS_INIT ${linking})
