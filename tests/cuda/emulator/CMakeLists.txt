# A stand-in for a GPU, its runtime, cuBLASLt and NCCL. It is not sanitized itself, for speed: it checks what it is given.
find_package(Boost REQUIRED CONFIG COMPONENTS context)

add_library(burnish_emulator STATIC cublas.cpp nccl.cpp runtime.cpp threads.cpp)
target_include_directories(burnish_emulator PUBLIC include ${PROJECT_SOURCE_DIR}/tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(burnish_emulator PRIVATE -O2 -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(burnish_emulator PRIVATE Boost::context fmt::fmt)
# Not PRIVATE, which would bring the sanitizers' flags along.
target_link_libraries(burnish_emulator INTERFACE $<LINK_ONLY:burnish_base>)
# The backend loads the two libraries just as it would the real ones.
target_link_options(burnish_emulator INTERFACE LINKER:--wrap=dlopen,--wrap=dlsym)
