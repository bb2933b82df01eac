cmake_minimum_required(VERSION 3.25)
project(wootz VERSION 0.1.0 LANGUAGES C CXX)

option(WOOTZ_BUILD_COMPILER "Build the compiler and the command line; without them, only libwootz" ON)
option(WOOTZ_BUILD_PYTHON "Build the Python package" OFF)
option(WOOTZ_BUILD_TESTS "Build the C++ tests, and the benchmark's probe of the machine" OFF)
option(WOOTZ_BUILD_FUZZERS "Build the libFuzzer programs" OFF)
set(WOOTZ_PREBUILT "" CACHE STRING "Build only the Python package, against the library in this folder")

if(NOT WOOTZ_BUILD_COMPILER AND (WOOTZ_BUILD_PYTHON OR WOOTZ_BUILD_TESTS OR WOOTZ_BUILD_FUZZERS))
  message(FATAL_ERROR "The Python package, the tests and the fuzzers need WOOTZ_BUILD_COMPILER")
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CXX_FLAGS MATCHES "-O")
  add_compile_options(-O2)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Werror=switch -Wno-missing-field-initializers
                    -fno-semantic-interposition)
# libstdc++ 12 uses a function that it deprecates itself, and Clang 19 warns of that.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
# The disk cache is keyed by the build id. LLVM lists libraries that are never called.
add_link_options(LINKER:--build-id=sha1,--as-needed)

# A launcher of the user's own may not know of precompiled headers.
if(CMAKE_CXX_COMPILER_LAUNCHER OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

# With paths relative to the source, clones and wheel builds without those headers share one cache.
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_DEPEND=1
      CCACHE_SLOPPINESS=pch_defines,time_macros "${CCACHE}")
endif()

if(WOOTZ_PREBUILT)
  include(cmake/Prebuilt.cmake)
  add_subdirectory(python)
  return()
endif()

include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# A layer may include only itself, `base`, and those that it USES.
wootz_layer(base)
wootz_layer(os LIBRARIES wootz_xxhash ${CMAKE_DL_LIBS})
wootz_layer(parallel USES os)
wootz_layer(target USES os)
wootz_layer(device USES os parallel target)
wootz_layer(program USES target device)
wootz_layer(execute USES os parallel target device program)
wootz_layer(drivers USES os target device LIBRARIES wootz_opencl)
wootz_layer(formats USES os parallel target device program LIBRARIES wootz_flatbuffers wootz_xxhash)
wootz_layer(model USES os target device program execute drivers formats)
wootz_layer(generate USES os parallel device program execute model)
wootz_layer(capi USES os device execute drivers model generate)
target_include_directories(wootz_capi PRIVATE include)
target_compile_definitions(wootz_capi PRIVATE WOOTZ_VERSION="${PROJECT_VERSION}")
set(WOOTZ_RUNTIME_LAYERS ${WOOTZ_LAYERS})

if(WOOTZ_BUILD_COMPILER)
  wootz_layer(tensor_files USES os parallel device formats
              LIBRARIES wootz_deflate nlohmann_json::nlohmann_json)
  wootz_layer(graph USES os device)
  wootz_layer(weights USES os parallel target device graph LIBRARIES wootz_xxhash)
  wootz_layer(tensor USES execute graph)
  wootz_layer(aten USES graph tensor)
  # A lowering runs once for each node. Optimising it further doubles its build, and gains nothing.
  target_compile_options(wootz_tensor PRIVATE -O1)
  target_compile_options(wootz_aten PRIVATE -O1)
  wootz_layer(import USES os device program execute formats tensor_files graph tensor aten
              LIBRARIES nlohmann_json::nlohmann_json wootz_protozero)
  target_compile_options(wootz_import PRIVATE -O1)
  wootz_layer(passes USES os target device graph weights tensor)
  wootz_layer(kernel USES target graph)
  wootz_layer(nest USES os program graph kernel)
  wootz_layer(schedule USES target graph kernel nest)
  wootz_layer(codegen USES target kernel LIBRARIES wootz_llvm)
  wootz_layer(compiler USES os parallel target device program execute graph weights tensor passes
                            kernel nest schedule codegen)
  wootz_layer(api USES os parallel device program execute formats model generate graph weights tensor
                       aten import passes compiler)
endif()

include(cmake/Libraries.cmake)

if(WOOTZ_BUILD_COMPILER)
  add_subdirectory(src/cli)
endif()

if(WOOTZ_BUILD_PYTHON)
  add_subdirectory(python)
endif()

include(cmake/Notices.cmake)
if(SKBUILD)
  include(cmake/Wheel.cmake)
else()
  include(cmake/Install.cmake)
endif()

if(WOOTZ_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  target_link_libraries(test_formats PRIVATE wootz_flatbuffers)
  add_subdirectory(bench)
  if(WOOTZ_BUILD_PYTHON)
    add_subdirectory(tests/gpu/stand_in)
  endif()
endif()

if(WOOTZ_BUILD_FUZZERS OR WOOTZ_BUILD_TESTS)
  add_subdirectory(tests/fuzz)
endif()

include(cmake/Precompile.cmake)
