# One test program for each folder, named after the layer that it tests.
find_package(GTest QUIET)
wootz_require(GTest_FOUND GoogleTest libgtest-dev)

foreach(layer IN LISTS WOOTZ_LAYERS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${layer}/*.cpp")
  if(sources)
    add_executable(test_${layer} ${sources})
    target_include_directories(test_${layer} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
    target_link_libraries(test_${layer} PRIVATE wootz_${layer} GTest::gtest_main)
    add_test(NAME ${layer} COMMAND test_${layer})
  endif()
endforeach()
