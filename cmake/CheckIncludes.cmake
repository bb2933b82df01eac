# A script: fails if one of the FILES of LAYER includes a header of a layer that is not among its
# USES, or one of the operating system's outside of src/os.
cmake_minimum_required(VERSION 3.25)

set(of_the_system "^#include <(sys/|linux/|(dirent|dlfcn|fcntl|link|poll|pthread|sched|unistd)\\.h)")
foreach(file IN LISTS FILES)
  file(STRINGS "${file}" includes REGEX "^#include ")
  foreach(line IN LISTS includes)
    if(line MATCHES "${of_the_system}" AND NOT LAYER STREQUAL "os")
      message(SEND_ERROR "${file}: ${line} belongs in src/os, which alone calls the system.")
    elseif(line MATCHES "^#include \"([^/\"]*)")
      if(NOT CMAKE_MATCH_1 STREQUAL LAYER AND NOT CMAKE_MATCH_1 IN_LIST USES)
        list(JOIN USES ", " folders)
        message(SEND_ERROR "${file}: ${line} breaks the layering. ${LAYER} uses: ${folders}.")
      endif()
    endif()
  endforeach()
endforeach()
