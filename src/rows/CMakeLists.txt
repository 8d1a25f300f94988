find_package(yaml-cpp 0.8 REQUIRED)
braid_folder(rows USES core hub PRIVATE yaml-cpp::yaml-cpp)
target_compile_definitions(braid_rows PRIVATE BRAID_BUILT_IN="${PROJECT_BINARY_DIR}/bin")
