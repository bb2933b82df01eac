# wootz_layer(<folder> [libraries...]) compiles src/<folder> into the static library wootz_<folder>,
# which links the layers declared before it.
set(WOOTZ_LAYERS "")

function(wootz_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${name}/*.cpp")
  if(NOT sources)
    return()
  endif()
  add_library(wootz_${name} STATIC ${sources})
  target_include_directories(wootz_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src")
  list(TRANSFORM WOOTZ_LAYERS PREPEND wootz_ OUTPUT_VARIABLE below)
  target_link_libraries(wootz_${name} PUBLIC ${below} Threads::Threads PRIVATE ${ARGN})
  set(WOOTZ_LAYERS ${WOOTZ_LAYERS} ${name} PARENT_SCOPE)
endfunction()
