add_executable(bench_machine machine.cpp)
target_compile_options(bench_machine PRIVATE -O2 -ffp-contract=fast)
target_link_libraries(bench_machine PRIVATE Threads::Threads)
set_target_properties(bench_machine PROPERTIES OUTPUT_NAME machine)

# The others measure libwootz, through its C API.
file(GLOB programs CONFIGURE_DEPENDS *.cpp)
list(FILTER programs EXCLUDE REGEX "/machine.cpp$")
foreach(source IN LISTS programs)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(bench_${name} "${source}")
  target_link_libraries(bench_${name} PRIVATE wootz::wootz Threads::Threads)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()
