# A script: fails if one of FILES includes a header from outside the VISIBLE folders of src/.
cmake_minimum_required(VERSION 3.25)

foreach(file IN LISTS FILES)
  file(STRINGS "${file}" includes REGEX "^#include \"")
  foreach(line IN LISTS includes)
    string(REGEX REPLACE "^#include \"([^/\"]*).*" "\\1" folder "${line}")
    if(NOT folder IN_LIST VISIBLE)
      list(JOIN VISIBLE ", " folders)
      message(SEND_ERROR "${file}: ${line} breaks the layering. It may include from: ${folders}.")
    endif()
  endforeach()
endforeach()
