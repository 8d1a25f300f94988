# tools/build_xgrammar.sh builds this library.
find_library(XGRAMMAR_LIBRARY xgrammar REQUIRED)
find_path(XGRAMMAR_INCLUDE_DIR xgrammar/xgrammar.h REQUIRED)
braid_folder(generate USES engine PRIVATE ${XGRAMMAR_LIBRARY})
target_include_directories(braid_generate SYSTEM PRIVATE ${XGRAMMAR_INCLUDE_DIR})
