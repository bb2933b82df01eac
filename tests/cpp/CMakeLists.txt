# One test program for each folder, named after the layer that it tests.
find_package(GTest QUIET)
wootz_require(GTest_FOUND GoogleTest libgtest-dev)
include(GoogleTest)

foreach(layer IN LISTS WOOTZ_LAYERS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${layer}/*.cpp")
  if(sources)
    add_executable(test_${layer} ${sources})
    target_include_directories(test_${layer} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
    target_link_libraries(test_${layer} PRIVATE wootz_${layer} GTest::gtest_main)
    target_compile_options(test_${layer} PRIVATE -O1)
    gtest_discover_tests(test_${layer} DISCOVERY_MODE PRE_TEST)
  endif()
endforeach()

# The loader's tests need a freestanding object, so this one takes none of the build's flags.
set(test_kernel "${CMAKE_CURRENT_BINARY_DIR}/test_kernel.o")
add_custom_command(
  OUTPUT "${test_kernel}"
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -O1 -fPIC -fno-builtin -fno-exceptions
          -fno-stack-protector -I "${PROJECT_SOURCE_DIR}/src" -I "${CMAKE_CURRENT_SOURCE_DIR}"
          -c "${CMAKE_CURRENT_SOURCE_DIR}/runtime/test_kernel.cc" -o "${test_kernel}"
  DEPENDS runtime/test_kernel.cc runtime/test_kernel.h)
add_custom_target(test_kernel DEPENDS "${test_kernel}")
add_dependencies(test_runtime test_kernel)
target_compile_definitions(test_runtime PRIVATE "TEST_KERNEL_PATH=\"${test_kernel}\"")
