# braid_folder(NAME [USES FOLDER...] [PUBLIC LIBRARY...] [PRIVATE LIBRARY...] [WITHOUT FILE...])
#
# Makes the library braid_NAME from the source files in this folder, and in a CUDA build, in its cuda/ too. It may
# include only the folders that it USES, and those that they use: tools/lint.py reads these calls and checks that.
function(braid_folder name)
  cmake_parse_arguments(arg "" "" "USES;PUBLIC;PRIVATE;WITHOUT" ${ARGN})
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp *.cu *.h)
  list(REMOVE_ITEM sources ${arg_WITHOUT})
  if(NOT BRAID_CUDA)
    list(FILTER sources EXCLUDE REGEX "^cuda/")
  endif()
  # Apart, so that lint can pick them out, and the rest does not wait for CUDA's headers.
  file(GLOB for_cuda CONFIGURE_DEPENDS cuda/*)
  set_source_files_properties(${for_cuda} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  list(TRANSFORM arg_USES PREPEND braid_)
  add_library(braid_${name} STATIC ${sources})
  set_target_properties(braid_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(braid_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(braid_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# braid_embed(TARGET NAME FILE)
#
# Lets the target include NAME, which is the file's text as a string literal.
function(braid_embed target name file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${name} CONTENT "R\"file(@text@)file\"" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# braid_embed_folder(TARGET NAME FOLDER PATTERN...)
#
# The same for many: NAME is a list of {path in the folder, text}.
function(braid_embed_folder target name folder)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  file(GLOB_RECURSE files RELATIVE ${folder} CONFIGURE_DEPENDS ${ARGN})
  foreach(file ${files})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${file})
    file(READ ${folder}/${file} text)
    string(APPEND entries "{\"${file}\", R\"file(${text})file\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${name} CONTENT "@entries@" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
