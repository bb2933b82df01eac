file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(wootz_cli ${sources})
target_link_libraries(wootz_cli PRIVATE
  wootz::compiler wootz_cli11 nlohmann_json::nlohmann_json Threads::Threads)
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_DEFINITIONS WOOTZ_VERSION="${PROJECT_VERSION}")
# These two are mostly header-only libraries that run for microseconds. Optimising them would
# triple their time to compile.
set_source_files_properties(main.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_target_properties(wootz_cli PROPERTIES
  OUTPUT_NAME wootz RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
