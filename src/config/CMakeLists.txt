find_package(yaml-cpp 0.8 REQUIRED)
braid_folder(config USES core PRIVATE yaml-cpp::yaml-cpp)

# The recipes travel inside the program.
set(recipes ${PROJECT_SOURCE_DIR}/recipes)
file(GLOB_RECURSE files RELATIVE ${recipes} CONFIGURE_DEPENDS ${recipes}/*.yaml ${recipes}/*.json)
foreach(file ${files})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recipes}/${file})
  file(READ ${recipes}/${file} text)
  string(APPEND entries "{\"${file}\", R\"file(${text})file\"},\n")
endforeach()
file(CONFIGURE OUTPUT recipe_files.inc CONTENT "@entries@" @ONLY)
target_include_directories(braid_config PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
