# wootz_layer(<folder> [USES <layers...>] [LIBRARIES <libraries...>]) compiles src/<folder> into the
# static library wootz_<folder>. It may include `base` and the layers that it uses, which must have
# been declared before it.
set(WOOTZ_LAYERS "")

function(wootz_layer name)
  set(folder "${PROJECT_SOURCE_DIR}/src/${name}")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${folder}/*.h")
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LIBRARIES")
  if(NOT name STREQUAL "base")
    list(APPEND layer_USES base)
  endif()
  foreach(used IN LISTS layer_USES)
    if(NOT used IN_LIST WOOTZ_LAYERS)
      message(FATAL_ERROR "The layer ${name} uses ${used}, which is not declared before it")
    endif()
  endforeach()

  set(check "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/CheckIncludes.cmake")
  set(stamp "${CMAKE_CURRENT_BINARY_DIR}/includes_of_${name}.checked")
  add_custom_command(
    OUTPUT "${stamp}"
    COMMAND "${CMAKE_COMMAND}" "-DFILES=${sources};${headers}" -DLAYER=${name} "-DUSES=${layer_USES}"
            -P "${check}"
    COMMAND "${CMAKE_COMMAND}" -E touch "${stamp}"
    DEPENDS ${sources} ${headers} "${check}"
    COMMENT "Checking the includes of src/${name}"
    VERBATIM)

  add_library(wootz_${name} STATIC ${sources} "${stamp}")
  target_include_directories(wootz_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src")
  list(TRANSFORM layer_USES PREPEND wootz_ OUTPUT_VARIABLE below)
  target_link_libraries(wootz_${name} PUBLIC ${below} wootz_fmt Threads::Threads
                                      PRIVATE ${layer_LIBRARIES})
  set(WOOTZ_LAYERS ${WOOTZ_LAYERS} ${name} PARENT_SCOPE)
endfunction()
