burnish_module(loading PUBLIC burnish_runs burnish_backends burnish_export)
target_compile_definitions(burnish_loading PUBLIC BURNISH_VERSION="${PROJECT_VERSION}")
