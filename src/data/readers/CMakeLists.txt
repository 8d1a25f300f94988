find_package(yaml-cpp 0.8 REQUIRED)
braid_folder(readers USES base hub PRIVATE yaml-cpp::yaml-cpp)
target_compile_definitions(braid_readers PRIVATE BRAID_BUILT_IN="${PROJECT_BINARY_DIR}/bin")
