# Small drivers through which tests/peers reaches parts that no command exposes whole.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_compile_options(${name} PRIVATE ${BURNISH_TEST_OPTIONS})
  target_link_libraries(${name} PRIVATE burnish_loading)
endforeach()
