# A project of its own, against an installed Wootz:
#   cmake -S examples/native -B build/examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(wootz_examples LANGUAGES C CXX)

find_package(wootz REQUIRED)
find_package(Threads REQUIRED)

add_executable(predict predict.c)
target_link_libraries(predict PRIVATE wootz::wootz)

add_executable(predict_static predict.c)
target_link_libraries(predict_static PRIVATE wootz::static)

# With the compiler, the same program also takes .pt2 files.
if(TARGET wootz::compiler)
  add_executable(predict_pt2 predict.c)
  target_link_libraries(predict_pt2 PRIVATE wootz::compiler)
endif()

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE wootz::wootz)

add_executable(sessions sessions.cpp)
target_compile_features(sessions PRIVATE cxx_std_17)
target_link_libraries(sessions PRIVATE wootz::wootz Threads::Threads)
