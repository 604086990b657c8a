burnish_module(cli PUBLIC burnish_commands PRIVATE burnish_cluster EXCLUDE "^main.cpp$")

add_executable(burnish main.cpp)
target_link_libraries(burnish PRIVATE burnish_cli)
set_target_properties(burnish PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS burnish)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
