# wootz_layer(<folder> [libraries...]) compiles src/<folder> into the static library wootz_<folder>,
# which may include and link only the layers declared before it.
set(WOOTZ_LAYERS "")

function(wootz_layer name)
  set(folder "${PROJECT_SOURCE_DIR}/src/${name}")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${folder}/*.h")
  if(NOT WOOTZ_BUILD_COMPILER)
    # libwootz reads no zip archives or tensor files, and so needs neither libdeflate nor JSON.
    list(FILTER sources EXCLUDE REGEX "/formats/(zip_[a-z]+|safetensors(_index)?|npy|tensor_file)\\.cpp$")
  endif()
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
