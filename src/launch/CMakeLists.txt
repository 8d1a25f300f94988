# Not through pkg-config, which would also want the headers of hwloc's private dependencies.
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)
braid_folder(launch USES config storage PRIVATE ${HWLOC_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(braid_launch SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
