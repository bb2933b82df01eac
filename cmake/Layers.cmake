# wootz_layer(<folder> [libraries...]) compiles src/<folder> into the static library wootz_<folder>,
# which may include and link only the layers declared before it.
set(WOOTZ_LAYERS "")

function(wootz_layer name)
  set(folder "${PROJECT_SOURCE_DIR}/src/${name}")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${folder}/*.h")
  list(APPEND wootz_visible_folders ${name})
  set(wootz_visible_folders ${wootz_visible_folders} PARENT_SCOPE)
  if(NOT sources)
    return()
  endif()

  set(check "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/CheckIncludes.cmake")
  set(stamp "${CMAKE_CURRENT_BINARY_DIR}/includes_of_${name}.checked")
  add_custom_command(
    OUTPUT "${stamp}"
    COMMAND "${CMAKE_COMMAND}" "-DFILES=${sources};${headers}" "-DVISIBLE=${wootz_visible_folders}"
            -P "${check}"
    COMMAND "${CMAKE_COMMAND}" -E touch "${stamp}"
    DEPENDS ${sources} ${headers} "${check}"
    COMMENT "Checking the includes of src/${name}"
    VERBATIM)

  add_library(wootz_${name} STATIC ${sources} "${stamp}")
  target_include_directories(wootz_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src")
  list(TRANSFORM WOOTZ_LAYERS PREPEND wootz_ OUTPUT_VARIABLE below)
  target_link_libraries(wootz_${name} PUBLIC ${below} wootz_fmt Threads::Threads PRIVATE ${ARGN})
  set(WOOTZ_LAYERS ${WOOTZ_LAYERS} ${name} PARENT_SCOPE)
endfunction()

# wootz_shared_library(<name> <layers...>) links whole layers into libwootz_<name>.so, the target
# wootz::<name>.
function(wootz_shared_library name)
  set(target wootz_${name}_shared)
  set(exports "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exported_symbols.map")
  add_library(${target} SHARED)
  add_library(wootz::${name} ALIAS ${target})
  foreach(layer IN LISTS ARGN)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:wootz_${layer}>)
    target_link_libraries(${target} PRIVATE wootz_${layer})
  endforeach()
  target_include_directories(${target} INTERFACE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(${target} INTERFACE wootz_fmt)
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${exports},--gc-sections,--no-undefined,-Bsymbolic-functions")
  set_target_properties(${target} PROPERTIES OUTPUT_NAME wootz_${name} LINK_DEPENDS "${exports}")
endfunction()
