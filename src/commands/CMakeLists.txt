burnish_module(commands PUBLIC burnish_loop burnish_serve)

include(${PROJECT_SOURCE_DIR}/cmake/EmbedConfig.cmake)
embed_config(${CMAKE_CURRENT_BINARY_DIR}/builtin_config.inc)
target_include_directories(burnish_commands PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
