add_executable(bench_machine machine.cpp)
target_compile_options(bench_machine PRIVATE -O2 -ffp-contract=fast)
target_link_libraries(bench_machine PRIVATE Threads::Threads)
set_target_properties(bench_machine PROPERTIES OUTPUT_NAME machine)
