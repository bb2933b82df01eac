# The libraries that users link: libwootz, shared and static, and libwootz_compiler.
include(GNUInstallDirs)

# wootz_public_library(<target> <name>) gives a library the public headers and the name wootz::<name>.
function(wootz_public_library target name)
  add_library(wootz::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(${target} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
    "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
endfunction()

# wootz_shared_library(<name> <file name> <variant> <whole layers...>) links a shared library that
# exports what cmake/<variant>.map lists. Of the other layers it takes what those need.
function(wootz_shared_library name file variant)
  set(target wootz_${variant}_shared)
  set(exports "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${variant}.map")
  add_library(${target} SHARED "${PROJECT_SOURCE_DIR}/src/libraries/${variant}.cpp")
  wootz_public_library(${target} ${name})
  foreach(layer IN LISTS ARGN)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:wootz_${layer}>)
    target_link_libraries(${target} PRIVATE wootz_${layer})
  endforeach()
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${exports},--gc-sections,-Bsymbolic-functions"
    # The pool's threads outlive every model, so their code must never be unloaded.
    "LINKER:-z,nodelete")
  # A sanitizer's runtime comes with the program.
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} LINK_DEPENDS "${exports}")
  # A wheel cannot hold the links that a version needs.
  if(NOT SKBUILD)
    set_target_properties(${target} PROPERTIES SOVERSION 1)
  endif()
endfunction()

# libwootz.a is one object in which only the API is global, so that nothing inside it, FlatBuffers
# and fmt included, can clash with a program's own.
function(wootz_static_library)
  add_library(wootz_static_entry OBJECT "${PROJECT_SOURCE_DIR}/src/libraries/runtime.cpp")
  target_link_libraries(wootz_static_entry PRIVATE wootz_capi)
  set(parts $<TARGET_OBJECTS:wootz_static_entry> $<TARGET_OBJECTS:wootz_capi>)
  # The linker takes from an archive only what those before it need.
  set(layers ${WOOTZ_RUNTIME_LAYERS})
  list(REMOVE_ITEM layers capi)
  list(REVERSE layers)
  foreach(layer IN LISTS layers)
    list(APPEND parts $<TARGET_FILE:wootz_${layer}>)
  endforeach()
  set(object "${PROJECT_BINARY_DIR}/libwootz.o")
  add_custom_command(
    OUTPUT "${object}"
    COMMAND "${CMAKE_LINKER}" -r --force-group-allocation -o "${object}.linked" ${parts}
    COMMAND "${CMAKE_OBJCOPY}" --wildcard "--keep-global-symbol=wootz_*" "${object}.linked"
            "${object}"
    DEPENDS wootz_static_entry wootz_capi ${parts}
    COMMENT "Merging the objects of libwootz.a"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(wootz_static STATIC "${object}")
  wootz_public_library(wootz_static static)
  # Named, so that a project of C alone can link it.
  target_link_libraries(wootz_static INTERFACE stdc++ m pthread ${CMAKE_DL_LIBS})
  set_target_properties(wootz_static PROPERTIES OUTPUT_NAME wootz LINKER_LANGUAGE C)
endfunction()

if(NOT SKBUILD)
  wootz_shared_library(wootz wootz runtime capi)
  wootz_static_library()
endif()

if(WOOTZ_BUILD_COMPILER)
  wootz_shared_library(compiler wootz_compiler compiler ${WOOTZ_LAYERS})
  # The command line and the Python extension share it, and so one LLVM and one pool. They alone
  # use its C++.
  target_include_directories(wootz_compiler_shared INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>")
  target_link_libraries(wootz_compiler_shared INTERFACE $<BUILD_INTERFACE:wootz_fmt>)
endif()
