# braid_folder(NAME [USES LIBRARY...] [WITH FOLDER...] [PUBLIC LIBRARY...] [PRIVATE LIBRARY...] [WITHOUT FILE...])
#
# Makes the library braid_NAME from the source files under this folder and the WITH folders. A subfolder with its own
# CMakeLists.txt is another library, and a cuda/ subfolder is built only for CUDA. The library may include only those of
# Braid's libraries that it USES, and those that they use: tools/lint.py reads these calls and checks that.
function(braid_folder name)
  cmake_parse_arguments(arg "" "" "USES;WITH;PUBLIC;PRIVATE;WITHOUT" ${ARGN})
  foreach(folder . ${arg_WITH})
    cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    file(GLOB_RECURSE found RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
      ${folder}/*.cpp ${folder}/*.cu ${folder}/*.h)
    list(APPEND sources ${found})
  endforeach()
  list(REMOVE_ITEM sources ${arg_WITHOUT})
  file(GLOB other_libraries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
  foreach(declaration ${other_libraries})
    cmake_path(GET declaration PARENT_PATH folder)
    list(FILTER sources EXCLUDE REGEX "^${folder}/")
  endforeach()
  set(for_cuda ${sources})
  list(FILTER for_cuda INCLUDE REGEX "(^|/)cuda/")
  if(NOT BRAID_CUDA)
    list(REMOVE_ITEM sources ${for_cuda})
  endif()
  # CUDA's files compile apart, so that lint can pick them out, and the rest does not wait for CUDA's headers.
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
