# One libFuzzer program for each parser. None links a layer above `import`, so none links LLVM.
add_custom_target(fuzzers)

# wootz_fuzzer(<name> <layer> [sources...]) builds fuzz_<name> from <name>.cpp.
function(wootz_fuzzer name layer)
  if(WOOTZ_BUILD_FUZZERS)
    add_executable(fuzz_${name} ${name}.cpp ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    # A build of the tests only compiles it, so that it keeps up with its parser.
    add_library(fuzz_${name} OBJECT ${name}.cpp ${ARGN})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE wootz_${layer})
  add_dependencies(fuzzers fuzz_${name})
endfunction()

wootz_fuzzer(max tensor_files)
wootz_fuzzer(npy tensor_files)
wootz_fuzzer(object execute)
wootz_fuzzer(onnx import)
wootz_fuzzer(program import json_mutator.cpp)
wootz_fuzzer(pt2 import)
wootz_fuzzer(safetensors tensor_files)
wootz_fuzzer(sizes import)
wootz_fuzzer(wootz model)

# The mutator is not under test, and is several times faster without the sanitizers.
set_source_files_properties(json_mutator.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
