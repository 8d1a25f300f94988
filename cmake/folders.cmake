# braid_folder(NAME [USES FOLDER...] [PUBLIC LIBRARY...] [PRIVATE LIBRARY...])
#
# Makes the library braid_NAME from every source file in this folder. It may include only the folders that it USES,
# and those that they use: tools/lint.py reads these calls and checks that.
function(braid_folder name)
  cmake_parse_arguments(arg "" "" "USES;PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.h)
  list(TRANSFORM arg_USES PREPEND braid_)
  add_library(braid_${name} STATIC ${sources})
  set_target_properties(braid_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(braid_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(braid_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
