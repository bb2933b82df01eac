# Precompiles the headers that nearly every file of a target reads, which halves a first build.
# clang-tidy and GCC go without them, and so find a file that lacks an include of its own.
if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
  return()
endif()

set(standard_headers
  algorithm array atomic bit chrono cmath condition_variable filesystem functional map memory mutex
  numeric optional ranges set span string string_view thread unordered_map variant vector)
list(TRANSFORM standard_headers REPLACE "(.+)" "<\\1>")

# wootz_precompile(TARGETS <targets...> HEADERS <headers...>) compiles the headers once, with the
# flags of the first target. Targets that this build lacks are passed over.
function(wootz_precompile)
  cmake_parse_arguments(PARSE_ARGV 0 given "" "" "TARGETS;HEADERS")
  set(owner "")
  foreach(target IN LISTS given_TARGETS)
    if(NOT TARGET ${target})
      continue()
    elseif(owner)
      target_precompile_headers(${target} REUSE_FROM ${owner})
    else()
      set(owner ${target})
      target_precompile_headers(${owner} PRIVATE ${given_HEADERS} ${standard_headers})
      # The same headers then give the same bytes, on which ccache keys the files that use them.
      target_compile_options(${owner} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
    endif()

    # Clang refuses a header that was compiled with other options than the file.
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      get_source_file_property(own_options "${source}" DIRECTORY "${folder}" COMPILE_OPTIONS)
      if(own_options)
        set_property(SOURCE "${source}" DIRECTORY "${folder}" PROPERTY SKIP_PRECOMPILE_HEADERS ON)
      endif()
    endforeach()
  endforeach()
endfunction()

wootz_precompile(TARGETS wootz_os wootz_parallel wootz_target wootz_device wootz_program
                         wootz_execute wootz_drivers wootz_formats wootz_model wootz_generate
                         wootz_capi wootz_tensor_files
                 HEADERS src/base/error.h src/device/buffer.h)
wootz_precompile(TARGETS wootz_graph wootz_weights wootz_passes wootz_kernel wootz_nest
                         wootz_schedule wootz_codegen wootz_compiler wootz_api
                 HEADERS src/base/error.h src/graph/builder.h)
wootz_precompile(TARGETS wootz_tensor wootz_aten wootz_import
                 HEADERS src/tensor/elementwise.h src/aten/operator.h)
wootz_precompile(TARGETS wootz_cli HEADERS src/base/error.h src/model/model.h)
wootz_precompile(TARGETS wootz_python HEADERS python/bindings/conversions.h)
list(TRANSFORM WOOTZ_LAYERS PREPEND test_ OUTPUT_VARIABLE test_programs)
wootz_precompile(TARGETS ${test_programs} HEADERS <gtest/gtest.h> src/device/buffer.h)
